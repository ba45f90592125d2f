"""What a GPU asks of the attacks, checked on a simulated one."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from harness.api.isolation import isolated
from harness.attacks import noise
from harness.attacks.gradient.fmn import FMN
from harness.attacks.gradient.pgd import PGD
from harness.attacks.wrappers.user import UserTensorAttack
from harness.domains.image.attacks import square_moves
from harness.domains.image.attacks.camera.attacks import Colour, Patch, Spatial
from harness.domains.image.attacks.race import Race
from harness.domains.image.attacks.square import Square
from harness.models.classifier import Classifier
from harness.models.devices import rows_that_fit, use_exact_kernels
from harness.models.loaders.torch_modules import frozen
from tests.attacks.helpers import linear_problem, name, random_linear
from tests.protocol.test_run import ATTACKS
from tests.simulated_gpu import GPU, simulated_gpu
from tests.support import assert_same_trials, attacked, matrix, mistaken, proposal_of


@pytest.fixture
def gpu():
    with simulated_gpu() as device:
        yield device
    noise._windows.cache_clear()
    square_moves._bumps.cache_clear()


def on_the_gpu(model, shape):
    """For a linear model."""
    weights = model.logits(torch.eye(shape.numel()).view(-1, *shape) + 0.5).to(GPU)
    return Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights, GPU)


def test_the_simulation_enforces_cudas_rules(gpu):
    values = torch.arange(4.0).to(GPU, non_blocking=True)
    with pytest.raises(AssertionError, match="mixes devices"):
        values + torch.ones(4)
    with pytest.raises(TypeError, match="NumPy"):
        values.numpy()
    doubled = values * torch.tensor(2.0)
    assert gpu.waits == 0
    assert doubled[doubled > 3].tolist() == [4, 6] and doubled.sum().item() == 12
    assert gpu.waits == 3


OURS = [attack for attack, _ in ATTACKS if not attack.traits.wrapped]
OURS += [PGD(norm="l2", steps=4), PGD(steps=3, stop_early=False), Square(norm="l2", queries=20), FMN(steps=5)]
OURS += [Patch(access=access, queries=150) for access in ("gradients", "scores", "labels")]
OURS += [Spatial(queries=100), Colour(queries=100)]
BUDGETS = {"linf": 0.03, "l2": 0.2, "l0": 1.0, "patch": 1.0, "spatial": 2.0, "colour": 0.1}


@pytest.mark.parametrize("attack", matrix(OURS, quick=[attack for attack in OURS if attack.kind != "patch"]), ids=name)
def test_an_attack_keeps_its_tensors_on_the_device_and_agrees_with_the_cpu(gpu, attack):
    model, split = linear_problem(12)
    placed = on_the_gpu(model, torch.Size([1, 6, 6]))
    weights = placed.logits(torch.eye(36).view(-1, 1, 6, 6).to(GPU) + 0.5).cpu()
    on_host = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    budgets = [0.0 if attack.traits.minimises else BUDGETS[attack.traits.norm]]
    assert_same_trials(*(attacked(each, attack, split, budgets, samples=8) for each in (placed, on_host)))


@pytest.mark.parametrize(
    ("attack", "budget"),
    [
        (PGD(steps=60, restarts=2), 0.006),
        (PGD(norm="l2", steps=60, stop_early=False), 0.04),
        (Square(queries=200), 0.01),
        (Square(norm="l2", queries=200), 0.06),
        (Race(), 0.006),
    ],
    ids=lambda value: "" if isinstance(value, float) else name(value),
)
def test_a_loop_waits_for_the_device_at_most_once_a_step(gpu, attack, budget):
    model, batch = random_linear((1, 8, 8), classes=4, samples=40)
    placed = on_the_gpu(model, batch.inputs.shape[1:])
    waits_at_each_pass = []

    def function(inputs):
        waits_at_each_pass.append(gpu.waits)
        return placed.function(inputs)

    proposal = proposal_of(attack, replace(placed, function=function, batch_size=2048), batch.to(GPU), budget)
    assert 0 < mistaken(placed, proposal.change, batch.labels.to(GPU)).sum().item() < len(batch)
    between_passes = torch.tensor(waits_at_each_pass).diff()
    # The few waits beyond that come between two restarts or rounds.
    assert len(between_passes) > 50 and (between_passes > 1).float().mean() < 0.03
    assert between_passes.float().mean() <= 1.05


def test_another_librarys_attack_gets_larger_calls_on_a_gpu(gpu):
    model, split = linear_problem(400)
    placed = on_the_gpu(model, torch.Size([1, 6, 6]))
    sizes = []
    attack = UserTensorAttack.of(lambda model, inputs, labels, eps: sizes.append(len(inputs)) or inputs, {}, "linf")
    attacked(replace(placed, batch_size=512), attack, split, [0.1], samples=400)
    assert sizes == [400]
    attacked(model, attack, split, [0.1], samples=400)
    assert max(sizes[1:]) <= 100


def test_a_batch_is_sized_by_what_autograd_keeps():
    network = nn.Sequential(nn.Linear(10, 1000), nn.ReLU(), nn.Linear(1000, 2)).requires_grad_(False)
    # ReLU's output takes 4,000 bytes a row, and a quarter of the memory is used.
    assert rows_that_fit(network, torch.zeros(8, 10), 4 * 4000 * 64) == 64
    assert rows_that_fit(network, torch.zeros(8, 10), 1) == 8


@isolated()
def test_a_users_tf32_settings_are_switched_off():
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.conv.fp32_precision = "tf32"
    torch.backends.cudnn.benchmark = True
    use_exact_kernels()
    assert not (torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.benchmark)
    assert torch.backends.cudnn.conv.fp32_precision == "ieee"


class WithLooseConstants(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)
        self.mean = torch.tensor([0.4, 0.5, 0.6])

    def forward(self, inputs):
        return self.layer(inputs - self.mean)


class WithNewTensors(nn.Module):
    def forward(self, inputs):
        return inputs - torch.ones(3, device=inputs.device)


def test_a_models_plain_tensors_move_with_it():
    inputs = torch.zeros(4, 3, device=GPU)
    with pytest.raises(RuntimeError, match="device"):
        WithLooseConstants().to(GPU)(inputs)
    assert frozen(WithLooseConstants(), "meta")(inputs).device == GPU


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_device_that_tracing_fixed_moves_with_the_model(tmp_path):
    inputs, path = torch.zeros(4, 3, device=GPU), tmp_path / "traced.pt"
    torch.jit.trace(WithNewTensors(), torch.zeros(4, 3)).save(path)
    with pytest.raises(RuntimeError, match="device"):
        torch.jit.load(path).to(GPU)(inputs)
    assert frozen(torch.jit.load(path), "meta")(inputs).device == GPU
