"""The stored outcomes of a group of models, lined up sample by sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from harness.analysis.choices import Choice
from harness.analysis.datasets import Data, Runs
from harness.analysis.gaps import Gap
from harness.analysis.masking import MaskingWarning
from harness.analysis.selection import Catalogue
from harness.attacks.domain import Domain, Flags
from harness.attacks.threat import Threat
from harness.core.fields import Count, Seed, Settings
from harness.core.outcomes import NO_PREDICTION, Outcomes, Records, Status
from harness.core.roles import Role
from harness.core.specs import DEFAULT_ATTACK, Protocol, SampleCount
from harness.protocol.order import sample_limit
from harness.stats.rare_classes import rare_classes
from harness.stats.untested import left_out, tries_of
from harness.store.evaluations import Evaluation, load_sample_table
from harness.store.models import StoredModel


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
        return self.choice.attack.kind == DEFAULT_ATTACK and not self.choice.attack.is_own

    def is_strong(self, index: int) -> bool:
        """Whether the figure of the model at `index` may be called a worst case. That depends on what it showed."""
        return any(run.attack.is_strong for run in self.runs[index])

    def covered(self, budget: float, repeats: int = 1) -> list[int]:
        """Per model, how much of the order has been attacked at `budget` in all of these repeats."""
        gaps = ((outcomes.status(budget, repeats) == Status.NOT_RUN).any(0) for outcomes in self.outcomes)
        return [int(gap.argmax()) if gap.any() else len(gap) for gap in gaps]

    def shared_repeats(self, budget: float, positions: int) -> int:
        repeats = 1 if self.deterministic else self.repeats_wanted
        complete = (self.status(budget, repeats, positions) != Status.NOT_RUN).all((0, 2))
        return repeats if complete.all() else int(complete.argmin())

    def status(self, budget: float, repeats: int, positions: int) -> NDArray[np.int8]:
        """Shaped (model, repeat, position)."""
        return np.stack([outcomes.status(budget, repeats)[:, :positions] for outcomes in self.outcomes])

    def tries(self, budget: float, repeats: int, positions: int) -> NDArray[np.int8]:
        """As `status`, with the tries that changed nothing told apart. See `stats.untested`."""
        return np.stack([tries_of(outcomes, budget, repeats)[:, :positions] for outcomes in self.outcomes])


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
    # None when each attack takes the most that its runs were asked for.
    repeats_asked: int | None
    notes: list[str]
    # Which damaged runs are left out.
    damage_notes: list[str]
    # What the masking checks found on the chosen attacks.
    warnings: list[MaskingWarning]

    @property
    def names(self) -> list[str]:
        return [model.name for model in self.models]

    @property
    def domain(self) -> Domain:
        return self.data.domain

    def threat(self, column: Column) -> Threat:
        return self.domain.threat(column.choice.attack.norm)

    @property
    def first_run(self) -> Evaluation:
        """For what all the runs have in common: the dataset, its hash and its size."""
        return self.runs[self.models[0]][0]

    @cached_property
    def clean(self) -> list[Records]:
        """Each model's clean predictions, from its longest run."""
        return [self.catalogue.outcomes([self._longest(model)]).samples for model in self.models]

    @cached_property
    def sample_table(self) -> dict[str, Any]:
        return load_sample_table(self.catalogue.store, self._longest(self.models[0]))

    def flags(self, model: StoredModel) -> Flags:
        """The slices that depend on how this model reads the samples."""
        return load_sample_table(self.catalogue.store, self._longest(model)).get("flags", {})

    @cached_property
    def class_names(self) -> list[str]:
        """The data's, or else the models' own if they agree on them. Empty where classes have only numbers."""
        names = self.sample_table["classes"] or self.domain.class_names(self.data.source)
        of_models = {model.behaviour.class_names for model in self.models if model.behaviour.class_names}
        if not names and len(of_models) == 1:
            names = of_models.pop()
        return list(names) if len(names) > self.clean[0]["label"].max() else []

    @cached_property
    def rare_classes(self) -> dict[int, int]:
        """For each, how much of the order holds enough of it. Where no run has noted them, the stored labels tell."""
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
        """Shaped (model, position). Runs on different hardware can disagree on a near tie; all must agree."""
        extent = len(self.samples)
        if not self.columns:
            return np.array([clean["prediction"][:extent] == clean["label"][:extent] for clean in self.clean])
        errors = [column.status(column.choice.budget, 1, extent) == Status.CLEAN_ERROR for column in self.columns]
        return ~np.any(errors, axis=(0, 2))

    @cached_property
    def unanswered(self) -> NDArray[np.bool_]:
        """Shaped as `correct`: where a model's clean outputs are NaN, and so neither right nor wrong."""
        predictions = np.array([samples["prediction"][: len(self.samples)] for samples in self.clean])
        return (predictions == NO_PREDICTION) & ~self.correct

    @cached_property
    def common(self) -> NDArray[np.intp]:
        """The positions behind R: the first that every model classifies correctly."""
        return np.flatnonzero(self.correct.all(0))[: self.samples_wanted]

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
        """Whether attacking more blocks would give more common samples."""
        return (
            bool(self.columns)
            and len(self.common) < self.samples_wanted
            and len(self.samples) < self.first_run.test_size
        )

    def checks_fired(self, model: StoredModel, column: Column) -> list[str]:
        """The masking checks that warn of this model's rate in this column."""
        choice = column.choice
        return [
            warning.check
            for warning in self.warnings
            if warning.model is model and warning.attack.key == choice.attack.key
            if choice.budget in warning.budgets or warning.attack.minimises
        ]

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
        """What is left to compute if the first `positions` of the order are to be complete."""
        gaps = []
        for column in self.columns:
            if column.choice.attack.from_python:
                # Only its caller has the object.
                continue
            protocol = Protocol(samples=self.samples_wanted, repeats=column.repeats_wanted, seed=self.seed)
            coverage = column.covered(column.choice.budget, column.repeats_wanted)
            for model, covered in zip(self.models, coverage, strict=True):
                if covered < positions:
                    gaps.append(self.data.gap(model, column.choice.spec, protocol))
        return gaps
