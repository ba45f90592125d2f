"""What every way of reading a model's outputs needs: their rows, the chosen columns, and the logits behind them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from harness.core.behaviour import MultiLabel, OperatingPoint
from harness.core.dataset import shape_text
from harness.core.errors import HarnessError, suggest
from harness.models.failures import ModelFailure
from harness.models.inputs import Inputs
from harness.models.network import Function, PairFunction
from harness.models.odds import LogOdds

# Runs a function on the probes, without gradients.
Probe = Callable[[Function], Tensor]

NO_SCORES = (
    "A threshold needs scores, and the model returns labels. Give a model that returns its scores, or leave "
    "model.threshold and model.false_positive_rate out."
)
MULTI_LABEL_FIX = (
    "If each output is a label of its own, set model.multi_label=true. If the highest score is its one answer, set "
    "model.multi_label=false."
)


@dataclass(frozen=True)
class Logits:
    function: Function
    # Whether they had to be taken from probabilities, which can underflow.
    from_probabilities: bool = False
    notes: tuple[str, ...] = ()
    # Its result for the probes, where finding it has computed that already.
    on_probes: Tensor | None = None
    # See `Classifier.log_odds`.
    log_odds: LogOdds | None = None
    has_probabilities: bool = True
    may_be_multi_label: bool = False
    operating_point: OperatingPoint | None = None
    multi_label: MultiLabel | None = None
    # Whether the model gives only its answers.
    are_answers: bool = False


def as_rows(outputs: Tensor, rows: int) -> Tensor:
    # A model that squeezes its outputs leaves no batch axis for one sample.
    per_sample = outputs.shape if rows == 1 else outputs.shape[1:]
    if sum(side > 1 for side in per_sample) > 1:
        raise HarnessError(
            f"For {rows} samples the model returns {shape_text(outputs.shape)} values, not a row of class scores each. "
            "Give a classifier, or choose among its outputs with model.output."
        )
    if rows > 1 and outputs.ndim > 1 and len(outputs) != rows:
        raise ModelFailure(
            f"For {rows} samples the model returns {len(outputs)} rows. If it takes no more at once, set batch_size."
        )
    return outputs.reshape(rows, -1).to(torch.promote_types(outputs.dtype, torch.float32))


def chosen_columns(inputs: Inputs, outputs: int) -> list[int] | slice:
    """The outputs that `model.classes` keeps, by number or by the model's own names."""
    if not inputs.interface.classes:
        return slice(None)
    columns = [class_column(name, inputs.network.class_names, outputs) for name in inputs.interface.classes]
    if len(set(columns)) < max(1 if inputs.interface.multi_label else 2, len(columns)):
        raise HarnessError("model.classes needs two or more different classes. List each of them once.")
    return columns


def class_column(name: str, class_names: tuple[str, ...], outputs: int, key: str = "model.classes") -> int:
    if name.isdecimal() and int(name) < outputs:
        return int(name)
    if class_names.count(name) == 1:
        return class_names.index(name)
    hint = f" {suggest(name, class_names)}" if class_names and name not in class_names else ""
    raise HarnessError(
        f"{key} has '{name}', which does not name one output of the model. List numbers from 0 to {outputs - 1}.{hint}"
    )


def in_unit_range(scores: Tensor) -> bool:
    return bool(len(scores)) and bool(((scores >= 0) & (scores <= 1)).all())


def agreeing(inputs: Inputs, candidate: PairFunction | None, probe: Probe) -> Function | None:
    """The candidate's outputs and logits side by side, if on the probes the first are an activation of the second."""
    if candidate is None:
        return None
    paired = inputs.feeding(candidate, lambda pair, rows: torch.cat([as_rows(part, rows) for part in pair], 1))
    try:
        outputs, logits = probe(paired).chunk(2, 1)
    except ModelFailure:
        return None
    forms = [(outputs, logits.sigmoid())]
    if outputs.shape[1] > 1:
        forms += [(outputs, logits.softmax(1)), (outputs.exp(), logits.softmax(1))]
    # Half precision keeps two or three digits.
    agrees = any(torch.allclose(*form, rtol=0.05, atol=1e-3, equal_nan=True) for form in forms)
    return paired if agrees or _in_the_same_order(outputs, logits) else None


def _in_the_same_order(outputs: Tensor, logits: Tensor) -> bool:
    """Whether both rank each sample's classes alike, as after a tanh, or an activation that is scaled or clamped."""
    if outputs.shape[1] == 1 or logits.isnan().any():
        return False
    steps = outputs.gather(1, logits.argsort(1)).diff(dim=1)
    return bool((steps >= 0).all() and (steps > 0).any())
