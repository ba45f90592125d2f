"""The built-in attacks on images, by kind. Paths stand for classes, so reading this imports none."""

from harness.attacks.table import CONTINUOUS_ATTACKS, GENERAL_ATTACKS

IMAGE_ATTACKS = {
    **GENERAL_ATTACKS,
    **CONTINUOUS_ATTACKS,
    "adaptive_square": "harness.domains.image.attacks.adaptive_square.AdaptiveSquare",
    "apgd_ce": "harness.domains.image.attacks.autoattack.ApgdCrossEntropy",
    "apgd_dlr": "harness.domains.image.attacks.autoattack.ApgdRatio",
    "apgd_t": "harness.domains.image.attacks.autoattack.ApgdEachClass",
    "autoattack": "harness.domains.image.attacks.autoattack.AutoAttack",
    "corruption": "harness.domains.image.attacks.corruption.Corruption",
    "fab_t": "harness.domains.image.attacks.autoattack.FabEachClass",
    "race": "harness.domains.image.attacks.race.Race",
    "single_pixel": "harness.domains.image.attacks.single_pixel.SinglePixel",
    "square": "harness.domains.image.attacks.square.Square",
    "strongest": "harness.domains.image.attacks.strongest.StrongestOnImages",
}
