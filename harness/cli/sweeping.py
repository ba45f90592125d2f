"""harness train and harness evaluate. A job that fails does not stop the others."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from harness.analysis.gaps import filling_commands
from harness.analysis.selection import Catalogue
from harness.cli.composing import Job
from harness.core.errors import HarnessError, full_disk_explained
from harness.report.text import warning_text
from harness.runner.evaluate import require_manageable
from harness.runner.planning import MODEL_KEYS, Planned, plan
from harness.runner.running import JobResult, failure_result, run_job
from harness.runner.workspace import Opened, Workspace
from harness.store.evaluations import Evaluation, find_evaluations
from harness.store.models import model_named, unreadable_model_runs

MOST_FAILURES_REPEATED = 10


def run(sweep: list[Job]) -> None:
    opened, label = Opened(), time.strftime("sweep %Y-%m-%d %H:%M:%S")
    planned, reasons = plan(sweep, lambda config: config.workspace(opened))
    for job in planned:
        _refuse_the_name_of_an_unreadable_model(job)
        if job.request:
            require_manageable(job.request)
    if len(planned) > 1:
        planned = [each.in_sweep(label) for each in planned]
    for reason in dict.fromkeys(reasons):
        print(f"Skipped: {reason}", flush=True)
    endings: dict[int, JobResult] = {}
    try:
        for index, ending in _endings(planned):
            endings[index] = ending
            counter = f"[{len(endings)}/{len(planned)}] " * (len(planned) > 1)
            prefix = {"skipped": "Skipped: ", "failed": "Failed: "}.get(ending.status, "")
            print(counter + prefix + ending.text, flush=True)
        _print_doubts(
            [(planned[index].workspace, each.evaluation) for index, each in endings.items() if each.evaluation]
        )
    finally:
        counts = Counter(each.status for each in endings.values()) + Counter(skipped=len(reasons))
        if len(planned) + len(reasons) > 1:
            first = "to do" if planned[0].config.dry_run else "done"
            parts = [f"{counts[status]} {status}" for status in (first, "reused", "skipped", "failed")]
            left = len(planned) - len(endings)
            print(f"Jobs: {', '.join(parts)}{f', {left} not finished' * bool(left)}.", flush=True)
    if failed := [each.text.partition("\n")[0] for each in endings.values() if each.status == "failed"]:
        listing = "".join(f"\n  {line}" for line in failed[:MOST_FAILURES_REPEATED])
        raise HarnessError(f"{len(failed)} of {len(planned)} jobs failed. The same command tries those again.{listing}")
    if all(each.status == "skipped" for each in endings.values()):
        raise HarnessError("\n".join(dict.fromkeys(each.text for each in endings.values())))


def _refuse_the_name_of_an_unreadable_model(planned: Planned) -> None:
    """A name that is given alone and not found would train the default model, and pass it off as the lost one."""
    name = planned.config.name
    if not name or planned.named or any(key.startswith(MODEL_KEYS) for key in planned.job.overrides):
        return
    if unreadable_model_runs(planned.workspace.store, name):
        raise HarnessError(
            f"The run of the model {name} is damaged, so its name does not say what it is. "
            "Add its model.path or its training settings, and force=true."
        )


def _endings(planned: list[Planned]) -> Iterator[tuple[int, JobResult]]:
    if planned[0].job.launcher:
        from harness.cli.launching import launched

        if (endings := launched(planned)) is not None:
            yield from endings
            return
    # Jobs that need a model which could not be made would each fail in the same way, and as slowly.
    unmade: dict[str, Exception] = {}
    for index, each in enumerate(planned):
        try:
            if each.model_key in unmade:
                raise unmade[each.model_key]
            with full_disk_explained():
                ending = run_job(each)
            yield index, ending
        except Exception as error:
            if len(planned) == 1:
                raise
            with suppress(HarnessError):
                if "wanted" not in vars(each) or not model_named(each.workspace.store, each.wanted.name):
                    unmade[each.model_key] = error
            yield index, failure_result(each.title, error)


def _print_doubts(finished: list[tuple[Workspace, Evaluation]]) -> None:
    """On the attacks of this command, judged against all that the store holds on each model."""
    by_model: dict[tuple[int, str], list[tuple[Workspace, Evaluation]]] = {}
    for workspace, evaluation in finished:
        if evaluation.attack.role.is_adversarial:
            by_model.setdefault((id(workspace.store), evaluation.model_name), []).append((workspace, evaluation))
    for (_, name), own in by_model.items():
        workspace, evaluations = own[0][0], [evaluation for _, evaluation in own]
        if not (model := model_named(workspace.store, name)):
            continue
        catalogue = Catalogue(workspace.store, [model], find_evaluations(workspace.store, model_hash=model.hash))
        for seed, data_hash in dict.fromkeys((each.protocol.seed, each.data_hash) for each in evaluations):
            for doubt in catalogue.masking_warnings(model, seed, data_hash):
                if any(each.attack.key == doubt.attack.key for each in evaluations):
                    commands = filling_commands([doubt.next_step], workspace.store.location, workspace.data_dir)
                    print(warning_text(doubt.check, doubt.message, "".join(commands)))
