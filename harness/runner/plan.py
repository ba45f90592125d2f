"""From specs to checked jobs. Whatever can be found wrong without doing the work is found here."""

import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

from harness.attacks.base import Attack
from harness.attacks.domain import Domain
from harness.core.budgets import NORM_NAMES, UNBUDGETED
from harness.core.errors import HarnessError, Incompatible
from harness.core.model_spec import ModelSpec
from harness.core.origin import SavedModel
from harness.core.specs import AttackSpec, Spec, Training
from harness.domains.catalogue import attack_type, build_attack, kind_of_target
from harness.domains.registry import domain_on
from harness.runner.evaluate import require_manageable
from harness.runner.job import PlannedJob, data_parts, domain_for, plan_job
from harness.runner.models.stored import RequestedModel, require_same_model, stored_model
from harness.runner.query_limits import require_within_default_limit
from harness.runner.workspace import Workspace
from harness.store.logged_models import is_model_uri
from harness.store.models import all_models, model_trained_as
from harness.store.patterns import models_matching
from harness.training.architectures import describe
from harness.training.frameworks import load_framework


@dataclass(frozen=True)
class Plan:
    # For each spec, its jobs: several where it expands, and none where it is skipped.
    jobs_by_spec: list[list[PlannedJob]]
    # Why, for each job that makes no sense.
    skipped: list[str]

    @property
    def jobs(self) -> list[PlannedJob]:
        return [job for jobs in self.jobs_by_spec for job in jobs]


def plan(specs: Sequence[tuple[Spec, Workspace]]) -> Plan:
    """Settings that make no sense together are skipped, so that a grid may have gaps. `check` comes next."""
    variants = [(expanded(spec, workspace), workspace) for spec, workspace in specs]
    # Where no attack measures a distance, the sweep's budgets can only be meant for the others.
    budgets_are_distances = any(_measures_distance(group[0], workspace) for group, workspace in variants)
    jobs_by_spec: list[list[PlannedJob]] = []
    skipped: list[str] = []
    unfit: dict[str, Incompatible] = {}
    for group, workspace in variants:
        jobs_by_spec.append([])
        for spec in group:
            try:
                job = plan_job(spec if budgets_are_distances else _with_unshared_budgets(spec), workspace)
                _require_fitting_architecture(job, unfit)
                jobs_by_spec[-1].append(job)
            except Incompatible as error:
                skipped.append(str(error))
    planned = Plan(jobs_by_spec, skipped)
    # An architecture that fits none of the datasets is a mistake, not a gap in a grid.
    for job in planned.jobs:
        if isinstance(job.spec.model.source, Training):
            unfit.pop(job.spec.model.source.model, None)
    if unfit:
        raise next(iter(unfit.values()))
    if not planned.jobs:
        raise HarnessError("\n".join(dict.fromkeys(skipped)))
    return planned


def check(jobs: Sequence[PlannedJob]) -> None:
    """Find the mistakes that show only in the store, in the data's files, or between jobs."""
    with only_reading(jobs):
        _check_requests_and_models(jobs)
    for job in jobs:
        if job.request:
            # This reads the files that the attack needs.
            job.request.attack.identity(job.request.dataset)
    with only_reading(jobs):
        require_within_default_limit(jobs)
    for dataset in dict.fromkeys(job.dataset for job in jobs if not (job.spec.dry_run or job.stored)):
        domain_on(dataset).write_drafts()


@contextmanager
def only_reading(jobs: Iterable[PlannedJob]) -> Iterator[None]:
    """Makes a search for each of many jobs cheap. The block must not write to their stores."""
    with ExitStack() as stack:
        for store in {job.workspace.store for job in jobs}:
            stack.enter_context(store.only_reading())
        yield


def _check_requests_and_models(jobs: Sequence[PlannedJob]) -> None:
    first_specs: dict[tuple[int, str], ModelSpec] = {}
    for job in jobs:
        workspace = job.workspace
        if job.request:
            require_manageable(job.request)
        if not job.spec.dry_run:
            workspace.store.require_writable()
        source = job.spec.model.source
        if isinstance(source, SavedModel) and source.path and is_model_uri(source.path):
            workspace.resolved(source.path)
        if job.has_own_model:
            continue
        model = job.model
        key = (id(workspace.store), model.name)
        if key not in first_specs:
            first_specs[key] = model.spec
            _require_stored_or_trainable(workspace, model)
        require_same_model(model.name, first_specs[key], model.spec)
        if workspace.device != "auto":
            workspace.device_for(model.spec)


def require_one_norm(jobs: Iterable[PlannedJob], key: Literal["eps", "curve"]) -> None:
    """For jobs that were given one value of `key`. A distance means something else in each norm."""
    norms = set()
    for job in jobs:
        asked, request = job.spec.attack, job.request
        if not asked or not request or request.attack.default_budgets:
            continue
        budgets = [asked.eps] if key == "eps" else asked.curve
        if any(isinstance(budget, float) and 0 < budget < UNBUDGETED for budget in budgets):
            norms.add(NORM_NAMES[request.attack.traits.norm])
    if len(norms) > 1:
        raise HarnessError(
            f"One attack.{key} cannot serve attacks in different norms ({', '.join(sorted(norms))}). Give each "
            "its own budget, as in attack=fgsm@0.1,boundary@2, or run one command per norm."
        )


def _measures_distance(spec: Spec, workspace: Workspace) -> bool:
    domain = domain_for(spec, workspace)
    if spec.attack is None or built_in_type(spec.attack, domain) is None:
        return True
    try:
        return build_attack(spec.attack, domain).default_budgets is None
    except Incompatible:
        return True


def _with_unshared_budgets(spec: Spec) -> Spec:
    assert spec.attack is not None
    return spec.model_copy(update={"attack": spec.attack.model_copy(update={"shares_budgets": False})})


def _require_fitting_architecture(job: PlannedJob, unfit: dict[str, Incompatible]) -> None:
    training = job.spec.model.source
    if not isinstance(training, Training):
        return
    try:
        describe(training.model, job.dataset.shape, job.dataset.classes)
    except Incompatible as error:
        unfit[training.model] = error
        raise


def _require_stored_or_trainable(workspace: Workspace, model: RequestedModel) -> None:
    if stored_model(workspace, model) or model_trained_as(workspace.store, model.spec):
        return
    # Each of these raises the error that says what is missing.
    len(model.dataset.train)
    if not importlib.util.find_spec(model.spec.framework):
        load_framework(model.spec.framework)


def expanded(spec: Spec, workspace: Workspace) -> list[Spec]:
    """One spec for each, such as for every task in a file, kind of corruption or source that a glob matches."""
    return [variant for part in data_parts(spec, workspace) for variant in _attack_variants(part, workspace)]


def _attack_variants(spec: Spec, workspace: Workspace) -> list[Spec]:
    attack = spec.attack
    attack_class = built_in_type(attack, domain_for(spec, workspace)) if attack else None
    if attack is None or attack_class is None:
        return [spec]

    def stored_names(pattern: str) -> list[str]:
        workspace.store.require()
        return [model.name for model in models_matching(pattern, all_models(workspace.store))]

    variants = attack_class.variants(attack.settings, stored_names)
    if variants == [attack.settings]:
        return [spec]
    return [
        spec.model_copy(update={"attack": attack.model_copy(update={"settings": settings})}) for settings in variants
    ]


def built_in_type(attack: AttackSpec, domain: Domain) -> type[Attack] | None:
    if attack.function is not None:
        return None
    kind = kind_of_target(attack.target) if attack.target else attack.name
    return attack_type(kind, domain) if kind else None
