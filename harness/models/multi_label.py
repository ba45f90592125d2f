"""A multi-label model as logits: a column of zeros, and then each label's lead over its threshold.

A label is given where its lead is positive. No lead is zero, and its sign is always the model's own decision.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.core.behaviour import MultiLabel
from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.models.classifier import Classifier
from harness.models.inputs import Inputs
from harness.models.network import Function, Samples
from harness.models.odds import MASKED, clamped_log
from harness.models.operating_point import siding_with
from harness.models.outputs import (
    NO_SCORES,
    Logits,
    Probe,
    agreeing,
    as_rows,
    chosen_columns,
    class_column,
    in_unit_range,
)

MOST_WEIGHT = 100


@dataclass(frozen=True)
class _Scores:
    """The model's outputs for the kept labels, side by side with the scores in which leads are measured."""

    paired: Function
    # Whether those scores are log-odds, so that thresholds are probabilities.
    are_log_odds: bool
    # Whether the outputs are probabilities.
    are_bounded: bool = False
    from_probabilities: bool = False
    note: str | None = None


def label_logits(inputs: Inputs, probe: Probe, samples: Samples, names: tuple[str, ...]) -> Logits:
    """Return the logits of a multi-label model. `names` are those of the labels that it keeps, if known."""
    network, interface = inputs.network, inputs.interface
    are_floats: set[bool] = set()

    def read(outputs: Any, rows: int) -> Tensor:
        if not isinstance(outputs, Tensor):
            raise HarnessError("A multi-label model must return a score, or 0 or 1, for each label, and not names.")
        are_floats.add(outputs.is_floating_point())
        return as_rows(outputs, rows)

    whole = inputs.feeding(network.function, read)
    on_probes = probe(whole)
    columns = chosen_columns(inputs, on_probes.shape[1])
    seen = on_probes[~on_probes.isnan().any(1)][:, columns]
    if not len(seen):
        raise HarnessError("The model returns only NaN values. Check its weights and model.std.")

    def outputs(batch: Tensor) -> Tensor:
        return whole(batch)[:, columns]

    is_binary = bool(((seen == 0) | (seen == 1)).all())
    if interface.returns == "labels" or (interface.returns is None and is_binary and True not in are_floats):
        return _from_answers(outputs, interface, seen.shape[1], is_binary=is_binary)
    known = samples.known.multi_label if samples.known else None
    asked = known.thresholds if known else _asked_thresholds(interface, names, seen.shape[1])
    scores = _scores(inputs, outputs, columns, seen, probe, asked)
    usual = 0.5 if scores.are_log_odds or interface.returns == "probabilities" else 0.0
    cuts = [usual if threshold is None else threshold for threshold in asked]
    decisions = inputs.feeding(network.decisions, as_rows) if network.decisions and None in asked else None
    leads = _Leads(scores, cuts, decisions and (lambda batch: decisions(batch)[:, columns]), asked)
    on_probes = probe(leads)
    decision = MultiLabel(
        thresholds=asked if decisions else tuple(cuts),
        is_probability=scores.are_log_odds,
        weights=known.weights if known else _weights(on_probes[: len(samples.batch), 1:]),
    )
    notes = (scores.note,) if scores.note else ()
    return Logits(leads, scores.from_probabilities, notes, on_probes, multi_label=decision)


def _weights(leads: Tensor) -> tuple[float, ...]:
    """Return what brings the leads of each label to a spread of 1 on these samples, where they have less."""
    spreads = leads.std(0, correction=0).nan_to_num(1)
    weights = (spreads.max().clamp_max(1) / spreads).nan_to_num(1).clamp(1, MOST_WEIGHT)
    return tuple(round(weight, 1) for weight in weights.tolist())


def _from_answers(outputs: Function, interface: Interface, labels: int, *, is_binary: bool) -> Logits:
    if interface.has_threshold:
        raise HarnessError(NO_SCORES)
    if not is_binary:
        raise HarnessError("model.returns=labels means 0 or 1 for each label, and the model returns other values.")
    own = MultiLabel(thresholds=(None,) * labels, is_probability=False)
    return Logits(lambda batch: pad(2 * outputs(batch).float() - 1, (1, 0)), multi_label=own, are_answers=True)


def _asked_thresholds(interface: Interface, names: tuple[str, ...], labels: int) -> tuple[float | None, ...]:
    """Return each label's threshold, or None where the user has set none."""
    if not interface.thresholds:
        # A false-positive rate moves only the thresholds of the evaded labels.
        moved = interface.flagged or range(labels)
        return tuple(interface.threshold if label in moved else None for label in range(labels))
    by_label: dict[int, float] = {}
    for position, entry in enumerate(interface.thresholds):
        name, threshold = entry if isinstance(entry, tuple) else (None, entry)
        by_label[position if name is None else class_column(name, names, labels, "model.threshold")] = threshold
    if name is None and len(by_label) != labels:
        raise HarnessError(
            f"model.threshold lists {len(by_label)} values, and the model has {labels} labels. List one for each, or "
            "give some by name, as in 'model.threshold={toxic:0.3}'."
        )
    return tuple(map(by_label.get, range(labels)))


