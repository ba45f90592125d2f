"""An evaluation's outcomes as a run in the store."""

import json
from dataclasses import dataclass

import numpy as np

from harness.core.budgets import UNBUDGETED, format_budget, frozen_text
from harness.core.dataset import class_name
from harness.core.errors import Incompatible
from harness.core.examples import EXAMPLES_SHOWN, Example, Gallery, examples_at, first_examples
from harness.core.outcomes import Flags, Outcomes, Status
from harness.domains.registry import class_names_of, domain_on
from harness.models.served.traffic import Traffic
from harness.protocol.monitoring import false_alarms
from harness.protocol.order import attack_order, sample_limit
from harness.protocol.run import Result
from harness.runner.metering import Meter
from harness.runner.request import Case, Request
from harness.runner.workspace import config_file, versions
from harness.stats.rare_classes import rare_classes, rarest
from harness.stats.summary import Summary, changed_nothing, run_metrics, summarise
from harness.store.base import Store
from harness.store.records.attacks import AttackRecord
from harness.store.records.evaluations import (
    NO_DEVICE,
    SAMPLES_FILE,
    Evaded,
    Evaluation,
    find_evaluations,
    load_examples,
    load_outcomes,
    load_sample_table,
    save_evaluation,
    stored_slices,
    usable,
)
from harness.store.records.models import StoredModel
from harness.store.records.proofs import proved_budgets, refutation_of
from harness.store.records.sources import add_sources, sources_of

ANY_FLIP_NOTE = (
    "A sample is right if all its labels are, and any flipped label is a success. Only evade=LABEL measures one "
    "label's recall under attack."
)


@dataclass(frozen=True)
class Finished:
    evaluation: Evaluation
    outcomes: Outcomes
    summary: Summary
    # The share that is right and proved safe. None without a solver, and where a stored example refutes a proof.
    proved_accuracy: float | None
    reused: bool
    # For a metered model: what the command has sent by now.
    traffic: Traffic | None
    # To a served model or a function, with the checks and any interrupted commands.
    queries_sent: int
    # The rarest classes of imbalanced data, with their names.
    rare_classes: dict[int, str]


def recorded(
    case: Case, result: Result, earlier: list[Evaluation], meter: Meter, started: float, *, is_new: bool
) -> Finished:
    """Store all the outcomes as a new run, unless no unit `is_new` and an `earlier` run answered the same request."""
    workspace, model, request, attack = case.workspace, case.model, case.request, case.attack
    outcomes, protocol = result.outcomes, request.protocol
    evaluation = _evaluation(model, request, attack, outcomes)
    samples = sample_limit(protocol.samples, evaluation.test_size)
    summary = summarise(outcomes, request.eps, samples, protocol.repeats)
    if attack.role.breaks_samples and changed_nothing(outcomes, request.eps, samples, protocol.repeats):
        raise Incompatible(
            f"{evaluation.title} left all {summary.attacked:,} samples unchanged, so it tested nothing of "
            f"{model.name}. {request.attack.unchanged_fix}"
        )

    def finished(run: Evaluation, *, reused: bool) -> Finished:
        add_sources(workspace.store, run.run_id, sources_of(workspace.store, model.run_id))
        names, sent = class_names_of(request.dataset, model.behaviour), meter.sent.queries + meter.sent.for_checks
        rare = {label: class_name(names, label) for label in rarest(dict(_rare_classes(request)))}
        proved = _proved_accuracy(workspace.store, run, outcomes, summary)
        return Finished(run, outcomes, summary, proved, reused, meter.traffic, sent, rare)

    queries_sent = meter.sent.queries
    if not is_new:
        for run in _chosen_experiment_first(workspace.store, earlier):
            if _same_request(run, evaluation):
                return finished(_with_place_noted(workspace.store, run), reused=True)

    domain = domain_on(request.dataset)
    examples = result.examples + _earlier_examples(workspace.store, earlier, evaluation)
    examples = first_examples(examples, request.examples_kept)
    if attack.role.is_adversarial:
        examples, notes = domain.display.measured(examples, request.dataset.source)
        measures = _mean_measures(examples, outcomes, request)
        evaluation = evaluation.with_notes(notes).model_copy(update={"measures": measures})
    if model.spec.defence.detector:
        evaluation = evaluation.model_copy(update={"false_alarms": _false_alarms(case, earlier)})
    # No one could look at them otherwise, and drawing needs libraries that may not be installed.
    files = _files_for_people(case, examples) if workspace.store.persistent else {}
    if evaluation.describes_samples:
        flags = _flags(case, outcomes, earlier)
        evaluation = evaluation.with_notes(domain.adapter.notes_on(flags, model.name))
        files[SAMPLES_FILE] = _sample_table(request, outcomes, flags)
    reused = not result.units_computed and any(len(outcomes) <= run.positions for run in earlier)
    metrics = run_metrics(outcomes, attack.role, request.eps, request.curve, samples, protocol.repeats)
    if model.spec.served or queries_sent:
        metrics["queries_sent"] = [queries_sent]
    run_id = save_evaluation(
        workspace.store,
        evaluation,
        outcomes=outcomes,
        examples=examples,
        files={**files, **meter.files},
        tags={
            **model.tags,
            **meter.tags,
            "sweep": workspace.sweep,
            "harness.model_run": model.run_id,
            "harness.earlier_runs": ",".join(run.run_id for run in earlier[-100:]),
        },
        params={
            **model.spec.flat(),
            **versions(model.spec.framework),
            "device": NO_DEVICE if reused else _device_used(case),
            "units_computed": str(result.units_computed),
        },
        metrics=metrics | {name: [mean] for name, mean in evaluation.measures.items()},
        started=started,
    )
    return finished(evaluation.model_copy(update={"run_id": run_id}), reused=reused)


