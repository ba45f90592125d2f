"""Under `evade`: each model's threshold and false-positive rate, and its recall at other rates."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from harness.analysis.checks.masking import Masking
from harness.analysis.rank.false_positives import target_of
from harness.analysis.rank.pools import Accuracy, Pool
from harness.analysis.select.evidence import Evidence, Scope
from harness.analysis.select.gather import gather
from harness.core.errors import HarnessError
from harness.core.origin import UNHASHABLE
from harness.core.outcomes import Records, Status
from harness.stats.answers import unanswered
from harness.stats.estimates import Estimate, NoEstimate, mean_estimate
from harness.stats.false_positives import recall_curve
from harness.stats.intervals import Floats, Scores
from harness.store.records.models import StoredModel

CURVE_POINTS = 60
THRESHOLD_KEYS = ("threshold", "thresholds", "false_positive_rate", "chosen_on", "flagged")


@dataclass(frozen=True)
class OperatingPointRow:
    model: str
    # None where the model's own decision counts.
    threshold: float | None
    threshold_is_probability: bool | None
    # Where the threshold was chosen: for which rate, and on how many harmless samples.
    target_false_positive_rate: float | None
    threshold_samples: int | None
    # The harmless samples that all the models have.
    samples: int
    false_positive_rate: Estimate | NoEstimate


@dataclass(frozen=True)
class RecallCurveRow:
    model: str
    # None without an attack. Under one, the recalls are upper bounds, and end at the model's own threshold.
    threat: str | None
    # Empty for a model that gives only labels.
    false_positive_rates: list[float]
    recalls: list[float]
    # The rate and the recall that were measured at its own threshold, and at its other stored ones.
    point: tuple[float, float]
    other_points: list[tuple[float, float]]


def operating_point_rows(evidence: Evidence) -> list[OperatingPointRow]:
    rows = []
    for index, model in enumerate(evidence.models if evidence.evaded else ()):
        point, target = evidence.point_of(model), target_of(model, evidence)
        samples = evidence.harmless.shape[1]
        rows.append(
            OperatingPointRow(
                model=model.name,
                threshold=point.threshold if point else None,
                threshold_is_probability=point.is_probability if point else None,
                target_false_positive_rate=target.rate if target else None,
                threshold_samples=int(target.samples) if target else None,
                samples=samples,
                false_positive_rate=mean_estimate(evidence.flagged[index], "high") if samples else NoEstimate((0, 1)),
            )
        )
    return rows


def recall_curve_rows(accuracy: Accuracy) -> list[RecallCurveRow]:
    evidence = accuracy.evidence
    if not evidence.harmless.size:
        return []
    return [row for index in range(len(evidence.models)) for row in _curves_of(accuracy, index)]


def at_other_thresholds(evidence: Evidence, model: StoredModel) -> list[StoredModel]:
    """Return the stored models outside the comparison that differ from this one in their threshold alone."""
    if not evidence.evaded:
        return []
    compared = {each.hash for each in evidence.models}
    others = {other.hash: other for other in evidence.catalogue.models if other.hash not in compared}
    return [other for other in others.values() if _without_threshold(other) == _without_threshold(model)]


def _without_threshold(model: StoredModel) -> object:
    if not (origin := model.spec.origin):
        return model.spec.training_key, model.spec.defence.identity
    # The hash of a Python object's state includes some outputs, which a threshold moves.
    state = origin.content_hash if origin.object_hash in (None, UNHASHABLE) else origin.object_hash
    settings = {key: value for key, value in origin.interface.given.items() if key not in THRESHOLD_KEYS}
    return origin.files_hash, state, settings, model.spec.defence.identity


def _curves_of(accuracy: Accuracy, index: int) -> Iterator[RecallCurveRow]:
    """An attack stops once it has crossed the threshold, so it says nothing of what a lower one would hold."""
    evidence = accuracy.evidence
    model = evidence.models[index]
    harmless = _leads(evidence.harmless[index], evidence.flagged.high[index] > 0)
    clean = _leads(evidence.clean[index][: evidence.prefix], accuracy.clean.low[index] > 0)
    cuts = _cuts(harmless) if model.behaviour.access != "labels" else np.zeros(0)
    others = [points for other in at_other_thresholds(evidence, model) if (points := _points_of(other, evidence))]
    curves = {None: recall_curve(clean, harmless, cuts)} | {
        pool.name: recall_curve(_lowest_leads(accuracy, pool, index, clean), harmless, cuts[cuts >= 0])
        for pool in accuracy.pools
    }
    for threat, point in _points(accuracy, index).items():
        yield RecallCurveRow(model.name, threat, *curves[threat], point, sorted(each[threat] for each in others))


def _leads(samples: Records, is_flagged: Records) -> Floats:
    """The model's own decision settles a tie. A sample without an answer counts against it at every threshold."""
    leads = np.where(unanswered(samples), np.where(is_flagged, np.inf, -np.inf), samples["lead"].astype(float))
    return np.where(is_flagged, leads.clip(np.finfo(float).tiny), leads.clip(None, 0))


def _cuts(harmless: Floats) -> Floats:
    """Return leads, descending, above which ever more harmless samples lie. The model's own threshold is 0."""
    counts = np.geomspace(1, len(harmless), CURVE_POINTS).round().astype(int)
    return np.unique([0, *np.sort(harmless)[-counts]])[::-1]


def _lowest_leads(accuracy: Accuracy, pool: Pool, index: int, clean: Floats) -> Floats:
    """Return each sample's lowest lead over all tries. A minimising attack's input may be beyond the budget."""
    evidence, leads = accuracy.evidence, clean
    for column in (column for column in pool.tries if not column.choice.attack.minimises):
        for budget in (budget for budget in accuracy.budgets(column) if 0 < budget <= pool.budget):
            trials = column.outcomes[index].stored(budget, evidence.repeats[column])[:, : evidence.prefix]
            is_valid = (trials["status"] == Status.HELD) & (trials["lead"] > 0)
            leads = np.minimum(leads, np.where(is_valid, trials["lead"], np.inf).min(0))
    return np.where(pool.survived.high[index] > 0, leads[pool.counted], -np.inf)


def _points(accuracy: Accuracy, index: int) -> dict[str | None, tuple[float, float]]:
    rate = float(accuracy.evidence.flagged.high[index].mean())
    recalls: dict[str | None, Scores] = {None: accuracy.clean} | {pool.name: pool.survived for pool in accuracy.pools}
    return {threat: (rate, float(scores.low[index].mean())) for threat, scores in recalls.items()}


def _points_of(model: StoredModel, evidence: Evidence) -> dict[str | None, tuple[float, float]]:
    """Return another model's points under the same attacks, or none if it has not met them all."""
    choices = [column.choice for column in evidence.columns]
    with suppress(HarnessError):
        alone = gather(evidence.catalogue, [model], choices, Scope(seed=evidence.seed), evidence.data)
        if alone.harmless.size:
            return _points(Accuracy(alone, Masking(alone)), 0)
    return {}
