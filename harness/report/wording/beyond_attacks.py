"""The tables and charts on corruptions, other data, slices, calibration and certificates."""

from collections.abc import Sequence

from harness.analysis.comparison import StoredRanking
from harness.analysis.sections.slices import Basis, SliceRow
from harness.core.words import capitalised
from harness.report.blocks import Chart, Level, Panel, RateDots, RateLine, Table
from harness.report.wording.figures import MISSING, estimate_text, percent, value_text
from harness.stats.calibration import BINS
from harness.stats.estimates import NoEstimate

TOO_SMALL = "too small to judge"
# The table shows every second radius.
RADIUS_STRIDE = 2


def corruption_tables(ranking: StoredRanking) -> list[Table]:
    sections, domain, words = ranking.sections, ranking.evidence.domain, ranking.words
    baseline = next((row.baseline for row in sections.corruption_summary if row.baseline), None)

    def if_scaled(*cells: str) -> Sequence[str]:
        return cells if baseline else ()

    rows = [
        [
            row.model,
            f"{row.edition}, {row.kinds} of {len(domain.corruptions.kinds)} kinds",
            row.worst_corruption,
            str(row.samples),
            value_text(row.clean_error),
            estimate_text(row.error),
            *if_scaled(estimate_text(row.mCE), estimate_text(row.relative_mCE)),
        ]
        for row in sections.corruption_summary
    ]
    header = ["model", f"{domain.sample_name}s", "worst kind", "samples", f"clean {words.error}", f"mean {words.error}"]
    header += if_scaled("mCE", "relative mCE")
    scale = f"mCE is 100 for {baseline}; it is left out where that has too few errors to divide by."
    caption = f"In %, over all severities. {scale if baseline else 'baseline=NAME adds mCE.'}"
    summary = Table("Corruptions", header, rows, caption, text_columns=3, model_column=0)
    rows = [
        [
            row.corruption if row.edition == domain.corruptions.generated else f"{row.corruption} ({row.edition})",
            row.model,
            *map(percent, row.error_by_severity_bounds),
            estimate_text(row.error),
            *if_scaled(estimate_text(row.CE), estimate_text(row.relative_CE)),
        ]
        for row in sorted(sections.corruptions, key=lambda row: row.edition)
    ]
    header = ["corruption", "model", *map(str, domain.corruptions.severities), "mean", *if_scaled("CE", "relative CE")]
    caption = f"In %, by severity. {capitalised(words.clean_errors)} count."
    by_kind = Table(
        f"{capitalised(words.error)} per corruption",
        header,
        rows,
        caption,
        text_columns=2,
        model_column=1,
        level=Level.DETAIL,
    )
    return [summary, by_kind if len(ranking.models) > 1 else by_kind.without_model()]


def paraphrase_table(ranking: StoredRanking) -> Table:
    rows = [
        [row.model, row.file, str(row.paraphrases), str(row.samples), estimate_text(row.invariance)]
        for row in ranking.sections.invariance
    ]
    header = ["model", "file", "paraphrases each", "samples", "invariance"]
    caption = (
        "In %: the samples whose paraphrases all get the answer that they get, right or wrong. "
        "A paraphrase that lost the meaning counts against the model too."
    )
    return Table("Paraphrases", header, rows, caption, text_columns=2, model_column=0)


def other_data_tables(ranking: StoredRanking) -> list[Table]:
    rows = [
        [row.model, row.dataset, str(row.samples), estimate_text(row.accuracy), estimate_text(row.gap)]
        for row in ranking.sections.shift
    ]
    header = ["model", "dataset", "samples", ranking.words.subject, "gap"]
    caption = (
        f"In %. The gap is the {ranking.words.figure} on the compared samples of {ranking.dataset}, minus this one."
    )
    shift = Table("Other datasets", header, rows, caption, text_columns=2, model_column=0)
    rows = [
        [row.model, row.dataset, str(row.samples), estimate_text(row.auroc), value_text(row.mean_confidence)]
        for row in ranking.sections.detection
    ]
    header = ["model", "dataset", "samples", "AUROC", "mean confidence"]
    caption = "In %. How well confidence tells the compared data from this dataset: 50 is guessing, 100 perfect."
    return [shift, Table("Out-of-distribution detection", header, rows, caption, text_columns=2, model_column=0)]