def _scores(
    inputs: Inputs,
    outputs: Function,
    columns: list[int] | slice,
    seen: Tensor,
    probe: Probe,
    thresholds: tuple[float | None, ...],
) -> _Scores:
    network, returns = inputs.network, inputs.interface.returns
    beyond = [threshold for threshold in thresholds if threshold is not None and not 0 < threshold < 1]
    if returns != "logits" and in_unit_range(seen):
        if beyond:
            raise HarnessError(f"model.threshold is a probability for this model, so it cannot be {beyond[0]:g}.")
        return _probabilities(inputs, outputs, columns, probe)
    never_negative = returns is None and not network.multi_label and bool((seen >= 0).all())
    if never_negative and None in thresholds:
        raise HarnessError(
            "The model's outputs are no probabilities and never negative, so nothing says where a label begins. Set "
            "model.threshold for every label, as in model.threshold=50, or confirm 0 with model.returns=logits."
        )
    are_log_odds = network.has_probabilities and returns != "probabilities" and not (beyond or never_negative)
    note = "its outputs are read as the logits of one sigmoid per label" if are_log_odds and not returns else None
    return _Scores(lambda batch: outputs(batch).repeat(1, 2), are_log_odds, note=note)


def _probabilities(inputs: Inputs, outputs: Function, columns: list[int] | slice, probe: Probe) -> _Scores:
    def inverted(batch: Tensor) -> Tensor:
        own = outputs(batch)
        return torch.cat([own, _log_odds(own)], 1)

    def stripped(batch: Tensor) -> Tensor:
        assert paired is not None
        own, logits = (half[:, columns] for half in paired(batch).chunk(2, 1))
        # The logits are NaN where a batch took another path through the model than the probes did.
        return torch.cat([own, logits.where(~logits.isnan(), _log_odds(own.detach()) + own - own.detach())], 1)

    paired = agreeing(inputs, inputs.network.with_logits(), probe)
    if paired:
        own, logits = probe(paired).chunk(2, 1)
        if torch.allclose(own, logits.sigmoid(), atol=1e-2, equal_nan=True):
            return _Scores(stripped, True, True, note="its final sigmoid is stripped, so attacks see its logits")
    return _Scores(inverted, True, True, True, "it returns probabilities, so attacks see their log-odds")


def _log_odds(probabilities: Tensor) -> Tensor:
    return clamped_log(probabilities) - clamped_log(1 - probabilities)


class _Leads:
    def __init__(
        self, scores: _Scores, cuts: list[float], decisions: Function | None, asked: tuple[float | None, ...]
    ) -> None:
        """`decisions` are the model's own, which hold for the labels whose threshold was not `asked` for."""
        self._paired = scores.paired
        self._decisions = decisions
        self._is_own = torch.tensor([threshold is None for threshold in asked])
        in_scores = [math.log(cut / (1 - cut)) for cut in cuts] if scores.are_log_odds else cuts
        self._cuts = torch.tensor([cuts if scores.are_bounded else in_scores, in_scores], dtype=torch.float64)

    def __call__(self, batch: Tensor) -> Tensor:
        outputs, scores = self._paired(batch).chunk(2, 1)
        in_outputs, in_scores = self._cuts.to(scores)
        is_given = outputs > in_outputs
        if self._decisions:
            is_given = (self._decisions(batch) > 0).where(self._is_own, is_given)
        leads = (scores - in_scores).clamp(MASKED, -MASKED).float()
        return pad(siding_with(is_given, leads), (1, 0))


def hiding(model: Classifier, labels: tuple[int, ...]) -> Classifier:
    """Return the model as one of two classes, of which class 1 means that it gives any of these labels."""
    assert model.multi_label is not None

    def postprocess(logits: Tensor) -> Tensor:
        leads = model.postprocess(logits)[:, 1:][:, labels]
        # All labels that are still given count. An attack on the highest alone would go to and fro between them.
        return two_classes(leads.relu().norm(dim=1) + leads.amax(1).clamp_max(0))

    return replace(model, postprocess=postprocess, hidden=labels, operating_point=model.multi_label.point(labels))


def two_classes(leads: Tensor) -> Tensor:
    """Return logits, on a new last axis, in which class 1 has these leads."""
    return torch.stack([-leads / 2, leads / 2], -1)
