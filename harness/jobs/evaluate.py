"""Evaluate one stored model under one attack, reusing every unit that the store already holds."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from harness.attacks.base import Attack
from harness.budgets import format_budget
from harness.fields import flatten
from harness.jobs.train import build_classifier
from harness.jobs.workspace import Workspace, config_file, versions
from harness.metrics.summary import Summary, summarise
from harness.models.classifier import Classifier
from harness.protocol.examples import Example, examples_at, first_examples
from harness.protocol.order import Protocol, blocks, sample_limit, sample_order
from harness.protocol.run import budgets_to_run, clean_predictions, run_protocol
from harness.report.examples import examples_picture
from harness.store.client import Store
from harness.store.evaluations import (
    AttackRecord,
    Evaluation,
    find_evaluations,
    load_examples,
    load_outcomes,
    save_evaluation,
    units_key,
)
from harness.store.models import StoredModel, load_weights


@dataclass(frozen=True, kw_only=True)
class Request:
    attack: Attack
    eps: float
    eps_is_default: bool = False
    curve: tuple[float, ...] = ()
    stop_early: bool = True
    protocol: Protocol
    force: bool = False
    # For a transfer attack.
    source: StoredModel | None = None
    # Cover at least this much of the order, for a group whose other models get samples wrong.
    positions: int = 0


@dataclass(frozen=True)
class Finished:
    evaluation: Evaluation
    summary: Summary
    reused: bool


def describe_attack(request: Request, model: StoredModel) -> AttackRecord:
    attack, traits = request.attack, request.attack.traits
    return AttackRecord(
        label=attack.label,
        kind=attack.kind,
        target=f"{type(attack).__module__}.{type(attack).__qualname__}",
        # A name can pass to other weights once its run is deleted.
        version=attack.version + (f"+{request.source.hash[:16]}" if request.source else ""),
        settings=attack.model_dump(mode="json"),
        changed=flatten(attack.model_dump(mode="json", exclude_defaults=True)),
        norm=traits.norm,
        access=traits.access,
        minimises=traits.minimises,
        targeted=traits.targeted,
        deterministic=traits.deterministic and not model.spec.defence.random,
    )


def evaluate(workspace: Workspace, model: StoredModel, request: Request) -> Finished:
    started = time.time()
    store, protocol = workspace.store, request.protocol
    split = workspace.dataset(model.spec).test
    attack = describe_attack(request, model)
    key = units_key(model.hash, split.hash, attack, protocol.seed)
    earlier = [] if request.force else find_evaluations(store, units_key=key)
    result = run_protocol(
        _loader(workspace, model),
        request.attack,
        split,
        protocol,
        budgets_to_run(request.attack, [request.eps, *request.curve], stop_early=request.stop_early),
        known=load_outcomes(store, earlier) if earlier else None,
        positions=request.positions,
        random=model.spec.defence.random,
        source=_loader(workspace, request.source) if request.source else None,
        title=f"{model.name} {attack.label}",
    )
    evaluation = Evaluation(
        model_name=model.name,
        model_hash=model.hash,
        dataset=model.spec.dataset,
        data_hash=split.hash,
        test_size=len(split),
        attack=attack,
        protocol=protocol,
        eps=request.eps,
        eps_is_default=request.eps_is_default,
        curve=request.curve,
        stored_budgets=tuple(sorted(result.outcomes.trials)),
        positions=len(result.outcomes),
    )
    samples = sample_limit(protocol.samples, len(split))
    summary = summarise(result.outcomes, request.eps, samples, protocol.repeats)
    same_request = next((each for each in earlier if _same_request(each, evaluation)), None)
    if same_request and not result.units_computed:
        return Finished(same_request, summary, reused=True)

    examples = first_examples(result.examples + _earlier_examples(store, earlier, evaluation))
    files = {"config.yaml": _resolved_config(workspace, model, request, attack)}
    if shown := examples_at(examples, request.eps, minimises=attack.minimises):
        files["adversarial_examples.png"] = examples_picture(shown, attack.norm)
    metrics = summary.metrics()
    for budget in request.curve:
        point = summarise(result.outcomes, budget, samples, protocol.repeats).success_rate
        metrics |= {f"curve/success_rate at {budget:.6g}": [point]} if point is not None else {}
    run_id = save_evaluation(
        store,
        evaluation,
        outcomes=result.outcomes,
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
            "device": workspace.device_for(model.spec) if result.units_computed else "none (reused)",
            "units_computed": str(result.units_computed),
        },
        metrics=metrics,
        started=started,
    )
    return Finished(evaluation.model_copy(update={"run_id": run_id}), summary, not result.units_computed)


def positions_needed(workspace: Workspace, models: Sequence[StoredModel], samples: int, seed: int) -> int:
    """How much of the order holds `samples` that every model classifies correctly; all of it if none does."""
    split = workspace.dataset(models[0].spec).test
    order = sample_order(len(split), seed)
    classifiers = [_loader(workspace, each)() for each in models]
    common = 0
    for block in blocks(len(split)):
        predictions = [clean_predictions(model, split, order[block])["prediction"] for model in classifiers]
        common += (np.array(predictions) == split.labels[order[block]]).all(0).sum()
        if common >= samples:
            return block.stop
    return len(split)


def _loader(workspace: Workspace, model: StoredModel) -> Callable[[], Classifier]:
    return cache(lambda: build_classifier(workspace, model.spec, load_weights(workspace.store, model)))


def _same_request(earlier: Evaluation, wanted: Evaluation) -> bool:
    asked = {"model_name", "protocol", "eps", "curve"}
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


def _resolved_config(workspace: Workspace, model: StoredModel, request: Request, attack: AttackRecord) -> bytes:
    """Without `store` and `data_dir`: one may hold a password, and neither affects the result."""
    budgets: dict[str, object] = {
        "eps": format_budget(request.eps),
        "curve": [format_budget(each) for each in request.curve],
    }
    if request.attack.traits.stops_early:
        budgets["stop_early"] = request.stop_early
    return config_file(
        {
            "name": model.name,
            **model.spec.model_dump(),
            "tags": model.tags,
            "attack": {"_target_": attack.target, **attack.settings, **budgets},
            "protocol": request.protocol.model_dump(),
            "device": workspace.device,
            "batch_size": workspace.batch_size,
            "force": request.force,
        }
    )
