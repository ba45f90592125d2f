"""From composed jobs to checked ones. Whatever can be found wrong without doing the work is found here."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property

from harness.analysis.selection import Catalogue
from harness.attacks.certify import Certify
from harness.attacks.transfer import Transfer
from harness.attacks.unchanged import Clean, OutOfDistribution
from harness.cli.arguments import parse_arguments
from harness.cli.composing import Job
from harness.cli.requests import attack_class, request_of
from harness.cli.schema import EvaluateConfig, TrainConfig
from harness.core.budgets import NORM_NAMES, UNBUDGETED, format_budget
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, Incompatible, suggest
from harness.core.model_spec import ModelSpec
from harness.core.source import FILE, MEMORY
from harness.domains.image.attacks.corruption import Corruption
from harness.domains.image.corruptions import KINDS
from harness.runner.models import RequestedModel, require_same_model, stored_model
from harness.runner.own import locate, needs_fourth_channel, saved_network
from harness.runner.request import Request
from harness.runner.workspace import Workspace
from harness.store.models import StoredModel, all_models, model_named, model_trained_as
from harness.training.architectures import describe
from harness.training.frameworks import load_framework

TRAINING_KEYS = ("recipe", "init", "train.")
MODEL_KEYS = ("framework", "model", "seed", *TRAINING_KEYS)
Workspaces = Callable[[TrainConfig], Workspace]


@dataclass(frozen=True)
class Planned:
    job: Job
    config: TrainConfig
    workspace: Workspace
    # The stored model that the command calls by its name, and so need not describe.
    named: StoredModel | None
    # None for `harness train`.
    request: Request | None

    @cached_property
    def wanted(self) -> RequestedModel:
        """For a user's own model this reads its files, so it is left until the job runs."""
        config, workspace = self.config, self.workspace
        dataset = workspace.dataset(config.dataset.source.clean)
        if self.named:
            return RequestedModel(self.named.name, self.named.spec, dataset, config.tags)
        if config.model.is_own:
            own = locate(workspace, config.model, dataset)
            if "framework" in self.job.overrides and config.framework.name != own.framework:
                raise Incompatible(f"{own.bundle.stem} is a {own.framework} model. Leave framework out.")
            return RequestedModel.of_own(own, config.name, config.defence, dataset, config.tags)
        spec = _spec_on(config, dataset)
        return RequestedModel(config.name or spec.default_name(config.recipe), spec, dataset, config.tags)

    def in_sweep(self, label: str) -> "Planned":
        return replace(self, workspace=replace(self.workspace, sweep=label))

    @property
    def model_key(self) -> str:
        """The same for jobs that need the same model."""
        return self.config.model_dump_json(include=set(TrainConfig.model_fields))

    @property
    def is_own(self) -> bool:
        return self.config.model.is_own and not self.named

    @property
    def model_title(self) -> str:
        if not self.is_own or "wanted" in vars(self):
            return self.wanted.name
        model = self.config.model
        return self.config.name or str(model.path or model.weights or model.factory)

    @property
    def title(self) -> str:
        if not self.request:
            return self.model_title
        return f"{self.model_title} {self.request.attack.label}@{format_budget(self.request.eps)}"


def plan(sweep: Sequence[Job], workspaces: Workspaces) -> tuple[list[Planned], list[str]]:
    """The jobs to run, and a reason for each one that makes no sense."""
    planned: dict[str, Planned] = {}
    skipped: list[str] = []
    unfit: dict[str, Incompatible] = {}
    if all(map(_has_budgets_of_its_own, sweep)):
        sweep = [replace(job, has_own_budget=True) for job in sweep]
    for job in sweep:
        try:
            for each in (prepared(one, workspaces) for one in _expanded(job, workspaces)):
                if not (each.is_own or each.named):
                    try:
                        dataset = each.workspace.dataset(each.config.dataset.source.clean)
                        describe(each.config.model.name, dataset.shape, dataset.classes)
                    except Incompatible as error:
                        unfit[each.config.model.name] = error
                        raise
                # A sweep's seeds and recipes leave a user's own model as it is.
                ignored = {"seed", "init", "recipe", "train"} if each.is_own else set()
                planned.setdefault(each.config.model_dump_json(exclude=ignored), each)
        except Incompatible as error:
            skipped.append(str(error))
    # A model that fits none of the datasets is a mistake, not a gap in a grid.
    for model in unfit.keys() - {each.config.model.name for each in planned.values()}:
        raise unfit[model]
    if not planned:
        raise HarnessError("\n".join(dict.fromkeys(skipped)))
    _check(list(planned.values()))
    return list(planned.values()), skipped


