"""Which kinds of change work on which model, in a threat that has several kinds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.analysis.sections.changes import successes
from harness.analysis.select.evidence import Column, Evidence
from harness.core.budgets import threat_name
from harness.core.outcomes import Status
from harness.stats.estimates import Estimate, NoEstimate, rate_estimate
from harness.stats.untested import UNCHANGED


@dataclass(frozen=True)
class KindRow:
    model: str
    threat: str
    kind: str
    # The share of the common samples that this kind breaks by itself. Its bounds are apart for those that fell to
    # other kinds, and on which no search tried this one alone.
    success_rate: Estimate | NoEstimate


def kind_rows(evidence: Evidence) -> list[KindRow]:
    by_threat: dict[tuple[str, str], list[Column]] = {}
    for column in evidence.columns:
        attack, budget = column.choice.attack, column.choice.budget
        if attack.norm in evidence.domain.display.kinds and budget:
            name = threat_name(attack.norm, budget) + (" targeted" if attack.targeted else "")
            by_threat.setdefault((attack.norm, name), []).append(column)
    return [
        row
        for (norm, name), columns in by_threat.items()
        for index in range(len(evidence.models))
        for row in _rows(evidence, index, name, columns, evidence.domain.display.kinds[norm])
    ]


def _rows(
    evidence: Evidence, index: int, threat: str, columns: Sequence[Column], kinds: Sequence[str]
) -> list[KindRow]:
    attacked = evidence.common[evidence.correct[index, evidence.common]]
    sample_ids = evidence.samples["id"][attacked]
    if not len(attacked):
        return []
    broken, held = ({kind: np.zeros(len(sample_ids), np.bool_) for kind in kinds} for _ in range(2))
    for column in columns:
        tries = column.tries(column.choice.budget, evidence.repeats[column], evidence.reach)[index][:, attacked]
        searched = _kinds_searched(column, kinds)
        for kind in searched:
            held[kind] |= np.isin(tries, (Status.HELD, UNCHANGED)).all(0)
        if len(searched) == 1:
            broken[searched[0]] |= (tries == Status.BROKEN).any(0)
            continue
        for example in successes(evidence, column, index):
            for kind in evidence.domain.display.sufficient_kinds(example):
                broken[kind] |= sample_ids == example.sample_id
    counts = {kind: (broken[kind].sum(), (broken[kind] | ~held[kind]).sum()) for kind in kinds}
    return [
        KindRow(evidence.names[index], threat, kind, rate_estimate(fewest, most, len(sample_ids)))
        for kind, (fewest, most) in counts.items()
        if any(kind in (_kinds_searched(column, kinds) or kinds) for column in columns)
    ]


def _kinds_searched(column: Column, kinds: Sequence[str]) -> Sequence[str]:
    """Return the kinds that an attack is known to search. Of a user's attack or a cascade, that is none."""
    attack = column.choice.attack
    return () if attack.is_users else attack.settings.get("kinds", kinds if column.is_default_attack else ())
