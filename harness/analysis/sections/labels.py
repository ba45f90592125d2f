"""A multi-label model's figures for each label. Every interval counts samples, and never labels.

An attack on any flip stops at the first, so a label's recall under attack comes only from runs that evade that label.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.analysis.rank.pools import Accuracy, Pool
from harness.analysis.select.evidence import Evidence
from harness.core.budgets import within
from harness.core.names import whole_name
from harness.core.outcomes import Records, Status
from harness.protocol.order import sample_limit
from harness.stats.answers import right_answers, unanswered
from harness.stats.estimates import Estimate, NoEstimate, Worse, rate_estimate
from harness.stats.intervals import Scores
from harness.stats.untested import UNCHANGED, counted_samples, tries_of, unbroken
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel


@dataclass(frozen=True)
class LabelRow:
    model: str
    label: str
    # None where no attack is compared.
    threat: str | None
    # Those that have the label, on which the recall is measured.
    samples: int
    recall: Estimate | NoEstimate
    false_positive_rate: Estimate | NoEstimate
    # On how many samples the attacks on any flip happened to hide the label, and to add it. None under `evade`.
    hidden: int | None
    added: int | None
    # An upper bound, from the runs that evade this label alone. It has no value without such a run.
    robust_recall: Estimate | NoEstimate


def label_rows(accuracy: Accuracy) -> list[LabelRow]:
    rows = [row for index in range(len(accuracy.evidence.models)) for row in _rows_of(accuracy, index)]
    evaded = accuracy.evidence.evaded
    # The evaded label's figures are the report's own.
    return [] if evaded and {row.label for row in rows} == {evaded.name} else rows


def _rows_of(accuracy: Accuracy, index: int) -> Iterator[LabelRow]:
    evidence = accuracy.evidence
    model, names = evidence.models[index], evidence.sample_table.get("labels")
    if not names:
        return
    clean = evidence.clean[index][: evidence.prefix]
    flips = {pool: _flips(pool, index, clean) for pool in accuracy.pools}
    evading = _runs_by_label(evidence, model)
    for label, name in enumerate(names):
        runs = evading.get(label, [])
        if evidence.evaded and not runs:
            continue
        having, lacking = _own_samples(evidence, runs) if runs else _by_truth(clean, label)
        recall, rate = _share_given(having, label, "low"), _share_given(lacking, label, "high")
        if not flips:
            yield LabelRow(model.name, name, None, len(having), recall, rate, None, None, NoEstimate())
        for pool, flipped in flips.items():
            hidden, added = _by_truth(clean[flipped[:, label]], label)
            hides, adds = (None, None) if evidence.evaded else (len(hidden), len(added))
            robust = _robust_recall(pool, runs, hidden["id"])
            yield LabelRow(model.name, name, pool.name, len(having), recall, rate, hides, adds, robust)


def _by_truth(samples: Records, label: int) -> tuple[Records, Records]:
    has = samples["truth"][:, label]
    return samples[has], samples[~has]


def _share_given(samples: Records, label: int, worse: Worse) -> Estimate | NoEstimate:
    if not len(samples):
        return NoEstimate()
    scores = Scores.unless(samples["given"][:, label], unanswered(samples))
    return rate_estimate(scores.low.sum(), scores.high.sum(), len(samples), worse)


def _flips(pool: Pool, index: int, clean: Records) -> NDArray[np.bool_]:
    """Return, shaped (sample, label), whether any success within the pool's budget changed the label."""
    flipped = np.zeros(clean["given"].shape, bool)
    for column in pool.tries:
        for stored in column.outcomes[index].trials.values():
            trials = stored[:, : len(clean)]
            succeeded = (trials["status"] > Status.CLEAN_ERROR) & within(trials["distance"], pool.budget)
            changed = trials["given"] != clean["given"][: trials.shape[1]]
            flipped[: trials.shape[1]] |= (changed & succeeded[..., None]).any(0)
    return flipped


def _runs_by_label(evidence: Evidence, model: StoredModel) -> dict[int, list[Evaluation]]:
    """Return the model's attacks on these samples that evade one label."""
    runs: dict[int, list[Evaluation]] = {}
    for run in evidence.catalogue.evaluations_of(model):
        is_alike = (whole_name(run.dataset), run.protocol.seed) == (whole_name(evidence.data.name), evidence.seed)
        if is_alike and run.attack.role.is_adversarial and run.evaded and len(run.evaded.classes) == 1:
            runs.setdefault(run.evaded.classes[0], []).append(run)
    return runs


def _asked(run: Evaluation) -> int:
    return sample_limit(run.protocol.samples, run.test_size)


def _own_samples(evidence: Evidence, runs: Sequence[Evaluation]) -> tuple[Records, Records]:
    """Return the clean predictions on samples with the evaded label, and on those without it."""
    longest = max(runs, key=lambda run: (not run.lenders, _asked(run)))
    outcomes = evidence.catalogue.outcomes([longest])
    return outcomes.samples[: _asked(longest)], outcomes.harmless


def _robust_recall(pool: Pool, runs: Sequence[Evaluation], hidden_ids: Records) -> Estimate | NoEstimate:
    """Pool every try of the threat at its budget. `hidden_ids` are the samples on which other runs hid the label."""
    evidence = pool.evidence
    threat = evidence.domain.threat
    runs = [run for run in runs if threat(run.attack.norm).with_settings(run.attack.settings) == pool.threat]
    answering = [run for run in runs if run.answers(pool.budget)]
    if not answering:
        return NoEstimate()
    samples, _ = _own_samples(evidence, answering)
    right = right_answers(samples, samples["label"])
    # A try that has not run speaks neither for a sample nor against it.
    idle = np.where(right.low > 0, UNCHANGED, Status.CLEAN_ERROR).astype(np.int8)
    layers = [np.where(np.isin(samples["id"], hidden_ids), Status.BROKEN, idle)]
    for key in dict.fromkeys(run.units_key for run in answering):
        alike = [run for run in runs if run.units_key == key]
        repeats = max(run.protocol.repeats for run in alike)
        for layer in tries_of(evidence.catalogue.outcomes(alike), pool.budget, repeats)[:, : len(samples)]:
            whole = np.pad(layer, (0, len(samples) - len(layer)))
            layers.append(np.where(whole == Status.NOT_RUN, idle, whole))
    tries = np.array(layers, np.int8)
    held = (unbroken(tries) * right)[counted_samples(tries, samples["label"])]
    return rate_estimate(held.low.sum(), held.high.sum(), len(held.low))
