"""The attacks on images that settle a doubt, each list in the order of preference."""

from harness.attacks.follow_ups import FollowUp, Purpose

PGD = FollowUp("pgd", "gradients", ("linf", "l2"), settings={"steps": 50})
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
    Purpose.ADAPTIVE: (PGD, RANDOM_AUTOATTACK, FMN),
    Purpose.SCALE_FREE: (PGD, FMN),
    Purpose.ON_LABELS: (HOP_SKIP_JUMP, POINTWISE),
    Purpose.WITHOUT_GRADIENTS: (SQUARE, HOP_SKIP_JUMP, POINTWISE),
    Purpose.STRONGER: (AUTOATTACK, SQUARE, FMN, HOP_SKIP_JUMP, POINTWISE),
}
