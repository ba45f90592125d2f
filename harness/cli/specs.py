"""From a composed job to the spec that the runner takes."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final

from harness.cli.hydra.files import Configs
from harness.cli.hydra.job import Job
from harness.cli.hydra.overrides import unquote
from harness.cli.schema import SCHEMAS, EvaluateConfig, TrainConfig
from harness.core.errors import HarnessError, suggest
from harness.core.fields import leaves, nested
from harness.core.model_spec import Defence, ModelSpec
from harness.core.origin import SavedModel
from harness.core.specs import AttackSpec, ModelRequest, Spec
from harness.protocol.registry import kind_of_target, usual_repeats
from harness.runner.models.defences import defence_from_config
from harness.runner.models.stored import require_same_model
from harness.runner.session import Session
from harness.runner.workspace import Workspace
from harness.store.base import Store
from harness.store.records.models import StoredModel, all_models, model_named, unreadable_model_runs

TRAINING_KEYS = ("recipe", "init", "train.")
BUDGET_KEYS: Final = ("eps", "curve")
MODEL_KEYS = ("framework", "model", "seed", *TRAINING_KEYS)


def specs_of(jobs: Sequence[Job], session: Session) -> list[tuple[Spec, Workspace]]:
    specs = [_spec_of(job, session) for job in jobs]
    typed = [key for job in jobs for key in job.overrides if key.startswith(TRAINING_KEYS)]
    if typed and all(isinstance(spec.model.source, SavedModel) for spec, _ in specs):
        raise HarnessError(f"{typed[0]} sets how a model is trained, and yours is trained already. Leave it out.")
    return specs


def _spec_of(job: Job, session: Session) -> tuple[Spec, Workspace]:
    schema = SCHEMAS[job.configs.command]
    config = job.settings(schema)
    workspace = config.workspace_at(config.store, session)
    stored = _named_model(job, config, workspace.store)
    if stored:
        config = _with_stored_settings(job, stored).settings(schema)
        require_same_model(stored.name, stored.spec, _as_composed(job, config, stored, workspace))
        model = ModelRequest(name=stored.name, tags=config.tags)
    else:
        model = _described_model(job, config)
    spec = Spec(model=model, data=config.dataset.source, defaults=config.dataset.defaults, dry_run=config.dry_run)
    if isinstance(config, EvaluateConfig):
        attack = _attack_spec(job, config)
        protocol = config.protocol.completed(usual_repeats(kind_of_target(str(attack.target))))
        asked = {"attack": attack, "evade": config.evade, "protocol": protocol, "force": config.force}
        spec = spec.model_copy(update=asked)
    return spec, workspace


def attack_from_folder(attack: AttackSpec, folder: Path) -> AttackSpec:
    """Return the attack on top of the user's config file of its name, if the folder has one."""
    configs = Configs("evaluate", folder)
    file = configs.options("attack").get(attack.name)
    if file is None or not file.is_relative_to(folder):
        return attack.model_copy(update={"config_dir": None})
    job = Job(configs, {}, inline=frozenset({"attack.eps"})).with_defaults({"attack": attack.name}, {})
    in_file = _attack_spec(job, job.settings(EvaluateConfig))
    changes = {
        "settings": nested(leaves(in_file.settings) | leaves(attack.settings)),
        "eps": in_file.eps if attack.eps is None else attack.eps,
    }
    return in_file.model_copy(update=changes)


def _described_model(job: Job, config: TrainConfig) -> ModelRequest:
    is_users = config.model.is_users
    return ModelRequest(
        name=config.name,
        stem=job.stem,
        source=config.model if is_users else config.training,
        framework=config.framework.name if is_users and "framework" in job.overrides else None,
        defence=_defence_of(job, config),
        tags=config.tags,
    )


def _defence_of(job: Job, config: TrainConfig) -> Defence:
    return defence_from_config(_with_users_links(job, config.defence), job.configs.folder)


def _with_users_links(job: Job, link: Any, within: tuple[str, ...] = ()) -> Any:
    """Replace each name in a chain of defences by the settings of the user's file, if it has one."""
    if isinstance(link, list | tuple):
        return [_with_users_links(job, each, within) for each in link]
    if isinstance(link, dict) and "chain" in link and "_target_" not in link:
        return link | {"chain": _with_users_links(job, link["chain"], within)}
    if not isinstance(link, str):
        return link
    file = job.configs.option("defence", link)
    if link in within:
        raise HarnessError(
            f"The defence {link} is a link of its own chain. Rename {file}, or write that link as its settings."
        )
    if not job.configs.is_users("defence", link):
        return link
    return _with_users_links(job, job.settings_of_option("defence", link), (*within, link))


