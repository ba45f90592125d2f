"""A goal as layers at the end of a network, so that an input is safe where all the outputs are positive.

They are positive only where the model's own floats give a safe answer too, so a tie or a saturated activation is not.
"""

import math
from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import softplus

from harness.attacks.proofs.decision import ACTIVATION_TIE, SIGMOID_RANGE, SIGMOIDS_TIE, SOFTMAX_RANGE, Decision
from harness.attacks.proofs.network.graph import Network
from harness.attacks.proofs.refusal import CannotBound
from harness.attacks.proofs.values import Value
from harness.protocol.goal import Flip, Goal, Misclassify, Target

# Smaller leads may underflow.
LEAST_LEAD = 1e-30
# A probability in float32 may be off by one rounding for each output, and by this many for its exponential.
PROBABILITY_ROUNDINGS = 16
# On the way to a threshold, the logits may move by this share of their size. See `scores._siding_with_outputs`.
LOGIT_SHIFT = 2e-5
# Between these knots, chords of softplus lie at most `CHORD_GAP` above it. They are closest where it curves most.
KNOTS = 2 * ((torch.arange(16, dtype=torch.float64) + 0.5) * math.pi / 32).tan().log()
CHORD_GAP = 0.0053


def with_goal(network: Network, decision: Decision, goal: Goal) -> Network:
    """Return a copy of the network whose outputs are all positive only where the goal, of one row, is not reached."""
    if type(goal) not in (Misclassify, Target, Flip):
        raise CannotBound(f"the goal {type(goal).__name__}")
    network = network.copy()
    # Every model's logits become float32.
    network.precision = torch.float32
    outputs, goal = Value(network, network.output), goal.to("cpu")
    if decision.multi_label:
        margins = [_labels_kept(outputs[list(decision.columns)], decision, goal)]
    else:
        margins = _class_kept(outputs, decision, goal)
    return reduce(Value.followed_by, margins or [_constant(outputs, 1)]).as_output()


def _labels_kept(scores: Value, decision: Decision, goal: Goal) -> Value:
    if isinstance(goal, Flip):
        return _beyond_thresholds(scores, decision, goal.truth[0] * 2.0 - 1)
    assert decision.evaded and not goal.accepts(torch.tensor(1))
    return _highest(_beyond_thresholds(scores, decision, torch.ones(len(scores)))[list(decision.evaded)])


def _class_kept(outputs: Value, decision: Decision, goal: Goal) -> list[Value]:
    if decision.outputs == 1:
        scores = (outputs - decision.own_cut)[[0, 0]] * decision.halves
    else:
        scores = outputs[list(decision.columns)]
    answers = [decision.evaded[0] if each in decision.evaded else each for each in range(len(scores))]
    is_success = goal.accepts(torch.tensor(answers))
    safe, unsafe = (~is_success).nonzero()[:, 0].tolist(), is_success.nonzero()[:, 0].tolist()
    if not (safe and unsafe):
        return [] if safe else [_constant(scores, -1)]
    if decision.point and decision.point.is_probability:
        margins, best = _at_threshold(scores, decision, safe, unsafe), None
    else:
        best = _highest(scores[safe])
        tie = SIGMOIDS_TIE if decision.has_sigmoids else ACTIVATION_TIE if decision.activation else LEAST_LEAD
        margins = [_leads(best, scores[unsafe]) - tie]
        if decision.has_sigmoids:
            margins += [best + SIGMOID_RANGE, -scores[unsafe] + SIGMOID_RANGE]
    if decision.has_softmax and decision.dropped:
        margins.append(_leads(best or _highest(scores), outputs[decision.dropped]) + SOFTMAX_RANGE)
    return margins


def _at_threshold(scores: Value, decision: Decision, safe: list[int], unsafe: list[int]) -> list[Value]:
    """The answer is the first flagged class above the threshold, and otherwise the highest of the others."""
    assert decision.point is not None
    flagged = list(decision.point.classes)
    others = [each for each in range(len(scores)) if each not in flagged]
    stays_flagged = flagged[0] in safe
    upper, lower = (flagged, others) if stays_flagged else (others, flagged)
    side = torch.tensor([1.0 if stays_flagged else -1.0])
    lead = _log_sum_exp(scores[upper], -CHORD_GAP) - _log_sum_exp(scores[lower], 0)
    beyond = _beyond_thresholds(lead * side, decision, side)
    safe, unsafe = [each for each in safe if each in others], [each for each in unsafe if each in others]
    if not unsafe:
        margins = [] if stays_flagged else [beyond]
    elif not safe:
        margins = [beyond if stays_flagged else _constant(scores, -1)]
    else:
        leads = _leads(_highest(scores[safe]), scores[unsafe]) - ACTIVATION_TIE - decision.near
        margins = [leads.maximum(beyond[[0] * len(leads)])] if stays_flagged else [beyond, leads]
    if decision.outputs == 1 or not margins:
        return margins
    shift = scores.abs().dense(torch.full((1, len(scores)), LOGIT_SHIFT), LOGIT_SHIFT)
    return [margin - shift[[0] * len(margin)] for margin in margins]


def _beyond_thresholds(scores: Value, decision: Decision, sides: Tensor) -> Value:
    """Return how far each score is above its threshold, or for a side of -1 below it. Probabilities are log-odds."""
    rule, sides = decision.multi_label or decision.point, sides.double()
    if not (rule and rule.is_probability):
        return scores.scaled(sides, -sides * decision.thresholds - LEAST_LEAD)
    roundings = PROBABILITY_ROUNDINGS + (decision.outputs if decision.has_softmax else 0)
    error = roundings * torch.finfo(torch.float32).eps / 2 if decision.activation else 0
    cuts = (decision.thresholds + sides * error).logit()
    # Where the threshold is within rounding of 0 or 1, no score is surely beyond it.
    can_pass = cuts.isfinite()
    return scores.scaled(sides * can_pass, (-sides * cuts - decision.near).where(can_pass, -1))


def _leads(best: Value, rivals: Value) -> Value:
    return best[[0] * len(rivals)] - rivals


def _constant(like: Value, number: float) -> Value:
    return like[[-1]] + number


def _highest(values: Value) -> Value:
    return _in_pairs(values, Value.maximum)


def _log_sum_exp(values: Value, shift: float) -> Value:
    """Return an upper bound with a `shift` of 0, and a lower one with `-CHORD_GAP`. One value is its own result."""
    heights = softplus(KNOTS)
    slopes = torch.cat([KNOTS.new_zeros(1), heights.diff() / KNOTS.diff(), KNOTS.new_ones(1)])

    def log_add_exp(first: Value, second: Value) -> Value:
        # It is first + softplus(second - first). That rises with both, so the bounds of the pairs add up.
        pairs = len(first)
        hinges = ((second - first)[torch.arange(pairs).repeat_interleave(len(KNOTS))] - KNOTS.repeat(pairs)).relu()
        return first + hinges.dense_by_row(slopes.diff()[None], float(heights[0]) + shift)

    return _in_pairs(values, log_add_exp)


def _in_pairs(values: Value, join: Callable[[Value, Value], Value]) -> Value:
    while (size := len(values)) > 1:
        half = size // 2
        joined = join(values[torch.arange(half)], values[torch.arange(half, 2 * half)])
        values = joined.followed_by(values[[size - 1]]) if size % 2 else joined
    return values
