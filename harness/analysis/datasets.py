"""Which data a comparison is about. A model may have been evaluated on several."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from harness.analysis.gaps import Gap
from harness.attacks.domain import Domain
from harness.core.errors import HarnessError, suggest
from harness.core.source import DataSource
from harness.core.specs import AttackSpec, ModelRequest, Protocol, Spec
from harness.domains.registry import domain_of
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel

Runs = Mapping[StoredModel, Sequence[Evaluation]]


@dataclass(frozen=True)
class Data:
    name: str
    source: DataSource

    def runs_in(self, stored: Runs) -> Runs:
        """Also those on the same content under another name, as when a file was copied."""
        hashes = {run.data_hash for own in stored.values() for run in own if run.dataset == self.name}
        return {model: [run for run in own if run.data_hash in hashes] for model, own in stored.items()}

    @property
    def domain(self) -> Domain:
        return domain_of(self.source)

    def gap(self, model: StoredModel, attack: AttackSpec, protocol: Protocol) -> Gap:
        """The request to run this attack on the model and this data."""
        came_with_model = (self.name, self.source) == (model.spec.dataset, model.data)
        data = None if came_with_model else self.source
        spec = Spec(model=ModelRequest(name=model.name), data=data, attack=attack, protocol=protocol)
        return Gap(model, self.name, spec)


def choose_data(stored: Runs, asked: str | None) -> tuple[Data, list[str]]:
    """Unasked: what the models were trained on, or else what all of them met most recently."""
    every_run = sorted((run for own in stored.values() for run in own), key=lambda run: run.ended)
    known = {model.spec.dataset: Data(model.spec.dataset, model.data) for model in stored}
    known |= {run.dataset: Data(run.dataset, run.data) for run in every_run}
    if asked:
        found = [asked] if asked in known else [name for name in known if fnmatchcase(name, asked)]
        if len(found) != 1:
            problem = "Several datasets match" if found else "These models have met no dataset"
            raise HarnessError(f"{problem} {asked}. {suggest(asked, found or known)}")
        return known[found[0]], []

    def covers_all(data: Data) -> bool:
        return all(own or model.spec.dataset == data.name for model, own in data.runs_in(stored).items())

    homes = Counter(model.spec.dataset for model in stored)
    tested = [run.dataset for run in every_run if run.attack.role.has_budget]
    recent = [name for name in dict.fromkeys([*reversed(tested), *homes]) if covers_all(known[name])]
    if not recent:
        first = min(homes)
        raise HarnessError(
            f"The models come from different datasets ({', '.join(sorted(homes))}), so they share no samples. "
            f"Add where.dataset={first} or name the models with models=[...]; dataset={first} takes them all to that."
        )
    trained_on = {model.spec.dataset for model in stored if not model.spec.origin}
    chosen = known[min(recent, key=lambda name: (name not in trained_on, known[name].source.corruption is not None))]
    twins = {run.dataset for own in chosen.runs_in(stored).values() for run in own}
    others = ", ".join(name for name in recent if name != chosen.name and name not in twins and name in tested)
    return chosen, [f"This uses {chosen.name}. Also stored, and chosen by dataset=NAME: {others}."] * bool(others)
