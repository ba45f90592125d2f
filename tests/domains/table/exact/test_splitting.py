"""Branching on features, against a mixed-integer program of the test's own on random networks with constraints."""

import itertools

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

from harness.domains.table.exact.boxes import Boxes
from harness.domains.table.exact.planes import Values
from harness.domains.table.exact.program import Matrices
from harness.domains.table.exact.splitting import Splitting
from tests.support import matrix


def drawn(seed):
    """Some variables are whole, two rows constrain them, and each layer sees the inputs and all earlier ReLUs."""
    generator = np.random.default_rng(seed)
    count = generator.integers(2, 6)
    whole = generator.random(count) < 0.4
    low, high = -np.where(whole, generator.integers(0, 4, count), 1.0), np.where(whole, 3.0, 1.0)
    program = Matrices(low, high, whole, coo_array(generator.normal(size=(2, count))), generator.random(2))
    layers, tops = [], np.zeros(0)
    for size in [*generator.integers(3, 6, generator.integers(1, 4)), 1]:
        direct = generator.normal(size=(count, size)) * (0.3 if layers else 1)
        hidden, bias = generator.normal(size=(len(tops), size)), generator.normal(size=size)
        reach = np.maximum(-low, high) @ np.abs(direct) + tops @ np.abs(hidden) + np.abs(bias)
        layers.append(Values(direct, hidden, bias, np.full(size, 1e-9), -reach, reach))
        tops = np.append(tops, reach)
    return program, layers[:-1], layers[-1]


def least_output(program, layers, output):
    """The variables are the program's, then each ReLU's output, and then whether each is on."""
    count, relus = len(program.low), output.start
    inner = np.vstack(
        [np.pad(np.vstack([each.direct, each.hidden]).T, [(0, 0), (0, 2 * relus - each.start)]) for each in layers]
    )
    bias, reach = (np.concatenate([getattr(each, name) for each in layers]) for name in ("bias", "upper"))
    outer, is_on = np.split(np.eye(count + 2 * relus)[count:], 2)
    rows = [np.pad(program.rows.toarray(), [(0, 0), (0, 2 * relus)])]
    rows += [inner - outer, outer - inner + reach[:, None] * is_on, outer - reach[:, None] * is_on]
    result = milp(
        np.r_[output.direct[:, 0], output.hidden[:, 0], np.zeros(relus)],
        integrality=np.r_[program.whole, np.zeros(relus), np.ones(relus)],
        bounds=Bounds(np.r_[program.low, np.zeros(2 * relus)], np.r_[program.high, reach, np.ones(relus)]),
        constraints=LinearConstraint(np.vstack(rows), ub=np.r_[program.limits, -bias, bias + reach, np.zeros(relus)]),
        options={"mip_rel_gap": 0},
    )
    return result.fun + output.bias[0]


@pytest.mark.parametrize("seeds", matrix([range(8), range(8, 40)], quick=[range(8)]), ids=str)
def test_it_proves_a_least_output_just_above_zero_and_none_just_below(seeds):
    outcomes = []
    for seed, sign in itertools.product(seeds, (1, -1)):
        if sign == 1:
            program, layers, output = drawn(seed)
            least = least_output(program, layers, output)
        shifted = Values(**vars(output) | {"bias": output.bias - least + sign * 0.01})
        splitting = Splitting(program, np.arange(len(program.low)), layers, np.inf)
        # Where no example is taken, only the bounds stand between the search and a false proof.
        is_proved = splitting.proves(
            shifted, Boxes.between(program.low[None], program.high[None]), lambda points: False
        )
        assert sign == 1 or not is_proved, f"seed {seed}"
        outcomes.append(is_proved)
    assert np.mean(outcomes[::2]) >= 0.85
