"""The attacker takes the best attack, so all the tries within one threat and budget are pooled."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from harness.analysis.checks.equal_access import gave_less_access, levelled_column, showed_less
from harness.analysis.checks.masking import Masking
from harness.analysis.select.evidence import Column, Evidence
from harness.core.budgets import UNBUDGETED, parse_budget
from harness.core.outcomes import Status
from harness.protocol.threat import Threat
from harness.stats.intervals import Scores
from harness.stats.ordering import Mask
from harness.stats.untested import counted_samples, unbroken
from harness.store.records.models import StoredModel
from harness.store.records.proofs import proved_budgets

# A minimising attack's curve is read at this many budgets, up to twice the chosen one.
CURVE_POINTS = 9
# Shaped (model, try, position), as `Column.tries` gives them.
Statuses = NDArray[np.int8]


@dataclass(frozen=True, eq=False)
class Pool:
    """Every repeat of every chosen attack of one threat, at this budget or below, that all the models have."""

    source: "Pools"
    threat: Threat
    budget: float
    targeted: bool
    tries: dict[Column, Statuses]
    # The attacks that searched the whole budget for this very goal. Only they can vouch for the figure.
    direct: list[Column]

    @property
    def evidence(self) -> Evidence:
        return self.source.evidence

    @property
    def name(self) -> str:
        """The key of the pool's threat in JSON and CSV."""
        name = self.threat.key(self.budget)
        return f"{name} targeted" if self.targeted else name

    @property
    def title(self) -> str:
        """The plain name of the pool's threat."""
        return self.threat.title(self.budget) + (", targeted" if self.targeted else "")

    @property
    def attacks(self) -> list[str]:
        return [column.choice.label for column in self.tries]

    @cached_property
    def status(self) -> Statuses:
        """All the tries. A failed one counts as held where the sample is settled all the same.

        A proof settles it for every attack. For a solver that gave up, so does the best attack having held there.
        """
        withstood = np.zeros_like(self.is_proved)
        for index, model in enumerate(self.evidence.models):
            for column in self._best_attacks(model):
                withstood[index] |= (self.tries[column][index] == Status.HELD).all(0)
        parts = []
        for column, tries in self.tries.items():
            is_settled = self.is_proved | (withstood & column.choice.attack.may_prove)
            parts.append(np.where(is_settled[:, None] & (tries == Status.FAILED), Status.HELD, tries))
        status = np.concatenate(parts, axis=1)
        is_broken = self._broken_by_shorter_runs[:, None] & (status > Status.CLEAN_ERROR)
        return np.where(is_broken, Status.BROKEN, status).astype(np.int8)

    @property
    def _broken_by_shorter_runs(self) -> Mask:
        broken = np.zeros_like(self.is_proved)
        for column in self.evidence.shorter:
            attack = column.choice.attack
            if not self.threat.includes(self.evidence.threat(column)) or self.targeted > attack.targeted:
                continue
            stored = [budget for budget in column.outcomes[0].trials if budget <= self.budget]
            for budget in [self.budget] if attack.minimises else stored:
                found = (column.status(budget, column.repeats_wanted, broken.shape[1]) == Status.BROKEN).any(1)
                broken[:, : found.shape[1]] |= found
        return broken

    @cached_property
    def counted(self) -> Mask:
        """The samples of `survived`: all but those that the attacks could not change."""
        return counted_samples(self.status, self.source.labels)

    @cached_property
    def survived(self) -> Scores:
        return self.source.survived(self.status)

    @cached_property
    def proved(self) -> Scores:
        """Score the samples that are right and proved safe, as `survived` does those that are unbroken."""
        return Scores.exact((self.is_proved * self.source.clean.low)[:, self.counted])

    def has_proofs(self, model: StoredModel) -> bool:
        """Whether a solver has met the model at this budget or a larger one, even if it proved nothing."""
        return bool(self._proofs[self.evidence.names.index(model.name)])

    @cached_property
    def _proofs(self) -> list[list[Mask]]:
        """For each model, the positions that each solver proved safe in a threat and budget that cover this one."""
        covering = [
            column
            for column in self.source.columns
            if self.evidence.threat(column).includes(self.threat) and self.targeted >= column.choice.attack.targeted
        ]
        return [
            [
                proved_budgets(attack, column.outcomes[index])[: len(self.source.labels)] >= self.budget
                for column in covering
                if (attack := next((run.attack for run in column.runs[index] if run.attack.may_prove), None))
                if max(column.outcomes[index].trials, default=0) >= self.budget
                if not self.source.masking.refutes(model, column)
            ]
            for index, model in enumerate(self.evidence.models)
        ]

    @cached_property
    def is_proved(self) -> Mask:
        """Shaped (model, position)."""
        nothing = np.zeros(len(self.source.labels), bool)
        return np.array([np.any([nothing, *proofs], axis=0) for proofs in self._proofs])

    def is_worst_case(self, model: StoredModel) -> bool:
        """Whether a strong attack without a masking warning is behind this model's figure. Else that is a bound."""
        return any(column.is_strong(self.evidence.names.index(model.name)) for column in self._best_attacks(model))

    def has_met_best_attack(self, model: StoredModel) -> bool:
        """Whether the best attack on what the model shows has run without a masking warning."""
        return bool(self._best_attacks(model))

    @property
    def has_best_attack(self) -> bool:
        """Whether there is no better attack to add."""
        return any(column.choice.attack.is_best for column in self.direct)

    def lacked_gradients(self, model: StoredModel) -> bool:
        """Whether the model's figure is a bound only because the model is a black box."""
        return self.has_met_best_attack(model) and not self.is_worst_case(model)

    def _best_attacks(self, model: StoredModel) -> list[Column]:
        best = (column for column in self.direct if column.choice.attack.is_best)
        return [column for column in best if not self.source.masking.signs(model, column)]

    @property
    def is_worst_case_for_all(self) -> bool:
        return all(map(self.is_worst_case, self.evidence.models))

    @property
    def figure(self) -> str:
        """What the share that survives the pool is called."""
        words = self.evidence.words
        return words.worst_case if self.is_worst_case_for_all else f"{words.robust} (at most)"

    @property
    def frozen_features(self) -> list[str]:
        """The features that an attacker may change, but not within this budget."""
        runs = (run for column in self.direct for runs in column.runs for run in runs)
        return list(dict.fromkeys(name for run in runs for name in run.frozen_at(self.budget)))

    def is_in_doubt(self, model: StoredModel) -> bool:
        """Whether a masking check fired, and the best attack has not settled it."""
        has_fired = any(self.source.masking.signs(model, column) for column in self.tries)
        return has_fired and not self.has_met_best_attack(model)

    @cached_property
    def showed_less(self) -> Mask:
        """`[i, j]` says that the pool's attacks had more to go on against model j than against model i."""
        return showed_less(self.evidence, self.direct)

    @property
    def has_unequal_access(self) -> bool:
        """Whether the models differ in what they show, and not only in the examples that they have borrowed."""
        return bool(gave_less_access(self.evidence, self.direct).any())

    @property
    def at_equal_access(self) -> "Pool | None":
        """The tries that saw as much of one model as of another. None if there are none at this budget."""
        equal = self.source.at_equal_access.pool_for(self.threat, self.budget, self.targeted)
        return equal if equal.direct else None

    @property
    def strong_at_equal_access(self) -> "Pool | None":
        """The tries at equal access, if they are strong enough to gate on."""
        equal = self.at_equal_access
        return equal if equal and equal.stands_in_for(self) else None

    def stands_in_for(self, whole: "Pool") -> bool:
        """Whether this pool is as strong as its access allows. A feeble attack would find all models alike."""
        own = [column.choice.attack for column in self.direct]
        wanted = {column.choice.attack.label for column in whole.direct if not column.choice.attack.method.source}
        return any(attack.method.strong for attack in own) or wanted <= {attack.label for attack in own}


