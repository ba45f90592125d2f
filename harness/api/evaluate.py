"""`harness.evaluate`: one model under one attack."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal

from harness.analysis.checks.masking import MaskingWarning, warnings_on
from harness.analysis.select.catalogue import Catalogue
from harness.api.arguments import File, Options, Place, checked, store_or_memory
from harness.api.isolation import isolated
from harness.api.result import Result, result_of
from harness.api.specs import attack_spec, model_request, spec_for, under_attack
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.specs import DEFAULT_ATTACK, ModelRequest
from harness.report.wording.warnings import warning_row
from harness.runner.examples import broken_samples, found_again
from harness.runner.job import PlannedJob, domain_for, plan_job
from harness.runner.models.stored import spec_as_stored
from harness.runner.plan import Plan
from harness.runner.record import Finished
from harness.runner.run import Progress, run_specs
from harness.runner.session import Session
from harness.store.base import Store
from harness.store.records.evaluations import Evaluation, find_evaluations
from harness.store.records.models import StoredModel, model_hash, model_named

logger = logging.getLogger(__name__)


@isolated()
def evaluate(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    attack: Any = None,
    eps: float | str | None = None,
    evade: Any = None,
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
    store: Place = None,
    mlflow_experiment: str | None = None,
    batch_size: int | None = None,
    max_queries: int | None = None,
    data_dir: File | None = None,
    device: str = "auto",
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
        evade: The class that the attacker wants to escape, by name or number, or a list of those. Only its samples
            are attacked, and the accuracies are its recall.
        defence: A function or module that transforms a batch before the model, the name of a built-in defence, or a
            list of those to apply in turn.
        attack_settings: The keys of `attack.*`.
        model_settings: The keys of `model.*`, such as `mean` and `std`.
        data_settings: The keys of `dataset.*`.
        samples: How many correctly classified samples to attack.
        repeats: How often a random attack tries each one. The default is 10, or 1 if it restarts itself.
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
        device: Where a model is loaded: auto, cpu, cuda or cuda:N. A torch module runs where its weights are.
        trust: Whether a saved model's files may run Python code as they load.

    >>> evaluate(net, x, y, eps=8 / 255, model_settings={"mean": 0.5}).robust_accuracy  # doctest: +SKIP
    """
    if step is not None and (name is None or store is None):
        raise HarnessError("step adds a point to a curve in the store. Pass name and store too.")
    if step is not None and min_accuracy is None:
        # Early in training a model is rightly near chance.
        min_accuracy = 0
    options = Options(samples, repeats, protocol_seed, min_accuracy, batch_size, max_queries, data_dir, device, trust)
    workspace = options.workspace(store_or_memory(store, mlflow_experiment))
    request = model_request(model, workspace.store, name=name, settings=model_settings, tags=tags, defence=defence)
    request = request.model_copy(update={"step": checked(ModelRequest, {"step": step}).step})
    protocol = options.protocol
    spec = spec_for([request], x, y, data_settings, evade).model_copy(update={"keeps_examples": True})
    asked = attack_spec(DEFAULT_ATTACK if attack is None else attack, eps, attack_settings, domain_for(spec, workspace))
    ((job, ended),) = run_specs([(under_attack(spec, asked, protocol), workspace)], progress=_OneAttack())
    assert job.request and ended.model and ended.kept
    finished, spool = ended.kept
    warnings = logged(warnings_about(workspace.store, [finished.evaluation]))
    # The spool holds neither the model nor the data, so a list of results does not keep them in memory.
    read_examples: Callable[[], list[Example]] = partial(spool.read, broken_samples(finished))
    if not spool.holds_all_of(finished):
        read_examples = cache(partial(_examples_anew, job, ended.model, finished))
    return result_of(ended.model, job.request.dataset, finished, warnings, read_examples)


class _OneAttack(Progress):
    """A listener that refuses a plan which no `Result` could hold. It logs no figures, since the caller gets those."""

    def say(self, line: str, level: int = logging.INFO) -> None:
        pass

    def planned(self, planned: Plan) -> None:
        first, *others = planned.jobs
        assert first.spec.attack and first.request
        name = first.spec.attack.name
        if others:
            raise HarnessError(
                f"{name} stands for {len(planned.jobs)} evaluations here. Use harness.sweep, or name one, "
                f"as in {first.title.rpartition(' ')[2]}."
            )
        if not first.request.attack.traits.role.breaks_samples:
            raise HarnessError(f"{name} has no success rate. Run it with harness.sweep.")


def logged(warnings: Sequence[MaskingWarning]) -> list[str]:
    """Log the warnings and return their messages. A status line alone would show an overstated figure."""
    messages = [warning_row(warning).message for warning in warnings]
    for message in messages:
        logger.warning(f"Warning: {message}")
    return messages


def warnings_about(store: Store, evaluations: Sequence[Evaluation]) -> list[MaskingWarning]:
    """Run the masking checks on one model's new evaluations, and on its stored ones that these beat."""
    attacks = [run for run in evaluations if run.attack.role.is_adversarial]
    model = model_named(store, attacks[0].model_name) if attacks else None
    if model is None:
        return []
    catalogue = Catalogue(store, [model], find_evaluations(store, model_hash=model.hash))
    keys = {run.attack.key for run in attacks}
    warnings = []
    for seed, data_hash in dict.fromkeys((run.protocol.seed, run.data_hash) for run in attacks):
        warnings += warnings_on(catalogue, model, seed, data_hash)
    return [warning for warning in warnings if warning.involves(keys)]


@isolated()
def _examples_anew(job: PlannedJob, stored: StoredModel, finished: Finished) -> list[Example]:
    # Planned again, since the model may have been trained further in the meantime.
    workspace = replace(job.workspace, session=Session())
    job = plan_job(job.spec, workspace)
    case, run = job.on(stored), finished.evaluation
    is_same_model = not job.source.is_users or model_hash(spec_as_stored(workspace, job.model)) == stored.hash
    if not (is_same_model and case.attack.key == run.attack.key and case.request.dataset.test.key == run.data_hash):
        raise HarnessError(
            f"The model, attack or data has changed since {stored.name} was evaluated, and the store does not keep "
            "every example. Call examples() before you change them."
        )
    found = found_again(case, finished.outcomes, broken_samples(finished))
    for disagreement in found.disagreements:
        logger.warning(f"{stored.name} under {run.title}: {disagreement}")
    return found.examples
