"""Run one planned job, and say how it ended."""

import traceback
from typing import Literal

from harness.budgets import UNBUDGETED
from harness.commands.planning import Planned
from harness.console import say
from harness.errors import HarnessError, Incompatible, described
from harness.fields import Settings
from harness.jobs.evaluate import evaluate, work_left
from harness.jobs.models import ensure_model, stored_model
from harness.jobs.recording import Finished
from harness.metrics.summary import run_metrics
from harness.protocol.order import sample_limit
from harness.store.evaluations import Evaluation
from harness.store.location import without_credentials
from harness.store.models import model_trained_as


class Ending(Settings):
    status: Literal["done", "to do", "reused", "skipped", "failed"]
    text: str
    evaluation: Evaluation | None = None


def run_job(planned: Planned) -> Ending:
    workspace = planned.workspace
    if planned.config.dry_run:
        return _dry_run(planned)
    model, was_stored = ensure_model(workspace, planned.wanted)
    if not planned.request:
        text = f"{model.name}: test accuracy {model.facts['test_accuracy']:.2%}, run {model.run_id}"
        return Ending(status="reused" if was_stored else "done", text=text)
    finished = evaluate(workspace, model, planned.request, planned.wanted.own)
    text = result_text(finished, elsewhere=planned.request.dataset.name != model.spec.dataset)
    return Ending(status="reused" if finished.reused else "done", text=text, evaluation=finished.evaluation)


def ending_of(title: str, error: Exception) -> Ending:
    """For a job whose error must not stop the others."""
    if isinstance(error, Incompatible):
        return Ending(status="skipped", text=str(error))
    if not isinstance(error, HarnessError):
        say(without_credentials("".join(traceback.format_exception(error))))
    cause = str(error) if isinstance(error, HarnessError) else without_credentials(described(error))
    return Ending(status="failed", text=f"{title}: {cause}")


def result_text(finished: Finished, *, elsewhere: bool = False) -> str:
    evaluation, summary = finished.evaluation, finished.summary
    title = f"{evaluation.model_name} {evaluation.title}" + f" on {evaluation.dataset}" * elsewhere
    reused = " (reused)" * finished.reused
    if evaluation.attack.role != "attack":
        return f"{title}: {_other_result(finished)}{reused}"
    if summary.success_rate is None:
        return f"{title}: the model classifies no sample correctly, so there was nothing to attack"
    repeats = "deterministic" if evaluation.attack.deterministic else f"repeats: {evaluation.protocol.repeats}"
    upper = f" to {summary.success_rate + summary.failed_rate:.1%}" if summary.failed_rate else ""
    lines = [
        f"{title}: success {summary.success_rate:.1%}{upper} ({summary.attacked} samples, {repeats}), "
        f"clean accuracy {summary.clean_accuracy:.1%}, robust accuracy {summary.robust_accuracy:.1%}{reused}",
        *evaluation.notes,
    ]
    if summary.failed_rate:
        lines.append(
            f"The attack could not run on {summary.failed_rate:.1%} of its tries (no start, no usable "
            "gradient, or a result outside the rules). They do not count as robust."
        )
    wanted = evaluation.protocol.samples
    if wanted != "all" and summary.attacked < min(wanted, evaluation.test_size):
        lines.append(f"Only {summary.attacked} of the {evaluation.test_size} test samples are classified correctly.")
    if evaluation.eps == UNBUDGETED and evaluation.attack.method.starts_adversarial:
        lines.append("Without a budget it succeeds at its verified start, so it cannot separate models.")
    return "\n  ".join(lines)


def _other_result(finished: Finished) -> str:
    run = finished.evaluation
    samples = sample_limit(run.protocol.samples, run.test_size)
    metrics = run_metrics(finished.outcomes, run.attack.role, run.eps, run.curve, samples, 1)
    shown = ["clean_accuracy", "corruption_error"] if run.attack.role == "corruption" else list(metrics)
    parts = (f"{key.replace('_', ' ')} {' / '.join(f'{value:.1%}' for value in metrics[key])}" for key in shown)
    by_severity = " by severity" * (len(metrics.get("corruption_error", ())) > 1)
    return f"{', '.join(parts)}{by_severity} ({samples} samples)"


def _dry_run(planned: Planned) -> Ending:
    workspace, wanted, request = planned.workspace, planned.wanted, planned.request
    if model := stored_model(workspace, wanted):
        work = request and work_left(workspace, model, request)
        work = work and f"compute {work}"
    else:
        twin = not wanted.own and model_trained_as(workspace.store, wanted.spec)
        first = (
            "check and store the model"
            if wanted.own
            else f"copy the weights of {twin.name}"
            if twin
            else "train the model"
        )
        work = first + ", then compute all of it" * bool(request)
    return Ending(
        status="to do" if work else "reused", text=f"{planned.title}: {f'would {work}' if work else 'stored'}"
    )
