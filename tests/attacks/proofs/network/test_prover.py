"""The prover against a mixed-integer program, written here from the weights alone, and against dense sampling."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.optimize import Bounds, LinearConstraint, milp

from harness.attacks.proofs.network import branching, reduction
from harness.attacks.proofs.network.dual import Dual, Problems, Relaxation
from harness.attacks.proofs.network.graph import Network
from harness.attacks.proofs.network.prover import Answer, quick_bounds, settle
from harness.attacks.proofs.network.reduction import Reduction, reduced


def random_case(seed):
    """Return dense layers, the network of them, and a box."""
    torch.manual_seed(seed)
    sizes = [2 + seed % 5, *[4 + seed % 4] * (1 + seed % 3), 1]
    layers = [(torch.randn(out, n).double(), torch.randn(out).double() / 2) for n, out in pairwise(sizes)]
    network = Network(sizes[0])
    for index, (weight, bias) in enumerate(layers):
        network.dense(network.relu(network.output) if index else 0, weight, bias)
    centre, radius = torch.randn(sizes[0]).double() / 2, torch.rand(sizes[0]).double()
    return layers, network, centre - radius, centre + radius


def true_minimum(layers, lower, upper):
    """The variables are the inputs, and then each ReLU's output and its switch."""
    count = len(lower) + 2 * sum(len(bias) for _, bias in layers[:-1])
    unit, large = np.eye(count), 500
    values, used, constraints = unit[: len(lower)], len(lower), []
    low, high, whole = np.zeros(count), np.full(count, large, float), np.zeros(count)
    low[:used], high[:used] = lower, upper
    for weight, bias in layers[:-1]:
        n, inner, bias = len(bias), weight.numpy() @ values, bias.numpy()
        values, switches = unit[used : used + n], unit[used + n : used + 2 * n]
        high[used + n : used + 2 * n] = whole[used + n : used + 2 * n] = 1
        constraints += [
            LinearConstraint(values - inner, lb=bias),
            LinearConstraint(values - inner + large * switches, ub=bias + large),
            LinearConstraint(values - large * switches, ub=0),
        ]
        used += 2 * n
    weight, bias = layers[-1]
    found = milp((weight.numpy() @ values)[0], constraints=constraints, integrality=whole, bounds=Bounds(low, high))
    return found.fun + bias.item()


def shifted(network, shift):
    network = network.copy()
    network.scale(network.output, 1, shift)
    return network


def settled(network, lower, upper, seconds=60):
    return settle(network, lower, upper, seconds, lambda inputs: bool((network(inputs) < 0).any()))


@pytest.mark.parametrize("seed", range(12))
def test_the_answer_turns_at_the_true_minimum(seed):
    layers, network, lower, upper = random_case(seed)
    least = true_minimum(layers, lower, upper)

    assert settled(shifted(network, 0.05 - least), lower, upper) is Answer.PROVED
    assert settled(shifted(network, -0.05 - least), lower, upper) is Answer.BROKEN


@pytest.mark.parametrize("seed", range(12, 18))
def test_a_network_that_is_barely_broken_is_not_proved_where_no_example_is_confirmed(seed):
    layers, network, lower, upper = random_case(seed)
    network = shifted(network, -1e-3 - true_minimum(layers, lower, upper))

    assert settle(network, lower, upper, 60, lambda inputs: False) is Answer.TOO_CLOSE


def random_problems(relaxation, outputs, count):
    problems = relaxation.problems(outputs[[0] * count])
    multipliers = torch.rand_like(problems.multipliers)
    relaxation.parts(multipliers)[2].mul_(2).sub_(1)
    splits = torch.randn_like(problems.splits) * (torch.rand_like(problems.splits) < 0.15)
    return Problems(problems.weights, problems.bias, splits, multipliers)


