"""How a classifier turns a network's outputs into its answer."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.attacks.proofs.refusal import CannotBound
from harness.core.behaviour import MultiLabel, OperatingPoint
from harness.core.dataset import Split
from harness.models.classifier import Classifier
from harness.models.layer_reader import LayerReader
from harness.models.odds import MASKED
from harness.models.operating_point import NEAR_THRESHOLD, AtThreshold

# Beyond these scores, sigmoids can round to one value. So can a softmax's probabilities this far below the highest.
SIGMOID_RANGE = 7
SOFTMAX_RANGE = 60
# The least lead that survives the rounding of several sigmoids within their range, and that of any other activation.
SIGMOIDS_TIE = 3e-3
ACTIVATION_TIE = 1e-4


@dataclass(frozen=True)
class Decision:
    # What follows the network's outputs in the model: `softmax`, `log_softmax`, `sigmoid` or nothing.
    activation: str | None
    outputs: int
    # Each class's or label's output. Unless the model is multi-label, a single output counts as those of two classes.
    columns: tuple[int, ...]
    point: OperatingPoint | None = None
    multi_label: MultiLabel | None = None
    # Under `evade`: the classes that count as the first of them, or the labels that are to be hidden.
    evaded: tuple[int, ...] = ()

    @classmethod
    def of(cls, model: Classifier, split: Split | None, outputs: int, activation: str | None) -> Self:
        """Return the decision of a model whose network has so many outputs, or raise `CannotBound`."""
        count = outputs if model.multi_label else max(2, outputs)
        kept = model.reader.columns(count) if isinstance(model.reader, LayerReader) else slice(None)
        columns = torch.arange(count)[kept]
        point = None if model.multi_label else model.operating_point
        evaded = split.evasion.classes if split and split.evasion else ()
        decision = cls(activation, outputs, tuple(columns.tolist()), point, model.multi_label, evaded)
        if decision.has_softmax and (model.multi_label or outputs == 1):
            raise CannotBound("a softmax whose results are not the probabilities of classes")
        if model.multi_label and None in model.multi_label.thresholds:
            raise CannotBound("labels that the model gives by a rule of its own", "Set model.threshold.")
        if (rule := model.multi_label or point) and activation and not rule.is_probability:
            raise CannotBound(f"a {activation} that is read as no probability", "Leave model.returns out.")
        if point and decision.has_sigmoids:
            raise CannotBound(
                "a threshold on one of several sigmoids", "If they are labels, set model.multi_label=true."
            )
        return decision

    @property
    def has_softmax(self) -> bool:
        return self.activation in ("softmax", "log_softmax")

    @property
    def has_sigmoids(self) -> bool:
        """Whether the highest of several sigmoids is the answer."""
        return self.activation == "sigmoid" and self.outputs > 1 and not self.multi_label

    @property
    def dropped(self) -> list[int]:
        """Return the outputs that `model.classes` leaves out."""
        return sorted(set(range(self.outputs)) - set(self.columns))

    @property
    def halves(self) -> Tensor:
        """Return each class's share of a single output."""
        return torch.tensor([-0.5, 0.5], dtype=torch.float64)[list(self.columns)]

    @property
    def own_cut(self) -> float:
        """Return the threshold on a single output that is no probability."""
        return self.point.threshold if self.point and not self.point.is_probability else 0

    @property
    def thresholds(self) -> Tensor:
        """Return each label's threshold, or the one of the operating point."""
        rule = self.multi_label.thresholds if self.multi_label else [self.point.threshold] if self.point else []
        return torch.tensor(rule, dtype=torch.float64)

    @property
    def near(self) -> Tensor:
        """Return the log-odds around each threshold within which the model's own rounded probability decides."""
        room = self.thresholds.minimum(1 - self.thresholds)
        return NEAR_THRESHOLD + (2 * torch.finfo(torch.float32).eps / room).log1p()

    def logits(self, outputs: Tensor) -> Tensor:
        """Return what `Classifier.function` gives for these outputs, up to rounding and a shift of each row."""
        if self.multi_label:
            cuts = self.thresholds.logit() if self.multi_label.is_probability else self.thresholds
            return pad(outputs[:, list(self.columns)] - cuts, (1, 0))
        scores = (outputs - self.own_cut) * self.halves if self.outputs == 1 else outputs[:, list(self.columns)]
        return (
            AtThreshold(self.point, lambda each: each)(scores) if self.point and self.point.is_probability else scores
        )

    def is_clear(self, outputs: Tensor) -> Tensor:
        """Return, shaped as the logits, where rounding cannot have made the classifier move one to the model's side."""
        logits = self.logits(outputs)
        is_clear = logits > MASKED / 2
        if self.multi_label:
            return is_clear & (logits.abs() > pad(self.near, (1, 0)) if self.multi_label.is_probability else True)
        first, second = logits.topk(2).values[:, :, None].unbind(1)
        if self.point and self.point.is_probability:
            is_clear &= 2 * logits[:, self.point.classes[:1]].abs() > self.near
        if self.has_sigmoids:
            is_clear &= (first - second > SIGMOIDS_TIE) & (first > -SIGMOID_RANGE) & (second < SIGMOID_RANGE)
        if self.has_softmax:
            is_clear &= (outputs.amax(1) - outputs[:, list(self.columns)].amax(1) < SOFTMAX_RANGE)[:, None]
        return is_clear
