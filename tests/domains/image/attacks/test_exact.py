"""`exact` on random tiny networks, through the public API. Dense sampling of the user's own model is the oracle.

Most tests switch the attack off. It would otherwise take from the prover every sample that a false proof could show on.
"""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness.attacks.proofs.network.prover import Answer
from harness.attacks.proofs.refusal import CannotBound
from harness.core.errors import Incompatible
from harness.core.outcomes import Status
from harness.domains.image.attacks import exact
from harness.domains.image.attacks.exact import ExactOnImages
from harness.domains.image.attacks.strongest import StrongestOnImages
from harness.domains.image.dataset import ImageSplit
from harness.models.classifier import Classifier
from harness.models.layer_reader import LayerReader
from harness.protocol.batch import Proposal
from harness.protocol.goal import Misclassify
from tests.models.support import adapted, dataset_of
from tests.simulated_gpu import GPU, simulated_gpu
from tests.support import assert_same_trials, attacked, matrix, run

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|TorchScript-based|will be removed)")
EPS, CLASSES = 0.06, 4
GENERATOR = torch.Generator().manual_seed(0)
IMAGES = torch.rand(10, 1, 3, 3, generator=GENERATOR)
CORNERS = torch.tensor([*itertools.product([-1.0, 1.0], repeat=9)])
OFFSETS = torch.cat([CORNERS, (3 * torch.rand(3000, 9, generator=GENERATOR) - 1.5).clamp(-1, 1)]).view(-1, 1, 3, 3)
SAMPLED = (IMAGES[:, None] + EPS * OFFSETS).clamp(0, 1)


class Residual(nn.Sequential):
    def forward(self, features):
        for layer in self:
            features = features + layer(features).relu()
        return features


def random_network(seed, outputs=CLASSES, *last):
    """Its scores are centred on the images, so that each class has some."""
    torch.manual_seed(seed)
    pool = [nn.MaxPool2d(2, 1), nn.AvgPool2d(2, 2, 1), nn.AdaptiveAvgPool2d(2)][seed % 3]
    bend = [nn.ReLU(), nn.LeakyReLU(0.1), nn.Hardtanh(-0.2, 0.4), nn.ReLU6()][seed % 4]
    norm, head = nn.BatchNorm2d(2), nn.Linear(8, outputs)
    body = [nn.Conv2d(1, 2, 3, padding=1), norm, bend, pool, nn.Flatten(), Residual(nn.Linear(8, 8)), nn.Dropout()]
    network = nn.Sequential(*body, head).eval().requires_grad_(False)
    norm.running_mean.normal_(0, 0.1), norm.running_var.uniform_(0.3, 2)
    head.weight *= 2 / network(IMAGES).std(0)[:, None]
    head.bias -= network(IMAGES).mean(0)
    return network.extend(last)


@pytest.fixture
def no_attack(monkeypatch):
    def propose(self, model, batch, budgets):
        return (Proposal(batch.inputs, 0) for _ in budgets)

    monkeypatch.setattr(StrongestOnImages, "propose", propose)


def evaluated(model, labels, attack="exact:seconds=60", images=IMAGES, eps=EPS, **options):
    options |= {"min_accuracy": 0, "data_settings": {"layout": "nchw"}}
    return harness.evaluate(model, images, labels, attack=attack, eps=eps, **options)


def assert_settled_rightly(result, is_safe):
    """`is_safe` says, for each image and point of `SAMPLED`, whether the user's own call gives a safe answer."""
    held = result.outcomes["sample"][result.outcomes["status"] == "held"].to_numpy()
    assert result.proved_accuracy == result.robust_accuracy > 0
    assert result.outcomes["proved"].tolist() == (result.outcomes["status"] == "held").tolist()
    assert is_safe[held].all() and not is_safe[result.outcomes["sample"].to_numpy()].all()


def on_samples(function):
    return function(SAMPLED.flatten(0, 1)).unflatten(0, SAMPLED.shape[:2])


def saved(network, form):
    if form == "script":
        torch.jit.script(network).save("net.pt")
    elif form.startswith("pt2"):
        rows = {"dynamic_shapes": ({0: torch.export.Dim("rows")},)} if form == "pt2 of any batch" else {}
        torch.export.save(torch.export.export(network, (IMAGES[:2],), **rows), "net.pt2")
    elif form.startswith("onnx"):
        rows = {"dynamic_axes": {"x": {0: "rows"}}} if form == "onnx of any batch" else {}
        torch.onnx.export(network, (IMAGES[:1],), "net.onnx", dynamo=False, input_names=["x"], **rows)
    return {"script": "net.pt", "pt2": "net.pt2", "onnx": "net.onnx"}.get(form.split()[0], network)


