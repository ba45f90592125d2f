"""Defences as users give them: built in, as a Python object, or by `_target_` in a config."""

import inspect
import os
import re
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from pydantic import ValidationError
from torch import nn

from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, invalid_setting, suggest
from harness.core.hashing import digest
from harness.core.model_spec import Defence, UserDefence
from harness.core.origin import UNHASHABLE
from harness.core.paths import CONF
from harness.core.user_code import importing_from, module_file, named_object, source_files, source_hash
from harness.domains.registry import domain_on
from harness.domains.settings import DefenceSettings
from harness.models.classifier import Classifier
from harness.models.defences import CheckedDefence, as_step, check_defence
from harness.models.failures import cause_of
from harness.models.loaders.torch_modules import frozen
from harness.models.network import untrusted
from harness.models.object_hash import Hashes, Unhashable, files_read, hashes_of
from harness.models.seeding import seeded
from harness.runner.models.consent import has_consent, remember_consent
from harness.runner.models.loading import samples_of
from harness.runner.workspace import Workspace

TARGET = "_target_"
STEPS = DefenceSettings.model_fields.keys() - {"user"}
UNHASHABLE_NOTE = "the state of its defence cannot be hashed, so no other command reuses its results"
MAX_NAME_LENGTH = 40
CPU = torch.device("cpu")


def defence_from_python(value: Any) -> Defence:
    """Return the defence for a function, a torch module, a built-in's name, the keys of `defence.*`, or None."""
    if value is None:
        return Defence()
    if isinstance(value, Defence):
        return value
    if isinstance(value, str):
        files = {file.stem: file for file in (CONF / "defence").glob("*.yaml")}
        if value not in files:
            raise HarnessError(f"There is no defence {value}. {suggest(value, files)}")
        value = yaml.safe_load(files[value].read_bytes())
    if isinstance(value, Mapping):
        return defence_from_config(value, None)
    if inspect.isclass(value):
        raise HarnessError(f"The defence is the class {value.__name__}. Give an instance: {value.__name__}(...).")
    if not callable(value):
        raise HarnessError(
            f"The defence is a {type(value).__name__}. Give a function or torch module from a batch to a batch, the "
            "name of a built-in defence, or a mapping of its settings."
        )
    named = value.func if isinstance(value, partial) else value
    name = re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))
    hashes = _hashes(value)
    user = UserDefence(name=name[:MAX_NAME_LENGTH], state_hash=hashes.whole, packages_hash=hashes.packages)
    user._function = value
    return Defence(user=user)


def defence_from_config(settings: Mapping[str, Any], folder: str | os.PathLike[str] | None) -> Defence:
    """Return the defence for the keys of `defence.*`. A user's is built here, since its state is part of its identity.

    The module of `_target_` is looked for in the config `folder`, the current folder, and then the installed packages.
    """
    # Every config has the keys of the built-in steps, as null.
    given = {key: value for key, value in settings.items() if value is not None or key not in STEPS}
    try:
        if TARGET in given:
            target = str(given.pop(TARGET))
            return Defence(user=_from_target(target, given, folder))
        unknown = [str(key) for key in given if key not in STEPS]
        if unknown:
            raise HarnessError(f"There is no setting defence.{unknown[0]}. {suggest(unknown[0], STEPS)}")
        return DefenceSettings(**given)
    except ValidationError as error:
        raise invalid_setting(error, "defence.") from error


def identified_defence(workspace: Workspace, defence: Defence, dataset: Dataset) -> Defence:
    """Add the hash of the files that a user's defence reads as it runs on `dataset`.

    One that comes from a store has that hash already, and is not loaded before it is needed.
    """
    user = defence.user
    if not user or (user._function is None and not user._named_by_user):
        return defence
    _, reads_hash = _loaded(workspace, user, dataset)
    return defence.with_reads_hash(reads_hash)


def with_defence(workspace: Workspace, model: Classifier, defence: Defence, dataset: Dataset) -> Classifier:
    """Return the model behind its defence, for the samples of `dataset`."""
    if defence == Defence():
        return model
    require_defendable(dataset)
    if defence.user:
        return _checked(workspace, defence.user, dataset, model.device).before(model)
    return domain_on(dataset).adapter.defended(model, defence)


def require_defendable(dataset: Dataset) -> None:
    domain = domain_on(dataset)
    if not domain.continuous:
        raise HarnessError(f"defence does not work on {domain.name}s. Make any preprocessing a part of your model.")


def defended_behaviour(
    workspace: Workspace, behaviour: Behaviour, defence: Defence, dataset: Dataset, device: torch.device
) -> Behaviour:
    """The behaviour of a model on `device`, once the defence is in front of it."""
    user = defence.user
    if not user:
        return behaviour.model_copy(update={"random": behaviour.random or defence.random})
    checked = _checked(workspace, user, dataset, device)
    notes = behaviour.notes + checked.notes
    if any(str(part).startswith(UNHASHABLE) for part in (user.state_hash, user.reads_hash)):
        notes += (UNHASHABLE_NOTE,)
    return behaviour.model_copy(update={"random": behaviour.random or checked.random, "notes": notes})


