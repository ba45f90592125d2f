"""Stop before attacking a multi-label model whose labels do not fit its data's."""

import numpy as np
from numpy.typing import NDArray

from harness.attacks.probe import NEAR_CHANCE, accuracy_of
from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.fields import spell
from harness.core.outcomes import Records
from harness.domains.model_classes import same_name
from harness.domains.registry import domain_on

# With fewer labels among the tested samples, a good model could miss them all.
FEWEST_LABELS = 10
# In standard deviations, above the labels that guessing would get right.
BEYOND_CHANCE = 3
# Another order of the labels is named only if it gains this much in kappa.
CLEAR_GAIN = 0.3


def require_same_labels(name: str, behaviour: Behaviour, dataset: Dataset) -> None:
    listed, own = dataset.test.label_names, behaviour.class_names
    if len(listed) != behaviour.outputs - 1:
        raise HarnessError(
            f"{dataset.name} has {len(listed)} labels and {name} has {behaviour.outputs - 1}. Give a column for each, "
            "or list them all in dataset.classes, also those that no sample has. To evaluate only some, list their "
            "outputs in model.classes=[...]."
        )
    for label, pair in enumerate(zip(listed, own, strict=False)):
        if not same_name(*pair) and any(same_name(listed[label], other) for other in own):
            raise HarnessError(
                f"{name} has the labels of {dataset.name} in another order. List them as it does: "
                f"'dataset.classes=[{','.join(own[:12])}{',...' if len(own) > 12 else ''}]'."
            )


def require_right_labels(name: str, dataset: Dataset, samples: Records, min_accuracy: float | None) -> None:
    """Even a good model gets all of many labels right on few samples, so by default it need only beat guessing."""
    truth, given = samples["truth"].astype(float), samples["given"].astype(float)
    found = _better_order(truth, given, dataset.test.label_names)
    if min_accuracy is not None and accuracy_of(samples) >= min_accuracy:
        return
    if min_accuracy is None and not (found or _is_near_chance(truth, given)):
        return
    verdict = "below min_accuracy" if min_accuracy else "far less than it could" if found else "near chance"
    causes = [
        *found,
        "Its outputs are in another order than the labels: see dataset.classes.",
        "Its labels begin at other values: see model.threshold and model.returns.",
        f"It wants other inputs: {domain_on(dataset).adapter.input_advice}.",
    ]
    raise HarnessError(
        f"{name} finds {(truth * given).sum():.0f} of the {truth.sum():.0f} labels of {len(samples)} samples of "
        f"{dataset.name}, and gets all labels right on {accuracy_of(samples):.0%} of them, which is {verdict}, so "
        "attacks would say nothing. Likely causes:\n"
        + "".join(f"  - {cause}\n" for cause in causes)
        + "To go on regardless, add min_accuracy=0."
    )


def _is_near_chance(truth: NDArray[np.float64], given: NDArray[np.float64]) -> bool:
    """A label that all samples have, or none, cannot tell a model from guessing."""
    if truth.sum() >= FEWEST_LABELS and not (truth * given).any():
        return True
    varies = truth.var(0) > 0
    truth, given = truth[:, varies], given[:, varies]
    if np.minimum(truth.sum(0), (1 - truth).sum(0)).sum() < FEWEST_LABELS:
        return False
    # Labels come together, so their hits are not independent.
    deviation = np.sqrt((_beyond_chance(truth, truth) * _beyond_chance(given, given)).sum() / len(truth))
    return _kappa(truth, given) < NEAR_CHANCE and np.trace(_beyond_chance(truth, given)) <= BEYOND_CHANCE * deviation


def _better_order(truth: NDArray[np.float64], given: NDArray[np.float64], names: tuple[str, ...]) -> list[str]:
    # With a few samples per label, some renaming always fits.
    if truth.sum() < max(2 * FEWEST_LABELS, 5 * truth.any(0).sum()):
        return []
    # It is slow to import, and few commands get here.
    from scipy.optimize import linear_sum_assignment

    # Labels that the samples say nothing of stay where they are.
    _, order = linear_sum_assignment(_beyond_chance(truth, given).T + 1e-3 * np.eye(len(names)), maximize=True)
    if _kappa(truth[:, order], given) <= max(0, _kappa(truth, given)) + CLEAR_GAIN:
        return []
    return [f"Found: its outputs fit the labels in the order {spell([names[label] for label in order[:12]])}."]


def _beyond_chance(truth: NDArray[np.float64], given: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, shaped (label, output), on how many more samples than by chance both are on."""
    return (truth - truth.mean(0)).T @ given


def _kappa(truth: NDArray[np.float64], given: NDArray[np.float64]) -> float:
    """Return Cohen's kappa over all the labels of all samples, against guessing each with the model's own frequency."""
    have, give = truth.mean(0), given.mean(0)
    by_chance = (have * (1 - give) + give * (1 - have)).sum()
    return float(1 - (truth != given).mean(0).sum() / by_chance) if by_chance else 1.0
