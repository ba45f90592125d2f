"""A model's operating point, given the data: the class that its threshold is for, and the samples that choose it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from harness.core.behaviour import OperatingPoint
from harness.core.dataset import Dataset, class_name
from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.core.specs import ModelRequest, Training
from harness.domains.evasion import spelt_for, with_evasion
from harness.domains.registry import class_names_of, domain_on
from harness.models.classifier import Classifier
from harness.models.multi_label import hiding
from harness.models.operating_point import AtThreshold, as_one_class
from harness.protocol.false_positives import chosen_threshold, require_rate_met, threshold_ids
from harness.store.records.models import ModelRecord


def for_classes(request: ModelRequest, classes: tuple[int, ...], whole: Dataset) -> ModelRequest:
    """Return the request with all that its threshold depends on, which thereby becomes part of the model's identity."""
    source = request.source
    if source is None or not source.interface.has_threshold:
        return request
    if isinstance(source, Training):
        _require_usable_threshold(source.interface, classes, whole)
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


def _require_usable_threshold(interface: Interface, classes: tuple[int, ...], whole: Dataset) -> None:
    """A user's model is checked once its outputs are known. This one would be trained first."""
    if interface.thresholds or not 0 < (interface.at_threshold(None).threshold or 0) < 1:
        raise HarnessError("model.threshold is one probability for this model. Give a value between 0 and 1.")
    if whole.classes > 2 and not classes:
        raise HarnessError(f"The model has {whole.classes} classes. Name the one that it flags, with evade=CLASS.")


def at_operating_point(model: Classifier, point: OperatingPoint | None) -> Classifier:
    """Return a trained model at its threshold. A user's model gets its own as it is loaded."""
    if point is None:
        return model
    cut = AtThreshold(point, model.function)
    return replace(model, function=cut, log_odds=cut.log_odds, operating_point=point)


def trained_point(
    reading: Interface, dataset: Dataset, deployed: Callable[[OperatingPoint], Classifier]
) -> tuple[OperatingPoint | None, dict[str, float]]:
    """Return a trained model's operating point, and the facts on its choice. `deployed` gives the model at one."""
    threshold = reading.at_threshold(None).threshold
    if threshold is None:
        return None, {}
    point = OperatingPoint(classes=reading.flagged_classes, threshold=threshold, is_probability=True)
    if not (rate := reading.false_positive_rate):
        return point, {}
    flagged, domain = flagging(dataset, point.classes), domain_on(dataset)
    point = point.model_copy(update={"threshold": chosen_threshold(domain, deployed(point), flagged.test, rate)})
    require_rate_met(domain, deployed(point), flagged.test, rate)
    return point, {"threshold_samples": len(threshold_ids(flagged.test, rate))}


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
