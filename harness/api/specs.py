"""From Python's models, data and attacks to specs."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.api.arguments import HUB, as_typed, checked, is_stored_name, with_builtin_types
from harness.core.errors import HarnessError, suggest
from harness.core.fields import leaves, nested, same_value
from harness.core.origin import SERVED, SavedModel
from harness.core.serving import is_url
from harness.core.source import FILE, MEMORY, DataSource
from harness.core.specs import (
    REQUEST_KEYS,
    AskedProtocol,
    AttackSpec,
    DataObject,
    ModelObject,
    ModelRequest,
    Spec,
    dataset_files,
)
from harness.domains.registry import DOMAINS, domain_for_data
from harness.domains.settings import DataSettings, ModelSettings, SavedModelSettings
from harness.protocol.domain import Domain
from harness.protocol.registry import usual_repeats
from harness.runner.job import built_in_type
from harness.runner.models.defences import defence_from_python
from harness.runner.models.loading import with_model_classes
from harness.runner.workspace import ModelLabels
from harness.store.base import Store
from harness.store.secret_settings import require_no_secrets

logger = logging.getLogger(__name__)


def model_request(
    model: Any, store: Store, *, name: str | None, settings: Mapping[str, Any] | None, tags: Any, defence: Any
) -> ModelRequest:
    """Return the request for an object, a saved model's path or URI, or a stored model's name."""
    require_no_secrets(with_builtin_types({"name": name, "tags": tags, "model": settings, "defence": defence}))
    labels = checked(ModelLabels, {"name": name or None, "tags": tags or {}})
    source: SavedModel | ModelObject
    if not isinstance(model, str | os.PathLike):
        source = ModelObject(model=model, interface=checked(ModelSettings, settings or {}, "model."))
    elif not is_stored_name(os.fspath(model), store):
        source = checked(SavedModelSettings, _saved_model_settings(os.fspath(model), settings or {}), "model.")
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


def spec_for(
    models: Sequence[ModelRequest], x: Any, y: Any, data_settings: Mapping[str, Any] | None, evade: Any = None
) -> Spec:
    """Return the first model's spec, on data that suits all of them. The attack needs its domain, so it comes later."""
    if x is None and any(model.source for model in models):
        raise HarnessError("There is no data to evaluate on. Pass x and y, a DataLoader, or a name such as 'mnist'.")
    data, data_object = _data(x, y, data_settings)
    for model in models:
        if data and data.is_users and isinstance(model.source, ModelObject):
            data = with_model_classes(data, model.source.model)
    evaded = checked(DataSource, {"name": MEMORY, "evade": [] if evade is None else evade}).evade
    return Spec(model=models[0], data=data, data_object=data_object, evade=evaded)


def _data(x: Any, y: Any, settings: Mapping[str, Any] | None) -> tuple[DataSource | None, DataObject | None]:
    """Read `x`: samples, a dataset's name or path, a command's source, or None for a stored model's own data."""
    settings = settings or {}
    if x is None:
        if y is not None or settings:
            raise HarnessError("Labels or data_settings were given without the samples. Pass those as x.")
        return None, None
    if isinstance(x, DataSource):
        return x, None
    if not isinstance(x, str | os.PathLike):
        return _users_source(x, {**settings, "name": MEMORY}), DataObject(x=x, y=y)
    if y is not None:
        raise HarnessError(f"{x} brings its own labels. Leave y out, or name their file in data_settings['labels'].")
    names = [name for name in dataset_files() if name not in (FILE, *DOMAINS)]
    if x in names:
        if unused := settings.keys() - {"corruption", "published"}:
            raise HarnessError(f"dataset.{min(unused)} is for your own data, and {x} is a named dataset. Leave it out.")
        return checked(DataSettings, {**settings, "name": x}, "dataset.").anchored(), None
    if not os.path.exists(Path(x).expanduser()):  # noqa: PTH110 (never raises)
        raise HarnessError(f"There is no dataset or file {x}. {suggest(os.fspath(x), names)}")
    source = _users_source(x, {**settings, "name": FILE, "path": x})
    return source.model_copy(update={"name": source.user_option}).anchored(), None


def _users_source(x: Any, settings: Mapping[str, Any]) -> DataSource:
    domain = domain_for_data(x, settings)
    return checked(DataSettings, {"domain": domain.name, **settings}, "dataset.")


def under_attack(spec: Spec, attack: AttackSpec, protocol: AskedProtocol) -> Spec:
    kind = attack.name if attack.function is None else None
    return spec.model_copy(update={"attack": attack, "protocol": protocol.completed(usual_repeats(kind))})


def attack_spec(attack: Any, eps: Any, settings: Mapping[str, Any] | None, domain: Domain) -> AttackSpec:
    """Return the spec of a word such as `pgd:steps=50@0.1`, of a user's object, or of a list of those for a cascade."""
    if isinstance(attack, str):
        spec = AttackSpec.parse(attack)
    elif isinstance(attack, Sequence):
        spec = AttackSpec(name="cascade", settings={"stages": list(attack)})
    else:
        spec = AttackSpec(name=getattr(attack, "__name__", type(attack).__name__), function=attack)
    given = dict(settings or {})
    if built_in_type(spec, domain):
        typed = {key: as_typed(value, key) for key, value in leaves(given).items()}
        given = nested(leaves(spec.settings) | leaves(typed))
    else:
        given = spec.settings | given | {key: as_typed(given[key]) for key in REQUEST_KEYS if key in given}
    budget = checked(AttackSpec, {"name": spec.name, "eps": _budget(spec, eps, given.pop("eps", None))}, "attack.").eps
    return spec.model_copy(update={"settings": given, "eps": budget})


def _budget(parsed: AttackSpec, eps: Any, in_settings: Any) -> Any:
    """Return the budget after an @, else `eps`, else the one in the attack's settings."""
    if parsed.eps is not None and eps is not None:
        raise HarnessError(f"The budget of {parsed.name} is given twice, as {parsed.eps} and {eps}. Give one.")
    budget = with_builtin_types(eps) if parsed.eps is None else parsed.eps
    if budget is None:
        return in_settings
    if in_settings is not None and not same_value(str(budget), str(in_settings)):
        logger.warning(f"{parsed.name} runs at {budget}, and not at the eps of attack_settings, {in_settings}.")
    return budget


def _saved_model_settings(path: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of `model.*` for this file. With a factory among the settings, the file holds the weights."""
    if is_url(path):
        return {**settings, "name": SERVED, "url": path}
    if path.startswith(HUB):
        return {**settings, "name": "huggingface", "path": path.removeprefix(HUB)}
    if settings.get("factory"):
        return {**settings, "name": "python", "weights": path}
    return {**settings, "name": "file", "path": path}
