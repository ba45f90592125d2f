"""A finished evaluation in a few lines."""

import numpy as np

from harness.core.behaviour import NO_GRADIENTS
from harness.core.budgets import UNBUDGETED, format_budget
from harness.core.commands import evade_key
from harness.core.outcomes import Cause
from harness.core.words import Words, fine_percent
from harness.domains.registry import domain_of
from harness.protocol.order import sample_limit
from harness.runner.record import Finished
from harness.stats.answers import false_positives, right_answers, unanswered
from harness.stats.estimates import Estimate, NoEstimate, bounds_text, mean_bounds, mean_estimate
from harness.stats.rare_classes import class_figures
from harness.stats.summary import figures_beyond_attacks
from harness.stats.untested import counted_samples, left_out_text, tries_of, unbroken
from harness.store.records.models import StoredModel


def result_text(finished: Finished, *, names_data: bool = False) -> str:
    """Return a line with the run's figures. Those of a rare class, a detector and a server get lines of their own."""
    evaluation, summary = finished.evaluation, finished.summary
    title = f"{evaluation.model_name} {evaluation.title}"
    if names_data:
        title += f" on {evaluation.dataset}"
    reused = " (reused)" if finished.reused else ""
    if not evaluation.attack.role.is_adversarial:
        headline = _figures_beyond_attacks(finished) + reused
    elif summary.success_rate_bounds is None:
        does = f"catches no {evaluation.words.evaded}" if evaluation.evaded else "classifies no sample correctly"
        headline = f"the model {does}, so there was nothing to attack"
    else:
        headline = _accuracies_text(finished) + reused
    lines = []
    if evaluation.false_alarms and evaluation.attack.role.is_adversarial and summary.attacked:
        lines.append(_detector_note(finished, *evaluation.false_alarms))
    if finished.traffic:
        lines.append(finished.traffic.text)
    if rare := _rare_class_figures(finished):
        headline, lines = rare[0], [*rare[1:], f"Over all classes: {headline}", *lines]
    return "\n  ".join([f"{title}: {headline}", *lines])


def result_notes(finished: Finished) -> list[str]:
    """Return what a reader of the figures must know. A command says each of these once."""
    run, summary = finished.evaluation, finished.summary
    notes = [*_rare_class_advice(finished), *run.notes, *summary.notes]
    if not run.attack.role.is_adversarial:
        return [*notes, *_nan_notes(finished), *_unchanged_notes(finished)]
    notes += summary.failure_notes
    if run.attack.lacked_gradients and summary.robust_accuracy:
        notes.append(f"The model {NO_GRADIENTS}")
    if run.eps == UNBUDGETED and run.attack.method.starts_adversarial:
        notes.append("Without a budget it succeeds at its verified start, so it cannot separate models.")
    return notes


def success_lines(finished: Finished) -> list[str]:
    """Word the figures that are on other samples than the accuracies: the first that the model gets right."""
    run, summary = finished.evaluation, finished.summary
    if run.evaded or not run.attack.role.is_adversarial or summary.success_rate_bounds is None:
        return []
    repeats = run.protocol.repeats
    mean = "" if run.attack.deterministic or repeats == 1 else f", as a mean over {repeats} repeats"
    success = bounds_text(*summary.success_rate_bounds)
    lines = [f"On {summary.attacked:,} samples that it gets right: success {success}{mean}."]
    if run.measures:
        means = ", ".join(f"{name.replace('_', ' ')} {mean:.2f}" for name, mean in run.measures.items())
        cautions = (domain_of(run.data).display.measures[name] for name in run.measures)
        lines.append(" ".join([f"Means over the successes: {means}.", *filter(None, cautions)]))
    return lines


def rare_class_notes(finished: Finished) -> list[str]:
    """Return the figures of each rare class, which those over all samples hide, and how to attack it alone."""
    pairs = zip(_rare_class_figures(finished), _rare_class_advice(finished), strict=True)
    return [line for pair in pairs for line in pair]


def _rare_class_advice(finished: Finished) -> list[str]:
    names = finished.rare_classes.values() if finished.evaluation.attack.role.is_adversarial else ()
    return [f"The class {name} is a minority. To attack it alone, add {evade_key([name])}." for name in names]


def _rare_class_figures(finished: Finished) -> list[str]:
    run, outcomes = finished.evaluation, finished.outcomes
    if not (finished.rare_classes and run.attack.role.is_adversarial):
        return []
    samples = outcomes.samples[: sample_limit(run.protocol.samples, run.test_size)]
    tries = tries_of(outcomes, run.eps, run.protocol.repeats)[:, : len(samples)]
    counted = counted_samples(tries, samples["label"])
    held = (unbroken(tries) * right_answers(samples, samples["label"]))[counted]
    bound, lines = "" if run.attack.is_strong else "at most ", []
    for label, name in finished.rare_classes.items():
        figures = class_figures(samples, label, {run.title: (held, counted)})
        lines.append(
            f"{Words.of(name).subject} {_share_text(figures.recall)}, under attack "
            f"{_share_text(figures.robust_recall[run.title], bound)} ({figures.samples:,} samples), "
            f"false-positive rate {_rate_text(figures.false_positive_rate)} ({figures.other_samples:,} samples)"
        )
    return lines


