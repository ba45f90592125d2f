"""From the arguments of the public functions to specs."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from harness.api.model_paths import is_saved_model, saved_model_settings
from harness.attacks.domain import Domain
from harness.core.attack_word import read_setting
from harness.core.errors import HarnessError, invalid_setting, suggest
from harness.core.fields import leaves, nested, same_value
from harness.core.origin import Interface, SavedModel
from harness.core.secret_checks import require_no_secrets
from harness.core.source import FILE, MEMORY, DataSource
from harness.core.specs import (
    AskedProtocol,
    AttackSpec,
    DataObject,
    ModelObject,
    ModelRequest,
    Spec,
    dataset_files,
)
from harness.domains.registry import DEFAULT_DOMAIN, DOMAINS
from harness.runner.models.defences import defence_from_python
from harness.runner.models.loading import with_model_classes
from harness.runner.plan import built_in_type
from harness.runner.workspace import ModelLabels, Opened, Workspace, WorkspaceSettings
from harness.store import open_store
from harness.store.base import Store
from harness.store.memory import MemoryStore

logger = logging.getLogger(__name__)

Schema = TypeVar("Schema", bound=BaseModel)
# These say what is asked of any attack, and are no settings of its class.
REQUEST_KEYS = ("eps", "curve", "stop_early")


def checked(schema: type[Schema], settings: Mapping[str, Any], prefix: str = "") -> Schema:
    """`prefix` is what comes before these keys on a command line."""
    try:
        return schema(**{key: with_builtin_types(value) for key, value in settings.items()})
    except ValidationError as error:
        raise invalid_setting(error, prefix) from error


def workspace_for(store: Store, *, data_dir: Any, trust: bool, **limits: Any) -> Workspace:
    """`limits` are the workspace's settings that are numbers."""
    numbers = {key: _number(value) for key, value in limits.items()}
    return checked(WorkspaceSettings, {"data_dir": data_dir, "trust": trust, **numbers}).workspace_on(store, Opened())


def store_at(location: str | os.PathLike[str] | None, mlflow_experiment: Any) -> Store:
    return open_store(location, checked(WorkspaceSettings, {"mlflow_experiment": mlflow_experiment}).mlflow_experiment)


def store_or_memory(location: str | os.PathLike[str] | None, mlflow_experiment: Any) -> Store:
    if location is not None:
        return store_at(location, mlflow_experiment)
    if mlflow_experiment is not None:
        raise HarnessError("mlflow_experiment says where in a store runs are written. Pass store too.")
    return MemoryStore()


def protocol_settings(samples: Any, repeats: Any, seed: Any) -> dict[str, Any]:
    return {"samples": _number(samples), "repeats": _number(repeats), "seed": _number(seed)}


def model_request(
    model: Any, store: Store, *, name: str | None, settings: Mapping[str, Any] | None, tags: Any, defence: Any
) -> ModelRequest:
    """`model` is an object, a saved model's path or URI, or a stored model's name."""
    require_no_secrets(with_builtin_types({"name": name, "tags": tags, "model": settings, "defence": defence}))
    labels = checked(ModelLabels, {"name": name or None, "tags": tags or {}})
    source: SavedModel | ModelObject
    if not isinstance(model, str | os.PathLike):
        source = ModelObject(model=model, interface=checked(Interface, settings or {}, "model."))
    elif is_saved_model(os.fspath(model), store):
        source = checked(SavedModel, saved_model_settings(os.fspath(model), settings or {}), "model.")
    elif not store.persistent:
        raise HarnessError(f"There is no file {model}. If it is a stored model's name, pass its store.")
    elif name not in (None, model) or settings or defence is not None:
        raise HarnessError(
            f"{model} is stored with its name, settings and defence. Leave those arguments out, or pass the model "
            "itself."
        )
    else:
        return ModelRequest(name=os.fspath(model), tags=labels.tags)
    return ModelRequest(
        name=labels.name, source=source, defence=defence_from_python(with_builtin_types(defence)), tags=labels.tags
    )


def spec_for(models: Sequence[ModelRequest], x: Any, y: Any, data_settings: Mapping[str, Any] | None) -> Spec:
    """For the first of these models, on data that suits them all. The attack comes later, as it needs the domain."""
    if x is None and any(model.source for model in models):
        raise HarnessError("There is no data to evaluate on. Pass x and y, a DataLoader, or a name such as 'mnist'.")
    data, data_object = _data(x, y, data_settings)
    for model in models:
        if data and data.is_own and isinstance(model.source, ModelObject):
            data = with_model_classes(data, model.source.model)
    return Spec(model=models[0], data=data, data_object=data_object)


