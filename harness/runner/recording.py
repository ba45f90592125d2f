"""An evaluation's outcomes as a run in the store."""

import json
from dataclasses import dataclass

from harness.core.budgets import format_budget
from harness.core.dataset import Dataset
from harness.core.examples import Example, examples_at, first_examples
from harness.core.outcomes import Outcomes
from harness.domains.image.pictures import examples_picture
from harness.protocol.order import sample_limit
from harness.protocol.run import Result
from harness.runner.request import Request
from harness.runner.workspace import Workspace, config_file, versions
from harness.stats.summary import Summary, run_metrics, summarise
from harness.store.attacks import AttackRecord
from harness.store.base import Store
from harness.store.evaluations import SAMPLES_FILE, Evaluation, load_examples, save_evaluation
from harness.store.models import StoredModel


@dataclass(frozen=True)
class Finished:
    evaluation: Evaluation
    outcomes: Outcomes
    summary: Summary
    reused: bool


def recorded(
    workspace: Workspace,
    model: StoredModel,
    request: Request,
    attack: AttackRecord,
    result: Result,
    earlier: list[Evaluation],
    started: float,
    *,
    computed_now: bool,
) -> Finished:
    """The earlier run if it answered the same request, and otherwise a new one."""
    store, split, protocol, outcomes = workspace.store, request.dataset.test, request.protocol, result.outcomes
    evaluation = Evaluation(
        model_name=model.name,
        model_hash=model.hash,
        dataset=request.dataset.name,
        data=request.dataset.source,
        data_hash=split.hash,
        test_size=len(split),
        attack=attack,
        protocol=protocol,
        eps=request.eps,
        eps_is_default=request.eps_is_default,
        curve=request.curve,
        stored_budgets=tuple(sorted(outcomes.trials)),
        positions=len(outcomes),
        describes_samples=bool(split.paths or split.slices or request.dataset.class_names),
        notes=(*request.attack.notes(model.behaviour.outputs), *request.dataset.notes),
    )
    samples = sample_limit(protocol.samples, len(split))
    summary = summarise(outcomes, request.eps, samples, protocol.repeats)
    if not computed_now and (same := next((each for each in earlier if _same_request(each, evaluation)), None)):
        return Finished(same, outcomes, summary, reused=True)

    examples = first_examples(result.examples + _earlier_examples(store, earlier, evaluation))
    files = {"config.yaml": _resolved_config(workspace, model, request, attack)}
    if shown := examples_at(examples, request.eps, minimises=attack.minimises):
        class_names = request.dataset.class_names or model.behaviour.class_names
        files["adversarial_examples.png"] = examples_picture(shown, attack.norm, class_names)
    if evaluation.describes_samples:
        files[SAMPLES_FILE] = _sample_table(request.dataset, outcomes)
    reused = bool(earlier) and not result.units_computed and len(outcomes) <= max(each.positions for each in earlier)
    run_id = save_evaluation(
        store,
        evaluation,
        outcomes=outcomes,
        examples=examples,
        files=files,
        tags={
            **model.tags,
            "sweep": workspace.sweep,
            "harness.model_run": model.run_id,
            "harness.earlier_runs": ",".join(each.run_id for each in earlier[-100:]),
        },
        params={
            **model.spec.flat(),
            **versions(model.spec.framework),
            "device": "none (reused)" if reused else workspace.device_for(model.spec),
            "units_computed": str(result.units_computed),
        },
        metrics=run_metrics(outcomes, attack.role, request.eps, request.curve, samples, protocol.repeats),
        started=started,
    )
    return Finished(evaluation.model_copy(update={"run_id": run_id}), outcomes, summary, reused)


def _same_request(earlier: Evaluation, wanted: Evaluation) -> bool:
    asked = {"model_name", "dataset", "protocol", "eps", "curve"}
    same = earlier.model_dump(include=asked) == wanted.model_dump(include=asked)
    return same and earlier.positions >= wanted.positions


def _earlier_examples(store: Store, earlier: list[Evaluation], wanted: Evaluation) -> list[Example]:
    sources = {budget: each.run_id for each in earlier for budget in each.stored_budgets}
    return [
        example
        for budget in wanted.stored_budgets
        if budget in sources
        for example in load_examples(store, sources[budget])
        if example.budget == budget
    ]


def _sample_table(dataset: Dataset, outcomes: Outcomes) -> bytes:
    split, rows = dataset.test, outcomes.samples["id"].tolist()
    slices = {column: [texts[row] for row in rows] for column, texts in split.slices.items()}
    paths = [split.paths[row] for row in rows if split.paths]
    classes = {"classes": dataset.class_names, "classes_present": len(set(split.labels.tolist()))}
    return json.dumps({"paths": paths, "slices": slices, **classes}).encode()


def _resolved_config(workspace: Workspace, model: StoredModel, request: Request, attack: AttackRecord) -> bytes:
    """Without `store` and `data_dir`: one may hold a password, and neither affects the result."""
    budgets: dict[str, object] = {
        "eps": format_budget(request.eps),
        "curve": [format_budget(each) for each in request.curve],
    }
    if request.attack.traits.method.stops_early:
        budgets["stop_early"] = request.stop_early
    return config_file(
        {
            "name": model.name,
            **model.spec.model_dump(mode="json", exclude_none=True),
            "evaluated_on": request.dataset.source.model_dump(mode="json", exclude_defaults=True),
            "tags": model.tags,
            "attack": {"_target_": attack.target, **attack.settings, **budgets},
            "protocol": request.protocol.model_dump(),
            "device": workspace.device,
            "batch_size": workspace.batch_size,
            "force": request.force,
        }
    )
