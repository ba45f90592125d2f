"""A user's defence: identifying its code and state, loading it with consent, and checking it."""

import inspect
import os
import re
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.core.model_spec import UserDefence
from harness.core.origin import UNHASHABLE
from harness.domains.defences import CheckedDefence, as_step, check_defence
from harness.domains.registry import domain_on
from harness.models.classifier import TILE
from harness.models.failures import cause_of
from harness.models.identity.object_hash import Hashes, Unhashable, files_read, hashes_of
from harness.models.identity.user_code import importing_from, module_file, named_object, source_files, source_hash
from harness.models.loaders.torch_modules import frozen
from harness.models.network import untrusted
from harness.models.seeding import seeded
from harness.protocol.order import sample_order
from harness.runner.models.consent import has_consent, remember_consent
from harness.runner.models.loading import samples_of
from harness.runner.workspace import Workspace

MAX_NAME_LENGTH = 40
# Of texts or rows, among which a defence may change only a few.
SAMPLES_TRIED = 256
CPU = torch.device("cpu")


def from_object(function: Callable[..., Any]) -> UserDefence:
    named = function.func if isinstance(function, partial) else function
    name = re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))
    hashes = _hashes(function)
    user = UserDefence(name=name[:MAX_NAME_LENGTH], state_hash=hashes.whole, packages_hash=hashes.packages)
    user._function = function
    return user


def from_target(target: str, arguments: dict[str, Any], config_folder: str | os.PathLike[str] | None) -> UserDefence:
    """Build the defence that a config names, since its state is part of its identity."""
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
        function = _function_of(workspace, user)
        step = as_step(function, user.name, domain_on(dataset))
        batch = samples_of(dataset).batch
        try:
            with seeded(0, CPU), torch.no_grad():
                files = files_read(lambda: step(batch))
        except Unhashable:
            return function, _unique_hash()
        return function, digest(files) if files else None

    return workspace.session.defences.once(user.hash, load)


def present_reads_hash(workspace: Workspace, user: UserDefence, dataset: Dataset) -> str | None:
    """Hash the files that the defence reads as it runs. One that comes from a store is not loaded for this."""
    is_stored = user._function is None and not user._named_by_user
    return user.reads_hash if is_stored else _loaded(workspace, user, dataset)[1]


def checked(workspace: Workspace, user: UserDefence, dataset: Dataset, device: torch.device) -> CheckedDefence:
    """Load the defence and try it on the data, once in a session."""
    function, reads_hash = _loaded(workspace, user, dataset)
    if reads_hash != user.reads_hash:
        raise HarnessError(
            f"A file that the defence {user.name} reads has changed, or it asks another process. Restore the file, or "
            "evaluate the present defence under another name."
        )

    def check() -> CheckedDefence:
        domain = domain_on(dataset)
        if user.target and isinstance(function, nn.Module):
            frozen(function, str(device))
        ids = sample_order(len(dataset.test), 0)[: TILE if domain.continuous else SAMPLES_TRIED]
        step = as_step(function, user.name, domain)
        return check_defence(step, user.name, domain, domain.batch(dataset.test, ids, device))

    return workspace.session.checked_defences.once((user.hash, dataset.name, device), check)
