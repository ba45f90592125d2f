"""The steps of an audit, the most telling first. Each runs on all the models, or counts for none."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import cast

import numpy as np

from harness.analysis.audit_scope import CORRUPTIONS, PROOFS, AuditScope
from harness.analysis.comparison import Query, StoredRanking
from harness.analysis.select.attacks import Choice
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.datasets import Data
from harness.analysis.select.evidence import Evidence, Scope
from harness.analysis.select.gather import gather
from harness.api.specs import under_attack
from harness.core.console import time_left_prefix
from harness.core.deadline import TimeIsUp, require_time, seconds_left, time_limit
from harness.core.errors import HarnessError, Incompatible, NotInstalled
from harness.core.outcomes import Status
from harness.core.specs import AskedProtocol, AttackSpec, SampleCount, Spec
from harness.domains.catalogue import build_attack
from harness.domains.registry import domain_on
from harness.models.classifier import TILE
from harness.protocol.clean import clean_predictions
from harness.protocol.order import attack_order, sample_limit
from harness.runner.audit_plan import AuditPlan, can_pay, customary_budget, each_kind, prover_for
from harness.runner.budget_search import breaking_budget, budget_ladder, samples_set_aside
from harness.runner.evaluate import work_left
from harness.runner.job import plan_job
from harness.runner.models.stored import classifier_of
from harness.runner.plan import Purpose, Specs
from harness.runner.request import Case
from harness.runner.run import Progress, cases_of, run_specs
from harness.runner.workspace import Workspace
from harness.stats.sequential import FIXED_SIZE, SequentialTest
from harness.store.records.models import StoredModel
from harness.store.records.proofs import proved_budgets

logger = logging.getLogger(__name__)

# Every threat gets this many samples before any gets more.
BROAD_SAMPLES = 128
# Leaders that are shown to lie this close together need no more samples.
NEGLIGIBLE_GAP = 0.02
# A further threat has one budget: the customary one, unless hardly any sample breaks there, or nearly all do.
CUSTOMARY_TOLERANCE = 0.3
# Proofs seldom change the verdict, so they must not hold it up for long.
PROOF_SECONDS_A_MODEL = 15
BREAKING_BUDGET = "the budget at which the models begin to break"


class Steps:
    """One audit. Wherever it is stopped, `ranking` compares the models on the last look that all have finished.

    The looks are fixed beforehand: the first threat on ever more samples, then one further threat at a time, then all
    of them on ever more samples. A limit only decides how far along them the audit gets, so it adds no error.

    Args:
        workspace: Its session works `in_steps`.
        models: Each model's spec, without an attack.
        plan: What to run.
        asked: Its `samples` take the place of `BROAD_SAMPLES`.
        scope: It is filled in as the audit goes.
    """

    def __init__(
        self,
        workspace: Workspace,
        models: Sequence[Spec],
        plan: AuditPlan,
        asked: Scope,
        scope: AuditScope,
    ) -> None:
        self._workspace, self._models, self._scope = workspace, models, scope
        self._plan, self._asked = plan, asked
        self._protocol = AskedProtocol(repeats=asked.repeats or 1, seed=asked.seed or 0)
        self._sequential = FIXED_SIZE
        self._cases: list[Case] = []
        # For each position of the order so far: whether all the models get that sample right.
        self._common = np.zeros(0, bool)
        # How much of the order the verdict may use.
        self._limit = self._attackable = 0
        # The last look that is finished.
        self._choices: list[Choice] = []
        self._samples = 0

    @property
    def has_result(self) -> bool:
        return bool(self._choices)

    def begin(self) -> None:
        """Check the models, and take the first look. That needs no search, so even a very slow model has it to show."""
        self._dataset = plan_job(self._models[0], self._workspace).dataset
        self._domain = domain_on(self._dataset)
        first, *others = self._plan.threats
        start = self._at_first_budget(first)
        for threat in others:
            self._scope.unfinished.append(self._title(self._at_first_budget(threat)))
        self._scope.unfinished += [CORRUPTIONS] if self._plan.corruptions else []
        self._provers = sum(self._plan.proves and bool(prover_for(each, self._domain)) for each in self._plan.threats)
        self._scope.unfinished += [PROOFS] if self._provers else []
        self._say("Checking the models")
        self._cases = cases_of(self._specs(start))
        self._sizes = self._planned_sizes()
        self._look([start], self._sizes[0][0])

    def go_on(self) -> None:
        first, *others = self._plan.threats
        start, (early, later) = self._at_first_budget(first), self._sizes
        attacks = [start]
        if first.eps is None:
            self._scope.customary.append(self._title(start))
            self._scope.unfinished.insert(0, BREAKING_BUDGET)
            found = self._at_breaking_budget(start)
            if found is not start:
                attacks = [found, start]
                self._look(attacks, early[0])
            self._scope.unfinished.remove(BREAKING_BUDGET)
        for size in early[1:]:
            self._look(attacks, size)
        for threat in others:
            usual = self._at_first_budget(threat)
            with self._optional(self._title(usual)):
                attack = self._at_breaking_budget(usual, CUSTOMARY_TOLERANCE) if threat.eps is None else threat
                self._look([*attacks, attack], early[-1], done=len(attacks))
                attacks.append(attack)
                self._scope.customary += [self._title(usual)] if attack is usual and threat.eps is None else []
        if self._plan.corruptions:
            with self._optional(CORRUPTIONS):
                self._corrupt()
        if self._provers:
            for attack, choice in list(zip(attacks, self._choices, strict=True)):
                # The first threat has its proofs at the budget that was found, and not at the customary one too.
                if (attack is attacks[0] or attack is not start) and (prover := prover_for(attack, self._domain)):
                    self._prove(prover, attack, choice)
            self._scope.unfinished.remove(PROOFS)
        for size in later:
            if not self._is_open() or self._cover(size)[0] == self._samples:
                break
            self._look(attacks, size)
        if first.eps is None:
            self._draw_curve(attacks[0])

    def ranking(self) -> StoredRanking:
        models = list({case.model.name: case.model for case in self._cases}.values())
        return replace(Query().ranking(self._evidence(models, self._choices), self._sequential), audit=self._scope)

    def _evidence(self, models: list[StoredModel], choices: Sequence[Choice]) -> Evidence:
        request = self._cases[0].request
        protocol = Scope(samples=self._count(self._samples), repeats=self._protocol.repeats, seed=self._protocol.seed)
        data = Data(request.dataset.name, request.dataset.source)
        return gather(Catalogue.of(self._workspace.store), models, choices, protocol, data)

    def _planned_sizes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Fix the looks, and return their sizes up to the one that every threat gets, and those beyond it."""
        self._limit = self._attackable = self._cases[0].request.dataset.test.attackable
        if any(threat.eps is None for threat in self._plan.threats):
            self._limit -= samples_set_aside(self._attackable)
        broad, *later = SequentialTest.doubling(
            sample_limit(self._asked.samples or BROAD_SAMPLES, self._limit), self._limit
        ).sizes
        early = SequentialTest.doubling(TILE, broad).sizes
        customary_alone = early[:1] if self._plan.threats[0].eps is None else ()
        # A prover may break more samples, which makes a look of its own.
        further = len(self._plan.threats) - 1 + self._provers
        self._sequential = SequentialTest((*customary_alone, *early, *[broad] * further, *later))
        return early, tuple(later)

    def _look(self, attacks: Sequence[AttackSpec], size: int, done: int = 0) -> None:
        """Run the attacks on so many samples. The first `done` are those of the last look, on the same samples."""
        samples, positions = self._cover(size)
        choices = self._choices[:done]
        for attack in attacks[done:]:
            self._say(f"{self._title(attack)}: {samples:,} {self._domain.sample_name}s")
            choices.append(_run(self._specs(attack, samples, positions)))
        self._choices, self._samples = choices, samples

    def _cover(self, size: int) -> tuple[int, int]:
        """Return how many of `size` samples there are that all models get right, and how much of the order has them."""
        split = self._cases[0].request.dataset.test
        if split.evasion:
            return size, size
        order = attack_order(split, self._protocol.seed)[: self._limit]
        while (lacking := size - int(self._common.sum())) > 0 and len(self._common) < len(order):
            ids = order[len(self._common) :][:lacking]
            right = [self._gets_right(case, ids) for case in self._cases]
            self._common = np.append(self._common, np.all(right, axis=0))
        common = np.flatnonzero(self._common)[:size]
        if not len(common):
            raise HarnessError("No sample is classified correctly by every model. Leave out the least accurate one.")
        if len(common) < size and self._limit == len(split):
            return self._limit, self._limit
        return len(common), int(common[-1]) + 1

    def _gets_right(self, case: Case, ids: np.ndarray) -> np.ndarray:
        dataset = case.request.dataset
        model = classifier_of(self._workspace, case.model, dataset, case.user_model)
        return clean_predictions(self._domain, model, dataset.test, ids)["prediction"] == dataset.test.labels[ids]

    def _count(self, samples: int) -> SampleCount:
        """Under `evade`, only a request for all the samples takes in every harmless one too."""
        return "all" if samples == self._attackable else samples

    def _is_open(self) -> bool:
        """Whether more samples could tell the leaders apart. That each wins under some threat is an answer too."""
        verdict = self.ranking().verdict
        if not (verdict.pairwise and verdict.is_open) or verdict.leaders_are_one_model:
            return False
        leaders = np.ix_(verdict.pairwise.leaders, verdict.pairwise.leaders)
        gaps, wins = verdict.pairwise.order.bounds[leaders], np.asarray(verdict.pairwise.wins.any(0))[leaders]
        is_settled = (np.maximum(gaps, gaps.T) <= NEGLIGIBLE_GAP) | (wins & wins.T) | np.eye(len(gaps), dtype=bool)
        return not is_settled.all()

    def _corrupt(self) -> None:
        kinds = [kind for corruption in self._plan.corruptions for kind in each_kind(corruption, self._domain)]
        self._say(f"Corruptions: {self._samples:,} {self._domain.sample_name}s")
        for kind in kinds:
            # Such as wrong categories, in a table without any.
            with suppress(Incompatible):
                _run(self._specs(kind, self._samples))

    def _prove(self, prover: AttackSpec, attack: AttackSpec, choice: Choice) -> None:
        """Run the prover on each model where it can pay on what the attack, which ran as `choice`, has left open.

        The comparison takes it in only if it has finished on all the models. For that alone it runs on those with
        nothing open.
        """
        left_open = [(model, self._left_open(model, attack, choice)) for model in self._models]
        proofs = [self._proofs(model, prover, ids) for model, ids in left_open if len(ids)]
        if not proofs or not all(proofs):
            return
        if all(self._proofs(model, prover, ids) for model, ids in left_open if not len(ids)):
            self._choices.append(cast(Choice, proofs[0]))

    def _left_open(self, model: Spec, attack: AttackSpec, choice: Choice) -> np.ndarray:
        """Return the ids of the last look's samples that the attack has neither broken nor proved safe."""
        (case,), budget = cases_of(self._specs(attack, models=[model]), "filling"), choice.budget
        (column,) = self._evidence([case.model], [choice]).columns
        (runs,), (outcomes,) = column.runs, column.outcomes
        is_open = (outcomes.status(budget, column.repeats_wanted) == Status.HELD).all(0)
        is_open &= np.all([proved_budgets(run.attack, outcomes) < budget for run in runs], axis=0)
        positions = self._cover(self._samples)[1]
        return outcomes.samples["id"][:positions][is_open[:positions]]

    def _proofs(self, model: Spec, prover: AttackSpec, open_ids: np.ndarray) -> Choice | None:
        """Run the prover on ever more samples of one model. Return None unless it gets through all of the last look."""
        finished = None
        # A model that cannot be bounded in its own time is left out. The audit's limit leaves the proofs unknown.
        own_limit = [TimeIsUp] if seconds_left() > PROOF_SECONDS_A_MODEL else []
        with suppress(Incompatible, *own_limit), time_limit(PROOF_SECONDS_A_MODEL):
            sizes = SequentialTest.doubling(TILE, self._samples).sizes
            looks = [self._specs(prover, *self._cover(size), models=[model]) for size in sizes]
            (case,) = cases_of(looks[0], "filling")
            if not (len(open_ids) and work_left(case)) or can_pay(case, open_ids):
                self._say(f"Proofs for {case.model.name}")
                *_, finished = (_run(specs, "filling") for specs in looks)
        require_time()
        return finished

    def _draw_curve(self, attack: AttackSpec) -> None:
        """Attack at the budgets on either side, for the figure of accuracy against the budget."""
        start = self._at_first_budget(self._plan.threats[0])
        ladder = budget_ladder(self._cases[0])
        rung = ladder.index(attack.eps or 0)
        if beside := {*ladder[max(0, rung - 1) : rung + 2]} - {attack.eps, start.eps}:
            self._say("Accuracy against the budget")
            _run(self._specs(attack.model_copy(update={"curve": tuple(sorted(beside))}), *self._cover(self._samples)))

    def _at_first_budget(self, threat: AttackSpec) -> AttackSpec:
        if threat.eps is not None:
            return threat
        return threat.model_copy(update={"eps": customary_budget(build_attack(threat, self._domain), self._dataset)})

    def _at_breaking_budget(self, start: AttackSpec, tolerance: float = 0) -> AttackSpec:
        if self._limit == self._attackable:
            return start
        self._say(f"Finding where the models begin to break, from {self._title(start)}")
        found = breaking_budget(cases_of(self._specs(start)), tolerance)
        self._scope.samples_set_aside = self._attackable - self._limit
        return start if found == start.eps else start.model_copy(update={"eps": found})

    @contextmanager
    def _optional(self, title: str) -> Iterator[None]:
        """Go on without a part that does not suit one of the models, and note that it is no longer to be done."""
        try:
            yield
        except (Incompatible, NotInstalled) as error:
            self._scope.left_out[title] = str(error)
        self._scope.unfinished.remove(title)

    def _specs(self, attack: AttackSpec, samples: int = 0, positions: int = 0, models: Sequence[Spec] = ()) -> Specs:
        protocol = self._protocol.model_copy(update={"samples": self._count(samples) if samples else 1})
        specs = (under_attack(spec, attack, protocol) for spec in models or self._models)
        return [(spec.model_copy(update={"positions": positions}), self._workspace) for spec in specs]

    def _title(self, attack: AttackSpec) -> str:
        assert attack.eps is not None
        built = build_attack(attack, self._domain)
        return built.narrowed(self._domain.threat(built.traits.norm)).for_shape(self._dataset.shape).title(attack.eps)

    def _say(self, step: str) -> None:
        logger.info(f"{time_left_prefix()}{step[0].upper()}{step[1:]}")


def _run(specs: Specs, purpose: Purpose = "comparison") -> Choice:
    """Run one attack's specs, and return it as a comparison chooses it."""
    (_, result), *_ = run_specs(specs, purpose, progress=_Unsaid())
    run = result.evaluation
    assert run is not None
    return Choice(run.title, run.attack, run.eps)


class _Unsaid(Progress):
    """A line for each run would bury the audit's own."""

    def say(self, line: str, level: int = logging.INFO) -> None:
        pass
