"""The gate's checks: clean and worst-case accuracy, over all samples and in each rare class, and false positives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike

from harness.analysis.json_keys import NOT_IN_JSON
from harness.analysis.rank.pools import Accuracy, Pool, equal_terms
from harness.analysis.select.evidence import Evidence
from harness.core.dataset import class_name
from harness.stats.estimates import Bounds, Interval, bounds_of_difference, mean_bounds
from harness.stats.intervals import ALPHA, Scores, drop_interval
from harness.stats.ordering import Mask, samples_to_show
from harness.stats.sequential import FIXED_SIZE, SequentialTest

GateVerdict = Literal["pass", "fail", "inconclusive"]
GRAVITY: dict[GateVerdict, int] = {"pass": 0, "inconclusive": 1, "fail": 2}
LimitKey = Literal["max_drop", "max_class_drop", "max_false_positive_rise"]
# A rare class seldom has the samples to rule out a small drop. Up to this size, one that is within noise passes.
RARE_CLASS_NOISE = 0.1


@dataclass(frozen=True)
class Check:
    metric: str
    # The metric with the plain name of its threat.
    title: Annotated[str, NOT_IN_JSON]
    baseline: float
    candidate: float
    drop: float
    # The least and the most that each can be, given failed tries and NaN outputs.
    baseline_bounds: Bounds
    candidate_bounds: Bounds
    drop_bounds: Bounds
    # The drop's 95% interval for this check alone. A failure must hold with all checks allowed for.
    interval: Interval
    verdict: GateVerdict
    attacks_failed: bool
    # The sample size that should settle an inconclusive check, if its true drop is the measured one.
    samples_needed: int | None
    # Whether it is inconclusive because every attack on the candidate has a masking warning.
    masked: bool = False
    # Whether it is inconclusive because of samples on which a model's outputs are NaN.
    nan_outputs: bool = False
    # The class that it is about, if it is not about all samples.
    rare_class: str | None = None
    # Whether it is inconclusive because too few samples of that class were attacked.
    too_few_samples: bool = False
    # Whether it is inconclusive because the attacks saw more of one model than of the other.
    unequal_access: bool = False
    # The key that sets its limit. Under `max_false_positive_rise`, `drop` is the rise of that rate.
    limit: LimitKey = "max_drop"
    # Whether it is inconclusive because the data has no harmless samples.
    no_harmless_samples: bool = False

    @property
    def is_stuck(self) -> bool:
        """Whether something keeps it open that more samples do not lift."""
        return self.attacks_failed or self.masked or self.unequal_access or self.no_harmless_samples

    @property
    def is_within_noise(self) -> bool:
        """Whether the width of its interval is all that could keep it open."""
        return not (self.is_stuck or self.too_few_samples or self.nan_outputs)


@dataclass(frozen=True)
class _Figure:
    metric: str
    title: str
    scores: Scores
    counted: Mask
    # Whether every attack on the candidate has a masking warning.
    masked: bool = False
    # The verdicts that unequal access could explain. They stand only if `at_equal_access` gives them too.
    suspect: Sequence[GateVerdict] = ()
    at_equal_access: "_Figure | None" = None
    # The same figure with the borrowed examples. Beside that, this one is shown only if its verdict is graver.
    with_borrowed: "_Figure | None" = None


def gate_checks(accuracy: Accuracy, limits: Mapping[LimitKey, float], sequential: SequentialTest) -> list[Check]:
    """Make the checks over all samples, and then those of the rare classes that do not pass, or of false positives."""
    evidence, max_drop, max_class_drop = accuracy.evidence, limits["max_drop"], limits["max_class_drop"]
    figures = _figures(accuracy)
    rare = judged_classes(evidence, max_class_drop)
    count = len(figures) * (1 + len(rare)) + bool(evidence.evaded)
    unanswered = accuracy.clean.high > accuracy.clean.low

    def overall(figure: _Figure) -> Check:
        result = check(figure.metric, figure.scores, max_drop, count, unanswered[:, figure.counted], sequential)
        result = replace(result, title=figure.title)
        is_in_doubt = figure.masked and result.verdict == "pass"
        return replace(result, verdict="inconclusive", masked=True) if is_in_doubt else result

    def of_class(name: str, in_class: Mask, figure: _Figure) -> Check:
        members = in_class & figure.counted
        # Without a sample of the class, its accuracy could be anything.
        scores = figure.scores[:, in_class[figure.counted]] if members.any() else Scores.unless([[0], [0]], True)
        is_unanswered = unanswered[:, members] if members.any() else True
        result = check(f"{figure.metric} of class {name}", scores, max_class_drop, count, is_unanswered, sequential)
        return replace(result, title=f"{figure.title} of class {name}", rare_class=name, limit="max_class_drop")

    checks = [_judged(figure, overall) for figure in figures if _has_own_row(figure, overall)]
    for label, needed in rare.items():
        name = class_name(evidence.class_names, label)
        in_class = evidence.samples["label"][: evidence.prefix] == label
        for figure in figures:
            members = in_class & figure.counted
            result = _judged(figure, partial(of_class, name, in_class))
            if result.verdict != "fail" and evidence.prefix < needed:
                result = replace(result, verdict="inconclusive", too_few_samples=True, samples_needed=needed)
            elif result.verdict != "fail" and result.drop_bounds[1] <= max(max_class_drop, RARE_CLASS_NOISE) + 1e-9:
                continue
            elif not members.any():
                result = replace(result, nan_outputs=False, attacks_failed=True)
            elif result.samples_needed:
                share = members.sum() / evidence.prefix
                result = replace(result, samples_needed=int(result.samples_needed / share))
            checks.append(result)
    if evidence.evaded:
        sequential = sequential.ending_at(evidence.evaded.harmless)
        checks.append(false_positive_check(evidence.flagged, limits["max_false_positive_rise"], count, sequential))
    return checks


def false_positive_check(flagged: Scores, max_rise: float, checks: int, sequential: SequentialTest) -> Check:
    """Judge the rise of the false-positive rate, which is the drop of the share of harmless samples that pass."""
    has_samples = bool(flagged.low.size)
    passed = Scores(1 - flagged.high, 1 - flagged.low) if has_samples else Scores.unless([[0], [0]], True)
    result = check("false-positive rate", passed, max_rise, checks, True, sequential)
    baseline, candidate = ((1 - high, 1 - low) for low, high in (result.baseline_bounds, result.candidate_bounds))
    return replace(
        result,
        baseline=baseline[1],
        candidate=candidate[1],
        baseline_bounds=baseline,
        candidate_bounds=candidate,
        nan_outputs=result.nan_outputs and has_samples,
        limit="max_false_positive_rise",
        no_harmless_samples=not has_samples,
    )


def judged_classes(evidence: Evidence, max_class_drop: float) -> dict[int, int]:
    """The classes of `Evidence.rare_classes` that the gate judges. No drop is beyond a limit of 1."""
    return evidence.rare_classes if max_class_drop < 1 else {}


def check(
    metric: str,
    scores: Scores,
    max_drop: float,
    checks: int,
    unanswered: ArrayLike = False,
    sequential: SequentialTest = FIXED_SIZE,
) -> Check:
    """Judge one accuracy.

    Args:
        metric: The check's name.
        scores: The baseline's scores, then the candidate's.
        max_drop: The largest loss that passes.
        checks: How many checks the gate has. Passing needs every one, so it needs no correction; failing needs any
            one, so it gets Bonferroni's.
        unanswered: Where a score is open because of NaN outputs, and not because an attack failed.
        sequential: The sample sizes at which it may be judged. The interval holds at all of them together.
    """
    baseline, candidate = scores.low.mean(1).tolist()
    drop = baseline - candidate
    low, high = drop_interval(scores, sequential.alpha_per_look(ALPHA))
    corrected_low, _ = drop_interval(scores, sequential.alpha_per_look(ALPHA / checks))
    baseline_bounds = mean_bounds(scores[0])
    candidate_bounds = mean_bounds(scores[1])
    least, most = bounds_of_difference(baseline_bounds, candidate_bounds)
    attacks_failed = bool(((scores.low != scores.high) & ~np.asarray(unanswered)).any())
    result = Check(
        metric=metric,
        title=metric,
        baseline=baseline,
        candidate=candidate,
        drop=drop,
        baseline_bounds=baseline_bounds,
        candidate_bounds=candidate_bounds,
        drop_bounds=(least, most),
        interval=(low, high),
        verdict="inconclusive",
        attacks_failed=attacks_failed,
        samples_needed=None,
    )
    if attacks_failed:
        return result
    if high <= max_drop:
        return replace(result, verdict="pass")
    if corrected_low > max_drop:
        return replace(result, verdict="fail")
    if least <= max_drop < most:
        return replace(result, nan_outputs=True)
    if abs(max_drop - drop) <= 1e-9:
        return result
    margin = high - drop if drop < max_drop else drop - corrected_low
    return replace(result, samples_needed=samples_to_show(max_drop - drop, margin, scores.low.shape[1]))


def _judged(figure: _Figure, judge: Callable[[_Figure], Check]) -> Check:
    result = judge(figure)
    if result.verdict not in figure.suspect:
        return result
    equal = judge(figure.at_equal_access) if figure.at_equal_access else None
    if equal and equal.verdict == result.verdict:
        return result
    if equal and equal.samples_needed:
        return replace(result, verdict="inconclusive", samples_needed=equal.samples_needed)
    return replace(result, verdict="inconclusive", unequal_access=True)


def _has_own_row(figure: _Figure, judge: Callable[[_Figure], Check]) -> bool:
    usual = figure.with_borrowed
    return usual is None or GRAVITY[judge(figure).verdict] > GRAVITY[_judged(usual, judge).verdict]


def _figures(accuracy: Accuracy) -> list[_Figure]:
    """The model that shows less looks better than it is, so its favour must also hold at equal access."""
    words = accuracy.evidence.words
    figures = [_Figure(words.clean, words.clean, accuracy.clean, np.ones(accuracy.evidence.prefix, bool))]
    for pool in accuracy.pools:
        figure = _under_attack(pool, pool.figure)
        equal = pool.strong_at_equal_access if pool.showed_less.any() else None
        levelled = _under_attack(equal, f"{words.robust} {equal_terms([pool])}") if equal else None
        favours_baseline, favours_candidate = pool.showed_less[0, 1], pool.showed_less[1, 0]
        suspect: list[GateVerdict] = ["fail"] if favours_baseline else []
        if favours_candidate and not levelled:
            suspect.append("pass")
        figures.append(replace(figure, suspect=suspect, at_equal_access=levelled))
        if favours_candidate and levelled:
            figures.append(levelled if pool.has_unequal_access else replace(levelled, with_borrowed=figures[-1]))
    return figures


def _under_attack(pool: Pool, figure: str) -> _Figure:
    masked = pool.source.masking.covers(pool.evidence.models[1], pool.direct)
    # A label is the word that was typed, which a user's config file or a stored run may have given another meaning.
    attacks = ", ".join(column.choice.selector for column in pool.tries)
    return _Figure(
        f"{figure}, {pool.name} ({attacks})",
        f"{figure} with {pool.title}, under {attacks}",
        pool.survived,
        pool.counted,
        masked,
    )
