"""Which data a comparison is about. A model may have been evaluated on several, and with or without `evade`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from harness.analysis.select.gaps import Gap
from harness.core.commands import evade_key
from harness.core.errors import HarnessError, suggest
from harness.core.names import EVADE_MARK, whole_name
from harness.core.source import DataSource
from harness.core.specs import AttackSpec, ModelRequest, Protocol, Spec
from harness.domains.model_classes import same_name
from harness.domains.registry import domain_of
from harness.protocol.domain import Domain
from harness.store.base import Store
from harness.store.records.evaluations import Evaluation, load_sample_table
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

    @property
    def key(self) -> str:
        """The key that chooses it among the runs on the same samples."""
        return evade_key(self.source.evade) or f"dataset={self.name}"

    def evading(self, classes: Sequence[str]) -> Self:
        """Return the same samples with these classes evaded, or with none as they are read."""
        name = whole_name(self.name) + (EVADE_MARK + "-".join(classes) if classes else "")
        return type(self)(name, self.source.model_copy(update={"evade": tuple(classes)}))

    def views_in(self, stored: Runs) -> list["Data"]:
        """Return each way in which these samples have been attacked, with `evade` or without, the latest first."""
        runs = sorted(all_runs(stored), key=lambda run: -run.ended)
        views: dict[str, Data] = {}
        for run in runs:
            if whole_name(run.dataset) == whole_name(self.name):
                views.setdefault(run.dataset, Data(run.dataset, run.data))
        return list(views.values())

    def gap(self, model: StoredModel, attack: AttackSpec, protocol: Protocol) -> Gap:
        """The request to run this attack on the model and this data."""
        whole = self.evading(())
        data = None if (whole.name, whole.source) == (model.spec.dataset, model.data) else whole.source
        request = ModelRequest(name=model.name)
        spec = Spec(model=request, data=data, evade=self.source.evade, attack=attack, protocol=protocol)
        return Gap(model, self.name, spec)


def all_runs(stored: Runs) -> list[Evaluation]:
    return [run for runs in stored.values() for run in runs]


def choose_data(store: Store, stored: Runs, asked: Data | str | None, evade: Sequence[str]) -> tuple[Data, list[str]]:
    """Return the data, and the names of other data that would suit. The default is the models' own, or the latest."""
    oldest_first = sorted(all_runs(stored), key=lambda run: run.ended)
    known = {model.spec.dataset: Data(model.spec.dataset, model.data) for model in stored}
    for run in oldest_first:
        view = Data(run.dataset, run.data)
        known |= {each.name: each for each in (view.evading(()), view)}
    others: list[str] = []
    if isinstance(asked, Data):
        data = asked
    elif asked in known:
        data = known[asked]
    else:
        data, others = (_data_matching(asked, known), []) if asked else _usual_data(stored, oldest_first, known)
        if not (evade or data.source.evade):
            data = _usual_view(data, stored)
    if not evade:
        return data, others
    chosen = _view_evading(evade, data, store, stored)
    if data.source.evade and chosen.name != data.name:
        raise HarnessError(f"{data.name} is not the data of {evade_key(evade)}. Set dataset={whole_name(data.name)}.")
    return chosen, others


def _usual_data(stored: Runs, oldest_first: Sequence[Evaluation], known: Mapping[str, Data]) -> tuple[Data, list[str]]:
    def runs_on(data: Data) -> Runs:
        views = [view.runs_in(stored) for view in data.views_in(stored)]
        return {model: [run for view in views for run in view[model]] for model in stored}

    def suits_all(data: Data) -> bool:
        return all(runs or model.spec.dataset == data.name for model, runs in runs_on(data).items())

    came_with_models = [model.spec.dataset for model in stored]
    tested = [whole_name(run.dataset) for run in oldest_first if run.attack.role.has_budget]
    candidates = [name for name in dict.fromkeys([*reversed(tested), *came_with_models]) if suits_all(known[name])]
    if not candidates:
        names = sorted(set(came_with_models))
        raise HarnessError(
            f"The models come from different datasets ({', '.join(names)}), so they share no samples. Add "
            f"where.dataset={names[0]} or name the models with models=[...]; dataset={names[0]} takes them all to that."
        )
    trained_on = {model.spec.dataset for model in stored if not model.spec.origin}
    chosen = known[min(candidates, key=lambda name: (name not in trained_on, bool(known[name].source.corruption)))]
    same_content = {chosen.name, *(whole_name(run.dataset) for run in all_runs(runs_on(chosen)))}
    return chosen, [name for name in candidates if name in tested and name not in same_content]


def _usual_view(whole: Data, stored: Runs) -> Data:
    """Prefer what most models have met, and then all the classes, so that a new run with `evade` changes no command."""
    # A threshold that was chosen on these samples allows no run without `evade`.
    needs_evade = any(model.spec.interface.false_positive_rate for model in stored)

    def preference(view: Data) -> tuple[bool, int, int, bool]:
        runs = view.runs_in(stored).values()
        attacked = sum(any(run.attack.role.is_adversarial for run in of_model) for of_model in runs)
        return needs_evade and bool(view.source.evade), attacked, sum(map(bool, runs)), not view.source.evade

    return max([whole, *whole.views_in(stored)], key=preference)


def _view_evading(words: Sequence[str], data: Data, store: Store, stored: Runs) -> Data:
    """Where no run evades these classes, the words stay as they were typed until one does."""
    for view in data.views_in(stored):
        model, runs = next((model, runs) for model, runs in view.runs_in(stored).items() if runs)
        run = runs[-1]
        if run.evaded and {_label_of(word, run, model, store) for word in words} == set(run.evaded.classes):
            return view
    return data.evading(words)


def _label_of(word: str, run: Evaluation, model: StoredModel, store: Store) -> int | None:
    """Return the evaded class that the word stands for, if any. A name wins over a position, as in `evaded_classes`."""
    assert run.evaded is not None
    labels = dict(zip(run.data.evade, run.evaded.classes, strict=True))
    if word in labels:
        return labels[word]
    if word.isdecimal():
        table = load_sample_table(store, run)
        return None if word in (table.get("labels") or table["classes"]) else int(word)
    if all(name.isdecimal() for name in labels):
        labels = {name: label for label, name in enumerate(model.behaviour.class_names)}
    return next((label for name, label in labels.items() if same_name(word, name)), None)


def _data_matching(pattern: str, known: Mapping[str, Data]) -> Data:
    found = [name for name in known if fnmatchcase(name, pattern)]
    if len(set(map(whole_name, found))) != 1:
        problem = "Several datasets match" if found else "These models have no runs on a dataset"
        raise HarnessError(f"{problem} {pattern}. {suggest(pattern, found or known)}")
    return known[found[0] if len(found) == 1 else whole_name(found[0])]
