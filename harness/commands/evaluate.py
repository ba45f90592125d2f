"""harness evaluate"""

import pkgutil
from difflib import get_close_matches

from pydantic import ValidationError

from harness.attacks.base import Attack
from harness.budgets import NORM_NAMES, UNBUDGETED, format_budget
from harness.commands.composing import Job
from harness.commands.schema import EvaluateConfig
from harness.commands.train import checked_workspaces
from harness.data.named import open_dataset
from harness.errors import HarnessError, invalid_setting, suggest
from harness.jobs.evaluate import Finished, Request, evaluate
from harness.jobs.train import ensure_model
from harness.store.client import Store
from harness.store.models import all_models, model_named


def run(sweep: list[Job]) -> None:
    sweep = [_with_stored_model(job) for job in sweep]
    configs = [job.settings(EvaluateConfig) for job in sweep]
    requests = [request_of(config) for config in configs]
    _refuse_one_budget_for_two_norms(sweep, requests)
    jobs = zip(configs, requests, checked_workspaces(configs), strict=True)
    for number, (config, request, workspace) in enumerate(jobs, start=1):
        model = ensure_model(workspace, config.model_name, config.spec, config.tags)
        counter = f"[{number}/{len(sweep)}] " if len(sweep) > 1 else ""
        print(counter + result_text(evaluate(workspace, model, request)), flush=True)


def _with_stored_model(job: Job) -> Job:
    """A stored model's name is enough: its recipe fills in whatever the command leaves out."""
    config = job.settings(EvaluateConfig)
    if config.name is None:
        return job
    store = Store(config.store)
    if model := model_named(store, config.name):
        return job.with_defaults(model.spec.flat())
    if not job.overrides.keys() & config.spec.flat().keys():
        names = [model.name for model in all_models(store)]
        if get_close_matches(config.name, names, cutoff=0.85):
            raise HarnessError(
                f"There is no model {config.name}. {suggest(config.name, names)} "
                "To train a new one under this name, add what it is, such as seed=0."
            )
    return job


def request_of(config: EvaluateConfig) -> Request:
    settings = dict(config.attack.model_extra or {})
    try:
        attack: Attack = pkgutil.resolve_name(settings.pop("_target_"))(**settings)
    except ValidationError as error:
        raise invalid_setting(error, "attack.") from error
    shape, budgets = open_dataset(config.dataset.name, config.data_dir).shape, config.dataset.budgets
    default = budgets.get(attack.label, budgets[attack.traits.norm])
    eps = attack.checked_budget(default if config.attack.eps is None else config.attack.eps, shape)
    return Request(
        attack=attack,
        eps=eps,
        eps_is_default=eps == default,
        curve=tuple(sorted({attack.checked_budget(budget, shape) for budget in config.attack.curve})),
        stop_early=config.attack.stop_early,
        protocol=config.protocol,
        force=config.force,
    )


def _refuse_one_budget_for_two_norms(sweep: list[Job], requests: list[Request]) -> None:
    for key in ("attack.eps", "attack.curve"):
        norms = {
            NORM_NAMES[request.attack.traits.norm]
            for job, request in zip(sweep, requests, strict=True)
            if key in job.overrides and not (key == "attack.eps" and job.has_own_budget)
            if any(0 < budget < UNBUDGETED for budget in (request.curve if "curve" in key else [request.eps]))
            and not (key == "attack.eps" and job.config["attack"]["eps"] in (None, UNBUDGETED, "inf"))
        }
        if len(norms) > 1:
            raise HarnessError(
                f"One {key} cannot serve attacks in different norms ({', '.join(sorted(norms))}). Give each "
                "its own budget, as in attack=fgsm@0.1,boundary@2, or run one command per norm."
            )


def result_text(finished: Finished) -> str:
    evaluation, summary = finished.evaluation, finished.summary
    title = f"{evaluation.model_name} {evaluation.attack.full_label}@{format_budget(evaluation.eps)}"
    if summary.success_rate is None:
        return f"{title}: the model classifies no sample correctly, so there was nothing to attack"
    repeats = "deterministic" if evaluation.attack.deterministic else f"× {evaluation.protocol.repeats} repeats"
    upper = f" to {summary.success_rate + summary.failed_rate:.1%}" if summary.failed_rate else ""
    lines = [
        f"{title}: success {summary.success_rate:.1%}{upper} ({summary.attacked} samples, {repeats}), "
        f"clean accuracy {summary.clean_accuracy:.1%}, robust accuracy {summary.robust_accuracy:.1%}"
        + (" (reused)" if finished.reused else "")
    ]
    if summary.failed_rate:
        lines.append(
            f"The attack could not run on {summary.failed_rate:.1%} of its tries (no start, or no usable "
            "gradient). They do not count as robust."
        )
    wanted = evaluation.protocol.samples
    if wanted != "all" and summary.attacked < wanted:
        lines.append(f"Only {summary.attacked} of the {evaluation.test_size} test samples are classified correctly.")
    if evaluation.eps == UNBUDGETED and evaluation.attack.kind == "boundary":
        lines.append("Without a budget Boundary succeeds at its verified start, so it cannot separate models.")
    return "\n  ".join(lines)
