"""A user's operating point, given the data: the class that its threshold is for, and the samples that choose it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Dataset, class_name
from harness.core.errors import HarnessError
from harness.core.origin import SavedModel
from harness.core.specs import ModelObject, ModelRequest
from harness.domains.evasion import spelt_for, with_evasion
from harness.domains.registry import class_names_of
from harness.models.classifier import Classifier
from harness.models.multi_label import hiding
from harness.models.operating_point import as_one_class
from harness.protocol.false_positives import threshold_ids
from harness.store.records.models import ModelRecord


def for_classes(request: ModelRequest, classes: tuple[int, ...], whole: Dataset) -> ModelRequest:
    """Return the request with all that its threshold depends on, which thereby becomes part of the model's identity."""
    source = request.source
    if not isinstance(source, SavedModel | ModelObject) or not source.interface.has_threshold:
        return request
    if source.interface.multi_label:
        # Its thresholds hold whichever label is evaded, unless they are chosen for that label.
        is_usual = not source.interface.false_positive_rate
    else:
        # With `evade=1` most models are the same as without it.
        is_usual = classes == (1,) and whole.classes == 2 and not source.interface.classes
    changes: dict[str, object] = {"flagged": () if is_usual else classes}
    if rate := source.interface.false_positive_rate:
        threshold_ids(flagging(whole, classes).test, rate)
        changes["chosen_on"] = whole.test.hash[:16]
    return request.with_interface(**changes)


def as_asked(model: Classifier, dataset: Dataset) -> Classifier:
    """Several evaded classes or labels are one, so that no attack counts a move between them as a success."""
    evasion = dataset.test.evasion
    if evasion and model.multi_label:
        return hiding(model, evasion.classes)
    if evasion is None or len(evasion.classes) == 1:
        return model
    return replace(model, postprocess=lambda logits: as_one_class(model.postprocess(logits), evasion.classes))


def flagging(whole: Dataset, classes: tuple[int, ...]) -> Dataset:
    return with_evasion(whole, whole.source.model_copy(update={"evade": spelt_for(whole, classes)}))


def spent_ids(model: ModelRecord, dataset: Dataset, whole: Dataset) -> NDArray[np.int64]:
    """Return the samples of `dataset` that chose the model's threshold. `whole` is that data as it was read."""
    interface = model.spec.interface
    if not interface.false_positive_rate or interface.chosen_on != whole.test.hash[:16]:
        return np.zeros(0, np.int64)
    evasion = dataset.test.evasion
    if evasion is None or evasion.classes != interface.flagged_classes:
        flagged = class_name(whole.output_names or class_names_of(whole, model.behaviour), interface.flagged_classes[0])
        raise HarnessError(
            f"The threshold of {model.name} was chosen on these samples, for the class {flagged}. Evade that class, "
            "or evaluate the model from its files."
        )
    return threshold_ids(dataset.test, interface.false_positive_rate)
