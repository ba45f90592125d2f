"""Stop before attacking a model that does not fit its data, and say what is probably wrong."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import bdtrc

from harness.attacks.probe import accuracy_of, first_predictions, near_chance
from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset, class_name
from harness.core.errors import HarnessError
from harness.core.fields import spell
from harness.core.origin import Interface
from harness.core.outcomes import Records
from harness.domains.registry import class_names_of, domain_on
from harness.models.classifier import Classifier
from harness.models.glance import PAIR, fitted_on_a_pair
from harness.models.network import Network
from harness.models.outputs import MULTI_LABEL_FIX, class_column
from harness.models.scores import LOGIT_NOTE
from harness.models.seeding import seeded
from harness.protocol.clean import clean_predictions
from harness.protocol.order import sample_order
from harness.runner.models.label_checks import require_right_labels, require_same_labels
from harness.runner.models.loading import adapt_to, samples_of
from harness.stats.detection import auroc
from harness.stats.rare_classes import ENOUGH_OF_A_CLASS

SAMPLES_JUDGED = 300
SAMPLES_PER_TRY = 75
METERED_OF_A_CLASS = 10
MOST_CLASSES_NAMED = 12
# Another setting is named only if it gains this much accuracy.
CLEAR_GAIN = 0.3
# Chance gets this much right only where one class far outnumbers the rest.
COMMON_SHARE = 0.8
# Those of a regression on the labels 0 and 1 or 1 and 2, of a percentage, and of a log-probability.
USUAL_THRESHOLDS = (0.5, 1.5, 50, math.log(0.5))
# The user is asked if one of them gains this much balanced accuracy over 0, on at least this many samples.
THRESHOLD_GAIN = 0.1
THRESHOLD_SAMPLES = 4
# Of a sign test between two scales of the inputs.
SIGNIFICANCE = 0.01


def require_fit(
    name: str,
    model: Classifier,
    behaviour: Behaviour,
    dataset: Dataset,
    min_accuracy: float | None,
    unadapted: tuple[Network, Interface] | None = None,
    *,
    lacks_weights: bool = False,
) -> None:
    """Raise an error with the likely causes if the model's classes or accuracy do not fit the data.

    Without `min_accuracy`, whatever is clearly above chance fits. `unadapted` is a user's model with its settings, on
    which other settings are tried. `lacks_weights` says that it came from a factory without model.weights.
    """
    outputs = behaviour.outputs
    domain = domain_on(dataset)
    if behaviour.multi_label:
        require_same_labels(name, behaviour, dataset)
    else:
        _require_the_same_classes(name, behaviour, dataset, in_own_order=bool(unadapted and not unadapted[1].classes))
    if unadapted:
        require_one_label(name, model, dataset, *unadapted)
    if min_accuracy == 0 or (min_accuracy is None and dataset.is_adversarial):
        return
    samples = first_predictions(domain, model, dataset, SAMPLES_JUDGED)
    if behaviour.multi_label:
        require_right_labels(name, dataset, samples, min_accuracy)
        return
    if unadapted and LOGIT_NOTE in behaviour.notes:
        _require_a_logit(name, model, dataset, samples, *unadapted)
    accuracy = accuracy_of(samples)
    if min_accuracy is None and near_chance(samples) and _tells_classes_apart(model, dataset, samples):
        return
    too_low = near_chance(samples) if min_accuracy is None else accuracy < min_accuracy
    # Wrong preprocessing does not always take a model all the way down to chance.
    worth_a_look = too_low or (min_accuracy is None and unadapted and accuracy < 1 - CLEAR_GAIN)
    found = _found_causes(samples, dataset, unadapted, model.batch_size) if worth_a_look else []
    if not (too_low or found):
        if unadapted and min_accuracy is None:
            _require_no_better_as_given(name, dataset, samples, *unadapted, model.batch_size)
        return
    if min_accuracy is None and not found and accuracy >= COMMON_SHARE:
        raise _misses_rare_classes(name, samples, dataset, behaviour)
    if min_accuracy:
        verdict = "below min_accuracy"
    elif too_low:
        verdict = "near chance"
    else:
        verdict = "far less than it could"
    causes = [
        *found,
        f"It wants other inputs: {domain.adapter.input_advice}.",
        "Its outputs are in another order than the labels: see dataset.classes.",
        "The weights or the data are not the ones you meant. Data without its classes takes attack=ood.",
    ]
    if unadapted and outputs == 2 and behaviour.access != "labels":
        causes.insert(len(found), "If it has one output, class 1 may begin at another value: see model.threshold.")
    if model.may_be_multi_label:
        causes.insert(len(found), "It gives a sample several labels: see model.multi_label.")
    if lacks_weights and not found:
        causes.insert(0, "It is untrained, unless its factory loads the weights: see model.weights.")
    raise HarnessError(
        f"{name} gets {accuracy:.0%} of {len(samples)} samples of {dataset.name} right, which is "
        f"{verdict}, so attacks would say nothing. Likely causes:\n"
        + "".join(f"  - {cause}\n" for cause in causes)
        + "To go on regardless, add min_accuracy=0."
    )


def _tells_classes_apart(model: Classifier, dataset: Dataset, first: Records) -> bool:
    """Whether a model that seems to guess only had too few samples of a class, or a threshold far to one side."""
    split = dataset.test
    order = sample_order(len(split), 0)
    classes, counts = np.unique(split.labels, return_counts=True)
    if len(classes) > MOST_CLASSES_NAMED:
        return False
    enough = METERED_OF_A_CLASS if model.metered else ENOUGH_OF_A_CLASS
    scarce = [label for label in classes[2 * counts < counts.max()] if (first["label"] == label).sum() < enough]
    more = [order[split.labels[order] == label][:enough] for label in scarce[: 1 if model.metered else None]]
    parts = [clean_predictions(domain_on(dataset), model, split, ids) for ids in more]
    samples = np.concatenate([first[~np.isin(first["id"], [each for ids in more for each in ids])], *parts])
    if not near_chance(samples):
        return True
    if not (point := model.operating_point):
        return False
    # Each lead is that of the sample's own label.
    is_flagged = np.isin(samples["label"], point.classes)
    flagged, others = samples["lead"][is_flagged], -samples["lead"][~is_flagged]
    return bool(len(flagged) and len(others)) and auroc(flagged, others)[1][0] > 0.5


def _misses_rare_classes(name: str, samples: Records, dataset: Dataset, behaviour: Behaviour) -> HarnessError:
    """Return the error for a model that is near chance although it gets most samples right."""
    labels = samples["label"]
    right = np.bincount(labels, samples["prediction"] == labels)
    counts = np.bincount(labels)
    missed = min(np.flatnonzero(counts).tolist(), key=lambda label: right[label] / counts[label])
    return HarnessError(
        f"{name} gets {right[missed]:.0f} of {counts[missed]} samples of the class "
        f"{class_name(class_names_of(dataset, behaviour), missed)} right, so its accuracy of "
        f"{accuracy_of(samples):.0%} is about that of always giving the commonest class. Check its inputs and "
        "model.threshold. To evaluate or gate it as it is, add min_accuracy=0."
    )


def require_one_label(name: str, model: Classifier, dataset: Dataset, network: Network, interface: Interface) -> None:
    """A score per label is read by its top column only where the data shows that this chooses among classes."""
    if not model.may_be_multi_label:
        return
    samples = first_predictions(domain_on(dataset), model, dataset, SAMPLES_JUDGED)
    if len(np.unique(samples["label"][samples["label"] == samples["prediction"]])) > 1:
        return
    found = _found_causes(samples, dataset, (network, interface), model.batch_size)
    raise HarnessError(
        f"{name} may give a sample several labels: it scores each output by itself, and on {dataset.name} the highest "
        f"score tells no two classes apart. {' '.join([MULTI_LABEL_FIX, *found])}"
    )


def _require_no_better_as_given(
    name: str, dataset: Dataset, samples: Records, network: Network, interface: Interface, batch_size: int
) -> None:
    """A model that was trained on the user's own scale can do fairly well on another, and still be another model."""
    given = dataset.settings_as_given
    scale = interface.over(network.interface)
    right = samples["prediction"] == samples["label"]
    if not given or network.metered or scale.rescales or 0.5 ** (~right).sum() > SIGNIFICANCE:
        return
    domain = domain_on(dataset)
    try:
        model = adapt_to(dataset, network, interface.model_copy(update=given), batch_size).classifier
        # Only the mistakes that it mends speak for the other scale, and mostly they are too few.
        mended = accuracy_of(clean_predictions(domain, model, dataset.test, samples["id"][~right])) * (~right).sum()
        if 0.5**mended > SIGNIFICANCE:
            return
        other = first_predictions(domain, model, dataset, len(samples))
    except HarnessError:
        return
    right = right[: len(other)]
    right_as_given = other["prediction"] == other["label"]
    gained, lost = int((right_as_given & ~right).sum()), int((right & ~right_as_given).sum())
    if bdtrc(gained - 1, gained + lost, 0.5) < SIGNIFICANCE:
        raise HarnessError(
            f"{name} gets {right.mean():.0%} of {len(right)} samples of {dataset.name} right in [0, 1], and "
            f"{right_as_given.mean():.0%} on the values that you gave. Set model.range={spell(given['range'])}, or "
            "confirm model.range=[0,1]."
        )