def worst_slice_table(ranking: StoredRanking) -> Table:
    grouped: dict[tuple[str, str, str], list[SliceRow]] = {}
    for row in ranking.sections.slices:
        grouped.setdefault((row.model, row.column, row.title), []).append(row)
    rows = []
    for (model, column, metric), slices in grouped.items():
        small = f"{sum(row.too_small for row in slices)} of {len(slices)}"
        if worst := next((row for row in slices if row.worst), None):
            name = f"{worst.slice} *" if worst.beyond_noise else worst.slice
            rows.append([model, column, metric, name, str(worst.samples), estimate_text(worst.value), small])
        elif slices[0].basis is Basis.WHOLE_SLICE:
            # No other metric has more samples, so this line speaks for all.
            rows.append([model, column, "all", TOO_SMALL if len(slices) > 1 else "only one", MISSING, MISSING, small])
    header = ["model", "by", "metric", "worst slice", "samples", "value", TOO_SMALL]
    caption = "In %. Some slice is always last; * marks one that is worse than the rest beyond noise."
    return Table("Worst slices", header, rows, caption, text_columns=4, model_column=0)


def slice_table(ranking: StoredRanking) -> Table:
    slices = ranking.sections.slices
    metrics = list(dict.fromkeys(row.title for row in slices if row.basis is not Basis.CORRECT_SAMPLES))
    values = {(row.model, row.column, row.slice, row.title): row.value for row in slices}
    wholes = {(row.model, row.column, row.slice): row for row in slices if row.basis is Basis.WHOLE_SLICE}
    rows = []
    for key, whole in wholes.items():
        size = f"{whole.samples} ({TOO_SMALL})" if whole.too_small else str(whole.samples)
        cells = [estimate_text(values.get((*key, metric), NoEstimate())) for metric in metrics]
        rows.append([whole.model, f"{whole.column}: {whole.slice}", size, *cells])
    header = ["model", "slice", "samples", *metrics]
    return Table("Slices", header, rows, "In %, with 95% intervals.", text_columns=2, level=Level.DETAIL)


def calibration_table(ranking: StoredRanking) -> Table:
    rows = [
        [row.model, row.condition, value_text(row.accuracy), value_text(row.mean_confidence), estimate_text(row.ece)]
        for row in ranking.sections.calibration
    ]
    header = ["model", "on", "accuracy", "mean confidence", "ECE"]
    caption = f"In %, with {BINS} bins. Of the attacks, only those that run to their end are shown."
    return Table("Calibration", header, rows, caption, text_columns=2, model_column=0, level=Level.DETAIL)


def reliability_chart(ranking: StoredRanking) -> Chart:
    by_condition: dict[str, list[RateDots]] = {}
    for row in ranking.sections.calibration:
        dots = RateDots(row.model, row.bin_confidence, row.bin_accuracy, row.bin_share)
        by_condition.setdefault(row.condition, []).append(dots)
    panels = [Panel(condition, "confidence", series) for condition, series in by_condition.items()]
    caption = (
        "Each dot is a bin of confidence, sized by its share of the samples. Below the diagonal, the "
        "model is overconfident."
    )
    return Chart("Reliability", caption, "accuracy", panels, x_axis="rates", y_max=1, height=2.9)


def certificate_table(ranking: StoredRanking) -> Table:
    rows = []
    for row in ranking.sections.certificates:
        smoothing = f"sigma {row.sigma:g}, {row.draws:,} draws, alpha {row.alpha:g}{'' if row.clip else ', unclipped'}"
        head = [row.model, smoothing, str(row.samples), value_text(row.abstention_rate)]
        for index in range(0, len(row.radii), RADIUS_STRIDE):
            accuracy = percent(row.certified_accuracy_bounds[index], row.certified_accuracy_intervals[index])
            rows.append([*head, f"{row.radii[index]:.3g}", accuracy])
            head = [""] * len(head)
    header = ["model", "smoothing", "samples", "abstains", "L2 radius", f"certified {ranking.words.subject}"]
    caption = (
        "In %. A certificate holds for the smoothed classifier, which votes over noisy copies, not for the model alone."
    )
    return Table("Certificates", header, rows, caption, text_columns=2, model_column=0)


def certificate_chart(ranking: StoredRanking) -> Chart:
    by_sigma: dict[float, list[RateLine]] = {}
    for row in ranking.sections.certificates:
        line = RateLine(row.model, row.radii, row.certified_accuracy_bounds, row.certified_accuracy_intervals)
        by_sigma.setdefault(row.sigma, []).append(line)
    panels = [Panel(f"sigma {sigma:g}", "radius (L2)", by_sigma[sigma]) for sigma in sorted(by_sigma)]
    caption = (
        "The share of samples that the smoothed classifier gets right with at least that radius. "
        "Bands are 95% intervals."
    )
    figure = f"certified {ranking.words.subject}"
    return Chart(capitalised(figure), caption, figure, panels)
