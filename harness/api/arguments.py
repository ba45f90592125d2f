"""The arguments that the public functions share. Reading them needs no torch."""

import glob
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.evidence import Evidence, Scope
from harness.analysis.select.gather import Fill
from harness.core.attack_word import read_setting
from harness.core.errors import HarnessError, invalid_setting, suggest
from harness.core.fields import leaves, spell
from harness.core.serving import is_url
from harness.core.specs import AskedProtocol, AttackSpec
from harness.report.files import checked_report_path
from harness.runner.session import Session
from harness.runner.workspace import Workspace, WorkspaceSettings
from harness.store import open_store
from harness.store.base import Store
from harness.store.memory import MemoryStore
from harness.store.mlflow.logged_models import is_logged_model
from harness.store.records.models import model_named

Schema = TypeVar("Schema", bound=BaseModel)
Names = str | Sequence[str]
File = str | os.PathLike[str]
# Commands pass the store that they have opened.
Place = File | Store | None
MODEL_SUFFIXES = (".pt2", ".pt", ".pth", ".ckpt", ".safetensors", ".keras", ".h5", ".onnx", ".joblib", ".pkl", ".ubj")
# Before a name on the Hugging Face hub.
HUB = "hf://"


@dataclass(frozen=True)
class Options:
    """The keywords of every public function, as the user gave them. `evaluate` documents them."""

    samples: Any = None
    repeats: Any = None
    protocol_seed: Any = None
    min_accuracy: Any = None
    batch_size: Any = None
    max_queries: Any = None
    data_dir: Any = None
    device: str = "auto"
    trust: bool = False
    evade: Any = None
    # One attack in place of `attacks`, as the commands take it.
    attack: Any = None
    # For commands. See `Session`.
    user_attacks: Callable[[AttackSpec], AttackSpec] | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], function: Callable[..., Any]) -> Self:
        """Read the keywords that the public `function` does not name itself."""
        known = [field.name for field in fields(cls)]
        for key in options:
            if key not in known:
                named = inspect.signature(function).parameters.keys() - {"options"}
                raise HarnessError(f"There is no argument {key}. {suggest(key, [*known, *named])}")
        return cls(**options)

    def attack_or(self, attacks: Any) -> Any:
        """Return the function's `attacks`, or the list that `attack` stands for."""
        if self.attack is None:
            return attacks
        if attacks is not None and listed(attacks):
            raise HarnessError("Both attack and attacks are given. List them all in attacks.")
        return [self.attack]

    @property
    def choice_of_runs(self) -> dict[str, Any]:
        """The keys that every request for stored runs has."""
        return {"protocol": self.scope, "evade": () if self.evade is None else self.evade}

    @property
    def scope(self) -> Scope:
        given = {"samples": self.samples, "repeats": self.repeats, "seed": self.protocol_seed}
        return checked(Scope, {key: as_typed(value) for key, value in given.items()}, "protocol.")

    @property
    def protocol(self) -> AskedProtocol:
        return AskedProtocol(**self.scope.model_dump(exclude_none=True))

    def workspace(self, store: Store) -> Workspace:
        numbers = {key: as_typed(getattr(self, key)) for key in ("min_accuracy", "batch_size", "max_queries")}
        settings = {"data_dir": self.data_dir, "device": self.device, "trust": self.trust, **numbers}
        return checked(WorkspaceSettings, settings).workspace_on(store, Session(user_attacks=self.user_attacks))


@dataclass(frozen=True)
class RunOptions(Options):
    """The keywords of the functions that also take models and data that are not stored yet."""

    eps: Any = None
    defence: Any = None
    attack_settings: Mapping[str, Any] | None = None
    model_settings: Mapping[str, Any] | None = None
    data_settings: Mapping[str, Any] | None = None
    tags: Mapping[str, Any] | None = None

    def only_choose_stored_runs(self, store: Store, models: Sequence[Any], x: Any, y: Any, attacks: Any) -> bool:
        """Whether these and the other arguments describe nothing to run."""
        to_run = (
            x,
            y,
            self.eps,
            self.defence,
            self.attack_settings,
            self.model_settings,
            self.data_settings,
            self.tags,
        )
        return (
            all(argument is None for argument in to_run)
            and (attacks is None or all(isinstance(attack, str) for attack in listed(attacks)))
            and all(is_stored_name(model, store) for model in models)
        )