def _share_text(share: Estimate | NoEstimate, prefix: str = "") -> str:
    return prefix + bounds_text(*share.bounds) if isinstance(share, Estimate) else "unknown"


def _rate_text(rate: Estimate | NoEstimate) -> str:
    if isinstance(rate, NoEstimate):
        return "unknown"
    return " to ".join(f"{end}%" for end in dict.fromkeys(map(fine_percent, rate.bounds)))


def _accuracies_text(finished: Finished) -> str:
    """Word the accuracy without and with the attack, and what is proved, all on the same samples."""
    run, summary, proved = finished.evaluation, finished.summary, finished.proved_accuracy
    samples = finished.outcomes.samples[: len(summary.counted)][summary.counted]
    clean = bounds_text(*mean_bounds(right_answers(samples, samples["label"])))
    bound = "" if run.attack.is_strong else "at most "
    threat = domain_of(run.data).threat(run.attack.norm).with_settings(run.attack.settings).title(run.eps)
    proof = ""
    if proved is not None and summary.robust_accuracy_bounds[1]:
        proof = ", all of it proved" if proved == summary.robust_accuracy_bounds[1] else f", proved {proved:.1%}"
    return (
        f"{run.words.clean} {clean}, {'under attack' if run.evaded else run.words.robust} {bound}"
        f"{bounds_text(*summary.robust_accuracy_bounds)} with {threat}{proof}, on {len(samples):,} samples"
        f"{_false_positive_text(finished)}"
    )


def _false_positive_text(finished: Finished) -> str:
    evaded, harmless = finished.evaluation.evaded, finished.outcomes.harmless
    if not evaded:
        return ""
    if not len(harmless):
        return ", false-positive rate unknown (the data has no other class)"
    rate = mean_estimate(false_positives(harmless, evaded.label))
    low, high = map(fine_percent, rate.interval)
    return f", false-positive rate {_rate_text(rate)} [{low}, {high}] ({len(harmless):,} samples)"


def drop_text(finished: Finished, model: StoredModel) -> str:
    """Return a line on a clean evaluation on other data than the model's own. Bounds are left to the reports."""
    run = finished.evaluation
    samples = finished.outcomes.samples[: sample_limit(run.protocol.samples, run.test_size)]
    if unanswered(samples).any() or model.facts.get("nan_output_rate") or model.data.is_adversarial:
        return ""
    usual = model.facts["test_accuracy"]
    drop = 100 * (usual - np.mean(samples["prediction"] == samples["label"]))
    return (
        f"\n  That is {abs(drop):.1f} points {'below' if drop >= 0 else 'above'} its accuracy on {model.spec.dataset} "
        f"({usual:.1%} of {model.facts['test_samples']:,.0f} samples)."
    )


def _detector_note(finished: Finished, flagged: int, sent: int) -> str:
    run, outcomes = finished.evaluation, finished.outcomes
    if run.attack.access not in ("scores", "labels"):
        return "This attack works on a copy of a model and sends only its result, so the detector has nothing to flag."
    trials = outcomes.stored(run.eps, run.protocol.repeats)[:, outcomes.correct][:, : finished.summary.attacked]
    alarms = trials["first_alarm"][trials["first_alarm"] > 0]
    when = f", first at a median of query {np.median(alarms):,g}" if len(alarms) else ""
    detected = len(alarms) / trials.size
    return f"The detector flagged {detected:.1%} of the tries{when}, and {flagged:,} of {sent:,} clean samples."


def _figures_beyond_attacks(finished: Finished) -> str:
    run = finished.evaluation
    samples = sample_limit(run.protocol.samples, run.test_size)
    figures = figures_beyond_attacks(finished.outcomes, run.attack.role, run.eps, run.curve, samples)
    figures.pop("corruption_error_mean", None)
    parts = []
    for name, steps in figures.items():
        values = " / ".join(bounds_text(*bounds) for bounds in steps)
        figure = name.replace("_", " ").replace("error", run.words.error).replace("accuracy", run.words.subject)
        radius = f" at an L2 radius of {format_budget(run.eps)}" if name == "certified_accuracy" else ""
        parts.append(f"{figure} {values}{radius}")
    by_severity = " by severity" if len(figures.get("corruption_error", ())) > 1 else ""
    return f"{', '.join(parts)}{by_severity} ({samples} samples){_false_positive_text(finished)}"


def _unchanged_notes(finished: Finished) -> list[str]:
    run = finished.evaluation
    samples = sample_limit(run.protocol.samples, run.test_size)
    causes = [trials["cause"][0, :samples] for trials in finished.outcomes.trials.values()]
    unchanged = int(np.sum(np.equal(causes, Cause.UNCHANGED)))
    return [f"It {left_out_text(unchanged, np.size(causes), 'samples over all severities')}"] if unchanged else []


def _nan_notes(finished: Finished) -> list[str]:
    """A model can fail on corrupted and noisy samples although it answers the clean ones."""
    if not any((trials["cause"] == Cause.NAN_OUTPUT).any() for trials in finished.outcomes.trials.values()):
        return []
    samples = f"{domain_of(finished.evaluation.data).sample_name}s"
    return [f"The model's outputs are NaN or infinite on some of the changed {samples}, so the figures are bounds."]
