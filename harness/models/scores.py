"""From the scores that a user's model returns to logits. The top class is always the model's own."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.core.behaviour import OperatingPoint
from harness.core.errors import HarnessError
from harness.models.inputs import Inputs
from harness.models.network import Function
from harness.models.odds import MASKED, LogOdds, clamped_log, probability_log_odds, softmax_log_odds
from harness.models.operating_point import AtThreshold
from harness.models.outputs import MULTI_LABEL_FIX, Logits, Probe, agreeing, as_rows, chosen_columns, in_unit_range

STRIPPED_NOTE = "its final softmax or sigmoid is stripped, so attacks see its logits"
# Float32 keeps few digits of a lead that is under this share of the top logit, and that matters from this size on.
FAINT_LEAD, LARGE_LOGIT = 1e-3, 256
LOGIT_NOTE = "its one output is read as a logit, so class 1 is above 0; model.threshold sets another value"


def find_logits(inputs: Inputs, probe: Probe) -> Logits:
    network = inputs.network
    scores = inputs.feeding(network.function, as_rows)
    on_probes = probe(scores)
    if not on_probes.isfinite().any():
        raise HarnessError("The model returns only NaN or infinite values. Check its weights and model.std.")
    seen = on_probes[~on_probes.isnan().any(1)]
    threshold, returns = inputs.interface.threshold, inputs.interface.returns
    if threshold is None and seen.shape[1] == 1 and returns == "probabilities" and not in_unit_range(seen):
        # A regression on the labels overshoots 0 and 1, where a clamped logarithm would have no gradient.
        threshold = 0.5
    is_probability = returns != "logits" and in_unit_range(seen) and 0 < (threshold or 0) < 1
    if threshold is not None and seen.shape[1] == 1 and not is_probability:
        return _with_own_probabilities(inputs, _in_own_units(threshold, inputs, scores))
    logits = _with_own_probabilities(inputs, _from_scores(inputs, scores, on_probes, seen, probe))
    # A loader that declares what its model returns knows how that model decides.
    if inputs.interface.multi_label is None and seen.shape[1] > 1 and not network.interface.returns:
        if network.multi_label:
            raise HarnessError(f"The model's config says that it gives a sample several labels. {MULTI_LABEL_FIX}")
        logits = replace(logits, may_be_multi_label=_score_each_label(seen))
    return logits if threshold is None else _at_threshold(threshold, inputs, scores, seen, logits)


def _with_own_probabilities(inputs: Inputs, logits: Logits) -> Logits:
    if inputs.network.probabilities is None:
        return logits
    own = _own_log_odds(inputs, inputs.feeding(inputs.network.probabilities, as_rows))
    return replace(logits, log_odds=own, has_probabilities=True)


def _own_log_odds(inputs: Inputs, probabilities: Function) -> LogOdds:
    def log_odds(batch: Tensor, logits: Tensor) -> Tensor:
        own = _probability_columns(probabilities(batch).double())
        if not inputs.interface.classes:
            return probability_log_odds(own)
        return softmax_log_odds(clamped_log(own)[:, chosen_columns(inputs, own.shape[1])])

    return log_odds


def _from_scores(inputs: Inputs, scores: Function, on_probes: Tensor, seen: Tensor, probe: Probe) -> Logits:
    """`seen` are the rows of `on_probes` without NaN."""
    network = inputs.network
    returns = inputs.interface.returns
    columns = chosen_columns(inputs, max(2, seen.shape[1]))
    one_output = seen.shape[1] == 1
    probabilities = returns == "probabilities" or (returns is None and _are_probabilities(seen))
    activated = probabilities or (returns is None and (in_unit_range(seen) or _are_probabilities(seen.exp())))
    # A loss on scores that are squashed into a range is nearly flat, so an attack on them would be too weak.
    squashed = returns is None and not one_output and bool((seen >= 0).all() or (seen.abs() <= 1).all())

    paired = agreeing(inputs, network.with_logits(), probe) if activated or squashed else None
    if paired:
        cast = _narrowed if _are_probabilities(seen) or _are_probabilities(seen.exp()) else Tensor.float
        stripped = Logits(lambda batch: _siding_with_outputs(paired(batch), columns, cast), notes=(STRIPPED_NOTE,))
        if in_unit_range(seen) and not _are_probabilities(seen):
            outputs, logits = probe(paired).chunk(2, 1)
            if torch.allclose(outputs, logits.sigmoid(), atol=1e-3):
                return replace(stripped, log_odds=_logits_themselves)
        return stripped
    lowest = _lower_end(seen) if (probabilities or squashed) and not one_output else None
    if lowest is not None:
        note = f"its scores lie between {lowest} and 1 and do not add up to 1, so attacks see their log-odds"
        log_odds = _logits_themselves if lowest == 0 else None
        return Logits(lambda batch: _log_odds(scores(batch), lowest, columns), True, (note,), log_odds=log_odds)
    if not probabilities:
        notes = (LOGIT_NOTE,) if one_output and returns is None else ()

        def as_logits(outputs: Tensor) -> Tensor:
            return _narrowed(_finite(_logit_columns(outputs))[:, columns])

        return Logits(lambda batch: as_logits(scores(batch)), notes=notes, on_probes=as_logits(on_probes))
    underflows = seen.shape[1] > 1 and bool((seen < torch.finfo(seen.dtype).tiny).any())
    precise = agreeing(inputs, network.with_log_probabilities(), probe) if underflows else None
    if precise:
        note = "its probabilities underflow, so attacks see their logarithms as computed in float64"
        return Logits(lambda batch: _siding_with_outputs(precise(batch), columns), notes=(note,))
    note = "it returns probabilities, so attacks see their clamped logarithms"
    return Logits(lambda batch: _narrowed(clamped_log(_probability_columns(scores(batch)))[:, columns]), True, (note,))


def _at_threshold(threshold: float, inputs: Inputs, scores: Function, seen: Tensor, plain: Logits) -> Logits:
    """Return the logits of a model that gives the flagged class where its probability is above the threshold."""
    network, interface = inputs.network, inputs.interface
    outputs = len(interface.classes) or max(2, seen.shape[1])
    is_whole = outputs >= seen.shape[1]
    if outputs > 2 and not interface.flagged:
        raise HarnessError(f"The model has {outputs} classes. Name the one that it flags, with evade=CLASS.")
    if not network.has_probabilities or max(interface.flagged_classes) >= outputs:
        raise HarnessError("A threshold needs the probability of a class, and the model gives none. Leave it out.")
    if not 0 < threshold < 1:
        raise HarnessError(f"model.threshold is a probability for this model, so it cannot be {threshold:g}.")
    own = inputs.feeding(network.probabilities, as_rows) if network.probabilities else None
    if own is None and interface.returns != "logits" and in_unit_range(seen):
        own = scores
    columns = chosen_columns(inputs, max(2, seen.shape[1]))
    # Among some of its classes, the model has no probabilities of its own.
    probabilities = (lambda batch: _probability_columns(own(batch))[:, columns]) if own and is_whole else None
    # One output is the probability of the model's own class 1, wherever `model.classes` puts that.
    flagged = interface.flagged or (_column_of_output(columns) if seen.shape[1] == 1 else 1,)
    point = OperatingPoint(classes=flagged, threshold=threshold, is_probability=True)
    cut = AtThreshold(point, plain.function, plain.log_odds, probabilities)
    return replace(plain, function=cut, log_odds=cut.log_odds, on_probes=None, operating_point=point)


def _in_own_units(threshold: float, inputs: Inputs, scores: Function) -> Logits:
    """Return the logits of one output that is no probability, and means class 1 above `threshold`."""
    sides = torch.tensor(inputs.network.sides or (0, 1))
    columns = sides[chosen_columns(inputs, len(sides))].tolist()
    log_odds = None
    if inputs.interface.returns == "logits":
        log_odds = _shifted_by(threshold, columns)
    elif inputs.interface.returns == "probabilities":
        log_odds = _probability_less(threshold, columns)

    def function(batch: Tensor) -> Tensor:
        return _narrowed(pad(_finite(_logit_columns(scores(batch) - threshold)), (0, 1), value=MASKED)[:, columns])

    return Logits(
        function,
        log_odds=log_odds,
        has_probabilities=log_odds is not None,
        operating_point=OperatingPoint(
            classes=(_column_of_output(columns),), threshold=threshold, is_probability=False
        ),
    )


def _column_of_output(columns: list[int] | slice) -> int:
    return int((torch.arange(3)[columns] == 1).long().argmax())


def _logits_themselves(batch: Tensor, logits: Tensor) -> Tensor:
    """Return the log-odds of a sigmoid per class."""
    return logits


def _shifted_by(threshold: float, columns: list[int] | slice) -> LogOdds:
    """Return the log-odds for logits that are a log-odds less `threshold`."""
    halves = pad(_logit_columns(torch.tensor([[threshold]]).double()), (0, 1))[:, columns]
    return lambda batch, logits: softmax_log_odds(logits.cpu() + halves)


def _probability_less(threshold: float, columns: list[int] | slice) -> LogOdds:
    """Return the log-odds for logits that are a probability less `threshold`."""
    at_threshold = _probability_columns(torch.tensor([[threshold]]).double())[:, columns]
    return lambda batch, logits: probability_log_odds((at_threshold + 2 * logits.cpu()).clamp(0, 1))


def _are_probabilities(scores: Tensor) -> bool:
    adds_up = scores.shape[1] == 1 or bool(((scores.sum(1) - 1).abs() < 0.02).all())
    return adds_up and in_unit_range(scores)


def _score_each_label(scores: Tensor) -> bool:
    """Whether they are like one sigmoid per label: as shares, in percent, or as logits that can all say no."""
    if in_unit_range(scores):
        return not _are_probabilities(scores)
    if in_unit_range(scores / 100):
        return bool(scores.max() > 50) and not _are_probabilities(scores / 100)
    highest = scores.amax(1)
    return bool((highest < -1).any() and (highest > 1).any())


def _lower_end(scores: Tensor) -> int | None:
    """0 for scores like those of a sigmoid per class, and -1 for those of a tanh.

    Both come close to their ends. Small logits and similarities can lie in the same range, and do not.
    """
    if not len(scores) or _are_probabilities(scores):
        return None
    if in_unit_range(scores):
        return 0 if scores.min() < 0.05 and scores.max() > 0.5 else None
    return -1 if 0.99 < scores.abs().max() <= 1 else None


def _log_odds(scores: Tensor, lowest: int, columns: list[int] | slice) -> Tensor:
    """The inverse of a sigmoid, or with `lowest` at -1 of a tanh."""
    logits = (clamped_log(scores - lowest) - clamped_log(1 - scores)) / (1 - lowest)
    return _siding_with_outputs(torch.cat([scores, logits], 1), columns)


def _siding_with_outputs(paired: Tensor, columns: list[int] | slice, cast: Function = Tensor.float) -> Tensor:
    """The logits, with the model's own answer on top even where its activation rounds two classes to a tie."""
    outputs, logits = paired.chunk(2, 1)
    if logits.isnan().all():
        # This batch took another path through the model than the probes did, as at an early exit.
        logits = clamped_log(_probability_columns(outputs)) if (outputs >= 0).all() else outputs
    outputs = _probability_columns(outputs.detach())[:, columns]
    logits = cast(_finite(_logit_columns(logits))[:, columns])
    answers = outputs.argmax(1, keepdim=True)
    top, leaders = logits.detach().max(1, keepdim=True)
    shortfall = top - logits.detach().gather(1, answers) + 1e-5 * (1 + top.abs())
    logits = logits.scatter_add(1, answers, shortfall.where(leaders != answers, 0))
    return logits.masked_fill(outputs.isnan().any(1, keepdim=True), torch.nan)


