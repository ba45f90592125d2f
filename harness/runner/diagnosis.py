"""Stop before attacking a model that does not fit its data, and say what is probably wrong."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.fields import spell
from harness.core.origin import Interface
from harness.core.outcomes import Records
from harness.domains.registry import domain_of
from harness.models.adapt import Samples, adapt
from harness.models.classifier import Classifier
from harness.models.network import Network
from harness.protocol.probe import accuracy_of, first_predictions, near_chance

SAMPLES_JUDGED, SAMPLES_PER_TRY = 300, 75
# Another setting is named only if it gains this much accuracy.
CLEAR_GAIN = 0.3
PLAIN: dict[str, Any] = {"range": None, "mean": None, "std": None}
USUAL_SCALES: tuple[dict[str, Any], ...] = (
    {},
    {"range": (0, 255)},
    {"range": (-1, 1)},
    {"range": (1, 0)},
    {"mean": (0.1307,), "std": (0.3081,)},
    {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    {"range": (0, 255), "bgr": True, "mean": (103.939, 116.779, 123.68)},
)


def require_fit(
    name: str,
    model: Classifier,
    behaviour: Behaviour,
    dataset: Dataset,
    min_accuracy: float | None,
    own: tuple[Network, Interface] | None = None,
) -> None:
    outputs = behaviour.outputs
    _require_the_same_classes(name, behaviour, dataset)
    if min_accuracy == 0:
        return
    samples = first_predictions(domain_of(dataset.source), model, dataset, SAMPLES_JUDGED)
    accuracy = accuracy_of(samples)
    too_low = near_chance(samples, outputs) if min_accuracy is None else accuracy < min_accuracy
    # Wrong preprocessing does not always take a model all the way down to chance.
    worth_a_look = too_low or (min_accuracy is None and own and accuracy < 1 - CLEAR_GAIN)
    found = _found_causes(samples, dataset, own, model.batch_size) if worth_a_look else []
    if not (too_low or found):
        return
    verdict = "below min_accuracy" if min_accuracy else "near chance" if too_low else "far less than it could"
    causes = [
        *found,
        "It wants other inputs: see model.mean, model.std, model.range, model.bgr, model.layout and model.resize.",
        "Its outputs are in another order than the labels: see dataset.classes.",
        "The weights or the data are not the ones you meant. Data without its classes takes attack=ood.",
    ]
    raise HarnessError(
        f"{name} gets {accuracy:.0%} of {len(samples)} samples of {dataset.name} right, which is "
        f"{verdict}, so attacks would say nothing. Likely causes:\n"
        + "".join(f"  - {cause}\n" for cause in causes)
        + "To go on regardless, add min_accuracy=0."
    )


def _require_the_same_classes(name: str, behaviour: Behaviour, dataset: Dataset) -> None:
    outputs, listed = behaviour.outputs, dataset.class_names
    if listed and len(listed) != outputs and behaviour.access != "labels":
        subset = " To evaluate it on some of its classes only, list their outputs in model.classes=[...]."
        raise HarnessError(
            f"{dataset.name} has {len(listed)} classes and {name} has {outputs} outputs, so the labels may be shifted. "
            "List one name per output in dataset.classes, also for classes without samples."
            f"{subset if len(listed) < outputs else ''}"
        )
    if (highest := int(dataset.test.labels.max())) >= outputs:
        raise HarnessError(
            f"{dataset.name} has the label {highest}, which is out of range: {name} has {outputs} outputs, counted "
            "from 0. If the labels count from 1, list them in the order of the outputs: dataset.classes=[1,2,...]."
        )
    theirs, ours = ([text.casefold() for text in names] for names in (behaviour.class_names, listed))
    if theirs != ours and sorted(theirs) == sorted(ours):
        raise HarnessError(
            f"{name} has the classes of {dataset.name} in another order. List them as it does: "
            f"'dataset.classes=[{','.join(behaviour.class_names[:3])}{',...' if len(theirs) > 3 else ''}]'."
        )


def _found_causes(
    samples: Records, dataset: Dataset, own: tuple[Network, Interface] | None, batch_size: int
) -> list[str]:
    labels, label_rows = np.unique(samples["label"], return_inverse=True)
    predictions, prediction_rows = np.unique(samples["prediction"], return_inverse=True)
    confusion = np.zeros((len(labels), len(predictions)))
    np.add.at(confusion, (label_rows, prediction_rows), 1)
    matched = confusion[linear_sum_assignment(confusion, maximize=True)].sum() / len(samples)
    # With a few samples per class, some renaming always fits.
    if (
        matched > max(0.8, accuracy_of(samples) + CLEAR_GAIN)
        and len(samples) >= 5 * len(labels)
        and len(predictions) > 1
    ):
        return [f"Found: with the classes in another order it would get {matched:.0%}."]
    if not own:
        return []
    network, interface = own
    tried = []
    for change in (*(PLAIN | scale for scale in USUAL_SCALES), {"layout": "nhwc"}, {"layout": "nchw"}, {"bgr": True}):
        with suppress(HarnessError):
            model = adapt(network, interface.model_copy(update=change), Samples.of(dataset), batch_size)
            predicted = first_predictions(domain_of(dataset.source), model.classifier, dataset, SAMPLES_PER_TRY)
            tried += [(accuracy_of(predicted), change)] * (not near_chance(predicted, model.behaviour.outputs))
    accuracy, change = max(tried, key=lambda each: each[0], default=(0, {}))
    words = " ".join(f"model.{key}={spell(value)}" for key, value in change.items() if value)
    return [f"Found: with {words or 'no model.range, mean or std'} it gets {accuracy:.0%}."] * (
        accuracy > accuracy_of(samples) + CLEAR_GAIN
    )
