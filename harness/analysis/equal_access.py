"""The evidence on which models that show more or less of themselves can be compared."""

from collections.abc import Sequence
from dataclasses import replace

from harness.analysis.evidence import Column, Evidence
from harness.core.behaviour import Access, least_of_unequal
from harness.store.evaluations import Evaluation


def unequal_columns(evidence: Evidence) -> list[Column]:
    """Those whose attack saw more of some models than of others."""
    return [column for column in evidence.columns if _least_access(column)]


def _least_access(column: Column) -> Access | None:
    return least_of_unequal(runs[-1].attack.access for runs in column.runs)


def levelled_column(evidence: Evidence, column: Column) -> Column | None:
    """The same attack on the same models, held to what all of them show.

    None if some of those runs are missing. `runner.equal_terms` makes them, for attacks with the setting `access`.
    """
    access = _least_access(column)
    if access is None:
        return column
    runs = [_runs_at(access, column, evidence.runs[model]) for model in evidence.models]
    if not all(runs):
        return None
    levelled = replace(column, runs=runs, outcomes=[evidence.catalogue.outcomes(of_model) for of_model in runs])
    return levelled if min(levelled.covered(column.choice.budget)) >= evidence.reach else None


def _runs_at(access: Access, column: Column, runs: Sequence[Evaluation]) -> list[Evaluation]:
    """Borrowed examples are left out, since some were found with more access."""
    attack = column.choice.attack
    own = [run for run in runs if not run.lenders and run.attack.access == access]
    return column.choice.runs_in(own) or [run for run in own if run.attack.is_capped_form_of(attack)]
