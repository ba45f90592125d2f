"""From specs to checked jobs. Whatever can be found wrong without doing the work is found here."""

import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from harness.core.budgets import UNBUDGETED, norm_name
from harness.core.errors import HarnessError, Incompatible
from harness.core.model_spec import ModelSpec
from harness.core.specs import Spec, Training
from harness.domains.catalogue import build_attack
from harness.domains.registry import domain_on
from harness.runner.evaluate import require_manageable
from harness.runner.job import PlannedJob, built_in_type, domain_for, expanded, plan_job
from harness.runner.models.stored import RequestedModel, require_same_model, stored_model
from harness.runner.query_limits import require_use_for_max_queries, require_within_default_limit
from harness.runner.workspace import Workspace, WorkspaceSettings
from harness.store.records.models import model_trained_as
from harness.training.architectures import describe
from harness.training.frameworks import load_framework

Specs = Sequence[tuple[Spec, Workspace]]
# A sweep's jobs each stand alone. A comparison's are of use only together. Filling completes a comparison of stored
# models, which may have more of them than these jobs do.
Purpose = Literal["sweep", "comparison", "filling"]


@dataclass(frozen=True)
class Plan:
    jobs: list[PlannedJob]
    # The reason for each job that makes no sense.
    skipped: list[str]


def plan(specs: Specs, purpose: Purpose = "sweep", *, runs_here: bool = True) -> Plan:
    """Expand and check the specs. Jobs that coincide are one, and a sweep skips those that make no sense."""
    if not runs_here:
        # A login node seldom has the GPU that the jobs ask for.
        specs = [(spec, replace(workspace, device="cpu")) for spec, workspace in specs]
    planned = _expanded(specs)
    if planned.skipped and purpose != "sweep":
        raise HarnessError(planned.skipped[0])
    _require_one_norm(planned.jobs, "eps")
    _require_one_norm(planned.jobs, "curve")
    distinct: dict[str, PlannedJob] = {}
    for job in planned.jobs:
        distinct.setdefault(_work_of(job), job)
    jobs = list(distinct.values())
    if purpose != "filling":
        require_use_for_max_queries(jobs)
    if not runs_here and any(job.is_metered for job in jobs):
        raise HarnessError("Several processes cannot keep to one server's limits. Leave the launcher out.")
    _check(jobs)
    return Plan(jobs, planned.skipped)


@contextmanager
def only_reading(jobs: Iterable[PlannedJob]) -> Iterator[None]:
    """Make a search for each of many jobs cheap. The block must not write to their stores."""
    with ExitStack() as stack:
        for store in {job.workspace.store for job in jobs}:
            stack.enter_context(store.only_reading())
        yield


def _expanded(specs: Specs) -> Plan:
    groups = [(expanded(spec, workspace), workspace) for spec, workspace in specs]
    # Where no attack measures a distance, the sweep's budgets can only be meant for the others.
    budgets_are_distances = any(_measures_distance(group[0], workspace) for group, workspace in groups)
    jobs: list[PlannedJob] = []
    skipped: list[str] = []
    unfit: dict[str, Incompatible] = {}
    for asked, (group, workspace) in enumerate(groups):
        for spec in group:
            try:
                job = plan_job(spec if budgets_are_distances else _with_unshared_budgets(spec), workspace)
                _require_fitting_architecture(job, unfit)
                jobs.append(replace(job, asked=asked, is_one_of_several=len(group) > 1))
            except Incompatible as error:
                skipped.append(str(error))
    # An architecture that fits none of the datasets is a mistake, not a gap in a grid.
    for job in jobs:
        if isinstance(job.spec.model.source, Training):
            unfit.pop(job.spec.model.source.model, None)
    if unfit:
        raise next(iter(unfit.values()))
    if not jobs:
        raise HarnessError("\n".join(dict.fromkeys(skipped)))
    return Plan(jobs, skipped)


def _work_of(job: PlannedJob) -> str:
    """Return a key that is the same for jobs that differ only in keys without effect, such as a user's model's seed."""
    spec, request = job.spec, job.request
    parts: list[object] = [job.model_key, WorkspaceSettings.of(job.workspace), spec.data, spec.dry_run]
    if request:
        attack = request.attack
        # Two Python objects can print alike.
        parts += [attack.label, id(attack) if attack.traits.method.from_python else attack]
        parts += [request.dataset.name, request.eps, request.curve, request.stop_early, request.protocol, request.force]
    return repr(parts)


def _check(jobs: Sequence[PlannedJob]) -> None:
    """Find the mistakes that show only in the store, in the data's files, or between jobs."""
    with only_reading(jobs):
        _check_requests_and_models(jobs)
    for job in jobs:
        if job.request:
            # This reads the files that the attack needs.
            job.request.attack.identity(job.request.dataset)
    with only_reading(jobs):
        require_within_default_limit(jobs)
    for dataset in dict.fromkeys(job.dataset for job in jobs if not (job.spec.dry_run or job.source.stored)):
        jobs[0].workspace.session.drafts.once(dataset, partial(domain_on(dataset).data.write_drafts, dataset))


def _check_requests_and_models(jobs: Sequence[PlannedJob]) -> None:
    first_specs: dict[tuple[int, str], ModelSpec] = {}
    for job in jobs:
        workspace = job.workspace
        if job.request:
            require_manageable(job.request)
        if not job.spec.dry_run:
            workspace.store.require_writable()
        if job.source.uri:
            workspace.resolved(job.source.uri)
        if job.source.is_users:
            continue
        model = job.model
        key = (id(workspace.store), model.name)
        if key not in first_specs:
            first_specs[key] = model.spec
            _require_stored_or_trainable(workspace, model)
        require_same_model(model.name, first_specs[key], model.spec)
        if workspace.device != "auto":
            workspace.device_for(model.spec)


def _require_one_norm(jobs: Iterable[PlannedJob], key: Literal["eps", "curve"]) -> None:
    """Refuse one value of `key` for attacks in several norms, since a distance means something else in each."""
    norms = set()
    for job in jobs:
        asked, request = job.spec.attack, job.request
        if not asked or key not in asked.typed_for_all or not request or request.attack.default_budgets:
            continue
        budgets = [asked.eps] if key == "eps" else asked.curve
        if any(isinstance(budget, float) and 0 < budget < UNBUDGETED for budget in budgets):
            norms.add(norm_name(request.attack.traits.norm))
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
