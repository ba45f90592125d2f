"""The faster twin of a user's torch model, against the model itself."""

from pathlib import Path

import pytest
import torch
from torch import nn

from harness.attacks.black_box.boundary import Boundary
from harness.attacks.gradient.pgd import PGD
from harness.core.outcomes import Status
from harness.domains.image.dataset import ImageSplit
from harness.domains.image.domain import IMAGES
from harness.domains.settings import ModelSettings
from harness.models.adapt import adapt
from harness.models.loaders.pt2 import load_exported
from harness.models.loaders.torch_modules import from_module
from harness.models.network import Samples
from tests.support import attacked


class Net(nn.Module):
    """With batch norm, a shortcut, pooling after ReLU and a view, as people write them."""

    def __init__(self, channels=1, first=None, last=None):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(channels, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.body = nn.Sequential(nn.Conv2d(6, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6), nn.ReLU(inplace=True))
        self.head = nn.Linear(6 * 16, 4)
        nn.init.uniform_(self.body[1].running_var, 0.5, 2)
        nn.init.normal_(self.body[1].running_mean, std=0.1)
        self.first = first or nn.Identity()
        self.last = last or nn.Identity()

    def forward(self, images):
        features = self.stem(self.first(images) * 4 - 2)
        features = features + self.body(features)
        return self.last(self.head(features.view(features.size(0), -1)))


def images(count, channels=1):
    return torch.rand(count, channels, 8, 8, generator=torch.Generator().manual_seed(count))


def classifier_of(network, channels=1, batch_size=None):
    samples = Samples(images(8, channels), [0] * 8, 4, ())
    return adapt(IMAGES.adapter, network, ModelSettings(), samples, batch_size).classifier


def exported(module, batch):
    torch.export.save(torch.export.export(module, (batch,)), "net.pt2")
    return load_exported(Path("net.pt2"), "cpu", None, trusted=False)


FORMS = {
    "module": lambda module, batch: from_module(module, None),
    "script": lambda module, batch: from_module(torch.jit.script(module), None),
    "trace": lambda module, batch: from_module(torch.jit.trace(module, batch), None),
    "pt2": exported,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("channels", "last"), [(1, nn.Identity()), (3, nn.LogSoftmax(1))])
def test_the_twin_has_the_models_logits_and_gradient_and_no_batch_norm(form, channels, last):
    module = Net(channels, last=last).eval()
    before = {name: values.clone() for name, values in module.state_dict().items()}
    twin = classifier_of(FORMS[form](module, images(1, channels)), channels).tuned()
    batch = images(45, channels).requires_grad_()
    with torch.profiler.profile() as profile:
        logits = twin(batch)
    with torch.profiler.profile() as plain:
        results = [logits.log_softmax(1), module(batch).log_softmax(1)]
    assert [any("batch_norm" in event.name for event in one.events()) for one in (plain, profile)] == [True, False]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result[:, 0].sum(), batch)[0] for result in results))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(("bias", "groups", "filters"), [(True, 1, 8), (False, 1, 8), (True, 2, 6)])
def test_filters_are_added_between_plain_convolutions_and_change_no_result(bias, groups, filters):
    torch.manual_seed(0)
    first, second = nn.Conv2d(3, 6, 3, bias=bias), nn.Conv2d(6, 4, 3, groups=groups)
    module = nn.Sequential(first, nn.MaxPool2d(2), nn.ReLU(), second, nn.Flatten()).eval()
    twin = classifier_of(from_module(module, None), 3).tuned()
    batch = images(16, 3).requires_grad_()
    with torch.profiler.profile(record_shapes=True) as profile:
        results = [twin(batch)]
    assert [event.input_shapes[1][0] for event in profile.events() if event.name == "aten::convolution"] == [filters, 4]
    results.append(module(batch))
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result[:, 0].sum(), batch)[0] for result in results))


class Clamped(torch.autograd.Function):
    """Its gradient is that of its forward pass on all clean samples, but not beyond them."""

    @staticmethod
    def forward(context, inputs):
        return inputs.clamp(-1, 2)

    @staticmethod
    def backward(context, gradient):
        return gradient


def partly_without_gradient(inputs):
    with torch.no_grad():
        fixed = inputs.flip(2)
    return (inputs + fixed) / 2


def through_numpy(inputs):
    return inputs if inputs.detach().numpy().max() <= 1 else -inputs


def by_mask(inputs):
    return inputs + 0 * inputs[inputs > 0.5].sum()


@pytest.mark.parametrize(
    "first",
    [Clamped.apply, partly_without_gradient, through_numpy, by_mask, lambda inputs: nn.functional.dropout(inputs, 0.1)],
)
def test_a_model_that_a_recording_would_get_wrong_is_attacked_as_it_is(first):
    module = Net(first=first).eval()
    model = classifier_of(from_module(module, None))
    assert model.tuned() is model


