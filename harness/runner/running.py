"""Run one planned job, and say how it ended."""

import logging
import traceback
from typing import Literal

from harness.core.budgets import UNBUDGETED
from harness.core.errors import HarnessError, Incompatible, described
from harness.core.fields import Settings
from harness.core.outcomes import Cause
from harness.protocol.order import sample_limit
from harness.protocol.probe import accuracy_text
from harness.runner.evaluate import evaluate, work_left
from harness.runner.models import ensure_model, stored_model
from harness.runner.planning import Planned
from harness.runner.recording import Finished
from harness.stats.figures import bounds_text
from harness.stats.summary import figures_beyond_attacks
from harness.store.evaluations import Evaluation
from harness.store.location import without_credentials
from harness.store.models import model_trained_as

logger = logging.getLogger(__name__)


class JobResult(Settings):
    status: Literal["done", "to do", "reused", "skipped", "failed"]
    text: str
    evaluation: Evaluation | None = None


def run_job(planned: Planned) -> JobResult:
    workspace = planned.workspace
    if planned.config.dry_run:
        return _dry_run(planned)
    model, was_stored = ensure_model(workspace, planned.wanted)
    if not planned.request:
        text = f"{model.name}: {accuracy_text(model.facts)}, run {model.run_id}"
        return JobResult(status="reused" if was_stored else "done", text=text)
    finished = evaluate(workspace, model, planned.request, planned.wanted.own)
    text = result_text(finished, elsewhere=planned.request.dataset.name != model.spec.dataset)
    return JobResult(status="reused" if finished.reused else "done", text=text, evaluation=finished.evaluation)


def failure_result(title: str, error: Exception) -> JobResult:
    """For a job whose error must not stop the others."""
    if isinstance(error, Incompatible):
        return JobResult(status="skipped", text=str(error))
    if not isinstance(error, HarnessError):
        logger.error(without_credentials("".join(traceback.format_exception(error))))
    cause = str(error) if isinstance(error, HarnessError) else without_credentials(described(error))
    return JobResult(status="failed", text=f"{title}: {cause}")


def result_text(finished: Finished, *, elsewhere: bool = False) -> str:
    evaluation, summary = finished.evaluation, finished.summary
    title = f"{evaluation.model_name} {evaluation.title}" + f" on {evaluation.dataset}" * elsewhere
    reused = " (reused)" * finished.reused
    if not evaluation.attack.role.is_adversarial:
        notes = [*evaluation.notes, *summary.notes, *_nan_notes(finished)]
        return "\n  ".join([f"{title}: {_other_result(finished)}{reused}", *notes])
    if summary.success_rate_bounds is None:
        nothing = f"{title}: the model classifies no sample correctly, so there was nothing to attack"
        return "\n  ".join([nothing, *evaluation.notes, *summary.notes])
    repeats = "deterministic" if evaluation.attack.deterministic else f"repeats: {evaluation.protocol.repeats}"
    lines = [
        f"{title}: success {bounds_text(*summary.success_rate_bounds)} ({summary.attacked} samples, {repeats}), "
        f"clean accuracy {bounds_text(*summary.clean_accuracy_bounds)}, "
        f"robust accuracy {bounds_text(*summary.robust_accuracy_bounds)}{reused}",
        *evaluation.notes,
        *summary.notes,
        *summary.failure_notes,
    ]
    wanted = evaluation.protocol.samples
    if wanted != "all" and summary.attacked < min(wanted, evaluation.test_size):
        lines.append(f"Only {summary.attacked} of the {evaluation.test_size} test samples are classified correctly.")
    if evaluation.eps == UNBUDGETED and evaluation.attack.method.starts_adversarial:
        lines.append("Without a budget it succeeds at its verified start, so it cannot separate models.")
    return "\n  ".join(lines)


def _other_result(finished: Finished) -> str:
    run = finished.evaluation
    samples = sample_limit(run.protocol.samples, run.test_size)
    figures = figures_beyond_attacks(finished.outcomes, run.attack.role, run.eps, run.curve, samples)
    figures.pop("corruption_error_mean", None)
    parts = (
        f"{name.replace('_', ' ')} {' / '.join(bounds_text(*bounds) for bounds in steps)}"
        for name, steps in figures.items()
    )
    by_severity = " by severity" if len(figures.get("corruption_error", ())) > 1 else ""
    return f"{', '.join(parts)}{by_severity} ({samples} samples)"


def _nan_notes(finished: Finished) -> list[str]:
    """For corrupted and noisy images, on which a model can fail although it answers the clean ones."""
    if any((trials["cause"] == Cause.NAN_OUTPUT).any() for trials in finished.outcomes.trials.values()):
        return ["The model's outputs are NaN or infinite on some of the changed images, so the figures are bounds."]
    return []


def _dry_run(planned: Planned) -> JobResult:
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
    return JobResult(
        status="to do" if work else "reused", text=f"{planned.title}: {f'would {work}' if work else 'stored'}"
    )
