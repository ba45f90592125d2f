"""`harness.evaluate`: one model under one attack. It takes the same path as `harness evaluate`."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal

from harness.api.arguments import (
    attack_spec,
    checked,
    model_request,
    protocol_settings,
    spec_for,
    store_or_memory,
    under_attack,
    workspace_for,
)
from harness.api.curves import point_of
from harness.api.isolation import isolated
from harness.api.masking import logged, warnings_about
from harness.api.result import Result, result_of
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.specs import DEFAULT_ATTACK, AskedProtocol, Spec
from harness.runner import evaluate as runner
from harness.runner.examples import ExampleSpool, broken_samples, found_again
from harness.runner.job import PlannedJob, domain_for, plan_job
from harness.runner.models.stored import ensure_model, spec_as_stored
from harness.runner.plan import check, plan
from harness.runner.query_limits import model_within_limit, require_served_for_max_queries
from harness.runner.record import Finished
from harness.runner.request import describe_attack
from harness.runner.workspace import Opened, Workspace
from harness.store.models import StoredModel, model_hash

logger = logging.getLogger(__name__)


@isolated()
def evaluate(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    attack: Any = None,
    eps: float | str | None = None,
    defence: Any = None,
    attack_settings: Mapping[str, Any] | None = None,
    model_settings: Mapping[str, Any] | None = None,
    data_settings: Mapping[str, Any] | None = None,
    samples: int | Literal["all"] = 1000,
    repeats: int | None = None,
    protocol_seed: int = 0,
    min_accuracy: float | None = None,
    name: str | None = None,
    step: int | None = None,
    tags: Mapping[str, Any] | None = None,
    store: str | os.PathLike[str] | None = None,
    mlflow_experiment: str | None = None,
    batch_size: int | None = None,
    max_queries: int | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> Result:
    """Attack one model.

    Args:
        model: A torch module, a Keras model, a scikit-learn estimator or a function of NumPy batches; or the path
            of a saved model, the URL of a served one, or the name of one in `store`. For texts, also a transformers
            pipeline, a pair of a model and its tokeniser, or a function of a list of strings.
        x: The samples as an array, a tensor or a list of texts; a torch Dataset or DataLoader; or a dataset's name
            or path. A stored model's own data is the default.
        y: The labels, where `x` holds only samples.
        attack: A name such as "pgd" or "pgd:steps=50@0.1"; a function `(model, inputs, labels, eps)`; a Foolbox
            attack; a `harness.Attack`; or a list of these, each of which gets the survivors of the one before.
            The default is "strongest", the best that the harness has for the data, the norm and what the model shows.
        eps: The budget, as a number or a text such as "8/255". Named datasets and texts have a default.
        defence: A function or module that transforms a batch before the model, or the name of a built-in defence.
        attack_settings: The keys of `attack.*`.
        model_settings: The keys of `model.*`, such as `mean` and `std`.
        data_settings: The keys of `dataset.*`.
        samples: How many correctly classified samples to attack.
        repeats: How often a random attack tries each one. The default is 1 for strongest and race, and else 10.
        protocol_seed: Decides the order of the samples and the attack's noise.
        min_accuracy: The clean accuracy below which the model is refused. The default refuses one near chance.
        name: The model's name in the store.
        step: The epoch or step of training. The result becomes a point on the curve `name` in the store.
        tags: Labels by which stored models can be chosen and grouped.
        store: A folder or an MLflow tracking URI. Without one, no run is saved.
        mlflow_experiment: The store's experiment to write to. The default is MLFLOW_EXPERIMENT_NAME, or else harness.
        batch_size: The most samples in one pass of the model.
        max_queries: The most samples that this call may send to a served model or a function. Over the network, the
            default is 100,000, and a call that could pass that is refused.
        data_dir: Where named datasets are kept.
        trust: Whether a saved model's files may run Python code as they load.

    >>> evaluate(net, images, labels, eps=8 / 255, model_settings={"mean": 0.5}).robust_accuracy  # doctest: +SKIP
    """
    point = point_of(name, step, store)
    if point and min_accuracy is None:
        # Early in training a model is rightly near chance.
        min_accuracy = 0
    workspace = workspace_for(
        store_or_memory(store, mlflow_experiment),
        min_accuracy=min_accuracy,
        batch_size=batch_size,
        max_queries=max_queries,
        data_dir=data_dir,
        trust=trust,
    )
    request = model_request(model, workspace.store, name=name, settings=model_settings, tags=tags, defence=defence)
    protocol = checked(AskedProtocol, protocol_settings(samples, repeats, protocol_seed), "protocol.")
    spec = spec_for([request], x, y, data_settings)
    asked = attack_spec(DEFAULT_ATTACK if attack is None else attack, eps, attack_settings, domain_for(spec, workspace))
    job = _only_job(under_attack(spec, asked, protocol), workspace)
    assert job.request is not None

    requested = model_within_limit(job)
    stored, _ = ensure_model(workspace, point.model_of(job) if point else requested)
    spool = ExampleSpool(job.request)
    finished = runner.evaluate(workspace, stored, job.request, job.model.user_model, observe=spool.add)
    if point:
        point.log(workspace.store, finished, request.tags)
    warnings = logged(warnings_about(workspace.store, [finished.evaluation]))
    # The spool holds neither the model nor the data, so a list of results does not keep them in memory.
    read_examples: Callable[[], list[Example]] = partial(spool.read, broken_samples(finished))
    if not spool.holds_all_of(finished):
        read_examples = cache(partial(_examples_anew, job, stored, finished))
    return result_of(stored, job.request.dataset, finished, warnings, read_examples)


def _only_job(spec: Spec, workspace: Workspace) -> PlannedJob:
    assert spec.attack is not None
    jobs = plan([(spec, workspace)]).jobs
    if len(jobs) > 1:
        raise HarnessError(
            f"{spec.attack.name} stands for {len(jobs)} evaluations here. Use harness.sweep, or name one, "
            f"as in {jobs[0].title.rpartition(' ')[2]}."
        )
    request = jobs[0].request
    if request and not request.attack.traits.role.breaks_samples:
        raise HarnessError(f"{spec.attack.name} has no success rate. Run it with harness.sweep.")
    require_served_for_max_queries(jobs)
    check(jobs)
    return jobs[0]


@isolated()
def _examples_anew(job: PlannedJob, stored: StoredModel, finished: Finished) -> list[Example]:
    # Planned again, since the model may have been trained further in the meantime.
    workspace = replace(job.workspace, opened=Opened())
    job = plan_job(job.spec, workspace)
    request, run = job.request, finished.evaluation
    assert request is not None
    is_same_model = not job.has_own_model or model_hash(spec_as_stored(workspace, job.model)) == stored.hash
    is_same_attack = describe_attack(request, stored).key == run.attack.key
    if not (is_same_model and is_same_attack and request.dataset.test.hash == run.data_hash):
        raise HarnessError(
            f"The model, attack or data has changed since {stored.name} was evaluated, and the store does not keep "
            "every example. Call examples() before you change them."
        )
    found = found_again(workspace, stored, request, job.model.user_model, finished.outcomes, broken_samples(finished))
    for disagreement in found.disagreements:
        logger.warning(f"{stored.name} under {run.title}: {disagreement}")
    return found.examples
