"""Evaluate one stored model under one attack, reusing every unit that the store or a checkpoint already holds."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from harness.attacks.base import Attack
from harness.attacks.own import OwnAttack
from harness.budgets import format_budget
from harness.console import say
from harness.data.dataset import Dataset
from harness.errors import Incompatible
from harness.fields import flatten
from harness.hashing import digest
from harness.jobs.checkpoints import Checkpoint, exclusively
from harness.jobs.models import classifier_of
from harness.jobs.own import Own
from harness.jobs.workspace import Workspace, config_file, versions
from harness.loading.diagnosis import require_fit
from harness.metrics.summary import Summary, run_metrics, summarise
from harness.models.classifier import Classifier
from harness.protocol.examples import Example, examples_at, examples_from_bytes, examples_to_bytes, first_examples
from harness.protocol.order import Protocol, blocks, sample_limit, sample_order
from harness.protocol.outcomes import Outcomes
from harness.protocol.run import Result, budgets_to_run, clean_predictions, run_protocol, runs_once
from harness.report.examples import examples_picture
from harness.store.client import Store
from harness.store.evaluations import (
    SAMPLES_FILE,
    AttackRecord,
    Evaluation,
    find_evaluations,
    load_examples,
    load_outcomes,
    save_evaluation,
    units_key,
)
from harness.store.models import StoredModel

WITHOUT_GRADIENTS = {
    "scores": "square, spsa, hop_skip_jump, boundary, single_pixel or transfer",
    "labels": "hop_skip_jump, boundary, single_pixel or transfer",
}


@dataclass(frozen=True, kw_only=True)
class Request:
    attack: Attack
    dataset: Dataset
    eps: float
    eps_is_default: bool = False
    curve: tuple[float, ...] = ()
    stop_early: bool = True
    protocol: Protocol
    force: bool = False
    # For a transfer attack.
    source: StoredModel | None = None
    # For a user's own attack.
    config_dir: str | None = None
    # Cover at least this much of the order, for a group whose other models get samples wrong.
    positions: int = 0


@dataclass(frozen=True)
class Finished:
    evaluation: Evaluation
    outcomes: Outcomes
    summary: Summary
    reused: bool


class _WouldCompute(Exception):
    pass


def describe_attack(request: Request, model: StoredModel) -> AttackRecord:
    attack, traits = request.attack, request.attack.traits
    is_own = isinstance(attack, OwnAttack)
    return AttackRecord(
        label=attack.label,
        kind=attack.label if is_own else attack.kind,
        target=f"{type(attack).__module__}.{type(attack).__qualname__}",
        # A name can pass to other weights once its run is deleted.
        version=attack.identity(request.dataset) + (f"+{request.source.hash[:16]}" if request.source else ""),
        settings=attack.model_dump(mode="json"),
        # The defaults of a user's attack are in a file that may change, so all its settings are spelt out.
        changed=flatten(attack.model_dump(mode="json", exclude_defaults=not is_own, exclude_unset=is_own)),
        norm=traits.norm,
        access=traits.access,
        minimises=traits.minimises,
        targeted=traits.targeted,
        deterministic=runs_once(attack, model.behaviour.random),
        role=traits.role,
        runs_to_the_end=traits.runs_to_the_end,
        config_dir=request.config_dir if is_own else None,
    )


def evaluate(workspace: Workspace, model: StoredModel, request: Request, own: Own | None = None) -> Finished:
    _require_access(model, request)
    started, attack = time.time(), describe_attack(request, model)
    key = units_key(model.hash, request.dataset.test.hash, attack, request.protocol.seed)
    title = f"{model.name} {attack.label}"
    with exclusively(workspace.store, digest(key, request.force), title) as checkpoint:
        earlier = [] if request.force else find_evaluations(workspace.store, units_key=key)
        known = load_outcomes(workspace.store, earlier) if earlier else None
        if resumed := _resumed(checkpoint, attack):
            say(f"{title}: resuming after {resumed.units_computed} units")
            known = known.updated(resumed.outcomes) if known else resumed.outcomes

        def with_resumed(new: Result) -> Result:
            examples = first_examples((resumed.examples if resumed else []) + new.examples)
            return Result(new.outcomes, examples, new.units_computed + (resumed.units_computed if resumed else 0))

        def save(new: Result) -> None:
            outcomes = resumed.outcomes.updated(new.outcomes) if resumed else new.outcomes
            _save(checkpoint, replace(with_resumed(new), outcomes=outcomes))

        loaders = _loader(workspace, model, request, own), _source_loader(workspace, request)
        result = _run(request, model, known, *loaders, title=title, checkpoint=save)
        finished = _logged(
            workspace, model, request, attack, with_resumed(result), earlier, started, bool(result.units_computed)
        )
        checkpoint.discard()
    return finished


def work_left(workspace: Workspace, model: StoredModel, request: Request) -> str | None:
    """In a few words, without loading the model or writing anything. None if the store holds it all."""
    _require_access(model, request)
    key = units_key(model.hash, request.dataset.test.hash, describe_attack(request, model), request.protocol.seed)
    if request.force or not (earlier := find_evaluations(workspace.store, units_key=key)):
        return "all of it"

    def refuse() -> Classifier:
        raise _WouldCompute

    try:
        _run(request, model, load_outcomes(workspace.store, earlier), refuse, refuse)
    except _WouldCompute:
        return "the samples, repeats or budgets that the store lacks"
    return None


def positions_needed(
    workspace: Workspace, models: Sequence[StoredModel], dataset: Dataset, samples: int, seed: int
) -> int:
    """How much of the order holds `samples` that every model classifies correctly; all of it if none does."""
    split = dataset.test
    order = sample_order(len(split), seed)
    classifiers = [classifier_of(workspace, each, dataset) for each in models]
    common = 0
    for block in blocks(len(split)):
        predictions = [clean_predictions(model, split, order[block])["prediction"] for model in classifiers]
        common += (np.array(predictions) == split.labels[order[block]]).all(0).sum()
        if common >= samples:
            return block.stop
    return len(split)


def _require_access(model: StoredModel, request: Request) -> None:
    attack, offered = request.attack, model.behaviour.access
    if request.source and request.source.behaviour.access != "gradients":
        raise Incompatible(f"{request.source.name} has no gradients, so it cannot be a source. Choose another.")
    if offered != "gradients" and attack.traits.access in ("gradients", "scores") and attack.traits.access != offered:
        raise Incompatible(
            f"{attack.label} needs {attack.traits.access}, and {model.name} is a black box that gives only {offered}. "
            f"These attacks work on it: {WITHOUT_GRADIENTS[offered]}."
        )


def _run(
    request: Request,
    model: StoredModel,
    known: Outcomes | None,
    classifier: Callable[[], Classifier],
    source: Callable[[], Classifier] | None,
    *,
    title: str = "",
    checkpoint: Callable[[Result], None] = lambda so_far: None,
) -> Result:
    return run_protocol(
        classifier,
        request.attack,
        request.dataset.test,
        request.protocol,
        budgets_to_run(request.attack, [request.eps, *request.curve], stop_early=request.stop_early),
        known=known,
        positions=request.positions,
        random=model.behaviour.random,
        source=source,
        title=title,
        checkpoint=checkpoint,
    )


def _loader(workspace: Workspace, model: StoredModel, request: Request, own: Own | None) -> Callable[[], Classifier]:
    dataset = request.dataset

    @cache
    def load() -> Classifier:
        classifier = classifier_of(workspace, model, dataset, own)
        if dataset.name != model.spec.dataset and request.attack.traits.role != "foreign":
            # A corruption may rightly take the model down to chance.
            least = 0 if dataset.source.corruption else workspace.min_accuracy
            require_fit(model.name, classifier, model.behaviour.outputs, dataset, least)
        return classifier

    return load


def _source_loader(workspace: Workspace, request: Request) -> Callable[[], Classifier] | None:
    source = request.source
    return cache(lambda: classifier_of(workspace, source, request.dataset, slot="source")) if source else None


def _save(checkpoint: Checkpoint, so_far: Result) -> None:
    contents = {
        "outcomes": so_far.outcomes.to_bytes(packed=False),
        "examples": examples_to_bytes(so_far.examples, packed=False),
    }
    checkpoint.save(
        {"units": so_far.units_computed}, {key: np.frombuffer(each, np.uint8) for key, each in contents.items()}
    )


def _resumed(checkpoint: Checkpoint, attack: AttackRecord) -> Result | None:
    if not (saved := checkpoint.load()):
        return None
    notes, arrays = saved
    outcomes = Outcomes.from_bytes(
        arrays["outcomes"].tobytes(), minimises=attack.minimises, deterministic=attack.deterministic
    )
    return Result(outcomes, examples_from_bytes(arrays["examples"].tobytes()), notes["units"])


def _logged(
    workspace: Workspace,
    model: StoredModel,
    request: Request,
    attack: AttackRecord,
    result: Result,
    earlier: list[Evaluation],
    started: float,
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
        notes=request.attack.notes(model.behaviour.outputs),
    )
    samples = sample_limit(protocol.samples, len(split))
    summary = summarise(outcomes, request.eps, samples, protocol.repeats)
    if not computed_now and (same := next((each for each in earlier if _same_request(each, evaluation)), None)):
        return Finished(same, outcomes, summary, reused=True)

    examples = first_examples(result.examples + _earlier_examples(store, earlier, evaluation))
    files = {"config.yaml": _resolved_config(workspace, model, request, attack)}
    if shown := examples_at(examples, request.eps, minimises=attack.minimises):
        files["adversarial_examples.png"] = examples_picture(shown, attack.norm)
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
    return json.dumps(
        {"paths": [split.paths[row] for row in rows if split.paths], "slices": slices, "classes": dataset.class_names}
    ).encode()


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
