"""From a composed evaluate config to a checked request."""

import pkgutil
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from harness.attacks.base import Attack
from harness.attacks.own import OwnAttack
from harness.attacks.threat import Threat
from harness.cli.arguments import unquote
from harness.cli.composing import Job
from harness.cli.schema import EvaluateConfig
from harness.core.budgets import NORM_NAMES, parse_budget
from harness.core.dataset import Dataset, Shape
from harness.core.errors import HarnessError, Incompatible, invalid_setting
from harness.domains.registry import domain_of
from harness.runner.request import Request


def attack_class(job: Job) -> type[Attack]:
    """`OwnAttack` for anything that is not built in."""
    target = str(job.config.get("attack", {}).get("_target_"))
    if not target.startswith("harness.attacks."):
        return OwnAttack
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise HarnessError(f"There is no attack {target}. Mend the _target_ in your attack's file.") from error


def attack_of(job: Job, config: EvaluateConfig) -> Attack:
    settings = dict(config.attack.model_extra or {})
    name, target = unquote(job.overrides.get("attack", "own")), settings.pop("_target_", None)
    if not isinstance(target, str):
        raise HarnessError(f"The attack {name} names no code. Add _target_: module.function to its file.")
    try:
        if (built_in := attack_class(job)) is OwnAttack:
            folders = [*filter(None, [job.configs.folder]), Path.cwd()]
            attack: Attack = OwnAttack.load(name, target, folders, settings)
        else:
            stopping = {"stop_early": config.attack.stop_early} if "stop_early" in built_in.model_fields else {}
            attack = built_in(**settings | stopping)
    except ValidationError as error:
        raise invalid_setting(error, "attack.") from error
    _require_the_asked_threat_model(job, attack)
    return attack


def request_of(job: Job, config: EvaluateConfig, dataset: Dataset) -> Request:
    attack, typed, budgets = attack_of(job, config), config.attack, config.dataset.budgets
    default: float | None
    if attack.default_budgets:
        # A sweep's attack.eps and attack.curve are distances, and are meant for its attacks.
        (default, usual_curve), asked = attack.default_budgets, typed.eps if job.has_own_budget else None
        curve = typed.curve if job.has_own_budget and typed.curve and typed.curve != "grid" else usual_curve
    else:
        default, asked = budgets.get(attack.label, budgets.get(attack.traits.norm)), typed.eps
    if (budget := default if asked is None else asked) is None:
        example = {"linf": "8/255", "l2": "0.5"}.get(attack.traits.norm, "10")
        raise HarnessError(
            f"Your own data has no default budget for {attack.label}. Give one in {NORM_NAMES[attack.traits.norm]}, "
            f"for pixels in [0, 1], as in attack.eps={example} or {attack.label}@{example}."
        )
    threat = domain_of(dataset.source).threat(attack.traits.norm)
    eps = attack.checked_budget(budget, threat, dataset.shape)
    if not attack.default_budgets:
        curve = tuple(_grid(attack, eps, config, threat, dataset.shape)) if typed.curve == "grid" else typed.curve
    curve = tuple(sorted({attack.checked_budget(each, threat, dataset.shape) for each in curve}))
    return Request(
        attack=attack.for_budgets([eps, *curve]),
        dataset=dataset,
        eps=eps,
        eps_is_default=eps == default,
        curve=curve,
        stop_early=typed.stop_early,
        protocol=config.protocol,
        force=config.force,
        config_dir=str(job.configs.folder) if job.configs.folder else None,
    )


def _grid(attack: Attack, eps: float, config: EvaluateConfig, threat: Threat, shape: Shape) -> Iterator[float]:
    """The dataset's multiples of the budget, as far as the attack can use them."""
    for multiple in config.dataset.grid:
        # Through grey levels, so that 8 × 1/255 is the same budget as 8/255 despite rounding.
        budget = parse_budget(f"{eps * 255 * multiple:.10g}/255")
        try:
            yield attack.checked_budget(budget, threat, shape)
        except HarnessError:
            continue


def _require_the_asked_threat_model(job: Job, attack: Attack) -> None:
    """An attack without these keys would run as if they had not been given, and answer another question."""
    traits, asked = attack.traits, job.unmet
    if not traits.role.is_adversarial:
        return
    if asked.get("attack.norm", traits.norm) != traits.norm:
        raise Incompatible(f"{attack.label} does not work in {asked['attack.norm']}, only in {traits.norm}.")
    if asked.get("attack.targeted", "false").lower() != "false":
        raise Incompatible(f"{attack.label} has no targeted form.")
    limits = [key for key in asked if key not in ("attack.norm", "attack.targeted")]
    if limits and traits.access in ("gradients", "scores"):
        raise Incompatible(f"{attack.label} needs {traits.access}, which an API with {limits[0]} does not give.")
