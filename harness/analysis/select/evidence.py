"""The stored outcomes of a group of models, lined up sample by sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from harness.analysis.select.attacks import Choice, Match
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.datasets import Data, Runs
from harness.analysis.select.gaps import Gap
from harness.analysis.select.harmless import lacks_harmless, shared_harmless
from harness.core.behaviour import OperatingPoint
from harness.core.errors import HarnessError
from harness.core.fields import Count, Seed, Settings
from harness.core.outcomes import NO_PREDICTION, Flags, Outcomes, Records, Status
from harness.core.roles import Role
from harness.core.specs import DEFAULT_ATTACK, Protocol, SampleCount
from harness.core.words import Words
from harness.protocol.domain import Domain
from harness.protocol.order import sample_limit
from harness.protocol.threat import Threat
from harness.stats.answers import false_positives
from harness.stats.intervals import Scores
from harness.stats.rare_classes import rare_classes
from harness.stats.untested import left_out, tries_of
from harness.store.records.evaluations import Evaded, Evaluation, load_sample_table
from harness.store.records.models import StoredModel


class Scope(Settings):
    """The protocol of a comparison. What is left out is taken from the compared runs."""

    samples: SampleCount | None = None
    repeats: Count | None = None
    seed: Seed | None = None

    def with_samples(self, samples: SampleCount | None) -> Self:
        return self.model_copy(update={"samples": samples})

    def protocol(self, runs: Sequence[Evaluation], seed: int) -> Protocol:
        """Samples and repeats default to the most that any of the runs was asked for."""
        default = Protocol()
        asked = (sample_limit(run.protocol.samples, run.test_size) for run in runs)
        return Protocol(
            samples=self.samples or max(asked, default=default.samples),
            repeats=self.repeats or max((run.protocol.repeats for run in runs), default=default.repeats),
            seed=seed,
        )


@dataclass(frozen=True, eq=False)
class Column:
    """One attack at one budget, with each model's runs and outcomes."""

    choice: Choice
    runs: list[list[Evaluation]]
    outcomes: list[Outcomes]
    repeats_wanted: int

    @property
    def deterministic(self) -> bool:
        """No attack is deterministic on a random model."""
        return all(outcomes.deterministic for outcomes in self.outcomes)

    @property
    def is_default_attack(self) -> bool:
        return self.choice.attack.kind == DEFAULT_ATTACK and not self.choice.attack.is_users

    def is_strong(self, index: int) -> bool:
        """Whether the figure of the model at `index` may be called a worst case. That depends on what it showed."""
        return any(run.attack.is_strong for run in self.runs[index])

    def covered(self, budget: float, repeats: int = 1) -> list[int]:
        """For each model, how much of the order has been attacked at `budget` in all of these repeats."""
        gaps = ((outcomes.status(budget, repeats) == Status.NOT_RUN).any(0) for outcomes in self.outcomes)
        return [int(gap.argmax()) if gap.any() else len(gap) for gap in gaps]

    def shared_repeats(self, budget: float, positions: int) -> int:
        repeats = 1 if self.deterministic else self.repeats_wanted
        complete = (self.status(budget, repeats, positions) != Status.NOT_RUN).all((0, 2))
        return repeats if complete.all() else int(complete.argmin())

    def status(self, budget: float, repeats: int, positions: int) -> NDArray[np.int8]:
        """The status of each try, shaped (model, repeat, position)."""
        return np.stack([outcomes.status(budget, repeats)[:, :positions] for outcomes in self.outcomes])

    def tries(self, budget: float, repeats: int, positions: int) -> NDArray[np.int8]:
        """`status`, with the tries that changed nothing told apart. See `stats.untested`."""
        return np.stack([tries_of(outcomes, budget, repeats)[:, :positions] for outcomes in self.outcomes])