def _attack_spec(job: Job, config: EvaluateConfig) -> AttackSpec:
    settings = dict(config.attack.model_extra or {})
    name = unquote(job.overrides.get("attack", "own"))
    target = settings.pop("_target_", None)
    if not isinstance(target, str):
        raise HarnessError(f"The attack {name} names no code. Add _target_: module.function to its file.")
    _require_built_in_stages(job, settings.get("stages") if kind_of_target(target) else None)
    return AttackSpec(
        name=name,
        target=target,
        config_dir=str(job.configs.folder) if job.configs.folder else None,
        settings=settings,
        eps=config.attack.eps,
        curve=config.attack.curve,
        shares_budgets="attack.eps" not in job.inline,
        typed_for_all=tuple(key for key in BUDGET_KEYS if f"attack.{key}" in job.overrides.keys() - job.inline),
        stop_early=config.attack.stop_early,
        threat=job.threat,
    )


def _require_built_in_stages(job: Job, stages: object) -> None:
    """A cascade records its stages as the words of built-in attacks, so it cannot run a user's file in their place."""
    for stage in stages if isinstance(stages, list | tuple) else ():
        name = AttackSpec.parse(str(stage)).name
        if job.configs.is_users("attack", name):
            raise HarnessError(
                f"A cascade's stages are built-in attacks, but {name} is your own config file. "
                "Run it beside the cascade, or rename it if you mean the built-in."
            )


def _named_model(job: Job, config: TrainConfig, store: Store) -> StoredModel | None:
    """The stored model that the command calls by its name, and so need not describe."""
    name = config.name
    if name is None or config.model.is_users:
        return None
    describing = [key for key in job.overrides if key.startswith(MODEL_KEYS)]
    if model := model_named(store, name):
        if model.spec.origin and describing:
            raise HarnessError(f"{name} is a model of your own. Leave {describing[0]} out, or give another name=.")
        return model
    if describing:
        return None
    # A name that is given alone and not found would train the default model, and pass it off as another.
    if unreadable_model_runs(store, name):
        raise HarnessError(
            f"The run of the model {name} is damaged, so its name does not say what it is. "
            "Add its model.path or its training settings, and force=true."
        )
    names = [model.name for model in all_models(store)]
    if get_close_matches(name, names, cutoff=0.85) and not any(key.startswith("defence") for key in job.overrides):
        raise HarnessError(
            f"There is no model {name}. {suggest(name, names)} "
            "To train a new one under this name, add what it is, such as seed=0."
        )
    return None


def _with_stored_settings(job: Job, stored: StoredModel) -> Job:
    """The job with the model's settings and data as its defaults, so that presets and interpolations see them."""
    spec = stored.spec
    options: dict[str, str] = {}
    values: dict[str, Any] = {}
    if unquote(job.overrides.get("defence", "")) != "none":
        values["defence"] = spec.defence.steps
    if not spec.origin:
        values |= spec.model_dump(include={"seed", "init", "train"})
        for group, name in (("framework", spec.framework), ("model", spec.model), ("recipe", spec.recipe)):
            if group not in job.overrides:
                values[group] = {"name": name}
        values["model"] = values.get("model", {}) | spec.reading.model_dump(
            include={"threshold", "false_positive_rate"}
        )
        if spec.recipe in job.configs.options("recipe"):
            options["recipe"] = spec.recipe
    if "dataset" not in job.overrides:
        options["dataset"] = stored.data.option
        values["dataset"] = stored.data.model_dump(exclude_defaults=True)
    return job.with_defaults(options, leaves(values))


def _as_composed(job: Job, config: TrainConfig, stored: StoredModel, workspace: Workspace) -> ModelSpec:
    """The model that the command describes, which must be the stored one."""
    defence = _defence_of(job, config)
    # The config holds only the flat keys of the stored defence.
    if defence.is_flat and defence.steps == stored.spec.defence.steps and "defence" not in job.overrides:
        defence = stored.spec.defence
    # Its name and a dataset, with nothing else, evaluate it on that dataset.
    is_described = not isinstance(config, EvaluateConfig) or any(key.startswith(MODEL_KEYS) for key in job.overrides)
    if stored.spec.origin or not is_described:
        return stored.spec.model_copy(update={"defence": defence})
    described = config.training.on(workspace.dataset(config.dataset.source.clean), defence)
    # The class and the data of its threshold are not known yet.
    is_alike = described.reading == stored.spec.reading.model_copy(update={"flagged": (), "chosen_on": None})
    return described.model_copy(update={"reading": stored.spec.reading}) if is_alike else described