def prepared(job: Job, workspaces: Workspaces) -> Planned:
    schema = EvaluateConfig if job.configs.command == "evaluate" else TrainConfig
    workspace = workspaces(config := job.settings(schema))
    if named := _named_model(job, config, workspace):
        if named.data.name == MEMORY and "dataset" not in job.overrides:
            workspace.dataset(named.data)
        data = parse_arguments(named.data.arguments() if "dataset" not in job.overrides else ()).overrides
        describes_it = any(key.startswith(MODEL_KEYS) for key in job.overrides) or schema is TrainConfig
        job = job.with_defaults(named.spec.overrides() | {each.key: each.values[0] for each in data})
        config = job.settings(schema)
        # Its name and a dataset, with nothing else, evaluate it on that dataset.
        spec = config.trained_spec(named.spec.dataset, named.spec.train_data)
        if describes_it and not named.spec.origin:
            spec = _spec_on(config, workspace.dataset(config.dataset.source.clean))
        require_same_model(
            named.name,
            named.spec,
            named.spec.model_copy(update={"defence": config.defence}) if named.spec.origin else spec,
        )
    if _needs_fourth_channel(config, workspace, named):
        job = job.with_defaults({"dataset.channels": "4"})
        config = job.settings(schema)
    if not isinstance(config, EvaluateConfig):
        return Planned(job, config, workspace, named, None)
    request = request_of(job, config, workspace.dataset(config.dataset.source))
    if isinstance(request.attack, Transfer):
        source = model_named(workspace.store, request.attack.source)
        if source is None or (not source.spec.origin and source.behaviour.shape != request.dataset.shape):
            raise Incompatible(
                f"{request.attack.source} is no model for the images of {request.dataset.name}. Choose another source."
            )
        request = replace(request, source=source)
    return Planned(job, config, workspace, named, request)


def _needs_fourth_channel(config: TrainConfig, workspace: Workspace, named: StoredModel | None) -> bool:
    if config.dataset.name != FILE or not (dataset := workspace.dataset(config.dataset.source.clean)).dropped_alpha:
        return False
    if named:
        return named.behaviour.shape[0] == 4
    model = config.model
    return model.is_own and needs_fourth_channel(saved_network(workspace, model), model.interface, dataset)


def _spec_on(config: TrainConfig, dataset: Dataset) -> ModelSpec:
    return config.trained_spec(dataset.name, dataset.train.hash[:16] if dataset.source.name == FILE else None)


def _named_model(job: Job, config: TrainConfig, workspace: Workspace) -> StoredModel | None:
    if config.name is None or config.model.is_own:
        return None
    describing = [key for key in job.overrides if key.startswith(MODEL_KEYS)]
    if model := model_named(workspace.store, config.name):
        if model.spec.origin and describing:
            raise HarnessError(
                f"{model.name} is a model of your own. Leave {describing[0]} out, or give another name=."
            )
        return model
    if not describing and not any(key.startswith("defence") for key in job.overrides):
        names = [model.name for model in all_models(workspace.store)]
        if get_close_matches(config.name, names, cutoff=0.85):
            raise HarnessError(
                f"There is no model {config.name}. {suggest(config.name, names)} "
                "To train a new one under this name, add what it is, such as seed=0."
            )
    return None


def _has_budgets_of_its_own(job: Job) -> bool:
    return issubclass(attack_class(job), Corruption | Certify | Clean | OutOfDistribution)


def _expanded(job: Job, workspaces: Workspaces) -> list[Job]:
    """One job per kind of corruption, or per stored model that a transfer attack's source matches."""
    if attack_class(job) is Corruption and job.config["attack"]["name"] == "all":
        return [job.with_text("attack.name", kind) for kind in KINDS]
    if attack_class(job) is Transfer:
        workspace = workspaces(job.settings(EvaluateConfig))
        workspace.store.require()
        sources = Catalogue(workspace.store, all_models(workspace.store), []).matching(job.config["attack"]["source"])
        return [job.with_text("attack.source", source.name) for source in sources]
    return [job]


def _check(planned: list[Planned]) -> None:
    if all(each.is_own for each in planned):
        for typed in (key for each in planned for key in each.job.overrides if key.startswith(TRAINING_KEYS)):
            raise HarnessError(f"{typed} sets how a model is trained, and yours is trained already. Leave it out.")
    _refuse_one_budget_for_two_norms(planned)
    specs: dict[tuple[str | None, str], ModelSpec] = {}
    for each in planned:
        workspace = each.workspace
        if not each.config.dry_run:
            workspace.store.require_writable()
        if each.is_own:
            continue
        wanted = each.wanted
        if (key := (each.config.store, wanted.name)) not in specs:
            specs[key] = wanted.spec
            if not stored_model(workspace, wanted) and not model_trained_as(workspace.store, wanted.spec):
                len(wanted.dataset.train)
                if not importlib.util.find_spec(wanted.spec.framework):
                    load_framework(wanted.spec.framework)
        require_same_model(wanted.name, specs[key], wanted.spec)
        if workspace.device != "auto":
            workspace.device_for(wanted.spec)
    for request in filter(None, (each.request for each in planned)):
        len(request.dataset.test)
        request.attack.identity(request.dataset)


def _refuse_one_budget_for_two_norms(planned: list[Planned]) -> None:
    def shares(each: Planned, key: str) -> bool:
        if not isinstance(each.config, EvaluateConfig) or _has_budgets_of_its_own(each.job):
            return False
        typed = each.config.attack
        if key == "attack.curve":
            return typed.curve != "grid" and any(0 < budget < UNBUDGETED for budget in typed.curve)
        return not each.job.has_own_budget and 0 < (typed.eps or 0) < UNBUDGETED

    for key in ("attack.eps", "attack.curve"):
        sharing = (each.request for each in planned if key in each.job.overrides and shares(each, key))
        if len(norms := {NORM_NAMES[each.attack.traits.norm] for each in sharing if each}) > 1:
            raise HarnessError(
                f"One {key} cannot serve attacks in different norms ({', '.join(sorted(norms))}). Give each "
                "its own budget, as in attack=fgsm@0.1,boundary@2, or run one command per norm."
            )
