"""A framework that sees no GPU is skipped."""

import pytest
import torch

from harness.core.model_spec import Recipe
from harness.stats.summary import summarise
from harness.training.frameworks import FRAMEWORKS, load_framework, resolve_device
from harness.training.loop import fit
from harness.training.weights import initial_weights
from tests.protocol.test_run import every_attack
from tests.support import attacked

pytestmark = pytest.mark.gpu


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    if resolve_device(request.param, "auto") == "cpu":
        pytest.skip(f"{request.param} sees no GPU")
    return load_framework(request.param)


@every_attack
def test_attacks_stay_on_the_gpu_and_agree_with_the_cpu(framework, lenet, model, digits, attack, budgets):
    on_gpu = framework.classifier(*lenet, "cuda:0")
    function, devices = on_gpu.function, set()
    on_gpu.function = lambda inputs: devices.add(inputs.device.type) or function(inputs)
    gpu, cpu = (
        summarise(attacked(each, attack, digits.test, budgets, samples=200), budgets[0], 200, 1).success_rate
        for each in (on_gpu, model)
    )
    assert devices == {"cuda"}
    assert gpu == pytest.approx(cpu, abs=0.04)


def test_unaligned_slices_cross_the_bridge(framework, lenet):
    model = framework.classifier(*lenet, "cuda:0")
    inputs = torch.rand(1 + 8 * 784, device="cuda")[1:].view(8, 1, 28, 28)
    torch.testing.assert_close(model.logits(inputs), model.logits(inputs.clone()))


def test_training_on_the_gpu_learns(framework, lenet, digits):
    recipe = Recipe(epochs=3, batch_size=64, lr=0.003, weight_decay=0, shift=0, flip=False)
    trainer = framework.trainer(lenet[0], initial_weights(lenet[0], 0), recipe, "cuda:0")
    assert fit(trainer, digits.train, recipe, 0, "GPU").curves["train_accuracy"][-1] > 0.9