@pytest.mark.parametrize("seed", range(15))
def test_any_multipliers_bound_the_network_where_their_splits_hold(seed):
    _, network, lower, upper = random_case(seed)
    twice = Reduction(network, lower, upper, math.inf)
    twice.result(tighten=False)
    small, afresh = (each.result(tighten=True) for each in (twice, Reduction(network, lower, upper, math.inf)))
    assert torch.equal(small.outputs.weights, afresh.outputs.weights)
    for reused, new in zip(small.layers, afresh.layers, strict=True):
        assert torch.equal(reused.lower, new.lower) and torch.equal(reused.upper, new.upper)
    relaxation = Relaxation(small.layers, len(lower), torch.float64)
    problems = random_problems(relaxation, small.outputs, 200)
    variables = (torch.rand(5000, len(lower)).double() * 3 - 1.5).clamp(-1, 1)
    values = network(small.centre + small.radius * variables)
    holds = torch.ones(len(variables), len(problems), dtype=torch.bool)
    for layer, rows in zip(small.layers, relaxation.rows, strict=True):
        inner = variables @ layer.forms.weights.T + layer.forms.bias
        assert ((layer.lower <= inner) & (inner <= layer.upper)).all()
        holds &= (inner[:, :, None] * problems.splits[rows] >= 0).all(1)
        variables = torch.cat([variables, inner.relu()], 1)

    assert torch.allclose(variables @ small.outputs.weights.T + small.outputs.bias, values)
    assert (relaxation.bounds(problems) <= values)[holds].all()


@pytest.mark.parametrize("seed", [1, 2, 5, 8])
def test_the_gradient_is_that_of_finite_differences(seed):
    _, network, lower, upper = random_case(seed)
    network.precision = torch.float64
    small = reduced(network, lower, upper, math.inf)
    relaxation = Relaxation(small.layers, len(lower), torch.float64)
    problems = random_problems(relaxation, small.outputs, 50)
    dual, multipliers = Dual(relaxation, problems), problems.multipliers
    gradient, step = torch.empty_like(multipliers), 1e-7 * torch.randn_like(multipliers)

    after, before = dual.backward(multipliers + step), dual.backward(multipliers)
    dual.forward(multipliers, gradient)

    assert torch.allclose(after - before, (gradient * step).sum(0), rtol=1e-3, atol=1e-11)


def test_every_kind_of_layer_keeps_its_values_in_the_reduced_network():
    torch.manual_seed(0)
    network = Network(2 * 7 * 6)
    options = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
    value, _ = network.convolution(
        network.scale(0, 2, -1), (2, 7, 6), torch.randn(4, 1, 2, 3), torch.randn(4), **options
    )
    picks = [network.pick(value, torch.randint(-1, network.sizes[value], (30,))) for _ in range(2)]
    network.dense(network.sum(network.relu(network.maximum(*picks)), picks[0]), torch.randn(3, 30))
    centre = torch.rand(84).double()
    small = reduced(network, centre - 0.2, centre + 0.2, math.inf)
    variables = torch.randn(2000, 84).sign().double()
    values = network(centre + 0.2 * variables)
    for layer in small.layers:
        variables = torch.cat([variables, (variables @ layer.forms.weights.T + layer.forms.bias).relu()], 1)

    assert len(small.layers) == 2
    assert torch.allclose(variables @ small.outputs.weights.T + small.outputs.bias, values)
    assert (quick_bounds(network, centre - 0.2, centre + 0.2, math.inf) <= values).all()


def test_a_margin_that_rounding_takes_away_is_no_proof():
    def network(precision):
        made = Network(1, precision)
        made.scale(made.relu(made.scale(0, 1, 1e8)), 1, -1e8)
        return made

    lower, upper = torch.tensor([1.0]), torch.tensor([2.0])

    assert (upper + 1e8).relu() - 1e8 == 0
    assert settled(network(torch.float32), lower, upper) is Answer.TOO_CLOSE
    assert settled(network(torch.float64), lower, upper) is Answer.PROVED


def test_a_value_that_underflows_is_no_proof():
    network, values = Network(1), torch.tensor([1.0])
    for factor in (2.0**-80, 2.0**-80, 2.0**80, 2.0**80):
        network.scale(network.output, factor)
        values = values * factor

    assert values == 0
    assert settled(network, torch.tensor([1.0]), torch.tensor([2.0])) is Answer.TOO_CLOSE


def test_a_value_that_overflows_is_no_proof():
    network = Network(1)
    network.scale(network.scale(network.scale(0, 1e30), 1e30), 1e-30)

    assert settled(network, torch.tensor([1.0]), torch.tensor([2.0])) is Answer.TOO_LARGE


@pytest.mark.parametrize("module", [reduction, branching])
def test_it_gives_up_at_its_limits_of_memory_and_time(monkeypatch, module):
    layers, network, lower, upper = random_case(11)
    network = shifted(network, 0.05 - true_minimum(layers, lower, upper))

    assert settled(network, lower, upper, seconds=-1) is Answer.OUT_OF_TIME
    monkeypatch.setattr(module, "MOST_BYTES", 10)
    assert settled(network, lower, upper) is Answer.TOO_LARGE
