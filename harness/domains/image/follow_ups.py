"""The evaluations of images that reports suggest, each list in the order of preference."""

from harness.attacks.follow_ups import FollowUp, Purpose
from harness.core.behaviour import Access
from harness.core.roles import Role

PGD = FollowUp("pgd", "gradients", ("linf", "l2"), settings={"steps": 50})
RACE = FollowUp("race", "gradients", ("linf", "l2"))
AUTOATTACK = FollowUp("autoattack", "gradients", ("linf", "l2", "l1"), variant={"variant": "standard"})
RANDOM_AUTOATTACK = FollowUp(
    "autoattack", "gradients", ("linf", "l2", "l1"), settings={"variant": "rand"}, variant={"variant": "rand"}
)
FMN = FollowUp("fmn", "gradients", ("linf", "l2", "l1", "l0"), needs_budget=False, settings={"steps": 1000})
SQUARE = FollowUp("square", "scores", ("linf", "l2", "l1"))
HOP_SKIP_JUMP = FollowUp("hop_skip_jump", "labels", ("l2", "linf"), needs_budget=False)
POINTWISE = FollowUp(
    "foolbox",
    "labels",
    ("l2", "l1", "l0"),
    needs_budget=False,
    settings={"name": "PointwiseAttack"},
    variant={"name": "PointwiseAttack"},
)

FOLLOW_UPS = {
    Purpose.ADAPTIVE: (RACE, PGD, RANDOM_AUTOATTACK, FMN),
    Purpose.SCALE_FREE: (RACE, PGD, FMN),
    Purpose.ON_LABELS: (HOP_SKIP_JUMP, POINTWISE),
    Purpose.WITHOUT_GRADIENTS: (SQUARE, HOP_SKIP_JUMP, POINTWISE),
    Purpose.STRONGER: (RACE, AUTOATTACK, SQUARE, FMN, HOP_SKIP_JUMP, POINTWISE),
    Purpose.EVADES_DETECTION: (FollowUp("adaptive_square", "scores", ("linf",)),),
    Purpose.STANDARD: (AUTOATTACK,),
    Purpose.ON_SCORES: (SQUARE,),
    Purpose.TRANSFER: (FollowUp("transfer"),),
    Purpose.RUNS_TO_THE_END: (FollowUp("pgd", "gradients", ("linf", "l2"), settings={"stop_early": False}),),
    Purpose.CORRUPTION: (FollowUp("corruption", role=Role.CORRUPTION, example="corruption.fog@3"),),
    Purpose.SHIFT: (FollowUp("clean", role=Role.CLEAN),),
    Purpose.OUT_OF_DISTRIBUTION: (FollowUp("ood", role=Role.OUT_OF_DISTRIBUTION),),
    Purpose.CERTIFICATE: (FollowUp("certify", role=Role.CERTIFICATE),),
}


ON_LABELS = ("hop_skip_jump", "boundary", "single_pixel", "transfer")
BLACK_BOX_ATTACKS: dict[Access, tuple[str, ...]] = {"scores": ("square", "spsa", *ON_LABELS), "labels": ON_LABELS}
