"""One suite for every framework. The oracle is torch's plain layers in float64, with batch norm unfolded."""

import os

import numpy as np
import pytest
import torch

from harness.attacks.gradients import log_odds_loss
from harness.core.model_spec import Recipe
from harness.domains.image.dataset import ImageSplit
from harness.models.classifier import Classifier
from harness.protocol.goal import Misclassify
from harness.store.records.models import all_models
from harness.training.architectures import ARCHITECTURES, Architecture, describe
from harness.training.frameworks import FRAMEWORKS, load_framework
from harness.training.frameworks import torch as torch_framework
from harness.training.layers import BatchNorm, Conv, Dense, GlobalAveragePool, Numerics
from harness.training.loop import fit
from harness.training.weights import initial_weights, weights_hash
from tests.support import matrix, run, runs_of

RECIPE = Recipe(epochs=1, batch_size=16, lr=1e-3, weight_decay=0.1, shift=2, flip=True)


def images_for(name, digits, count):
    """Real digits, whose flat background makes ties in max pooling; enlarged and tinted for the deep models."""
    rows = np.arange(count) * (len(digits.test) // count)
    pixels = digits.test.pixels[rows]
    if not name.startswith("lenet"):
        tint = np.random.default_rng(0).integers(0, 60, (count, 3, 32, 32))
        pixels = (np.pad(pixels, ((0, 0), (0, 0), (2, 2), (2, 2))) * 0.75 + tint).astype(np.uint8)
    return ImageSplit(pixels, digits.test.labels[rows])


every_architecture = pytest.mark.parametrize("name", matrix(ARCHITECTURES, quick=["lenet5"]))


@every_architecture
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

    doubles = inputs.double().requires_grad_()
    gradients = {
        "exact": torch.autograd.grad(log_odds_loss(plain(doubles), Misclassify(labels)).sum(), doubles)[0].flatten(1)
    }
    for framework in FRAMEWORKS:
        model = load_framework(framework).classifier(architecture, weights, "cpu")
        assert (model.logits(inputs) - expected).abs().max() < 5e-5
        gradients[framework] = model.gradient(inputs, Misclassify(labels), log_odds_loss).flatten(1)
    for framework in FRAMEWORKS[1:]:
        # In VGG-16, torch's float32 sums flip some ReLU on one sample in twelve. PyTensor sums in float64.
        reference = gradients["exact" if (framework, name) == ("pytensor", "vgg16") else "torch"]
        relative = (gradients[framework] - reference).norm(dim=1) / reference.norm(dim=1)
        assert (relative < 1e-4).float().mean() >= 0.95, framework


@pytest.mark.parametrize("framework", ["jax", "pytensor"])
@pytest.mark.parametrize("shape", [(1, 21, 18), (3, 19, 23)])
def test_pooling_merged_into_a_convolution_drops_odd_edges_as_torch_does(framework, shape):
    architecture = describe("lenet4", shape, 3)
    weights, inputs = initial_weights(architecture, 0), torch.rand(8, *shape, generator=torch.manual_seed(0))
    plain, labels = Classifier(torch_framework.build(architecture, weights)), torch.zeros(8, dtype=torch.long)
    merged = load_framework(framework).classifier(architecture, weights, "cpu")
    found, expected = (
        model.logits_and_gradient(inputs, Misclassify(labels), log_odds_loss) for model in (merged, plain)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("name", "parameters"), [("lenet1", 3246), ("lenet5", 61706), ("resnet20", 272474)])
def test_parameter_counts_are_the_known_ones(name, parameters):
    architecture = describe(name, (3, 32, 32) if name == "resnet20" else (1, 28, 28), 10)
    weights = initial_weights(architecture, 0)
    assert sum(value.size for key, value in weights.items() if "running" not in key) == parameters


@every_architecture
def test_frameworks_train_alike_from_one_seed(name, digits):
    split = images_for(name, digits, 16)
    architecture = describe(name, split.pixels.shape[1:], 10)
    start = initial_weights(architecture, 3)
    recipe = RECIPE.model_copy(update={"epochs": 2, "lr": 1e-3 if name.startswith("lenet") else 1e-5})
    losses, updates = [], []
    for framework in FRAMEWORKS:
        trainer = load_framework(framework).trainer(architecture, start, recipe, "cpu")
        assert all((trainer.weights()[key] == value).all() for key, value in start.items())
        losses.append(fit(trainer, split, recipe, 3, framework).curves["train_loss"])
        trained = trainer.weights()
        updates.append(np.concatenate([(trained[key] - start[key]).ravel() for key in start if "running" not in key]))
    np.testing.assert_allclose(losses[1:], [losses[0]] * len(losses[1:]), rtol=5e-3)
    assert np.corrcoef(updates)[0].min() > 0.95


def test_native_starts_are_each_frameworks_own():
    """Kernels of 150 inputs and 400 outputs: Kaiming's bound of torch, Glorot's, and LeCun's normal."""
    architecture = describe("lenet5", (1, 28, 28), 10)
    spreads = {
        "torch": (1 / 450) ** 0.5,
        "tensorflow": (2 / 550) ** 0.5,
        "pytensor": (2 / 550) ** 0.5,
        "jax": 150**-0.5,
    }
    starts = {}
    for name in FRAMEWORKS:
        first, again, other = (load_framework(name).native_weights(architecture, seed) for seed in (1, 1, 2))
        assert weights_hash(first) == weights_hash(again) != weights_hash(other)
        assert first["conv2.weight"].std() == pytest.approx(spreads[name], rel=0.05)
        assert first["conv2.bias"].any() == (name == "torch")
        starts[name] = weights_hash(first)
    assert len({*starts.values(), weights_hash(initial_weights(architecture, 1))}) == len(FRAMEWORKS) + 1


def test_native_constants_are_the_libraries_defaults():
    keras, torch_norm = load_framework("tensorflow").keras, torch.nn.BatchNorm2d(1)
    keras_norm, adam = keras.layers.BatchNormalization(), torch.optim.AdamW(torch_norm.parameters())
    assert (
        Numerics(keras_norm.epsilon, keras_norm.momentum, keras.optimizers.AdamW().epsilon)
        == load_framework("tensorflow").NATIVE_NUMERICS
    )
    assert (
        Numerics(torch_norm.eps, 1 - torch_norm.momentum, adam.defaults["eps"])
        == load_framework("torch").NATIVE_NUMERICS
    )


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_batch_norm_follows_the_constants_in_training_and_inference(framework):
    layers = (Conv("conv", 1, 2, 1, bias=False), BatchNorm("norm", 2), GlobalAveragePool(), Dense("dense", 2, 2))
    architecture = Architecture((1, 16, 16), layers, Numerics(batch_norm_epsilon=0.5, batch_norm_decay=0.75))
    start, inputs = initial_weights(architecture, 0), np.random.default_rng(0).random((8, 1, 16, 16), np.float32)
    trainer = load_framework(framework).trainer(architecture, start, RECIPE, "cpu")
    trainer.step(inputs, np.zeros(8, np.int64), 0.0)
    kernel, weights = start["conv.weight"].ravel(), trainer.weights()
    mean, variance = 0.25 * kernel * inputs.mean(), 0.75 + 0.25 * kernel**2 * inputs.var()
    np.testing.assert_allclose([weights["norm.running_mean"], weights["norm.running_var"]], [mean, variance], rtol=1e-4)
    expected = (inputs.mean((2, 3)) * kernel - mean) / np.sqrt(variance + 0.5) @ start["dense.weight"].T
    logits = load_framework(framework).classifier(architecture, weights, "cpu").logits(torch.from_numpy(inputs))
    np.testing.assert_allclose(logits, expected, atol=1e-5)


@pytest.mark.integration
def test_shared_starts_pair_frameworks_and_native_ones_do_not(blank, digits):
    split = images_for("lenet1", digits, 20)
    np.savez("few.npz", x_train=split.pixels, y_train=split.labels, x_test=split.pixels, y_test=split.labels)
    sweep = ("framework=torch,jax", "init=shared,native")
    run("train", "-m", *sweep, "model=lenet1", "train.epochs=1", "dataset.path=few.npz", "min_accuracy=0").ok()
    torch_shared, torch_native, jax_shared, jax_native = (model.initial_hash for model in all_models(blank))
    assert torch_shared == jax_shared and len({torch_shared, torch_native, jax_native}) == 3


def test_no_framework_takes_the_gpus_memory_in_advance(lenet, monkeypatch):
    for framework, variable in (("tensorflow", "TF_FORCE_GPU_ALLOW_GROWTH"), ("jax", "XLA_PYTHON_CLIENT_PREALLOCATE")):
        monkeypatch.delenv(variable, raising=False)
        load_framework(framework).classifier(*lenet, "cpu")
    assert (os.environ["TF_FORCE_GPU_ALLOW_GROWTH"], os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]) == ("true", "false")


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


@pytest.mark.integration
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_default_recipe_reaches_the_target_on_mnist(framework, real_data, blank):
    run("train", f"framework={framework}", "dataset=mnist", f"data_dir={real_data}").ok()
    assert runs_of("mlruns", "model")[0].data.metrics["test_accuracy"] >= 0.985
