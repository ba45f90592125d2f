"""What the store can answer for each model, and what a model lacks that another has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.analysis.select.attacks import Choice, is_present, one_version_each, stored_choices
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.datasets import Data
from harness.analysis.select.evidence import Scope
from harness.analysis.select.gaps import Gap
from harness.core.names import whole_name
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel


@dataclass(frozen=True)
class Held:
    """The runs of one attack on one model and the same samples, which answer together."""

    runs: list[Evaluation]

    @property
    def budgets(self) -> list[float]:
        return sorted({budget for run in self.runs for budget in run.stored_budgets})

    @property
    def is_older_version(self) -> bool:
        return is_present(self.runs[0].attack) is False


@dataclass(frozen=True)
class Lacking:
    """An attack that another listed model has on the same dataset, or that a damaged run once held."""

    choice: Choice
    gap: Gap


@dataclass(frozen=True)
class Inventory:
    held: dict[StoredModel, list[Held]]
    lacking: list[Lacking]

    @property
    def gaps(self) -> list[Gap]:
        """The gaps that a command can fill, which leaves out attacks that were Python objects."""
        return [each.gap for each in self.lacking if not each.choice.attack.from_python]


def inventory(catalogue: Catalogue, models: list[StoredModel]) -> Inventory:
    held = {model: _held(catalogue.evaluations_of(model)) for model in models}
    return Inventory(held, list(_lacking(catalogue, models)))


def _held(runs: Sequence[Evaluation]) -> list[Held]:
    by_key: dict[str, list[Evaluation]] = {}
    for run in runs:
        by_key.setdefault(run.units_key, []).append(run)
    return list(map(Held, by_key.values()))


def _lacking(catalogue: Catalogue, models: list[StoredModel]) -> Iterator[Lacking]:
    by_samples: dict[tuple[str, int], list[Evaluation]] = {}
    for model in models:
        for run in catalogue.records_of(model):
            if run.attack.role.is_adversarial:
                by_samples.setdefault((run.dataset, run.protocol.seed), []).append(run)
    for (dataset, seed), runs in by_samples.items():
        evade = runs[0].data.evade
        usable = {
            model: [
                run for run in catalogue.evaluations_of(model) if (run.dataset, run.protocol.seed) == (dataset, seed)
            ]
            for model in models
            if model.spec.dataset == whole_name(dataset) and (evade or not model.spec.interface.false_positive_rate)
        }
        for choice in one_version_each(stored_choices(runs), usable):
            protocol = Scope().protocol(choice.runs_in(runs), seed)
            for model in usable:
                if not choice.answered_by(usable[model]) and not _needs_no_cap(choice, usable[model]):
                    data = Data(dataset, model.data).evading(evade)
                    yield Lacking(choice, data.gap(model, choice.spec, protocol))


def _needs_no_cap(choice: Choice, runs: Sequence[Evaluation]) -> bool:
    """Whether the model shows no more than the choice's cap on access, and has met the attack without it."""
    capped = choice.attack
    return any(capped.is_capped_form_of(run.attack) and run.attack.access == capped.access for run in runs)