def test_a_batch_that_takes_another_branch_gets_the_models_own_answer():
    module = Net(first=lambda inputs: 1 - inputs if inputs.max() > 1.5 else inputs).eval()
    model = classifier_of(from_module(module, None))
    assert model.tuned() is not model
    for batch in (images(16), 2 * images(16)):
        torch.testing.assert_close(model.tuned().logits(batch), module(batch))


def test_no_call_exceeds_the_batch_size_while_the_twin_is_made():
    sizes = []
    module = Net(first=lambda inputs: sizes.append(len(inputs)) or inputs).eval()
    model = classifier_of(from_module(module, None), batch_size=4)
    assert model.tuned() is not model and max(sizes) == 4


def test_making_the_twin_takes_four_tiles_of_the_model_whatever_the_batch_size():
    sizes = []
    module = Net(first=lambda inputs: sizes.append(len(inputs)) or inputs).eval()
    model = classifier_of(from_module(module, None), batch_size=256)
    sizes.clear()
    assert model.tuned() is not model and sum(sizes) == 32


def test_near_the_boundary_the_twin_gives_the_models_own_class():
    model = classifier_of(from_module(Net().eval(), None))
    pool = images(200)
    classes = model.logits(pool).argmax(1)
    inside, outside = pool[classes == classes[0]][:16], pool[classes != classes[0]][:16]
    for _ in range(30):
        middle = (inside + outside) / 2
        answers = model.logits(middle).argmax(1)
        assert torch.equal(model.tuned().logits(middle).argmax(1), answers)
        is_inside = (answers == classes[0])[:, None, None, None]
        inside, outside = middle.where(is_inside, inside), outside.where(is_inside, middle)


@pytest.mark.parametrize(("attack", "budget"), [(PGD(), 0.03), (Boundary(steps=50), 1.0)])
def test_attacks_run_on_the_twin_and_the_model_itself_judges_them(attack, budget):
    seen = []
    module = Net(first=lambda inputs: seen.append(inputs.clone()) or inputs).eval()
    pixels = (255 * images(24)).byte()
    split = ImageSplit(pixels.numpy(), module(pixels / 255).argmax(1).numpy())
    model = classifier_of(from_module(module, None))
    model.tuned()
    seen.clear()
    proposals = []
    outcomes = attacked(model, attack, split, [budget], observe=lambda batch, proposal, *_: proposals.append(proposal))
    assert len(seen) < 15 and torch.equal(seen[-1], proposals[-1].change)
    fooled = module(seen[-1]).argmax(1).numpy() != outcomes.samples["label"]
    is_broken = outcomes.status(budget, 1)[0] == Status.BROKEN
    assert is_broken.any() and fooled[is_broken].all()


@pytest.mark.parametrize(
    "in_parts",
    [
        lambda batch: batch.split(32),
        lambda batch: [batch[start : start + 40] for start in range(0, len(batch), 40)],
        lambda batch: batch.chunk(2) if len(batch) > 48 else [batch],
    ],
    ids=["split", "slices", "halves"],
)
def test_a_model_that_runs_large_batches_in_parts_keeps_its_logits(in_parts):
    class InParts(Net):
        def forward(self, batch):
            return torch.cat([Net.forward(self, part) for part in in_parts(batch)])

    module = InParts().eval()
    twin = classifier_of(from_module(module, None)).tuned()
    for count in (32, 96, 40, 8, 200):
        torch.testing.assert_close(twin.logits(images(count)), module(images(count)).detach())


@pytest.mark.parametrize(
    ("attack", "count", "has_twin"), [(PGD(), 8, False), (PGD(steps=100), 8, True), (PGD(), 24, True)]
)
@pytest.mark.parametrize("samples", [2, "all"])
def test_the_twin_is_made_for_enough_work_on_the_whole_data_however_much_of_it_is_asked_for(
    attack, count, has_twin, samples
):
    module, pixels = Net().eval(), (255 * images(count)).byte()
    split = ImageSplit(pixels.numpy(), module(pixels / 255).argmax(1).numpy())
    model = classifier_of(from_module(module, None))
    attacked(model, attack, split, [0.03], samples=samples)
    assert ("twin" in vars(model.function)) == has_twin


def test_the_twin_of_a_strided_network_has_its_gradient_and_scores_a_sample_as_in_any_batch():
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 8, 4, 2, 1), nn.ReLU(), nn.Conv2d(8, 16, 4, 2, 1), nn.ReLU(), nn.Flatten()]
    module, batch = nn.Sequential(*body, nn.Linear(64, 4)).eval(), images(40, 3)
    model = classifier_of(from_module(module, None), 3)

    def gradient(function, inputs):
        inputs = inputs.clone().requires_grad_()
        return torch.autograd.grad(function(inputs)[:, 0].sum(), inputs)[0]

    assert model.tuned() is not model
    torch.testing.assert_close(gradient(model.tuned(), batch), gradient(module, batch))
    assert torch.equal(model.tuned().logits(batch[9:12]), model.tuned().logits(batch)[9:12])
