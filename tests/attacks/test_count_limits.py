"""No count in an attack's or a recipe's settings can ask for a job that never ends."""

import pytest

from harness import HarnessError
from harness.core.fields import MAX_STEPS
from harness.core.specs import AttackSpec
from harness.domains.catalogue import build_attack
from harness.domains.image.domain import IMAGES
from tests.by_hand import evaluate, mlp
from tests.support import run

HUGE = 10**12


@pytest.mark.parametrize(
    "setting",
    [
        *(f"{name}:steps" for name in ("pgd", "boundary", "fmn", "carlini_wagner", "deepfool", "apgd_ce")),
        *(f"{name}:queries" for name in ("square", "spsa", "hop_skip_jump", "boundary")),
        *("pgd:restarts", "fgsm:eot", "carlini_wagner:searches", "hop_skip_jump:probes", "spsa:directions"),
        *("single_pixel:positions", "foolbox.LinfPGD:options.steps"),
    ],
)
def test_a_huge_count_is_refused_by_its_key(setting):
    with pytest.raises(HarnessError, match=rf"attack\.{setting.partition(':')[2]}={HUGE} .*the limit is"):
        evaluate(mlp(), attack=f"{setting}={HUGE}")


def test_steps_are_limited_over_all_restarts():
    build_attack(AttackSpec.parse(f"pgd:steps={MAX_STEPS // 10}:restarts=10"), IMAGES)
    with pytest.raises(HarnessError, match="steps × restarts is 1,100,000, and the limit is 1,000,000"):
        evaluate(mlp(), attack=f"pgd:steps={MAX_STEPS // 10}:restarts=11")


@pytest.mark.parametrize("key", ["train.epochs", "train.pgd_steps", "train.shift"])
def test_a_huge_count_is_refused_before_training(key):
    run("train", f"{key}={HUGE}").refused(key, "the limit is")