FORMS = [("module", seed) for seed in range(1, 7)]
FORMS += [("script", 7), ("pt2", 8), ("pt2 of any batch", 9), ("onnx", 12), ("onnx of any batch", 10)]


@pytest.mark.parametrize(("form", "seed"), matrix(FORMS, quick=[("module", 3)]))
def test_each_format_is_settled_as_dense_sampling_shows(no_attack, form, seed):
    network = random_network(seed, CLASSES, *[nn.Softmax(1)] * (seed % 2 == 0))
    labels = network(IMAGES).argmax(1)
    assert_settled_rightly(evaluated(saved(network, form), labels), on_samples(network).argmax(2) == labels[:, None])


def above(threshold, *columns):
    return lambda scores: scores[..., list(columns)].sum(-1) > threshold


# The last layers, the outputs, the model's settings, what is evaded, and the answers that the user would compute.
GOALS = {
    "evade a list": ([], 4, {}, [0, 2], lambda scores: scores.argmax(-1) % 2),
    "some classes": ([nn.LogSoftmax(1)], 4, {"classes": [3, 1]}, None, lambda scores: scores[..., [3, 1]].argmax(-1)),
    "one logit": ([], 1, {}, None, above(0, 0)),
    "own units": ([], 1, {"threshold": -1.5}, None, above(-1.5, 0)),
    "one probability": ([nn.Sigmoid()], 1, {"threshold": 0.3}, 1, above(0.3, 0)),
    "two classes": ([nn.Softmax(1)], 2, {"threshold": 0.8}, None, above(0.8, 1)),
    "among more": ([nn.Softmax(1)], 4, {"threshold": 0.1}, 1, above(0.1, 1)),
    "a list among more": ([nn.Softmax(1)], 4, {"threshold": 0.3}, [1, 2], above(0.3, 1, 2)),
    "any label": ([nn.Sigmoid()], 2, {"multi_label": True, "threshold": [0.3, 0.6]}, None, None),
    "hidden labels": ([], 3, {"multi_label": True, "threshold": 0.2}, [0, 2], None),
}


@pytest.mark.parametrize("goal", matrix(GOALS, quick=["among more"]))
def test_each_goal_is_settled_as_dense_sampling_shows(no_attack, goal):
    last, outputs, settings, evade, answers = GOALS[goal]
    network = random_network(list(GOALS).index(goal), outputs, *last)
    if settings.get("multi_label"):
        shares = network if last else nn.Sequential(network, nn.Sigmoid())
        labels, given = (each > torch.tensor(settings["threshold"]) for each in (shares(IMAGES), on_samples(shares)))
        is_safe = given[..., evade].any(2) if evade else (given == labels[:, None]).all(2)
    else:
        labels = answers(network(IMAGES))
        is_safe = answers(on_samples(network)) == labels[:, None]
    if outputs == CLASSES and evade:
        labels = network(IMAGES).argmax(1) if goal == "evade a list" else torch.where(labels, 1, 3)
    assert_settled_rightly(evaluated(network, labels.long(), model_settings=settings, evade=evade), is_safe)


@pytest.mark.integration
def test_a_target_is_settled_as_dense_sampling_shows(no_attack):
    network = random_network(1, 3)
    labels = network(IMAGES).argmax(1)
    # Within this budget every target is reached.
    reached = evaluated(network, labels, "exact:targeted=true", eps=1).outcomes.sort_values("sample")
    targets = torch.tensor(reached["target"].to_numpy())
    assert (reached["status"] == "broken").all() and (reached["prediction"] == reached["target"]).all()
    is_safe = on_samples(network).argmax(2) != targets[:, None]
    assert_settled_rightly(evaluated(network, labels, "exact:targeted=true"), is_safe)


@pytest.mark.integration
def test_our_preprocessing_and_a_users_defence_are_part_of_the_proof(no_attack):
    def defence(images):
        return images.clamp(0.1, 0.9).flip(3)

    def as_deployed(images):
        small = nn.functional.interpolate(defence(images), 2, mode="bilinear", antialias=True)
        return network((small * 2 - 1 - 0.2) / 0.5)

    network = nn.Sequential(nn.ReflectionPad2d((1, 0, 1, 0)), random_network(1))
    labels, settings = as_deployed(IMAGES).argmax(1), {"resize": [2, 2], "range": [-1, 1], "mean": 0.2, "std": 0.5}
    result = evaluated(network, labels, model_settings=settings, defence=[defence, {"logit_scale": 100}])
    assert_settled_rightly(result, on_samples(as_deployed).argmax(2) == labels[:, None])