def _proved_accuracy(store: Store, run: Evaluation, outcomes: Outcomes, summary: Summary) -> float | None:
    if not run.attack.may_prove:
        return None
    stored = usable(store, find_evaluations(store, model_hash=run.model_hash))
    if refutation_of(run, outcomes, stored, lambda other: load_outcomes(store, [other])):
        return None
    is_proved = outcomes.correct & (proved_budgets(run.attack, outcomes) >= run.eps)
    return float(is_proved[: len(summary.counted)][summary.counted].mean())


def _device_used(case: Case) -> str:
    """A torch module from Python runs where its weights are, whatever was asked for."""
    spec = case.model.spec
    return str(case.classifier.device) if spec.framework == "torch" else case.workspace.device_for(spec)


def _false_alarms(case: Case, earlier: list[Evaluation]) -> tuple[int, int] | None:
    if earlier:
        return earlier[-1].false_alarms
    dataset, detector = case.request.dataset, case.classifier.detector
    assert detector is not None
    return case.workspace.session.false_alarms.once(
        (detector, dataset.test.hash), lambda: false_alarms(domain_on(dataset), detector, dataset.test)
    )


def _flags(case: Case, outcomes: Outcomes, earlier: list[Evaluation]) -> Flags:
    for run in earlier:
        if run.positions >= len(outcomes):
            stored = load_sample_table(case.workspace.store, run).get("flags", {})
            return {name: values[: len(outcomes)] for name, values in stored.items()}
    dataset = case.request.dataset
    return domain_on(dataset).adapter.flags(lambda: case.classifier, dataset.test, outcomes.samples["id"])


def _mean_measures(examples: list[Example], outcomes: Outcomes, request: Request) -> dict[str, float]:
    """Return the mean of each measure, over the successes behind the run's success rate."""
    attacked = np.flatnonzero(outcomes.correct)[
        : sample_limit(request.protocol.samples, request.dataset.test.attackable)
    ]
    is_broken = (outcomes.status(request.eps, request.protocol.repeats)[:, attacked] == Status.BROKEN).any(0)
    broken = set(outcomes.samples["id"][attacked[is_broken]].tolist())
    values: dict[str, list[float]] = {}
    for example in examples_at(examples, request.eps, minimises=outcomes.minimises):
        if example.sample_id in broken:
            for name, value in example.measures.items():
                values.setdefault(name, []).append(value)
    return {name: float(np.mean(column)) for name, column in values.items()}


