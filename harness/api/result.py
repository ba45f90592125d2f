"""What `harness.evaluate` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from harness.core.behaviour import NO_GRADIENTS
from harness.core.dataset import Dataset, labels_of
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.keywords import for_caller
from harness.core.outcomes import Cause, Status
from harness.domains.registry import class_names_of, domain_on
from harness.protocol.calls import targets_of
from harness.runner.record import Finished
from harness.runner.result_text import rare_class_notes
from harness.stats.intervals import rate_interval
from harness.stats.summary import false_positive_bounds
from harness.store.records.models import StoredModel
from harness.store.records.proofs import proved_budgets

if TYPE_CHECKING:
    from pandas import DataFrame


class Examples(Sequence[Example]):
    """Verified adversarial examples, one per broken sample, in the order of their ids.

    Each has `sample_id`, `label`, `prediction`, `distance`, `clean` and `adversarial`. The same names on the whole
    sequence give arrays with one row per example. For a multi-label model, `labels` and `predicted_labels` have names.
    After `patch`, `spatial` or `colour`, `parameters` are those from which the image was made.
    """

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = list(examples)

    def __repr__(self) -> str:
        return f"<{len(self)} adversarial examples>"

    def __len__(self) -> int:
        return len(self._examples)

    @overload
    def __getitem__(self, index: int) -> Example: ...

    @overload
    def __getitem__(self, index: slice) -> "Examples": ...

    def __getitem__(self, index: int | slice) -> "Example | Examples":
        return Examples(self._examples[index]) if isinstance(index, slice) else self._examples[index]

    @property
    def sample_id(self) -> NDArray[np.int64]:
        return np.array([example.sample_id for example in self], np.int64)

    @property
    def label(self) -> NDArray[np.int64]:
        return np.array([example.label for example in self], np.int64)

    @property
    def prediction(self) -> NDArray[np.int64]:
        return np.array([example.prediction for example in self], np.int64)

    @property
    def labels(self) -> list[tuple[str, ...] | None]:
        return [example.labels for example in self]

    @property
    def predicted_labels(self) -> list[tuple[str, ...] | None]:
        return [example.predicted_labels for example in self]

    @property
    def distance(self) -> NDArray[np.float64]:
        return np.array([example.distance for example in self], np.float64)

    @property
    def parameters(self) -> list[NDArray[np.float32] | None]:
        return [example.parameters for example in self]

    @property
    def clean(self) -> NDArray[Any]:
        return np.array([example.clean for example in self])

    @property
    def adversarial(self) -> NDArray[Any]:
        return np.array([example.adversarial for example in self])


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of `evaluate`. Rates are fractions; the success rate is over correctly classified samples.

    Where tries failed or outputs were NaN, a rate is the low end of its `_bounds`.
    """

    name: str
    attack: str
    clean_accuracy: float
    clean_accuracy_bounds: tuple[float, float] = (0, 1)
    # The share that is right and that no try broke.
    robust_accuracy: float
    robust_accuracy_bounds: tuple[float, float] = (0, 1)
    # False under a weak attack, a masking warning or without gradients: the true figure may then be far lower.
    is_worst_case: bool = False
    # The share that is right and proved safe. The true robust accuracy is at least that.
    proved_accuracy: float = 0
    # Under `evade`, the class that the accuracies are the recall of, and the share of other samples that are given it.
    evade: str | None = None
    false_positive_rate: float | None = None
    # As it was given, or chosen for `false_positive_rate`.
    threshold: float | None = None
    # For a multi-label model: each label's threshold by its name, or None where the model's own answer decides.
    thresholds: dict[str, float | None] = field(default_factory=dict, repr=False)
    success_rate: float | None
    success_rate_bounds: tuple[float, float] | None = None
    success_rate_interval: tuple[float, float]
    attack_failed_rate: float
    # The samples that the attack could not change, which its rates leave out.
    samples_left_out: int = 0
    warnings: list[str]
    notes: list[str]
    # For texts, means over the successes: `characters_changed`, `words_changed` and `similarity`.
    measures: dict[str, float] = field(default_factory=dict, repr=False)
    # For tables: the features that an attacker may change, but not within this budget.
    frozen_features: list[str] = field(default_factory=list, repr=False)
    # Labels and predictions are positions in these, where the classes have names.
    class_names: tuple[str, ...] = field(default=(), repr=False)
    # For a model behind a detector: the share of the clean samples that it flags.
    false_alarm_rate: float | None = field(default=None, repr=False)
    # To a served model or a function, with the checks and any interrupted calls that this one resumed.
    queries_sent: int = field(default=0, repr=False)
    # For a chat model: the tokens in and out that its server reported during this call.
    tokens_used: int = field(default=0, repr=False)
    # One row per sample and repeat.
    outcomes: "DataFrame" = field(repr=False)

    def examples(self) -> Examples:
        """An adversarial example for every sample that `outcomes` shows as broken.

        They are kept from the run. Where outcomes came from the store, the attack runs again.
        """
        read_examples = vars(self).get("_read_examples")
        if read_examples is None:
            raise HarnessError("A copied or pickled result has no examples. Call examples() on the original.")
        return Examples(read_examples())

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_read_examples"}