def equal_terms(pools: Iterable[Pool]) -> str:
    """Name the terms of these pools' `at_equal_access`."""
    return "at equal access" if any(pool.has_unequal_access for pool in pools) else "without borrowed examples"


class Pools:
    """The tries on the first `positions` of the order. What only some models have is left out, so that none gains."""

    def __init__(
        self, evidence: Evidence, masking: Masking, positions: int, repeats: Mapping[Column, int] | None = None
    ) -> None:
        """`repeats` gives other attacks than those of the evidence, with the repeats that all models have."""
        self.evidence = evidence
        self.masking = masking
        self.labels = evidence.samples["label"][:positions]
        self.clean = Scores.unless(evidence.correct[:, :positions], evidence.unanswered[:, :positions])
        self._positions = positions
        self._repeats = evidence.repeats if repeats is None else repeats
        self.columns = list(self._repeats)
        self._tries: dict[tuple[Column, float], Statuses] = {}
        self._budgets: dict[Column, list[float]] = {}
        self._pools: dict[tuple[Threat, float, bool], Pool] = {}

    @cached_property
    def at_equal_access(self) -> "Pools":
        evidence = self.evidence
        # An input that was made on another model owes its strength to the likeness of the two.
        levelled = (levelled_column(evidence, column) for column in self._repeats)
        columns = [column for column in levelled if column and not column.choice.attack.method.source]
        repeats = {column: column.shared_repeats(column.choice.budget, evidence.reach) for column in columns}
        return Pools(evidence, self.masking, self._positions, repeats)

    def tries(self, column: Column, budget: float) -> Statuses:
        if (column, budget) not in self._tries:
            self._tries[column, budget] = column.tries(budget, self._repeats[column], self._positions)
        return self._tries[column, budget]

    def tries_up_to(self, column: Column, budget: float) -> list[Statuses]:
        return [self.tries(column, tried) for tried in self.budgets(column) if 0 < tried <= budget]

    def survived(self, tries: Statuses) -> Scores:
        """Score the samples that are correct and that none of these tries broke, shaped (model, counted sample)."""
        return (unbroken(tries) * self.clean)[:, counted_samples(tries, self.labels)]

    def budgets(self, column: Column) -> list[float]:
        """The budgets, ascending, at which every model has outcomes in the repeats that they share."""
        if column not in self._budgets:
            threat = self.evidence.threat(column)
            self._budgets[column] = [
                budget for budget in _stored_budgets(column, threat) if self._has_run(column, budget)
            ]
        return self._budgets[column]

    def of(self, columns: list[Column]) -> list[Pool]:
        """One pool for each threat and chosen budget among these attacks."""
        return list(dict.fromkeys(self.pool(column, column.choice.budget) for column in columns))

    def pool(self, column: Column, budget: float) -> Pool:
        """Pool every chosen attack that has this column's threat. The column must have run at this budget."""
        return self.pool_for(self.evidence.threat(column), budget, column.choice.attack.targeted)

    def pool_for(self, threat: Threat, budget: float, targeted: bool) -> Pool:
        key = (threat, budget, targeted)
        if key not in self._pools:
            self._pools[key] = self._pooled(*key)
        return self._pools[key]

    def _pooled(self, threat: Threat, budget: float, targeted: bool) -> Pool:
        tries = {}
        direct = []
        for column in self._repeats:
            attack = column.choice.attack
            # Reaching a target is a misclassification too, but not the other way round.
            if not threat.includes(self.evidence.threat(column)) or (targeted and not attack.targeted):
                continue
            reaches_budget = self._has_run(column, budget) if attack.minimises else budget in self.budgets(column)
            parts = [] if attack.minimises else self.tries_up_to(column, budget)
            if reaches_budget and not parts:
                parts = [self.tries(column, budget)]
            if parts:
                tries[column] = np.concatenate(parts, axis=1)
            if reaches_budget and attack.targeted == targeted and self.evidence.threat(column) == threat:
                direct.append(column)
        return Pool(self, threat, budget, targeted, tries, direct)

    def _has_run(self, column: Column, budget: float) -> bool:
        return bool((self.tries(column, budget) != Status.NOT_RUN).all())


