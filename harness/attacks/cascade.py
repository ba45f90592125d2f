"""Several attacks in turn, each on the samples that survived those before it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from pydantic import InstanceOf, field_serializer, model_validator

from harness.core.behaviour import ACCESS_LEVELS
from harness.core.dataset import Dataset, Shape
from harness.core.errors import HarnessError
from harness.core.fields import flatten
from harness.core.hashing import digest
from harness.core.outcomes import Cause, Status
from harness.models.classifier import Classifier
from harness.models.seeding import seeded
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal, Report, part_of
from harness.protocol.proposing import proposals
from harness.protocol.registry import USER_KIND
from harness.protocol.rows import ActiveRows
from harness.protocol.threat import Threat
from harness.protocol.traits import Method, Traits

# A stage that fails like this has learnt nothing about the row, so another stage may still test it.
COULD_NOT_WORK = (Cause.NO_GRADIENT, Cause.NO_START, Cause.UNCHANGED)


class Cascade(Attack):
    """A cascade runs several attacks in turn, and hands each the samples that survived those before it.

    A row is broken once the protocol verifies a stage's proposal for it.

    A row holds if a stage tested it, and no stage ended on something doubtful, such as a NaN output. Each stage sees
    the model and draws its noise as it would alone. The queries of the stages add up.

    Croce and Hein 2020 combine attacks in this way: "Reliable evaluation of adversarial robustness with an ensemble of
    diverse parameter-free attacks", https://arxiv.org/abs/2003.01690

    Args:
        stages: The attacks, such as `[fgsm,pgd:steps=50,square]`. They share the threat and the budget, and all are
            targeted or none is.
    """

    kind = "cascade"
    takes_any_samples = True
    stages: tuple[InstanceOf[Attack], ...]

    @model_validator(mode="after")
    def _stages_fit_together(self) -> Self:
        if not self.stages:
            raise HarnessError("A cascade needs stages. List them, as in attack.stages=[fgsm,pgd].")
        first = self.stages[0]
        for stage in self.stages:
            _require_usable(stage)
            if stage.traits.norm != first.traits.norm:
                raise HarnessError(
                    f"The stages of a cascade share a norm, but {first.label} works in {first.traits.norm} and "
                    f"{stage.label} in {stage.traits.norm}. Set the norm of a stage as in pgd:norm=l2, or leave it out."
                )
            if stage.traits.targeted != first.traits.targeted:
                raise HarnessError(
                    f"Of the stages {first.label} and {stage.label}, only one is targeted. "
                    "Add :targeted=true to all the stages of a cascade, or to none."
                )
        return self

    @field_serializer("stages")
    def _as_texts(self, stages: tuple[Attack, ...]) -> list[str]:
        return [_text_of(stage) for stage in stages]

    @property
    def traits(self) -> Traits:
        stages = [stage.traits for stage in self.stages]
        return Traits(
            norm=stages[0].norm,
            access=max((stage.access for stage in stages), key=ACCESS_LEVELS.index),
            least_access=max((stage.least_access or stage.access for stage in stages), key=ACCESS_LEVELS.index),
            targeted=stages[0].targeted,
            deterministic=all(stage.deterministic for stage in stages),
            wrapped=any(stage.wrapped for stage in stages),
            needs_pool=any(stage.needs_pool for stage in stages),
            method=_method_of(stages, from_python=any(stage.is_users for stage in self.stages)),
        )

    @property
    def passes_per_try(self) -> float:
        # Its traits hide a black-box stage behind one that takes a gradient.
        return max(super().passes_per_try, *(stage.passes_per_try for stage in self.stages))

    def identity(self, dataset: Dataset) -> str:
        """The settings name only what differs from the stages' defaults, so the rest is hashed here."""
        stages = [[stage.identity(dataset), stage.model_dump(mode="json")] for stage in self.stages]
        return f"{self.version}+{digest(stages)[:16]}"

    def notes(self, outputs: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys(note for stage in self.stages for note in stage.notes(outputs)))

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        budget = super().checked_budget(budget, threat, shape)
        for stage in self.stages:
            stage.checked_budget(budget, threat, shape)
            if threat.with_settings(dict(stage)) != threat:
                raise HarnessError(f"{_text_of(stage)} has a threat of its own, so it cannot be a stage. Run it alone.")
        return budget

    def most_queries(self, budget: float, draws: int) -> int | None:
        limits = [stage.most_queries(budget, draws) for stage in self.stages]
        return None if None in limits else sum(limit + draws for limit in limits if limit is not None)

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for done, budget in enumerate(budgets):
            yield self._search(model, batch, budget, part_of(batch.report, done, len(budgets)))

    def _search(self, model: Classifier, batch: AttackBatch, budget: float, report: Report) -> Proposal:
        best = batch.threat.no_change(batch.inputs)
        queries = np.zeros(len(batch), np.int64)
        causes = np.zeros(len(batch), np.int8)
        tested = np.zeros(len(batch), np.bool_)
        survivors = ActiveRows.all_of(best)
        for index, stage in enumerate(self.stages):
            traits = stage.traits
            given = replace(
                batch.only(survivors), attack_label=stage.label, report=part_of(report, index, len(self.stages))
            )
            with seeded(int(given.seeds[0]), model.device):
                (proposal,) = proposals(stage, model, given, [budget])
                assert isinstance(proposal, Proposal)
                trials = batch.verify(model, given, proposal, traits, budget)
            broken = trials["status"] == Status.BROKEN
            held = trials["status"] == Status.HELD

            rows = survivors.indices.cpu().numpy()
            queries[rows] += trials["queries"]
            tested[rows] |= held
            # A doubtful result outranks a stage that could not work, and otherwise the first cause stays.
            replaceable = np.isin(causes[rows], (Cause.NONE, *COULD_NOT_WORK))
            doubtful = ~np.isin(trials["cause"], (Cause.NONE, *COULD_NOT_WORK))
            new_cause = np.isin(causes[rows], (Cause.NONE, Cause.UNCHANGED)) | (replaceable & doubtful)
            causes[rows[new_cause]] = trials["cause"][new_cause]
            causes[rows[broken]] = Cause.NONE
            # Where a minimising stage held, its input lies beyond the budget.
            kept = torch.from_numpy(broken if traits.minimises else broken | held).to(best.device)
            best = batch.domain.with_rows(best, survivors.indices[kept], proposal.change[kept])
            survivors.drop(torch.from_numpy(broken).to(best.device))
            if not survivors:
                break
        causes[tested & np.isin(causes, COULD_NOT_WORK)] = Cause.NONE
        return Proposal(best, torch.from_numpy(queries), claimed=~survivors.mask(), causes=causes)