@dataclass(frozen=True)
class Unused:
    """What the store also holds on the models, and the evidence leaves out."""

    datasets: list[str]
    # The same samples with another `evade`, or without.
    views: list[Data]
    seeds: list[int]
    # Each has the other forms and versions of a chosen attack.
    matches: list[Match]
    # The titles of damaged runs, by the model's name.
    damaged: dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class Evidence:
    catalogue: Catalogue
    models: list[StoredModel]
    data: Data
    # Each model's runs on that data and seed, compared or not.
    runs: Runs
    # Empty if the models have only other evaluations than attacks.
    columns: list[Column]
    seed: int
    samples_wanted: int
    # Before it was cut to the size of the data. Under `evade`, it decides how many harmless samples are measured.
    samples_asked: SampleCount
    # None when each attack takes the most that its runs were asked for.
    repeats_asked: int | None
    unused: Unused
    # On a card: attacks that ran on fewer samples than `columns`. They add only the samples that they broke.
    shorter: Sequence[Column] = ()

    @cached_property
    def names(self) -> list[str]:
        return [model.name for model in self.models]

    @property
    def domain(self) -> Domain:
        return self.data.domain

    def threat(self, column: Column) -> Threat:
        attack = column.choice.attack
        threat = self.domain.threat(attack.norm).with_settings(attack.settings)
        # The store knows the shape only of the data that a model was stored with.
        shapes = [model.behaviour.shape for model in self.models if model.spec.dataset == self.data.name]
        return threat.for_shape(shapes[0]) if shapes else threat

    @property
    def first_run(self) -> Evaluation:
        """A run that tells what all have in common: the dataset, its hash and its size."""
        return self.runs[self.models[0]][0]

    @cached_property
    def clean(self) -> list[Records]:
        """Each model's clean predictions, from its longest run."""
        return [self.catalogue.outcomes([self._longest(model)]).samples for model in self.models]

    @property
    def evaded(self) -> Evaded | None:
        return self.first_run.evaded

    @property
    def words(self) -> Words:
        return self.first_run.words

    def point_of(self, model: StoredModel) -> OperatingPoint | None:
        return model.behaviour.point_for(self.evaded.classes if self.evaded else ())

    @cached_property
    def harmless(self) -> Records:
        """Under `evade`, the clean predictions on the harmless samples that all models have, shaped (model, sample)."""
        return shared_harmless(self.catalogue, [self.runs[model] for model in self.models])

    @cached_property
    def flagged(self) -> Scores:
        """Whether each of those is a false positive."""
        return false_positives(self.harmless, self.evaded.label if self.evaded else NO_PREDICTION)

    @cached_property
    def sample_table(self) -> dict[str, Any]:
        return load_sample_table(self.catalogue.store, self._longest(self.models[0]))

    def flags(self, model: StoredModel) -> Flags:
        """The slices that depend on how this model reads the samples."""
        return load_sample_table(self.catalogue.store, self._longest(model)).get("flags", {})

    @cached_property
    def class_names(self) -> list[str]:
        """The data's class names, or else the models' if they agree. Empty where classes have only numbers."""
        names = self.sample_table["classes"] or self.domain.data.class_names(self.data.source)
        of_models = {model.behaviour.class_names for model in self.models if model.behaviour.class_names}
        if not names and len(of_models) == 1:
            names = of_models.pop()
        return list(names) if len(names) > self.clean[0]["label"].max() else []

    @cached_property
    def rare_classes(self) -> dict[int, int]:
        """For each rare class, how much of the order holds enough of it. Older runs leave that to the labels."""
        if self.evaded:
            return {}
        for model in self.models:
            table = load_sample_table(self.catalogue.store, self._longest(model))
            if "rare_classes" in table:
                return dict(table["rare_classes"])
        labels = max(self.clean, key=len)["label"]
        return rare_classes(labels, self.first_run.test_size, self.sample_table.get("classes_present", 0))

    def runs_by_attack(self, model: StoredModel, role: Role) -> dict[str, list[Evaluation]]:
        return self.catalogue.runs_by_attack(model, role, self.seed, self.first_run.data_hash)

    def _longest(self, model: StoredModel) -> Evaluation:
        return max(self.runs[model], key=lambda run: run.positions)

    @cached_property
    def samples(self) -> Records:
        """The part of the order on which every attack has run on every model."""
        if not self.columns:
            return min(self.clean, key=len)
        extent = min(min(column.covered(column.choice.budget)) for column in self.columns)
        return self.columns[0].outcomes[0].samples[:extent]

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        """The clean answers that are right, shaped (model, position). All runs must agree on a near tie."""
        extent = len(self.samples)
        if not self.columns:
            return np.array([clean["prediction"][:extent] == clean["label"][:extent] for clean in self.clean])
        errors = [column.status(column.choice.budget, 1, extent) == Status.CLEAN_ERROR for column in self.columns]
        return ~np.any(errors, axis=(0, 2))

    @cached_property
    def unanswered(self) -> NDArray[np.bool_]:
        """The clean answers that are NaN, and so neither right nor wrong, shaped as `correct`."""
        predictions = np.array([samples["prediction"][: len(self.samples)] for samples in self.clean])
        return (predictions == NO_PREDICTION) & ~self.correct

    @cached_property
    def common(self) -> NDArray[np.intp]:
        """The positions behind R: the first that every model classifies correctly."""
        if self.counts_misses:
            return np.arange(self.prefix)
        return np.flatnonzero(self.correct.all(0))[: self.samples_wanted]

    @property
    def counts_misses(self) -> bool:
        """Whether no evaded sample is caught by all models. R then takes a miss for a success, as the verdict does."""
        return bool(self.evaded) and not self.correct.all(0).any()

    @cached_property
    def tested(self) -> dict[Column, NDArray[np.intp]]:
        """For each attack, `common` without the samples that it could change for no model."""
        return {
            column: self.common[~left_out(column.tries(column.choice.budget, repeats, self.reach)[:, :, self.common])]
            for column, repeats in self.repeats.items()
        }

    @property
    def common_available(self) -> int:
        """About how many common samples the whole test split holds."""
        return round(float(self.correct.all(0).mean()) * self.first_run.test_size)

    @property
    def prefix(self) -> int:
        """How much of the order accuracies are measured on, clean errors included."""
        return min(self.samples_wanted, len(self.samples))

    @property
    def reach(self) -> int:
        return max(self.prefix, int(self.common.max(initial=-1)) + 1)

    @cached_property
    def repeats(self) -> dict[Column, int]:
        return {column: column.shared_repeats(column.choice.budget, self.reach) for column in self.columns}

    @property
    def short_of_samples(self) -> bool:
        """Whether attacking more blocks would give more common samples. Under `evade`, the verdict needs none."""
        return (
            bool(self.columns)
            and not self.evaded
            and len(self.common) < self.samples_wanted
            and len(self.samples) < self.first_run.test_size
        )

    @cached_property
    def unchanged(self) -> dict[Column, NDArray[np.bool_]]:
        """For each attack, the positions within `reach` that it could change for no model."""
        repeats = self.repeats.items()
        return {column: left_out(column.tries(column.choice.budget, count, self.reach)) for column, count in repeats}

    @cached_property
    def failure_causes(self) -> dict[Column, dict[StoredModel, NDArray[np.int8]]]:
        """For each attack, the models with failed tries on the other positions within `reach`, and each try's cause."""
        causes = {}
        for column, repeats in self.repeats.items():
            budget = column.choice.budget
            failed = (column.status(budget, repeats, self.reach) == Status.FAILED) & ~self.unchanged[column]
            causes[column] = {
                model: outcomes.causes(budget, repeats)[:, : self.reach][has_failed]
                for model, outcomes, has_failed in zip(self.models, column.outcomes, failed, strict=True)
                if has_failed.any()
            }
        return causes

    def narrowed(self, columns: Sequence[Column]) -> Self:
        """The evidence of these attacks alone, which one that ran on fewer samples does not shorten."""
        samples = min(map(self.samples_of, columns), default=self.samples_wanted)
        return replace(self, columns=list(columns), samples_wanted=samples)

    def samples_of(self, column: Column) -> int:
        """As many samples as are wanted, or else as many as a comparison of this attack alone would use."""
        covered = min(column.covered(column.choice.budget))
        if covered >= self.samples_wanted:
            return self.samples_wanted
        runs = [run for runs in column.runs for run in runs if run.answers(column.choice.budget)]
        return min(covered, sample_limit(Scope().protocol(runs, self.seed).samples, self.first_run.test_size))

    def require_attacks(self) -> None:
        if not self.columns:
            raise HarnessError(
                f"No attack has run on {' or '.join(self.names)}. Add one, as in attacks={DEFAULT_ATTACK} fill=true."
            )

    @cached_property
    def verdict_columns(self) -> list[Column]:
        """Transfer from a compared model is a white-box attack on that one alone, so it would skew the verdict."""
        fair = [column for column in self.columns if column.choice.attack.method.source not in self.names]
        return fair or self.columns

    @cached_property
    def r_columns(self) -> list[Column]:
        """R is the paper's sum over named attacks. The default attack enters it only where there is no other."""
        named = [column for column in self.verdict_columns if not column.is_default_attack]
        return named if any(column.choice.attack.role.is_adversarial for column in named) else self.verdict_columns

    def short_of_repeats(self, column: Column) -> bool:
        return not column.deterministic and self.repeats[column] < column.repeats_wanted

    def gaps(self, positions: int) -> list[Gap]:
        """The evaluations that are missing if the first `positions` of the order are to be complete."""
        gaps = []
        samples = self.samples_asked if self.evaded else self.samples_wanted
        # Only its caller has an attack that is a Python object.
        columns = [column for column in self.columns if not column.choice.attack.from_python]
        for column in columns:
            protocol = Protocol(samples=samples, repeats=column.repeats_wanted, seed=self.seed)
            coverage = column.covered(column.choice.budget, column.repeats_wanted)
            for model, covered in zip(self.models, coverage, strict=True):
                is_short = column is columns[0] and lacks_harmless(self.catalogue, self.runs[model], samples)
                if covered < positions or is_short:
                    gaps.append(self.data.gap(model, column.choice.spec, protocol))
        return gaps
