"""A ReLU network in terms of the raw features: scikit-learn's perceptron, or one whose layers can be read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from harness.attacks.proofs.checked import CheckedNetwork, DecidedNetwork
from harness.attacks.proofs.decision import Decision
from harness.attacks.proofs.network.graph import Network
from harness.attacks.proofs.values import Value
from harness.core.dataset import Split
from harness.domains.table.exact.cells import cells_of, pieces_of
from harness.domains.table.exact.encoding import OPERATIONS, Encoding
from harness.domains.table.exact.network_inputs import NetworkInputs
from harness.domains.table.exact.network_solver import NetworkRow
from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.exact.thresholds import READ_BACK
from harness.domains.table.models.adapter import as_numbers
from harness.domains.table.rows.region import Region
from harness.domains.table.rows.schema import Schema
from harness.models.classifier import Classifier
from harness.protocol.goal import Goal

# A class that a perceptron never saw in training stays this far below its first one.
RULED_OUT = 1000


@dataclass(frozen=True)
class NetworkEncoding:
    inputs: NetworkInputs
    # The classifier with gradients by the features.
    with_gradients: Classifier
    # Given one row's goal and some rows on which to check it: a network whose outputs are all positive only where
    # that goal is not reached.
    for_goal: Callable[[Goal, Tensor], Network]
    relus: int

    def rows(self, goal: Goal, region: Region) -> list[NetworkRow]:
        """Return each row with that network, once it has agreed with the model there and at two corners of its box."""
        is_high = torch.rand(region.clean.shape, generator=torch.Generator().manual_seed(0)) < 0.5
        corners = [
            region.high.where(side, region.low).where(region.movable, region.clean) for side in (is_high, ~is_high)
        ]
        rows = torch.cat([region.clean, *corners], 1).to(self.with_gradients.device)
        distinct, positions = goal.distinct()
        networks = [
            self.for_goal(shared, rows[torch.tensor(positions) == index].flatten(0, 1))
            for index, shared in enumerate(distinct.split(1))
        ]
        inputs = self.inputs.of(region.clean[:, 0].numpy())
        return [NetworkRow(self.inputs, row, networks[at]) for row, at in zip(inputs, positions, strict=True)]


def of_layers(model: Classifier, rows: Tensor, split: Split | None, schema: Schema) -> NetworkEncoding:
    """Read a network that takes each feature as one number. It is checked on some of these rows."""
    features = schema.features

    def numbers(rows: NDArray[Any]) -> NDArray[Any]:
        return as_numbers(schema, torch.from_numpy(rows)).numpy()

    def numbers_at(values: dict[int, NDArray[Any]]) -> NDArray[Any]:
        count = max(map(len, values.values()), default=1)
        return numbers(np.column_stack([np.resize(values.get(index, 0.0), count) for index in range(len(features))]))

    owners = {index: index for index, feature in enumerate(features) if feature.mutable}
    cells = cells_of(features, {index: pieces_of(features[index], []) for index in owners}, owners, None, numbers_at)
    # The network allows for its own rounding of each number. This is for ours.
    sizes = np.array([abs(feature.low) + abs(feature.high) + abs(feature.form.origin) for feature in features], float)
    inputs = NetworkInputs(numbers, cells, lambda row: OPERATIONS * np.finfo(float).eps * (sizes + np.abs(row)))
    checked = CheckedNetwork(model, rows, split, inputs.differentiable)
    return NetworkEncoding(inputs, checked.with_gradients(), checked.agreeing_on, checked.relus)


def of_perceptron(model: Classifier, encoding: Encoding, split: Split | None, *, is_one_label: bool) -> NetworkEncoding:
    """With `is_one_label`, the encoding is that of the part of a multi-label model which decides the evaded label."""
    assert encoding.network is not None
    network, inputs = encoding.network.copy(), NetworkInputs(encoding.inputs, encoding.cells, encoding.input_errors)
    scores = Value(network, network.output) + torch.from_numpy(encoding.offsets)
    evaded = split.evasion.classes if split and split.evasion and not is_one_label else ()
    if model.multi_label and not is_one_label:
        # Its `predict` gives the labels whose probability is above a half.
        thresholds = tuple(0.5 if threshold is None else threshold for threshold in model.multi_label.thresholds)
        rule = model.multi_label.model_copy(update={"thresholds": thresholds, "is_probability": True})
        decision = Decision("sigmoid", len(scores), tuple(range(len(scores))), multi_label=rule, evaded=evaded)
    else:
        positions = _positions(model if is_one_label else replace(model, postprocess=lambda logits: logits), encoding)
        # With two classes, the offsets hold the threshold.
        point = model.operating_point if len(scores) > 2 else None
        scores = scores[positions.clamp_min(0)] - RULED_OUT * (positions < 0).double()
        decision = Decision("softmax" if point else None, len(scores), tuple(range(len(scores))), point, None, evaded)
    decided = DecidedNetwork(model, scores.as_output(), decision, inputs.differentiable)
    attacked = decided.with_gradients()
    if is_one_label:
        attacked = replace(attacked, postprocess=lambda logits: logits)

    def for_goal(goal: Goal, rows: Tensor) -> Network:
        margins = decided.agreeing_on(goal, torch.cat([rows, torch.from_numpy(encoding.checked_rows)]), encoding.tie)
        if not decision.activation:
            # Its `predict` decides, and not the logits in float32.
            margins.precision = network.precision
        return margins

    return NetworkEncoding(inputs, attacked, for_goal, decided.relus)


def _positions(model: Classifier, encoding: Encoding) -> Tensor:
    """Return which of the perceptron's scores stands for each class, or -1 for a class that it does not know."""
    rows = encoding.checked_rows
    scores, log_odds = encoding.scores(rows), model.logits_and_log_odds(torch.from_numpy(rows))[1]
    count = log_odds.shape[1]
    if scores.shape[1] > 2:
        gaps = np.abs(log_odds.sigmoid().numpy()[:, :, None] - softmax(scores, 1)[:, None]).max(0)
        found = {int(label): at for at, label in enumerate(gaps.argmin(0)) if gaps[label, at] <= READ_BACK}
    else:
        found = encoding.positions(lambda rows: model.logits(torch.from_numpy(rows)).argmax(1))
        found |= {1 - label: 1 - at for label, at in found.items() if count == 2}
    if len(found) != scores.shape[1]:
        raise cannot_encode("a perceptron whose scores cannot be matched to the classes")
    return torch.tensor([found.get(label, -1) for label in range(count)])