def _require_usable(stage: Attack) -> None:
    traits = stage.traits
    if isinstance(stage, Cascade):
        raise HarnessError("A cascade cannot be a stage of another. List its stages there instead.")
    if not traits.role.is_adversarial:
        raise HarnessError(f"{stage.label} is no attack, so it cannot be a stage of a cascade. Run it by itself.")
    if traits.method.source:
        raise HarnessError(
            f"{stage.label} needs another model, so it cannot be a stage of a cascade. Run it by itself."
        )
    if traits.access == "structure":
        raise HarnessError(f"{stage.label} settles each sample, so it needs no cascade. Run it by itself.")
    if traits.method.skips_survivors:
        raise HarnessError("A cascade runs each budget by itself, so a stage cannot skip any. Leave skip_survived out.")


def _text_of(stage: Attack) -> str:
    """Return the stage as it is typed.

    No command can name a user's, which is marked so that it passes for no built-in one.
    """
    name = f"{USER_KIND}.{stage.label}" if stage.is_users else stage.kind
    changed = flatten(stage.model_dump(mode="json", exclude_defaults=True))
    return name + "".join(f":{key}={value}" for key, value in changed.items())


def _method_of(stages: list[Traits], *, from_python: bool) -> Method:
    """The masking checks judge a cascade by its strongest kind of stage, which a weaker one must not vouch for."""
    methods = [stage.method for stage in stages]
    iterative = [method for method in methods if method.iterative]
    with_gradients = [stage.method for stage in stages if stage.access == "gradients"]
    strongest = iterative or with_gradients or methods
    limits = [method.query_limit for method in methods if method.query_limit]
    return Method(
        iterative=bool(iterative),
        scale_free=any(method.scale_free for method in strongest),
        draws=max(method.draws for method in strongest),
        naive=all(method.naive for method in strongest),
        counts_queries=all(method.counts_queries for method in methods),
        may_run_out=any(method.may_run_out for method in methods),
        evades_detection=all(method.evades_detection for method in methods),
        query_limit=sum(limits) if len(limits) == len(methods) else None,
        from_python=from_python,
    )
