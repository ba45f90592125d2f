"""Defences as users give them, which are built in, their own or a chain, and a model behind its defence."""

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import yaml
from pydantic import ValidationError

from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, invalid_setting, suggest
from harness.core.model_spec import Defence
from harness.core.origin import UNHASHABLE
from harness.core.paths import CONF
from harness.domains.defences import HIDDEN_CAUSE
from harness.domains.registry import domain_on
from harness.domains.settings import DefenceSettings, require_steps_of_domain
from harness.models.classifier import Classifier
from harness.runner.models import user_defences
from harness.runner.workspace import Workspace

TARGET = "_target_"
KEYS = DefenceSettings.model_fields.keys() - {"user"}
UNHASHABLE_NOTE = "the state of its defence cannot be hashed, so no other command reuses its results"
Folder = str | os.PathLike[str] | None


def defence_from_python(value: Any, folder: Folder = None) -> Defence:
    """Return the defence for a function, a module, a built-in's name, the keys of `defence.*`, a list, or None."""
    if value is None:
        return DefenceSettings()
    if isinstance(value, Defence):
        return value
    if isinstance(value, list | tuple):
        return _chained([defence_from_python(link, folder) for link in value])
    if isinstance(value, str):
        files = {file.stem: file for file in (CONF / "defence").glob("*.yaml")}
        if value not in files:
            raise HarnessError(f"There is no built-in defence {value}. {suggest(value, files)}")
        value = yaml.safe_load(files[value].read_bytes())
    if isinstance(value, Mapping):
        return defence_from_config(value, folder)
    if inspect.isclass(value):
        raise HarnessError(f"The defence is the class {value.__name__}. Give an instance: {value.__name__}(...).")
    if not callable(value):
        raise HarnessError(
            f"The defence is a {type(value).__name__}. Give a function or torch module from a batch to a batch, the "
            "name of a built-in defence, a mapping of its settings, or a list of those."
        )
    return DefenceSettings(user=user_defences.from_object(value))


def defence_from_config(settings: Mapping[str, Any], folder: Folder) -> Defence:
    """Return the defence for the keys of `defence.*`.

    The module of `_target_` is looked for in the config `folder`, the current folder, and then the installed packages.
    """
    # Every config has the built-in keys, as null.
    given = {key: value for key, value in settings.items() if value is not None or key not in KEYS}
    try:
        if TARGET in given:
            target = str(given.pop(TARGET))
            return DefenceSettings(user=user_defences.from_target(target, given, folder))
        if unknown := [str(key) for key in given if key not in KEYS]:
            raise HarnessError(f"There is no setting defence.{unknown[0]}. {suggest(unknown[0], KEYS)}")
        chain = given.pop("chain", None)
        flat = DefenceSettings(**given)
    except ValidationError as error:
        raise invalid_setting(error, "defence.") from error
    if chain is None:
        return flat
    if flat.preprocessing:
        key = next(iter(flat.preprocessing))
        raise HarnessError(f"Nothing says where defence.{key} comes in defence.chain. Make it a link of the chain.")
    return _chained([defence_from_python(chain, folder), flat])


def identified_defence(workspace: Workspace, defence: Defence, dataset: Dataset) -> Defence:
    """Add the hashes of the files that the user's defences read as they run on `dataset`."""
    require_steps_of_domain(defence, dataset.source.domain)
    return defence.with_reads_hashes(lambda user: user_defences.present_reads_hash(workspace, user, dataset))


def with_defence(workspace: Workspace, model: Classifier, defence: Defence, dataset: Dataset) -> Classifier:
    """Return the model behind its defence, for the samples of `dataset`."""
    require_steps_of_domain(defence, dataset.source.domain)
    for link in reversed((defence, *defence.chain)):
        if link.user:
            model = user_defences.checked(workspace, link.user, dataset, model.device).before(model)
        elif link.steps:
            model = domain_on(dataset).adapter.defended(model, link)
    return model


def defended_behaviour(
    workspace: Workspace, behaviour: Behaviour, defence: Defence, dataset: Dataset, device: torch.device
) -> Behaviour:
    """Return the behaviour of a model on `device`, once the defence is in front of it."""
    checked = [user_defences.checked(workspace, user, dataset, device) for user in defence.users]
    notes = [
        note if len(checked) == 1 else note.replace("its defence", f"its defence {user.name}", 1)
        for user, found in zip(defence.users, checked, strict=True)
        for note in found.notes
    ]
    if any(str(part).startswith(UNHASHABLE) for user in defence.users for part in (user.state_hash, user.reads_hash)):
        notes.append(UNHASHABLE_NOTE)
    is_random = behaviour.random or defence.random or any(found.random for found in checked)
    behaviour = behaviour.model_copy(update={"random": is_random, "notes": (*behaviour.notes, *notes)})
    if behaviour.access == "gradients" and any(found.hides_model for found in checked):
        return behaviour.model_copy(update={"access": "scores", "black_box_cause": HIDDEN_CAUSE})
    return behaviour


def _chained(defences: Sequence[Defence]) -> Defence:
    """Join defences in one canonical form, so that equal ones share their results however they were written."""
    links: list[DefenceSettings] = []
    # The detector and the scale of the logits have no place among the steps on the inputs.
    around: dict[str, Any] = {}
    for part in (link for defence in defences for link in (defence, *defence.chain)):
        links += [DefenceSettings(user=part.user)] if part.user else []
        links += [DefenceSettings.of({key: value}) for key, value in part.preprocessing.items()]
        for key in part.steps.keys() - part.preprocessing.keys():
            if key in around:
                raise HarnessError(f"The chain of defences has defence.{key} twice. Give it once.")
            around[key] = part.steps[key]
    steps = [step for link in links for step in link.preprocessing.items()]
    flat = DefenceSettings.of(dict(steps) | around)
    if len(steps) == len(links) and steps == list(flat.preprocessing.items()):
        return flat
    return links[0] if len(links) == 1 and not around else DefenceSettings(chain=tuple(links), **around)
