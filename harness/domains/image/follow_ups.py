"""The evaluations of images that reports suggest."""

from harness.attacks.follow_ups import FollowUp, Purpose
from harness.core.behaviour import Access
from harness.core.roles import Role

FOLLOW_UPS = {
    Purpose.STRONGEST: FollowUp("strongest", ("linf", "l2", "l1", "l0")),
    Purpose.EVADES_DETECTION: FollowUp("adaptive_square", ("linf",)),
    Purpose.STANDARD: FollowUp("autoattack"),
    Purpose.TRANSFER: FollowUp("transfer"),
    Purpose.RUNS_TO_THE_END: FollowUp("pgd", settings={"stop_early": False}),
    Purpose.CORRUPTION: FollowUp("corruption", role=Role.CORRUPTION, example="corruption.fog@3"),
    Purpose.SHIFT: FollowUp("clean", role=Role.CLEAN),
    Purpose.OUT_OF_DISTRIBUTION: FollowUp("ood", role=Role.OUT_OF_DISTRIBUTION),
    Purpose.CERTIFICATE: FollowUp("certify", role=Role.CERTIFICATE),
}


ON_LABELS = ("hop_skip_jump", "boundary", "single_pixel", "transfer")
BLACK_BOX_ATTACKS: dict[Access, tuple[str, ...]] = {"scores": ("square", "spsa", *ON_LABELS), "labels": ON_LABELS}
