"""The evaluations of images that reports suggest."""

from harness.core.behaviour import Access
from harness.core.roles import Role
from harness.protocol.suggested_attacks import Purpose, SuggestedAttack

SUGGESTED_ATTACKS = {
    Purpose.STRONGEST: SuggestedAttack(
        "strongest", ("linf", "l2", "l1", "l0"), namesakes=("patch", "spatial", "colour")
    ),
    Purpose.EVADES_DETECTION: SuggestedAttack("adaptive_square", ("linf",)),
    Purpose.STANDARD: SuggestedAttack("autoattack"),
    Purpose.TRANSFER: SuggestedAttack("transfer"),
    Purpose.RUNS_TO_THE_END: SuggestedAttack("pgd", settings={"stop_early": False}),
    Purpose.CORRUPTION: SuggestedAttack("corruption", role=Role.CORRUPTION, example="corruption.fog@3"),
    Purpose.SHIFT: SuggestedAttack("clean", role=Role.CLEAN),
    Purpose.OUT_OF_DISTRIBUTION: SuggestedAttack("ood", role=Role.OUT_OF_DISTRIBUTION),
    Purpose.CERTIFICATE: SuggestedAttack("certify", role=Role.CERTIFICATE),
    Purpose.PROOF: SuggestedAttack("exact"),
}


ON_LABELS = ("hop_skip_jump", "boundary", "single_pixel", "transfer")
BLACK_BOX_ATTACKS: dict[Access, tuple[str, ...]] = {"scores": ("square", "spsa", *ON_LABELS), "labels": ON_LABELS}