def result_of(
    model: StoredModel,
    dataset: Dataset,
    finished: Finished,
    warnings: list[str],
    read_examples: Callable[[], list[Example]],
) -> Result:
    run, summary = finished.evaluation, finished.summary
    successes = (summary.success_rate or 0) * summary.attacked
    failures = summary.failed_rate * summary.attacked
    low, high = rate_interval(successes, successes + failures, summary.attacked)
    notes = [*rare_class_notes(finished), *model.behaviour.notes, *run.notes, *summary.notes, *summary.failure_notes]
    if run.attack.lacked_gradients and summary.robust_accuracy:
        notes.append(f"The model {NO_GRADIENTS}")
    flagged = false_positive_bounds(finished.outcomes)
    point = model.behaviour.point_for(run.evaded.classes if run.evaded else ())
    label_names, multi_label = dataset.test.label_names, model.behaviour.multi_label
    result = Result(
        name=model.name,
        attack=run.title,
        clean_accuracy=summary.clean_accuracy,
        clean_accuracy_bounds=summary.clean_accuracy_bounds,
        robust_accuracy=summary.robust_accuracy,
        robust_accuracy_bounds=summary.robust_accuracy_bounds,
        is_worst_case=run.attack.is_strong and not warnings,
        proved_accuracy=finished.proved_accuracy or 0,
        evade=run.evaded.name if run.evaded else None,
        false_positive_rate=flagged[1] if flagged else None,
        threshold=point.threshold if point else None,
        thresholds=dict(zip(label_names, multi_label.thresholds, strict=True)) if multi_label else {},
        success_rate=summary.success_rate,
        success_rate_bounds=summary.success_rate_bounds,
        success_rate_interval=(float(low), float(high)),
        attack_failed_rate=summary.failed_rate,
        samples_left_out=summary.left_out,
        warnings=warnings,
        notes=list(map(for_caller, notes)),
        measures=dict(run.measures),
        frozen_features=run.frozen_at(run.eps),
        class_names=class_names_of(dataset, model.behaviour),
        false_alarm_rate=run.false_alarms[0] / run.false_alarms[1] if run.false_alarms else None,
        queries_sent=finished.queries_sent,
        tokens_used=finished.traffic.input_tokens + finished.traffic.output_tokens if finished.traffic else 0,
        outcomes=_outcome_rows(finished, dataset),
    )
    # It is no field, so that `asdict`, pickling and copying see only the figures.
    vars(result)["_read_examples"] = read_examples
    return result


def _outcome_rows(finished: Finished, dataset: Dataset) -> "DataFrame":
    import pandas

    outcomes, run, label_names = finished.outcomes, finished.evaluation, dataset.test.label_names
    repeats = 1 if outcomes.deterministic else run.protocol.repeats
    trials = (outcomes.stored(run.eps, repeats) if run.eps else outcomes.untouched(repeats)).ravel()
    samples, status = np.tile(outcomes.samples, repeats), outcomes.status(run.eps, repeats).ravel()
    causes = np.array([cause.name.lower() if cause else "unrecorded" for cause in Cause], dtype=object)
    targets, proofs, sets = {}, {}, {}
    if run.attack.targeted:
        targets = {"target": targets_of(domain_on(dataset), dataset.test, run.protocol.seed, samples["id"])}
    if finished.proved_accuracy is not None:
        proofs = {"proved": np.tile(outcomes.correct & (proved_budgets(run.attack, outcomes) >= run.eps), repeats)}
    if label_names:
        sets = {"labels": samples["truth"], "clean_labels": samples["given"], "predicted_labels": trials["given"]}
    return pandas.DataFrame(
        {
            "sample": samples["id"],
            "repeat": np.arange(repeats).repeat(len(outcomes)),
            "label": samples["label"],
            **targets,
            "clean_prediction": samples["prediction"],
            "status": np.array([member.name.lower() for member in Status])[status],
            "prediction": trials["prediction"],
            "distance": trials["distance"],
            "queries": trials["queries"] if run.attack.method.counts_queries else np.nan,
            "cause": np.where(status == Status.FAILED, causes[trials["cause"]], ""),
            **proofs,
            **({"first_alarm": trials["first_alarm"]} if run.false_alarms else {}),
            **{name: [labels_of(row, label_names) for row in rows] for name, rows in sets.items()},
        }
    )
