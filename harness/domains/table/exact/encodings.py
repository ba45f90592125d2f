"""Which encoding a model and a goal get, or why they have none."""

from collections.abc import Hashable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from numpy.typing import NDArray
from scipy.special import expit, logit
from torch import Tensor

from harness.core.dataset import Split
from harness.domains.table.exact.encoding import Encoding
from harness.domains.table.exact.network_encoding import NetworkEncoding, of_layers, of_perceptron
from harness.domains.table.exact.one_label import classifier_of_label
from harness.domains.table.exact.perceptrons import PERCEPTRON
from harness.domains.table.exact.pipelines import library_name, parts_of
from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.models.reader import TableReader
from harness.domains.table.rows.schema import Schema
from harness.models.classifier import Classifier
from harness.models.layer_reader import LayerReader
from harness.protocol.goal import Goal, Misclassify

_ENCODINGS: WeakKeyDictionary[TableReader, dict[Hashable, Encoding]] = WeakKeyDictionary()


def encoding_of(
    model: Classifier, rows: Tensor, goal: Goal, split: Split | None, schema: Schema
) -> Encoding | NetworkEncoding:
    """`rows` are some of the split's, and have this goal. It raises `Incompatible`."""
    reader = model.reader
    if isinstance(reader, LayerReader):
        return of_layers(model, rows, split, schema)
    if not isinstance(reader, TableReader):
        raise cannot_encode("a function or a model behind a defence")
    if not reader.has_own_classes:
        raise cannot_encode("model.classes")
    parts = parts_of(reader.model)
    is_one_label = bool(model.multi_label) and library_name(parts.classifier) != PERCEPTRON
    encoded = classifier_of_label(reader.model, model.hidden) if is_one_label else reader.model
    if library_name(parts_of(encoded).classifier) == PERCEPTRON:
        # The network's goal holds a threshold that no one score decides.
        has_one_score = parts_of(encoded).classifier.n_outputs_ == 1
        encoding = _encoded_once(encoded, reader, model, cuts=has_one_score)
        return of_perceptron(model, encoding, split, is_one_label=is_one_label)
    if split and split.evasion and len(split.evasion.classes) > 1:
        raise cannot_encode("a list of classes in evade", "It takes one class.")
    if type(goal) is not Misclassify:
        raise cannot_encode("another goal than any mistake")
    return _encoded_once(encoded, reader, model, cuts=True)


def _encoded_once(encoded: Any, reader: TableReader, model: Classifier, *, cuts: bool) -> Encoding:
    """Encode the reader's model, or its part for one label, once for all the calls that attack it."""
    known, point = _ENCODINGS.setdefault(reader, {}), model.operating_point if cuts else None
    key = point, model.hidden
    if key not in known:
        known[key] = Encoding(encoded, reader.feed, reader.rows, point, partial(_compared_scores, model))
    return known[key]


def _compared_scores(model: Classifier, rows: NDArray[Any]) -> NDArray[Any]:
    """Return the score of each row that the model's operating point compares with its threshold."""
    point = model.operating_point
    assert point is not None
    logits, log_odds = model.logits_and_log_odds(torch.from_numpy(rows).to(model.device))
    leads = -Misclassify(torch.full((len(rows),), point.classes[0])).margin(logits.cpu()).double().numpy()
    if not point.is_probability:
        return leads + point.threshold
    if model.multi_label:
        return expit(leads + logit(point.threshold))
    return log_odds[:, list(point.classes)].sigmoid().sum(1).numpy()
