"""harness evaluate"""

from harness.budgets import UNBUDGETED, format_budget
from harness.commands.composing import Job
from harness.commands.requests import plan
from harness.commands.train import checked_workspaces
from harness.comparison.gaps import mending_commands
from harness.comparison.selection import Catalogue
from harness.jobs.evaluate import Finished, evaluate
from harness.jobs.train import ensure_model
from harness.jobs.workspace import Workspace
from harness.report.text import warning_text
from harness.store.evaluations import Evaluation, find_evaluations
from harness.store.models import StoredModel


def run(sweep: list[Job]) -> None:
    planned, skipped = plan(sweep)
    workspaces = checked_workspaces([each.config for each in planned])
    for reason in skipped:
        print(f"Skipped: {reason}", flush=True)
    evaluated: dict[tuple[str | None, str], tuple[Workspace, StoredModel, list[Evaluation]]] = {}
    for number, (each, workspace) in enumerate(zip(planned, workspaces, strict=True), start=1):
        model = ensure_model(workspace, each.config.model_name, each.config.spec, each.config.tags)
        finished = evaluate(workspace, model, each.request)
        counter = f"[{number}/{len(planned)}] " if len(planned) > 1 else ""
        print(counter + result_text(finished), flush=True)
        evaluated.setdefault((each.config.store, model.name), (workspace, model, []))[2].append(finished.evaluation)
    for workspace, model, evaluations in evaluated.values():
        _print_doubts(workspace, model, evaluations)


def _print_doubts(workspace: Workspace, model: StoredModel, evaluations: list[Evaluation]) -> None:
    """On the attacks of this command, judged against all that the store holds on the model."""
    catalogue = Catalogue(workspace.store, [model], find_evaluations(workspace.store, model_hash=model.hash))
    for seed, data_hash in dict.fromkeys((each.protocol.seed, each.data_hash) for each in evaluations):
        for doubt in catalogue.doubts(model, seed, data_hash):
            if any(each.attack.key == doubt.attack.key for each in evaluations):
                (command,) = mending_commands([doubt.next_step], workspace.store.location, workspace.data_dir)
                print(warning_text(doubt.check, doubt.message, command))


def result_text(finished: Finished) -> str:
    evaluation, summary = finished.evaluation, finished.summary
    title = f"{evaluation.model_name} {evaluation.attack.full_label}@{format_budget(evaluation.eps)}"
    if summary.success_rate is None:
        return f"{title}: the model classifies no sample correctly, so there was nothing to attack"
    repeats = "deterministic" if evaluation.attack.deterministic else f"repeats: {evaluation.protocol.repeats}"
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