def _logit_columns(logits: Tensor) -> Tensor:
    """Make two columns of one output, which is the log-odds of class 1."""
    return torch.cat([-logits / 2, logits / 2], 1) if logits.shape[1] == 1 else logits


def _probability_columns(probabilities: Tensor) -> Tensor:
    return torch.cat([1 - probabilities, probabilities], 1) if probabilities.shape[1] == 1 else probabilities


def _finite(logits: Tensor) -> Tensor:
    """A row that rules out every class stays infinite, and so makes no prediction."""
    masked = logits.isneginf()
    return logits.masked_fill(masked & ~masked.all(1, keepdim=True), MASKED)


def _narrowed(logits: Tensor) -> Tensor:
    """Return the logits in float32, with the same top class. A row whose lead would suffer is moved to a top of 0."""
    if logits.dtype != torch.float64:
        return logits.float()
    exact, cast = logits.detach(), logits.detach().float()
    top, second = exact.topk(2).values[:, :, None].unbind(1)
    is_faint = (top.abs() > LARGE_LOGIT) & (top - second < FAINT_LEAD * top.abs())
    is_changed = (cast.argmax(1, keepdim=True) != exact.argmax(1, keepdim=True)) | cast.isinf().any(1, keepdim=True)
    limits = torch.finfo(torch.float32)
    moved = (logits - top).clamp_min(limits.min / 2) - limits.tiny * (exact < top)
    return moved.where((is_faint | is_changed) & top.isfinite(), logits).float()