def _require_a_logit(
    name: str, model: Classifier, dataset: Dataset, samples: Records, network: Network, interface: Interface
) -> None:
    """Nothing in a model says where its one output turns from class 0 to class 1, so 0 is checked on the data."""
    positive = samples["label"] == 1
    if positive.all() or not positive.any():
        return
    domain = domain_on(dataset)
    batches = np.array_split(samples["id"], math.ceil(len(samples) / model.batch_size))
    with seeded(0, model.device):
        logits = torch.cat([model.logits(domain.batch(dataset.test, ids, model.device)) for ids in batches])
    scores = (logits[:, 1] - logits[:, 0]).cpu().numpy()
    if interface.classes and class_column(interface.classes[0], network.class_names, 2) == 1:
        scores = -scores
        positive = ~positive

    def right_at(threshold: float) -> NDArray[np.bool_]:
        return np.equal(scores > threshold, positive)

    def balanced_accuracy(threshold: float) -> float:
        right = right_at(threshold)
        return float(right[positive].mean() + right[~positive].mean()) / 2

    best = max(USUAL_THRESHOLDS, key=balanced_accuracy)
    corrected = (right_at(best) & ~right_at(0)).sum()
    if balanced_accuracy(best) - balanced_accuracy(0) >= THRESHOLD_GAIN and corrected >= THRESHOLD_SAMPLES:
        raise HarnessError(
            f"{name} has one output, which may be no logit: of {len(samples)} samples of {dataset.name} it gets "
            f"{right_at(0).mean():.0%} right with class 1 above 0, and {right_at(best).mean():.0%} above {best:g}. "
            f"Set the value that you use, as in model.threshold={best:g}, or confirm 0 with model.returns=logits."
        )


