"""One suite for every framework. The oracle is torch's plain layers in float64, with batch norm unfolded."""

import numpy as np
import pytest
import torch

from harness.attacks.gradients import log_odds_loss
from harness.data.dataset import Split
from harness.frameworks import FRAMEWORKS, load_framework
from harness.frameworks import torch as torch_framework
from harness.frameworks.training import fit
from harness.models.architectures import ARCHITECTURES, describe
from harness.models.recipe import Recipe
from harness.models.weights import initial_weights
from tests.support import run, runs_of

RECIPE = Recipe(epochs=1, batch_size=16, lr=1e-3, weight_decay=0.1, shift=2, flip=True)


def images_for(name, digits, count):
    """Real digits, whose flat background makes ties in max pooling; enlarged and tinted for the deep models."""
    rows = np.arange(count) * (len(digits.test) // count)
    pixels = digits.test.pixels[rows]
    if not name.startswith("lenet"):
        tint = np.random.default_rng(0).integers(0, 60, (count, 3, 32, 32))
        pixels = (np.pad(pixels, ((0, 0), (0, 0), (2, 2), (2, 2))) * 0.75 + tint).astype(np.uint8)
    return Split(pixels, digits.test.labels[rows])


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_frameworks_agree_on_logits_and_gradients(name, digits):
    split = images_for(name, digits, 40)
    architecture = describe(name, split.pixels.shape[1:], 10)
    inputs, labels = torch.from_numpy(split.inputs(slice(None))), torch.from_numpy(split.labels)
    generator = np.random.default_rng(1)
    weights = {
        key: value + generator.normal(0, 0.1, value.shape).astype(np.float32) * (value.ndim == 1)
        for key, value in initial_weights(architecture, 0).items()
    }
    # Batch statistics of these images keep the activations at the scale they have in a trained model.
    plain = torch_framework.build(architecture, weights)
    for module in plain.modules():
        module.momentum = 1.0
    plain.train()(inputs)
    weights = {
        key: value.detach().numpy().copy() for key, value in torch_framework.named_tensors(architecture, plain).items()
    }
    expected = plain.double().eval()(inputs.double()).detach()
    assert expected.std(0).min() > 1e-3

    gradients = []
    for framework in FRAMEWORKS:
        model = load_framework(framework).classifier(architecture, weights, "cpu")
        assert (model.logits(inputs) - expected).abs().max() < 5e-5
        gradients.append(model.gradient(inputs, labels, log_odds_loss).flatten(1))
    for gradient in gradients[1:]:
        relative = (gradient - gradients[0]).norm(dim=1) / gradients[0].norm(dim=1)
        assert (relative < 1e-4).float().mean() >= 0.95


@pytest.mark.parametrize(("name", "parameters"), [("lenet1", 3246), ("lenet5", 61706), ("resnet20", 272474)])
def test_parameter_counts_are_the_known_ones(name, parameters):
    architecture = describe(name, (3, 32, 32) if name == "resnet20" else (1, 28, 28), 10)
    weights = initial_weights(architecture, 0)
    assert sum(value.size for key, value in weights.items() if "running" not in key) == parameters


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_frameworks_train_alike_from_one_seed(name, digits):
    split = images_for(name, digits, 16)
    architecture = describe(name, split.pixels.shape[1:], 10)
    start = initial_weights(architecture, 3)
    recipe = RECIPE.model_copy(update={"epochs": 2, "lr": 1e-3 if name.startswith("lenet") else 1e-5})
    losses, updates = [], []
    for framework in FRAMEWORKS:
        trainer = load_framework(framework).trainer(architecture, start, recipe, "cpu")
        assert all((trainer.weights()[key] == value).all() for key, value in start.items())
        losses.append(fit(trainer, split, recipe, 3, framework)["train_loss"])
        trained = trainer.weights()
        updates.append(np.concatenate([(trained[key] - start[key]).ravel() for key in start if "running" not in key]))
    np.testing.assert_allclose(losses[1:], [losses[0]], rtol=5e-3)
    assert np.corrcoef(updates)[0].min() > 0.95


def test_the_bridge_takes_permuted_and_unaligned_tensors(any_framework_model, digits):
    inputs = torch.from_numpy(digits.test.inputs(slice(0, 17)))
    expected = any_framework_model.logits(inputs)[1:]
    unaligned = torch.cat([torch.zeros(1), inputs[1:].flatten()])[1:].view(16, 1, 28, 28)
    permuted = inputs[1:].transpose(2, 3).contiguous().transpose(2, 3)
    for variant in (unaligned, permuted):
        torch.testing.assert_close(any_framework_model.logits(variant), expected)


def test_logits_do_not_depend_on_the_batch(any_framework_model, digits):
    inputs = torch.from_numpy(digits.test.inputs(slice(0, 60)))
    whole = any_framework_model.logits(inputs)
    for size in (1, 7, 33):
        assert torch.equal(torch.cat([any_framework_model.logits(batch) for batch in inputs.split(size)]), whole)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_default_recipe_reaches_the_target_on_mnist(framework, real_data, blank):
    run("train", f"framework={framework}", "dataset=mnist", f"data_dir={real_data}").ok()
    assert runs_of("mlruns", "model")[0].data.metrics["test_accuracy"] >= 0.985
