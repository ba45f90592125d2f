"""The tables of what is measured beyond attacks: corruptions, shift, slices, calibration and certificates."""

from itertools import pairwise
from typing import Any

from harness.report.tables import MISSING, Document, Table, figure_text, percent_bounds, rate_text

TOO_SMALL = "too small to judge"
# Of the stored radii, which are a quarter of sigma apart.
RADIUS_STRIDE = 2


def corruption_summary_table(document: Document) -> Table:
    summary = document["corruption_summary"]
    baseline = next((row["baseline"] for row in summary if row["baseline"]), None)
    keys = ["error", *(("mCE", "relative_mCE") if baseline else ())]
    rows = [
        [
            row["model"],
            f"{row['images']}, {row['kinds']} of 15 kinds",
            row["worst_corruption"],
            str(row["samples"]),
            figure_text(row, "clean_error"),
            *(rate_text(row, key) for key in keys),
        ]
        for row in summary
    ]
    header = ["model", "images", "worst kind", "samples", "clean error", "mean error", "mCE", "relative mCE"]
    caption = "In %, over five severities. "
    caption += (
        f"mCE is 100 for {baseline}; it is left out where that has too few errors to divide by."
        if baseline
        else "baseline=NAME adds mCE."
    )
    return Table("Corruptions", header[: 5 + len(keys)], rows, caption, text_columns=3)


def corruption_table(document: Document) -> Table:
    keys = ["error", *(("CE", "relative_CE") if any(row["baseline"] for row in document["corruption_summary"]) else ())]
    several = len(document["models"]) > 1
    rows = [
        [
            f"{row['corruption']}" + f" ({row['images']})" * (row["images"] != "generated"),
            *[row["model"]] * several,
            *map(percent_bounds, row["error_by_severity_bounds"]),
            *(rate_text(row, key) for key in keys),
        ]
        for row in sorted(document["corruptions"], key=lambda row: row["images"])
    ]
    header = ["corruption", *["model"] * several, *"12345", *["mean", "CE", "relative CE"][: len(keys)]]
    return Table("Error per corruption", header, rows, "In %, by severity. Clean errors count.", 1 + several)


def shift_table(document: Document) -> Table:
    rows = [
        [row["model"], row["dataset"], str(row["samples"]), rate_text(row, "accuracy"), rate_text(row, "gap")]
        for row in document["shift"]
    ]
    caption = f"In %. The gap is the accuracy on {document['dataset']} minus this one."
    return Table("Other datasets", ["model", "dataset", "samples", "accuracy", "gap"], rows, caption, text_columns=2)


def detection_table(document: Document) -> Table:
    rows = [
        [
            row["model"],
            row["dataset"],
            str(row["samples"]),
            rate_text(row, "auroc"),
            figure_text(row, "mean_confidence"),
        ]
        for row in document["detection"]
    ]
    caption = "In %. How well confidence tells the model's own data from the foreign set: 50 is guessing, 100 perfect."
    header = ["model", "foreign data", "samples", "AUROC", "mean confidence"]
    return Table("Out-of-distribution detection", header, rows, caption, text_columns=2)


def worst_slice_table(document: Document) -> Table:
    grouped: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for row in document["slices"]:
        grouped.setdefault((row["model"], row["column"], row["metric"]), []).append(row)
    rows = []
    for names, own in grouped.items():
        small = f"{sum(row['too_small'] for row in own)} of {len(own)}"
        if worst := next((row for row in own if row["worst"]), None):
            rows.append(
                [
                    *names,
                    worst["slice"] + " *" * worst["beyond_noise"],
                    str(worst["samples"]),
                    rate_text(worst, "value"),
                    small,
                ]
            )
        elif names[2] == "clean accuracy":
            # No other metric has more samples.
            rows.append([*names[:2], "all", TOO_SMALL if len(own) > 1 else "only one", MISSING, MISSING, small])
    header = ["model", "by", "metric", "worst slice", "samples", "value", TOO_SMALL]
    caption = "In %. Some slice is always last; * marks one that is worse than the rest beyond noise."
    return Table("Worst slices", header, rows, caption, text_columns=4)


def slice_table(document: Document) -> Table:
    metrics = list(
        dict.fromkeys(row["metric"] for row in document["slices"] if not row["metric"].startswith("success"))
    )
    cells: dict[tuple[str, ...], dict[str, dict[str, Any]]] = {}
    for row in document["slices"]:
        cells.setdefault((row["model"], row["column"], row["slice"]), {})[row["metric"]] = row
    rows = [
        [
            model,
            f"{column}: {value}",
            f"{own['clean accuracy']['samples']}" + f" ({TOO_SMALL})" * own["clean accuracy"]["too_small"],
            *(rate_text(own[metric], "value") if metric in own else MISSING for metric in metrics),
        ]
        for (model, column, value), own in cells.items()
    ]
    return Table("Slices", ["model", "slice", "samples", *metrics], rows, "In %, with 95% intervals.", text_columns=2)


def calibration_table(document: Document) -> Table:
    rows = [
        [
            row["model"],
            row["condition"],
            figure_text(row, "accuracy"),
            figure_text(row, "mean_confidence"),
            rate_text(row, "ece"),
        ]
        for row in document["calibration"]
    ]
    caption = "In %, with 15 bins. Of the attacks, only those that run to their end are shown."
    return Table("Calibration", ["model", "on", "accuracy", "mean confidence", "ECE"], rows, caption, text_columns=2)


def certificate_table(document: Document) -> Table:
    rows = [
        [
            row["model"],
            f"sigma {row['sigma']:g}, {row['draws']:,} draws, alpha {row['alpha']:g}"
            + ", unclipped" * (not row["clip"]),
            str(row["samples"]),
            figure_text(row, "abstention_rate"),
            f"{radius:.3g}",
            percent_bounds(bounds, interval),
        ]
        for row in document["certificates"]
        for radius, bounds, interval in list(
            zip(row["radii"], row["certified_accuracy_bounds"], row["certified_accuracy_intervals"], strict=True)
        )[::RADIUS_STRIDE]
    ]
    for previous, row in reversed(list(pairwise(rows))):
        row[:4] = [""] * 4 if row[:4] == previous[:4] else row[:4]
    header = ["model", "smoothing", "samples", "abstains", "L2 radius", "certified accuracy"]
    caption = (
        "In %. A certificate holds for the smoothed classifier, which votes over noisy copies, not for the model alone."
    )
    return Table("Certificates", header, rows, caption, text_columns=2)


SUMMARY_TABLES = (corruption_summary_table, shift_table, detection_table, worst_slice_table, certificate_table)


def detail_tables(document: Document) -> list[Table]:
    first, *rest = SUMMARY_TABLES
    made = (make(document) for make in (first, corruption_table, *rest, slice_table, calibration_table))
    return [table for table in made if table.rows]