def _from_target(target: str, arguments: dict[str, Any], config_folder: str | os.PathLike[str] | None) -> UserDefence:
    module, _, member = target.rpartition(".")
    if not module:
        raise HarnessError(f"Cannot read the defence's _target_: {target}. Write MODULE.FUNCTION or MODULE.CLASS.")
    folders = [Path(config_folder).absolute(), Path.cwd()] if config_folder else [Path.cwd()]
    folder = next((str(folder) for folder in folders if module_file(folder, module)), None)
    user = UserDefence(
        name=member[:MAX_NAME_LENGTH],
        state_hash="",
        target=target,
        arguments=arguments,
        folder=folder,
        code_hash=_source_hash(target, folder),
    )
    hashes = _hashes(_build(user))
    user = user.model_copy(update={"state_hash": hashes.whole, "packages_hash": hashes.packages})
    user._named_by_user = True
    remember_consent(*_code_of(user))
    return user


def _code_of(user: UserDefence) -> tuple[object, ...]:
    """Return all that decides which code runs when the defence is built."""
    return user.target, user.arguments, user.folder, user.code_hash


def _source_hash(target: str, folder: str | None) -> str | None:
    """Hash the target's source files. An installed package has no such hash."""
    module, _, member = target.rpartition(".")
    return source_hash(member, source_files(Path(folder), module)) if folder else None


def _hashes(function: Any) -> Hashes:
    try:
        return hashes_of(function)
    except Unhashable:
        return Hashes(_unique_hash(), None)


def _unique_hash() -> str:
    return f"{UNHASHABLE}-{uuid.uuid4().hex}"


def _build(user: UserDefence) -> Callable[..., Any]:
    module, _, member = str(user.target).rpartition(".")
    try:
        with importing_from([Path(user.folder)] if user.folder else []), seeded(0, CPU):
            found = named_object(module, member)
            if inspect.isclass(found) or _is_factory(found, user.arguments):
                function = found(**user.arguments)
            else:
                function = partial(found, **user.arguments) if user.arguments else found
        if not callable(function):
            raise TypeError(f"it gives a {type(function).__name__}, which cannot be called")
        return function
    except HarnessError:
        raise
    except (Exception, SystemExit) as error:
        raise HarnessError(
            f"Cannot load the defence {user.target}: {cause_of(error)}. _target_ names a function (batch, ...) or a "
            "class, in a module in the config folder or the current one. The other keys are its arguments."
        ) from error


def _is_factory(found: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether it is a function that has no place for a batch, and so builds the defence."""
    if not inspect.isfunction(found):
        return False
    signature = inspect.signature(found)
    try:
        signature.bind("batch", **arguments)
    except TypeError as error:
        try:
            signature.bind(**arguments)
        except TypeError:
            raise error from None
        return True
    return False


def _function_of(workspace: Workspace, user: UserDefence) -> Callable[..., Any]:
    if user._function is not None:
        return user._function
    if not user.target:
        raise HarnessError(
            f"The defence {user.name} was handed over in Python, so the store has its outcomes but no copy of it. "
            "Call harness.evaluate with it again for what is missing."
        )
    if not (user._named_by_user or workspace.trust or has_consent(*_code_of(user))):
        raise untrusted(f"The defence {user.target} is Python code that another user or machine has stored")
    fix = "Restore it, or evaluate the present defence as a new model."
    if user.folder and not module_file(Path(user.folder), user.target.rpartition(".")[0]):
        raise HarnessError(f"The file of the defence {user.target} is no longer in {user.folder}. {fix}")
    if _source_hash(user.target, user.folder) != user.code_hash:
        raise HarnessError(f"The code of the defence {user.target} in {user.folder} has changed. {fix}")
    if user.state_hash.startswith(UNHASHABLE):
        if not user._named_by_user:
            raise HarnessError(
                f"The state of the defence {user.target} cannot be hashed, so nothing shows that it is still the one "
                "that was stored. Evaluate it from its config, as a new model."
            )
        return _build(user)
    function = _build(user)
    hashes = _hashes(function)
    if hashes.whole != user.state_hash or user.packages_hash not in (None, hashes.packages):
        raise HarnessError(
            f"{user.target} no longer builds the same defence: something that it reads has changed, or the version of "
            f"Python or of a package. {fix}"
        )
    return function


def _loaded(workspace: Workspace, user: UserDefence, dataset: Dataset) -> tuple[Callable[..., Any], str | None]:
    """Return the defence's function, and the hash of the files that it reads.

    The session keeps both, which is how a defence from Python reaches the stored model that has it.
    """

    def load() -> tuple[Callable[..., Any], str | None]:
        require_defendable(dataset)
        function = _function_of(workspace, user)
        step = as_step(function, user.name, domain_on(dataset).adapter)
        batch = samples_of(dataset).batch
        try:
            with seeded(0, CPU), torch.no_grad():
                files = files_read(lambda: step(batch))
        except Unhashable:
            return function, _unique_hash()
        return function, digest(files) if files else None

    return workspace.session.defences.once(user.hash, load)


def _checked(workspace: Workspace, user: UserDefence, dataset: Dataset, device: torch.device) -> CheckedDefence:
    function, reads_hash = _loaded(workspace, user, dataset)
    if reads_hash != user.reads_hash:
        raise HarnessError(
            f"A file that the defence {user.name} reads has changed, or it asks another process. Restore the file, or "
            "evaluate the present defence under another name."
        )

    def check() -> CheckedDefence:
        adapter = domain_on(dataset).adapter
        if user.target and isinstance(function, nn.Module):
            frozen(function, str(device))
        step = as_step(function, user.name, adapter)
        return check_defence(step, user.name, adapter, samples_of(dataset).batch.to(device))

    return workspace.session.checked_defences.once((user.hash, dataset.name, device), check)