@pytest.mark.integration
def test_a_keras_model_is_settled_as_dense_sampling_shows(no_attack):
    from harness.models.tensorflow import keras

    layers = keras.layers
    keras.utils.set_random_seed(0)
    images = keras.Input((3, 3, 1))
    features = layers.Conv2D(2, 2, padding="same")(layers.Rescaling(4, -2)(images))
    features = layers.ReLU(2)(layers.BatchNormalization(moving_mean_initializer="normal")(features))
    features = features + layers.LeakyReLU()(layers.DepthwiseConv2D(2)(layers.ZeroPadding2D([(1, 0)] * 2)(features)))
    pooled = [pool(2, padding="same")(features) for pool in (layers.MaxPooling2D, layers.AveragePooling2D)]
    flat = [*(layers.Flatten()(each) for each in pooled), layers.GlobalAveragePooling2D()(features)]
    model = keras.Model(images, layers.Dense(3, "softmax")(layers.Dropout(0.5)(layers.Concatenate()(flat))))
    model.save("net.keras")

    def scores(batch):
        return torch.from_numpy(model(batch.permute(0, 2, 3, 1).numpy()).numpy())

    labels = scores(IMAGES).argmax(1)
    assert_settled_rightly(evaluated("net.keras", labels), on_samples(scores).argmax(2) == labels[:, None])
    model = keras.Model(images, layers.Dense(3)(layers.Activation("tanh")(flat[0])))
    with pytest.raises(Incompatible, match="the operator Tanh"):
        evaluated(model, scores(IMAGES).argmax(1))


@pytest.mark.integration
@pytest.mark.parametrize("form", ["module", "onnx of any batch"])
def test_no_attack_of_ours_breaks_a_proved_sample_and_exact_finds_all_that_they_do(form):
    network = random_network(4)
    labels = network(IMAGES).argmax(1)
    result = evaluated(saved(network, form), labels)
    assert 0 < result.proved_accuracy == result.robust_accuracy < 1 and result.is_worst_case
    for attack in ("strongest", "pgd", "square:queries=100") if form == "module" else ("pgd",):
        other = evaluated(network, labels, attack, repeats=1).outcomes
        assert (result.outcomes["status"] == "broken")[other["status"] == "broken"].all()


def on_a_line(weight, bias, *last):
    """A model of the first pixel alone."""
    layer = nn.Linear(9, len(weight)).requires_grad_(False)
    layer.weight.zero_()[:, 0], layer.bias[:] = torch.tensor(weight), torch.tensor(bias)
    return nn.Sequential(nn.Flatten(), layer, *last)


GREY = torch.full((2, 1, 3, 3), 0.5)
LOGITS = {"returns": "logits", "multi_label": False}


def test_a_proof_covers_the_tolerance_that_verification_grants(no_attack):
    # The answer turns 5e-7 beyond a budget of 0.001, where verification would still accept an example.
    model, black = on_a_line([1.0, 0], [0, 0.001 + 5e-7]), torch.zeros_like(GREY)
    results = [evaluated(model, [1, 1], images=black, eps=eps, model_settings=LOGITS) for eps in (0.001, 0.00099)]
    assert [(result.proved_accuracy, result.robust_accuracy) for result in results] == [(0, 1), (1, 1)]


def test_saturated_sigmoids_that_tie_are_not_proved(no_attack):
    # Class 1 always has the higher logit, but from about 17 on both sigmoids are 1, and the first class wins.
    model, settings = on_a_line([40.0, 40], [-18, -17], nn.Sigmoid()), {"multi_label": False}
    assert model(GREY + 0.45).argmax(1).tolist() == [0, 0]
    results = [evaluated(model, [1, 1], images=GREY, eps=eps, model_settings=settings) for eps in (0.45, 0.05)]
    assert [result.proved_accuracy for result in results] == [0, 1]


def test_a_sample_that_is_left_open_has_held_but_is_not_proved(no_attack):
    network = random_network(3)
    result = evaluated(network, network(IMAGES).argmax(1), "exact:seconds=1e-9")
    assert (result.proved_accuracy, result.robust_accuracy_bounds) == (0, (1, 1))
    assert not result.outcomes["proved"].any()


@pytest.mark.integration
def test_an_open_sample_that_the_attack_could_not_test_is_unknown():
    # The scores are flat, and the lead is too small for a proof behind a softmax.
    result = evaluated(on_a_line([0.0, 0], [0, 1e-5], nn.Softmax(1)), [1], images=GREY[:1])
    assert (result.proved_accuracy, result.robust_accuracy_bounds) == (0, (0, 1))
    assert any("neither broken nor held" in note for note in result.notes)


