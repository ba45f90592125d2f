"""The evidence on which models that show more or less of themselves can be compared."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.analysis.select.evidence import Column, Evidence
from harness.core.behaviour import ACCESS_LEVELS, Access, least_of_unequal
from harness.core.outcomes import Status
from harness.stats.ordering import Mask
from harness.store.records.evaluations import Evaluation

# How much an attack sees of a model. A solver that reads its structure ranks with gradients.
LEVELS = {"another model": -1, "structure": ACCESS_LEVELS.index("gradients")} | {
    access: level for level, access in enumerate(ACCESS_LEVELS)
}


def showed_less(evidence: Evidence, columns: Sequence[Column]) -> Mask:
    """`[i, j]` says that these attacks had more to go on against model j than against model i."""
    return np.any([gave_less_access(evidence, columns), *(_borrowed_less(evidence, each) for each in columns)], axis=0)


def gave_less_access(evidence: Evidence, columns: Sequence[Column]) -> Mask:
    """The part of `showed_less` that the models themselves cause."""
    access = np.max([_access_levels(evidence, column) for column in columns], axis=0)
    return access[:, None] < access


def _access_levels(evidence: Evidence, column: Column) -> list[int]:
    """Transfer sees all of its source, and nothing of any other model."""
    source = column.choice.attack.method.source
    return [
        LEVELS["gradients"] if name == source else max(LEVELS[run.attack.access] for run in runs)
        for name, runs in zip(evidence.names, column.runs, strict=True)
    ]


def _borrowed_less(evidence: Evidence, column: Column) -> Mask:
    """In an earlier comparison, a model may have lost samples to the examples of one that is not in this."""
    compared = {run.units_key for runs in evidence.runs.values() for run in runs}
    met = [compared.union(*(run.lenders for run in runs)) for runs in column.runs]
    outside = [[run for run in runs if run.lenders.keys() - compared] for runs in column.runs]
    lost_to = [{key for run in runs if _broke_some(evidence, run) for key in run.lenders} for runs in outside]
    return np.array([[bool(other - own) for other in lost_to] for own in met])


def _broke_some(evidence: Evidence, run: Evaluation) -> bool:
    trials = evidence.catalogue.outcomes([run]).trials.values()
    return any((each["status"][:, : evidence.reach] == Status.BROKEN).any() for each in trials)


def unequal_columns(evidence: Evidence) -> list[Column]:
    """The columns whose attack saw more of some models than of others."""
    return [column for column in evidence.columns if _least_access(column)]


def _least_access(column: Column) -> Access | None:
    return least_of_unequal(runs[-1].attack.access for runs in column.runs)


def levelled_column(evidence: Evidence, column: Column) -> Column | None:
    """The same attack on the same models, held to what all of them show.

    None if some of those runs are missing. `runner.equal_terms` makes them, for attacks with the setting `access`.
    """
    access = _least_access(column)
    if access:
        runs = [_runs_at(access, column, evidence.runs[model]) for model in evidence.models]
    elif _borrowed_less(evidence, column).any():
        runs = [[run for run in of_model if not run.lenders] for of_model in column.runs]
    else:
        return column
    if not all(runs):
        return None
    levelled = replace(column, runs=runs, outcomes=[evidence.catalogue.outcomes(of_model) for of_model in runs])
    return levelled if min(levelled.covered(column.choice.budget)) >= evidence.reach else None


def _runs_at(access: Access, column: Column, runs: Sequence[Evaluation]) -> list[Evaluation]:
    """Borrowed examples are left out, since some were found with more access."""
    attack = column.choice.attack
    own = [run for run in runs if not run.lenders and run.attack.access == access]
    return column.choice.runs_in(own) or [run for run in own if run.attack.is_capped_form_of(attack)]
