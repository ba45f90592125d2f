"""Which data a comparison is about. A model may have been evaluated on several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from harness.analysis.select.gaps import Gap
from harness.core.errors import HarnessError, suggest
from harness.core.source import DataSource
from harness.core.specs import AttackSpec, ModelRequest, Protocol, Spec
from harness.domains.registry import domain_of
from harness.protocol.domain import Domain
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel

Runs = Mapping[StoredModel, Sequence[Evaluation]]


@dataclass(frozen=True)
class Data:
    name: str
    source: DataSource

    def runs_in(self, stored: Runs) -> Runs:
        """Keep the runs on this data, and on the same content under another name, as when a file was copied."""
        hashes = {run.data_hash for run in all_runs(stored) if run.dataset == self.name}
        return {model: [run for run in runs if run.data_hash in hashes] for model, runs in stored.items()}

    @property
    def domain(self) -> Domain:
        return domain_of(self.source)

    def gap(self, model: StoredModel, attack: AttackSpec, protocol: Protocol) -> Gap:
        """The request to run this attack on the model and this data."""
        came_with_model = (self.name, self.source) == (model.spec.dataset, model.data)
        data = None if came_with_model else self.source
        spec = Spec(model=ModelRequest(name=model.name), data=data, attack=attack, protocol=protocol)
        return Gap(model, self.name, spec)


def all_runs(stored: Runs) -> list[Evaluation]:
    return [run for runs in stored.values() for run in runs]


def choose_data(stored: Runs, asked: str | None) -> tuple[Data, list[str]]:
    """Return the data, and the names of other data that would suit. The default is the models' own, or the latest."""
    oldest_first = sorted(all_runs(stored), key=lambda run: run.ended)
    known = {model.spec.dataset: Data(model.spec.dataset, model.data) for model in stored}
    known |= {run.dataset: Data(run.dataset, run.data) for run in oldest_first}
    if asked:
        return _data_named(asked, known), []

    def suits_all(data: Data) -> bool:
        return all(runs or model.spec.dataset == data.name for model, runs in data.runs_in(stored).items())

    came_with_models = [model.spec.dataset for model in stored]
    tested = [run.dataset for run in oldest_first if run.attack.role.has_budget]
    candidates = [name for name in dict.fromkeys([*reversed(tested), *came_with_models]) if suits_all(known[name])]
    if not candidates:
        names = sorted(set(came_with_models))
        raise HarnessError(
            f"The models come from different datasets ({', '.join(names)}), so they share no samples. Add "
            f"where.dataset={names[0]} or name the models with models=[...]; dataset={names[0]} takes them all to that."
        )
    trained_on = {model.spec.dataset for model in stored if not model.spec.origin}
    chosen = known[min(candidates, key=lambda name: (name not in trained_on, bool(known[name].source.corruption)))]
    same_content = {chosen.name, *(run.dataset for run in all_runs(chosen.runs_in(stored)))}
    return chosen, [name for name in candidates if name in tested and name not in same_content]


def _data_named(pattern: str, known: Mapping[str, Data]) -> Data:
    found = [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]
    if len(found) != 1:
        problem = "Several datasets match" if found else "These models have no runs on a dataset"
        raise HarnessError(f"{problem} {pattern}. {suggest(pattern, found or known)}")
    return known[found[0]]