def problem(seed):
    network = random_network(seed)
    pixels = (IMAGES * 255).byte()
    split = ImageSplit(pixels.numpy(), network(pixels / 255).argmax(1).numpy())
    return adapted(network, dataset=dataset_of(IMAGES, split.labels, layout="nchw")).classifier, split


@pytest.mark.integration
def test_a_curve_reuses_proofs_and_examples(no_attack, monkeypatch):
    (model, split), budgets, answers = problem(1), [0.01, 0.02, 0.04, 0.06, 0.1, 0.2, 0.4], []
    alone = [attacked(model, ExactOnImages(), split, [budget]).trials[budget] for budget in budgets[::3]]
    settle = exact.settle
    monkeypatch.setattr(exact, "settle", lambda *arguments: answers.append(settle(*arguments)) or answers[-1])
    curve = attacked(model, ExactOnImages(), split, budgets)
    assert len(answers) <= 3 * len(split) and set(answers) == {Answer.PROVED, Answer.BROKEN}
    assert all(trials["settled"].all() for trials in curve.trials.values())
    for budget, trials in zip(budgets[::3], alone, strict=True):
        np.testing.assert_array_equal(curve.trials[budget]["status"], trials["status"])


@pytest.mark.integration
def test_a_model_on_a_gpu_is_proved_on_the_cpu(no_attack):
    first, second = torch.randn(9, 6, generator=GENERATOR), torch.randn(6, 3, generator=GENERATOR)

    def classifier(device):
        def function(inputs):
            return ((inputs.flatten(1) - 0.5) @ first.to(device)).relu() @ second.to(device)

        return Classifier(function, device, reader=LayerReader("torch", lambda: function, device=device))

    on_host, (_, split) = classifier(torch.device("cpu")), problem(1)
    split = replace(split, labels=on_host.logits(torch.from_numpy(split.inputs(np.arange(10)))).argmax(1).numpy())
    expected = attacked(on_host, ExactOnImages(), split, [EPS])
    with simulated_gpu():
        assert_same_trials(attacked(classifier(GPU), ExactOnImages(), split, [EPS]), expected)
    assert set(expected.trials[EPS]["status"].ravel()) == {Status.HELD, Status.BROKEN}


def test_a_trial_says_at_which_budgets_proofs_can_pay():
    model, split = problem(1)
    samples = torch.from_numpy(split.inputs(slice(8))), Misclassify(torch.from_numpy(split.labels[:8]))
    assert [ExactOnImages().can_pay(model, split, *samples, budget) for budget in (0.02, 1)] == [True, False]
    assert not ExactOnImages().can_pay(replace(model, reader=None), split, *samples, 0.02)


def test_a_graph_that_differs_from_the_model_only_inside_a_box_proves_nothing(no_attack):
    model, split = problem(1)

    def function(inputs):
        is_clean = (inputs * 255 - (inputs * 255).round()).abs().flatten(1).amax(1, keepdim=True) < 1e-3
        return model.function(inputs) * torch.where(is_clean, 1, 1.01)

    with pytest.raises(CannotBound, match="logits differ by"):
        attacked(replace(model, function=function), ExactOnImages(), split, [EPS])


@pytest.mark.parametrize(
    ("model", "options", "name"),
    [
        (random_network(1, 4, nn.GELU()), {}, "the operator gelu"),
        (lambda images: images.reshape(-1, 9)[:, :4], {}, "a model that shows no layers"),
        (random_network(1), {"defence": "bit_depth"}, "the operator round"),
        (random_network(1), {"defence": "noise"}, "a random model or defence"),
        (random_network(1, 4, nn.Softmax(1)), {"model_settings": {"returns": "logits"}}, "logits differ by"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(model, options, name):
    with pytest.raises(Incompatible, match=f"exact cannot bound .*{name}") as refusal:
        evaluated(model, random_network(1)(IMAGES).argmax(1), **options)
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


@pytest.mark.integration
def test_a_sweep_skips_a_model_that_is_refused(no_attack):
    for name, last in (("plain", []), ("smooth", [nn.GELU()])):
        torch.jit.script(random_network(1, 4, *last)).save(f"{name}.pt")
    np.savez("data.npz", x=IMAGES.numpy(), y=random_network(1)(IMAGES).argmax(1).numpy())
    words = "model.path=plain.pt,smooth.pt", "dataset.path=data.npz", "dataset.layout=nchw", "min_accuracy=0"
    ran = run("evaluate", "-m", *words, "attack=exact@0.01").ok()
    assert (
        "all of it proved" in ran.out + ran.err and "Skipped: exact cannot bound the operator gelu" in ran.out + ran.err
    )