def _data(x: Any, y: Any, settings: Mapping[str, Any] | None) -> tuple[DataSource | None, DataObject | None]:
    """`x` is samples, a dataset's name or path, or None for the data that a stored model came with."""
    settings = settings or {}
    if x is None:
        if y is not None or settings:
            raise HarnessError("Labels or data_settings were given without the samples. Pass those as x.")
        return None, None
    if not isinstance(x, str | os.PathLike):
        return _own_source(x, {**settings, "name": MEMORY}), DataObject(x=x, y=y)
    if y is not None:
        raise HarnessError(f"{x} brings its own labels. Leave y out, or name their file in data_settings['labels'].")
    names = [name for name in dataset_files() if name not in (FILE, *DOMAINS)]
    if x in names:
        if unused := settings.keys() - {"corruption", "published"}:
            raise HarnessError(f"dataset.{min(unused)} is for your own data, and {x} is a named dataset. Leave it out.")
        return checked(DataSource, {**settings, "name": x}, "dataset.").anchored(), None
    if not os.path.exists(Path(x).expanduser()):  # noqa: PTH110 (never raises)
        raise HarnessError(f"There is no dataset or file {x}. {suggest(os.fspath(x), names)}")
    source = _own_source(x, {**settings, "name": FILE, "path": x})
    return source.model_copy(update={"name": source.own_option}).anchored(), None


def _own_source(x: Any, settings: Mapping[str, Any]) -> DataSource:
    domain = next((domain for domain in DOMAINS.values() if domain.recognises(x, settings)), DEFAULT_DOMAIN)
    return checked(DataSource, {"domain": domain.name, **settings}, "dataset.")


def under_attack(spec: Spec, attack: AttackSpec, protocol: AskedProtocol) -> Spec:
    kind = attack.name if attack.function is None else None
    return spec.model_copy(update={"attack": attack, "protocol": protocol.for_attack(kind)})


def attack_spec(attack: Any, eps: Any, settings: Mapping[str, Any] | None, domain: Domain) -> AttackSpec:
    """`attack` is a text such as `pgd:steps=50@0.1`, a user's object, or a list of those for a cascade."""
    if isinstance(attack, str):
        spec = AttackSpec.parse(attack)
    elif isinstance(attack, Sequence):
        spec = AttackSpec(name="cascade", settings={"stages": list(attack)})
    else:
        spec = AttackSpec(name=getattr(attack, "__name__", type(attack).__name__), function=attack)
    given = dict(settings or {})
    request = {key: _setting(key, given.pop(key)) for key in REQUEST_KEYS if key in given}
    request["eps"] = _budget(spec, eps, request.get("eps"))
    threat = {}
    if attack_class := built_in_type(spec, domain):
        given = leaves({key: _setting(key, value) for key, value in leaves(given).items()})
        lacking = [key for key in ("norm", "targeted") if key in given and key not in attack_class.model_fields]
        threat = {key: given.pop(key) for key in lacking}
        given = nested(leaves(spec.settings) | given)
    else:
        given = spec.settings | given
    budget = checked(AttackSpec, {"name": spec.name, **request}, "attack.")
    return budget.model_copy(update={"settings": given, "threat": threat, "function": spec.function})


def _budget(parsed: AttackSpec, eps: Any, in_settings: Any) -> Any:
    """The one after an @, else `eps`, else the one in the attack's settings."""
    if parsed.eps is not None and eps is not None:
        raise HarnessError(f"The budget of {parsed.name} is given twice, as {parsed.eps} and {eps}. Give one.")
    budget = with_builtin_types(eps) if parsed.eps is None else parsed.eps
    if budget is None:
        return in_settings
    if in_settings is not None and not same_value(str(budget), str(in_settings)):
        logger.warning(f"{parsed.name} runs at {budget}, and not at the eps of attack_settings, {in_settings}.")
    return budget


def _setting(key: str, value: Any) -> Any:
    """A built-in attack takes its settings as a command line would, so "20" is a number."""
    value = plain(value)
    return read_setting(key, value) if isinstance(value, str) else value


def _number(value: Any) -> Any:
    return _setting("", value)


def plain(value: Any) -> Any:
    """NumPy's and torch's numbers as Python's. A float32 is taken as it prints, so that its 0.1 is the usual 0.1."""
    if isinstance(value, np.floating):
        return float(str(value))
    if _is_sequence(value) or (isinstance(value, np.ndarray) and value.ndim):
        return [plain(item) for item in value]
    return with_builtin_types(value)


def listed(value: Any) -> list[Any]:
    """One value stands for a list of one."""
    return list(value) if _is_sequence(value) else [value]


def with_builtin_types(value: Any) -> Any:
    """Paths as text, and arrays and the containers of a Hydra config as lists and dictionaries."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: with_builtin_types(item) for key, item in value.items()}
    if _is_sequence(value):
        return [with_builtin_types(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