def _stored_budgets(column: Column, threat: Threat) -> list[float]:
    chosen = column.choice.budget
    budgets = {chosen}
    for runs in column.runs:
        budgets.update(budget for run in runs for budget in (run.eps, *run.curve))
    if column.choice.attack.minimises:
        # Below the budget at which it stopped, nothing is known, not even the line from zero.
        stop = max(min(outcomes.trials, default=UNBUDGETED) for outcomes in column.outcomes)
        if stop < 2 * chosen < UNBUDGETED:
            budgets.update(map(parse_budget, np.linspace(stop, 2 * chosen, CURVE_POINTS)))
    elif not threat.has_free_changes:
        # No attack is needed at zero, unless a change may be free.
        budgets.add(0.0)
    return sorted(budgets)


class Accuracy(Pools):
    """The pools on a plain prefix of the order, and each attack's scores there, shaped (model, counted sample)."""

    def __init__(self, evidence: Evidence, masking: Masking) -> None:
        super().__init__(evidence, masking, evidence.prefix)
        self.classes: list[int] = np.unique(self.labels).tolist()
        # Shaped (class, sample).
        self.class_members = self.labels == np.array(self.classes)[:, None]
        # One pool for each threat and budget among the chosen attacks.
        self.pools = self.of(evidence.columns)

    def counted(self, column: Column, budget: float) -> Mask:
        """The samples of `held`, `held_per_try` and `lost`."""
        return counted_samples(self.tries(column, budget), self.labels)

    def held(self, column: Column, budget: float) -> Scores:
        """Score the samples that are correct, and broken in no repeat."""
        return self.survived(self.tries(column, budget))

    def held_up_to(self, column: Column, budget: float) -> Scores:
        """Score as `held` does, but let a success at a smaller budget count too."""
        return self.survived(np.concatenate(self.tries_up_to(column, budget) or [self.tries(column, budget)], axis=1))

    def held_per_try(self, column: Column, budget: float) -> Scores:
        """Score the samples that are correct and not broken, as a mean over the repeats."""
        status = self.tries(column, budget)
        held = Scores((status == Status.HELD).mean(1), (status != Status.BROKEN).mean(1))
        return (held * self.clean)[:, self.counted(column, budget)]

    def lost(self, held: Scores, counted: Mask) -> Scores:
        """Score the samples that are correct, and then broken. A clean error scores zero."""
        correct = self.clean.low[:, counted]
        return Scores(correct * (1 - held.high), correct * (1 - held.low))