def _evaluation(model: StoredModel, request: Request, attack: AttackRecord, outcomes: Outcomes) -> Evaluation:
    split = request.dataset.test
    if outcomes.has_settled_tries:
        attack = attack.model_copy(update={"access": "structure"})
    steps = domain_on(request.dataset).threat(attack.norm).frozen_below() if attack.role.is_adversarial else {}
    smallest = min(outcomes.trials, default=UNBUDGETED)
    evaluation = Evaluation(
        model_name=model.name,
        model_hash=model.hash,
        dataset=request.dataset.name,
        data=request.dataset.source,
        data_hash=split.key,
        test_size=split.attackable,
        evaded=Evaded.of(split, class_names_of(request.dataset, model.behaviour)),
        attack=attack,
        protocol=request.protocol,
        eps=request.eps,
        eps_is_default=request.eps_is_default,
        curve=request.curve,
        stored_budgets=tuple(sorted(outcomes.trials)),
        positions=len(outcomes),
        describes_samples=bool(split.paths or split.slices or request.dataset.class_names or _rare_classes(request)),
        notes=(
            *([ANY_FLIP_NOTE] if split.asks_any_flip and attack.role.is_adversarial else []),
            *request.attack.notes(2 if split.label_sets and split.evasion else model.behaviour.outputs),
            *request.attack.notes_at(request.eps, request.dataset),
            *request.dataset.notes,
        ),
        frozen_below={name: least for name, least in steps.items() if least > smallest},
    )
    frozen = evaluation.frozen_at(request.eps)
    return evaluation.with_notes([frozen_text(frozen)] if frozen else [])


def _same_request(earlier: Evaluation, new: Evaluation) -> bool:
    asked = {"model_name", "dataset", "protocol", "eps", "curve"}
    same = earlier.model_dump(include=asked) == new.model_dump(include=asked)
    same &= earlier.data.report_settings == new.data.report_settings
    return same and earlier.positions >= new.positions


def _chosen_experiment_first(store: Store, runs: list[Evaluation]) -> list[Evaluation]:
    return sorted(runs, key=lambda run: store.other_experiment_of(run.run_id) is not None)


def _with_place_noted(store: Store, run: Evaluation) -> Evaluation:
    experiment = store.other_experiment_of(run.run_id)
    if experiment is None:
        return run
    note = (
        f"Its run {run.run_id[:8]} is in the experiment '{experiment}', so none is added to "
        f"'{store.location.experiment}'. A command with force=true computes one there."
    )
    return run.with_notes([note])


def _earlier_examples(store: Store, earlier: list[Evaluation], new: Evaluation) -> list[Example]:
    """Return each budget's examples, from the newest run that holds that budget."""
    run_ids = {budget: run.run_id for run in earlier for budget in run.stored_budgets}
    examples = []
    for budget in new.stored_budgets:
        if budget in run_ids:
            examples += [example for example in load_examples(store, run_ids[budget]) if example.budget == budget]
    return examples


def _files_for_people(case: Case, examples: list[Example]) -> dict[str, bytes]:
    files, dataset = {"config.yaml": _resolved_config(case)}, case.request.dataset
    if shown := examples_at(examples, case.request.eps, minimises=case.attack.minimises)[:EXAMPLES_SHOWN]:
        gallery, names = Gallery("", shown, case.attack.norm), class_names_of(dataset, case.model.behaviour)
        name, content = domain_on(dataset).display.overview_file("adversarial_examples", gallery, names)
        files[name] = content
    return files


def _rare_classes(request: Request) -> list[tuple[int, int]]:
    split = request.dataset.test
    return list(rare_classes(split.labels[attack_order(split, request.protocol.seed)], split.attackable).items())


def _sample_table(request: Request, outcomes: Outcomes, flags: Flags) -> bytes:
    dataset = request.dataset
    split = dataset.test
    rows = outcomes.samples["id"].tolist()
    slices = stored_slices(split, rows)
    paths = [split.paths[row] for row in rows if split.paths]
    classes: dict[str, object] = {
        "classes": dataset.class_names,
        "classes_present": 1 if split.evasion else len(set(split.labels.tolist())),
    }
    optional = {
        "flags": flags,
        "labels": split.label_names,
        "minor_slices": split.minor_slices,
        "rules": split.rules,
    }
    optional = {key: value for key, value in optional.items() if value}
    # Without this key, a comparison would guess the rare classes from the few samples that it has.
    classes["rare_classes"] = _rare_classes(request)
    return json.dumps({"paths": paths, "slices": slices, **classes, **optional}).encode()


def _resolved_config(case: Case) -> bytes:
    """The file leaves out `store` and `data_dir`: one may hold a password, and neither affects the result."""
    workspace, model, request, attack = case.workspace, case.model, case.request, case.attack
    budgets: dict[str, object] = {
        "eps": format_budget(request.eps),
        "curve": [format_budget(budget) for budget in request.curve],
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
