"""The built-in attacks. Each is one class, which the one line of `conf/attack/KIND.yaml` names.

Nothing here imports an attack or torch.
"""

import importlib.metadata
from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml

from harness.core.errors import HarnessError
from harness.core.fields import as_list
from harness.core.paths import CONF
from harness.core.specs import AttackSpec, Protocol
from harness.protocol.declaration import Declaration, declaration_of
from harness.protocol.domain import Domain
from harness.protocol.threat import ContinuousThreat

TARGET = "_target_"
DOMAINS_PACKAGE = "harness.domains."
BUILT_IN_PACKAGES = ("harness.attacks.", DOMAINS_PACKAGE)
USER_CLASS = "harness.attacks.wrappers.user.UserAttack"
# Stores know a user's attack by this kind and this target, so neither can change.
USER_KIND = "own"
USER_TARGET = "harness.attacks.own.OwnAttack"


@cache
def registered() -> dict[str, list[str]]:
    """Return the paths of each kind's classes. A kind has one class, or one for each domain."""
    files = sorted((CONF / "attack").glob("*.yaml"))
    return {file.stem: as_list(yaml.safe_load(file.read_bytes())[TARGET]) for file in files}


def class_path(kind: str, domain: Domain) -> str | None:
    """Return the path of the class that is the attack `kind` on this domain, if there is one."""
    return next((path for path in registered().get(kind, ()) if _works_on(path, domain)), None)


def attack_names(domain: Domain) -> list[str]:
    return [kind for kind in registered() if class_path(kind, domain)]


def kind_of_target(target: str) -> str | None:
    """Return the built-in kind that the `_target_` of a config file means, or None if it names a user's code."""
    if not target.startswith(BUILT_IN_PACKAGES):
        return None
    for kind, paths in registered().items():
        # Stored configs hold the modules of their own release, so the class alone counts.
        if target.rpartition(".")[2] in (path.rpartition(".")[2] for path in paths):
            return kind
    raise HarnessError(
        f"There is no attack {target}. Fix the _target_ in your attack's file, or to build on a built-in attack, "
        "write in its place: defaults: [NAME, _self_]"
    )


def default_config(kind: str) -> dict[str, Any]:
    """Return the keys of `attack.*`. A key on which the domains differ is None, which leaves its value to each."""
    configs = [defaults_of(declaration_of(path)) for path in registered()[kind]]
    values = {key: [config.get(key) for config in configs] for config in configs for key in config}
    return {key: each[0] if each.count(each[0]) == len(each) else None for key, each in values.items()}


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a composed `attack` section with the keys that it leaves to a built-in class."""
    target = next(iter(as_list(config.get(TARGET))), None)
    kind = kind_of_target(str(target))
    return {TARGET: target, **default_config(kind), **config} | {TARGET: target} if kind else dict(config)


def usual_repeats(kind: str | None) -> int:
    """Return the repeats of an attack for which none are asked. None stands for a user's attack."""
    paths = registered().get(kind or USER_KIND)
    return 1 if paths and declaration_of(paths[0]).restarts_itself else Protocol().repeats


def lends_examples(kind: str) -> bool:
    """Return `Attack.lends_examples` of a built-in attack."""
    return declaration_of(registered()[kind][0]).lends_examples


def present_version(kind: str, settings: Mapping[str, Any], target: str = "") -> str | None:
    """Return the version that this attack would have now, or None for an unknown kind.

    Where each domain has a class of that kind, the name of the class in `target` chooses one.
    """
    paths = [USER_CLASS] if kind == USER_KIND else registered().get(kind)
    if not paths:
        return None
    path = next((path for path in paths if path.rpartition(".")[2] == target.rpartition(".")[2]), paths[0])
    return version_of(declaration_of(path), settings)


def version_of(attack: Any, settings: Mapping[str, Any]) -> str:
    """Return the part of a recorded version that our code and a wrapped library decide.

    A record adds `+` and a hash where something else decides the outcomes too: a user's code, a source model,
    corrupted samples, or the settings of a cascade's stages.

    Args:
        attack: An `Attack`, or its `Declaration`.
        settings: The attack's settings, as a record holds them.
    """
    later = (revisions.get(settings.get(key), 0) for key, revisions in attack.later_revisions.items())
    revision = max([attack.revision, *later])
    if attack.kind == "cascade":
        return f"{revision}({','.join(_stage_version(stage) for stage in settings['stages'])})"
    return f"{revision}+{attack.library}{_installed(attack.library)}" if attack.library else str(revision)


def domain_of_class(path: str) -> str | None:
    """Return the domain whose package holds the class, if any."""
    return path.removeprefix(DOMAINS_PACKAGE).partition(".")[0] if path.startswith(DOMAINS_PACKAGE) else None


def defaults_of(declared: Declaration) -> dict[str, Any]:
    """Return the keys of `attack.*` that the class takes, as a config holds them."""
    defaults = {key: AttackSpec.model_fields[key].default for key in declared.request_keys} | declared.defaults
    return {key: list(value) if isinstance(value, tuple) else value for key, value in defaults.items()}


def _works_on(path: str, domain: Domain) -> bool:
    if name := domain_of_class(path):
        return name == domain.name
    return isinstance(domain.threat("linf"), ContinuousThreat) or declaration_of(path).takes_any_samples


def _stage_version(text: str) -> str:
    if text.startswith(f"{USER_KIND}."):
        # The hash in the cascade's record covers it.
        return USER_KIND
    stage = AttackSpec.parse(text)
    return present_version(stage.name, stage.settings) or "unknown"


@cache
def _installed(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        # Results can be compared without the extra that computed them.
        return "absent"