def _require_the_same_classes(name: str, behaviour: Behaviour, dataset: Dataset, *, in_own_order: bool) -> None:
    """Refuse classes that differ from the data's. `in_own_order` says that `model.classes` has not chosen them."""
    outputs = behaviour.outputs
    listed = dataset.class_names
    if listed and len(listed) != outputs and behaviour.access != "labels":
        subset = " To evaluate it on some of its classes only, list their outputs in model.classes=[...]."
        raise HarnessError(
            f"{dataset.name} has {len(listed)} classes and {name} has {outputs} outputs, so the labels may be shifted. "
            "List one name per output in dataset.classes, also for classes without samples."
            f"{subset if len(listed) < outputs else ''}"
        )
    highest = int(dataset.test.labels.max())
    if highest >= outputs:
        raise HarnessError(
            f"{dataset.name} has the label {highest}, which is out of range: {name} has {outputs} outputs, counted "
            "from 0. If the labels count from 1, list them in the order of the outputs: dataset.classes=[1,2,...]."
        )
    model_names = [text.casefold() for text in behaviour.class_names]
    data_names = [text.casefold() for text in listed]
    if in_own_order and not listed:
        # A model may name its outputs by numbers that are not their positions.
        data_names = [str(position) for position in range(outputs)]
    if model_names != data_names and sorted(model_names) == sorted(data_names):
        raise HarnessError(
            f"{name} has the classes of {dataset.name} in another order. List them as it does: "
            f"'dataset.classes=[{','.join(behaviour.class_names[:3])}{',...' if len(model_names) > 3 else ''}]'."
        )