def checked(schema: type[Schema], settings: Mapping[str, Any], prefix: str = "") -> Schema:
    """Validate settings. `prefix` is what comes before their keys on a command line."""
    try:
        return schema(**{key: with_builtin_types(value) for key, value in settings.items()})
    except ValidationError as error:
        raise invalid_setting(error, prefix) from error


def store_at(place: Place, mlflow_experiment: Any) -> Store:
    if isinstance(place, Store):
        return place
    return open_store(place, checked(WorkspaceSettings, {"mlflow_experiment": mlflow_experiment}).mlflow_experiment)


def store_or_memory(place: Place, mlflow_experiment: Any, models: Sequence[Any] = ()) -> Store:
    """Open the store. Without a place it is in memory, unless all `models` are names in the commands' store."""
    if place is not None or (models and all(isinstance(model, str) and not _is_path(model) for model in models)):
        return store_at(place, mlflow_experiment)
    if mlflow_experiment is not None:
        raise HarnessError("mlflow_experiment says where in a store runs are written. Pass store too.")
    return MemoryStore()


def is_stored_name(model: Any, store: Store) -> bool:
    """Whether the argument is meant as a stored model's name, and not as a file or URL. A stored name wins."""
    return isinstance(model, str) and (not _is_path(model) or model_named(store, model) is not None)


def matching_models(pattern: str, store: Store) -> list[str]:
    """Return the stored models that a glob or a run id stands for, or else the files, or else the text itself."""
    if is_stored_name(pattern, store):
        with suppress(HarnessError):
            return [model.name for model in Catalogue.of(store).matching(pattern)]
    if os.path.exists(pattern):  # noqa: PTH110 (never raises)
        return [pattern]
    return sorted(glob.glob(os.path.expanduser(pattern))) or [pattern]  # noqa: PTH111, PTH207 (it may be absolute)


@contextmanager
def filling(workspace: Workspace, fills: bool) -> Iterator[Fill | None]:
    """Give the block the function that runs what a comparison lacks, or None. Only that function needs torch."""
    if not fills:
        yield None
        return
    from harness.api.fill import filled_evidence
    from harness.api.isolation import isolated

    with isolated():
        yield partial(filled_evidence, workspace)


def output_paths(out: File | Sequence[File], suffixes: Sequence[str], evidence: Evidence | None = None) -> list[Path]:
    """Check where results are to be written. Test data has the same suffixes, so the evidence's is refused."""
    paths = [checked_report_path(path, suffixes) for path in listed(out)]
    sources = {run.data for run in evidence.catalogue.evaluations} if evidence else ()
    data_files = {Path(file).resolve() for source in sources for file in (source.path, source.label_place) if file}
    for path in paths:
        if path.resolve() in data_files:
            raise HarnessError(f"out={path} would overwrite test data. Choose another name.")
    return paths


def selection(models: Names, exclude: Names, where: Mapping[str, object] | None) -> dict[str, Any]:
    """Return the settings of a `Selection`."""
    allowed = {key: texts(value) for key, value in leaves(where or {}).items()}
    return {"models": texts(models), "exclude": texts(exclude), "where": allowed}


def texts(values: Any) -> list[str]:
    """Spell one value, or several, as a list of texts."""
    if values is None:
        return []
    return [spell(value) for value in ([values] if isinstance(values, str | int | float) else values)]


def as_typed(value: Any, key: str = "") -> Any:
    """Read a setting as a command line would, so that "20" is a number."""
    value = plain(value)
    return read_setting(key, value) if isinstance(value, str) else value


def plain(value: Any) -> Any:
    """Turn NumPy's and torch's numbers into Python's. A float32 is taken as it prints, so its 0.1 is the usual one."""
    if isinstance(value, np.floating):
        return float(str(value))
    if _is_sequence(value) or (isinstance(value, np.ndarray) and value.ndim):
        return [plain(item) for item in value]
    return with_builtin_types(value)


def listed(value: Any) -> list[Any]:
    """Return the value as a list. One value stands for a list of one."""
    return list(value) if _is_sequence(value) else [value]


def with_builtin_types(value: Any) -> Any:
    """Turn paths into text, and arrays and the containers of a Hydra config into lists and dictionaries."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: with_builtin_types(item) for key, item in value.items()}
    if _is_sequence(value):
        return [with_builtin_types(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _is_path(text: str) -> bool:
    """What looks like a file is one even if it is missing, so that the error says so."""
    if text.startswith(HUB) or is_url(text):
        return True
    path = Path(text).expanduser()
    return is_logged_model(text) or path.suffix.lower() in MODEL_SUFFIXES or os.path.exists(path)  # noqa: PTH110 (never raises)
