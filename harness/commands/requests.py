"""From composed evaluate configs to checked requests, leaving out the combinations that make no sense."""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches

from pydantic import ValidationError

from harness.attacks.base import Attack
from harness.attacks.transfer import Transfer
from harness.budgets import NORM_NAMES, UNBUDGETED, parse_budget
from harness.commands.composing import Job
from harness.commands.schema import EvaluateConfig
from harness.comparison.selection import Catalogue
from harness.data.named import open_dataset
from harness.errors import HarnessError, Incompatible, invalid_setting, suggest
from harness.jobs.evaluate import Request
from harness.models.architectures import describe
from harness.store.client import Store
from harness.store.models import all_models, model_named


@dataclass(frozen=True)
class Planned:
    job: Job
    config: EvaluateConfig
    request: Request


def plan(sweep: list[Job]) -> tuple[list[Planned], list[str]]:
    """The jobs to run, and a reason for each kind of job that is skipped."""
    planned: list[Planned] = []
    skipped: dict[str, None] = {}
    unfit: dict[str, Incompatible] = {}
    for job in map(_with_stored_model, sweep):
        config = job.settings(EvaluateConfig)
        dataset = open_dataset(config.dataset.name, config.data_dir)
        try:
            describe(config.model.name, dataset.shape, dataset.classes)
        except Incompatible as error:
            unfit[config.model.name] = error
            skipped[str(error)] = None
            continue
        try:
            request = request_of(config)
            _require_the_asked_threat_model(job, request.attack)
            if not any(config == each.config for each in planned):
                planned += [Planned(job, config, each) for each in with_sources(request, config, Store(config.store))]
        except Incompatible as error:
            skipped[str(error)] = None
    # A model that fits none of the datasets is a mistake, not a gap in a grid.
    for model in unfit.keys() - {each.config.model.name for each in planned}:
        raise unfit[model]
    if not planned:
        raise HarnessError("\n".join(skipped))
    _refuse_one_budget_for_two_norms(planned)
    return planned, list(skipped)


def request_of(config: EvaluateConfig) -> Request:
    settings = dict(config.attack.model_extra or {})
    try:
        attack: Attack = pkgutil.resolve_name(settings.pop("_target_"))(**settings)
    except ValidationError as error:
        raise invalid_setting(error, "attack.") from error
    shape, budgets = open_dataset(config.dataset.name, config.data_dir).shape, config.dataset.budgets
    default = budgets.get(attack.label, budgets[attack.traits.norm])
    eps = attack.checked_budget(default if config.attack.eps is None else config.attack.eps, shape)
    if config.attack.curve == "grid":
        curve = set(_grid(attack, eps, config))
    else:
        curve = {attack.checked_budget(budget, shape) for budget in config.attack.curve}
    return Request(
        attack=attack.for_budgets([eps, *curve]),
        eps=eps,
        eps_is_default=eps == default,
        curve=tuple(sorted(curve)),
        stop_early=config.attack.stop_early,
        protocol=config.protocol,
        force=config.force,
    )


def with_sources(request: Request, config: EvaluateConfig, store: Store) -> list[Request]:
    """A transfer request once per stored model that its source matches; any other as it is."""
    if not isinstance(attack := request.attack, Transfer):
        return [request]
    shape = open_dataset(config.dataset.name).shape
    store.require()
    matches = Catalogue(store, all_models(store), []).matching(attack.source)
    if not (sources := [each for each in matches if open_dataset(each.spec.dataset).shape == shape]):
        raise Incompatible(f"{attack.source} does not take the images of {config.dataset.name}. Choose another source.")
    return [replace(request, attack=attack.model_copy(update={"source": each.name}), source=each) for each in sources]


def _grid(attack: Attack, eps: float, config: EvaluateConfig) -> Iterator[float]:
    """The dataset's multiples of the budget, as far as the attack can use them."""
    for multiple in config.dataset.grid:
        # Through grey levels, so that 8 × 1/255 is the same budget as 8/255 despite rounding.
        budget = parse_budget(f"{eps * 255 * multiple:.10g}/255")
        try:
            yield attack.checked_budget(budget, open_dataset(config.dataset.name).shape)
        except HarnessError:
            continue


def _with_stored_model(job: Job) -> Job:
    """A stored model's name is enough: its recipe fills in whatever the command leaves out."""
    config = job.settings(EvaluateConfig)
    if config.name is None:
        return job
    store = Store(config.store)
    if model := model_named(store, config.name):
        return job.with_defaults(model.spec.overrides())
    if not job.overrides.keys() & config.spec.flat().keys():
        names = [model.name for model in all_models(store)]
        if get_close_matches(config.name, names, cutoff=0.85):
            raise HarnessError(
                f"There is no model {config.name}. {suggest(config.name, names)} "
                "To train a new one under this name, add what it is, such as seed=0."
            )
    return job


def _require_the_asked_threat_model(job: Job, attack: Attack) -> None:
    """An attack without these keys would run as if they had not been given, and answer another question."""
    traits, asked = attack.traits, job.unmet
    if asked.get("attack.norm", traits.norm) != traits.norm:
        raise Incompatible(f"{attack.label} does not work in {asked['attack.norm']}, only in {traits.norm}.")
    if asked.get("attack.targeted", "false").lower() != "false":
        raise Incompatible(f"{attack.label} has no targeted form.")
    limits = [key for key in asked if key not in ("attack.norm", "attack.targeted")]
    if limits and traits.access in ("gradients", "scores"):
        raise Incompatible(f"{attack.label} needs {traits.access}, which an API with {limits[0]} does not give.")


def _refuse_one_budget_for_two_norms(planned: list[Planned]) -> None:
    def shares(each: Planned, key: str) -> bool:
        typed = each.config.attack
        if key == "attack.curve":
            return typed.curve != "grid" and any(0 < budget < UNBUDGETED for budget in typed.curve)
        return not each.job.has_own_budget and 0 < (typed.eps or 0) < UNBUDGETED

    for key in ("attack.eps", "attack.curve"):
        sharing = (each for each in planned if key in each.job.overrides and shares(each, key))
        if len(norms := {NORM_NAMES[each.request.attack.traits.norm] for each in sharing}) > 1:
            raise HarnessError(
                f"One {key} cannot serve attacks in different norms ({', '.join(sorted(norms))}). Give each "
                "its own budget, as in attack=fgsm@0.1,boundary@2, or run one command per norm."
            )