def _found_causes(
    samples: Records, dataset: Dataset, unadapted: tuple[Network, Interface] | None, batch_size: int
) -> list[str]:
    if len(np.unique(samples["label"])) == 1:
        # Whatever makes the model always name that class would seem to be the cure.
        return []
    cause = _other_class_order(samples, dataset.class_names)
    # Trying other settings takes over a thousand queries.
    if unadapted and not cause and not unadapted[0].metered:
        cause = _better_settings(samples, dataset, *unadapted, batch_size)
    return [cause] if cause else []


def _other_class_order(samples: Records, names: tuple[str, ...]) -> str | None:
    labels, label_rows = np.unique(samples["label"], return_inverse=True)
    predictions, prediction_rows = np.unique(samples["prediction"], return_inverse=True)
    # With a few samples per class, some renaming always fits.
    if len(samples) < 5 * len(labels) or len(predictions) == 1:
        return None
    # It is slow to import, and few commands get here.
    from scipy.optimize import linear_sum_assignment

    confusion = np.zeros((len(labels), len(predictions)))
    np.add.at(confusion, (label_rows, prediction_rows), 1)
    rows, columns = linear_sum_assignment(confusion, maximize=True)
    matched = confusion[rows, columns].sum() / len(samples)
    if matched <= max(0.8, accuracy_of(samples) + CLEAR_GAIN):
        return None
    found = f"Found: with the classes in another order it would get {matched:.0%}"
    if len(names) > MOST_CLASSES_NAMED or sorted(predictions[columns]) != list(range(len(names))):
        return f"{found}."
    return f"{found}: dataset.classes={spell([names[label] for label in labels[rows][columns.argsort()]])}."


def _better_settings(
    samples: Records, dataset: Dataset, network: Network, interface: Interface, batch_size: int
) -> str | None:
    domain = domain_on(dataset)
    tried = []
    for change in domain.adapter.usual_settings:
        other = interface.model_copy(update=change)
        with suppress(HarnessError):
            if other == interface or _cannot_gain(samples, dataset, network, other, batch_size):
                continue
            model = adapt_to(dataset, network, other, batch_size)
            predicted = first_predictions(domain, model.classifier, dataset, SAMPLES_PER_TRY)
            if not near_chance(predicted):
                tried.append((accuracy_of(predicted), change, model.classifier))
    if not tried:
        return None
    _, change, classifier = max(tried, key=lambda attempt: attempt[0])
    # The best of several tries on a few samples is too optimistic, so it is measured again.
    accuracy = accuracy_of(first_predictions(domain, classifier, dataset, len(samples)))
    if accuracy <= accuracy_of(samples) + CLEAR_GAIN:
        return None
    words = " ".join(f"model.{key}={spell(value)}" for key, value in change.items() if value)
    if not words:
        *others, last = change
        words = f"no model.{', '.join(others)} or {last}"
    return f"Found: with {words} it gets {accuracy:.0%}."


def _cannot_gain(samples: Records, dataset: Dataset, network: Network, interface: Interface, batch_size: int) -> bool:
    """Whether these settings leave so many of a fair model's mistakes that they cannot gain clearly on it."""
    wrong = samples[samples["prediction"] != samples["label"]][:SAMPLES_PER_TRY]
    affordable = (1 - accuracy_of(samples) - CLEAR_GAIN) * len(samples)
    if not 0 <= affordable < len(wrong):
        return affordable < 0
    domain = domain_on(dataset)
    first = replace(samples_of(dataset), batch=domain.batch(dataset.test, wrong["id"][:PAIR], torch.device("cpu")))
    if not (fitted := fitted_on_a_pair(domain.adapter, network, interface, first, batch_size)):
        return False
    model, logits = replace(fitted.classifier, batch_size=PAIR), fitted.probe_logits
    for start in range(0, len(wrong), PAIR):
        pair = wrong[start : start + PAIR]
        logits = model.logits(domain.batch(dataset.test, pair["id"], model.device)) if start else logits
        affordable -= (logits.argmax(1).cpu().numpy() != pair["label"]).sum()
        if affordable < 0:
            return True
    return False
