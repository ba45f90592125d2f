"""The samples on which two models differ, as text, CSV, JSON and a page."""

import csv
import io
from collections.abc import Mapping
from dataclasses import astuple, fields, replace

from harness.analysis.diff import DiffDocument, Listing, SampleRow
from harness.analysis.display import Table
from harness.analysis.serialise import row_json
from harness.analysis.wording import MISSING, counted
from harness.core.illustrations import Illustration
from harness.report.data_files import json_text, not_a_formula
from harness.report.text import plain_table, warning_text

ROWS_PRINTED = 10


def diff_text(document: DiffDocument) -> str:
    parts = [headline(document), plain_table(counts_table(document))]
    for listing in document.listings:
        parts.append(plain_table(replace(listing_table(listing, ROWS_PRINTED), title=listing_title(listing))))
    parts.append("\n".join(warning_text(row.check, row.message, row.command) for row in document.warnings))
    parts.append("\n".join(f"Note: {note}" for note in document.notes))
    return "\n\n".join(filter(None, parts))


def diff_csv(document: DiffDocument) -> str:
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(field.name for field in fields(SampleRow))
    for row in document.rows:
        writer.writerow(not_a_formula(cell) if isinstance(cell, str) else cell for cell in astuple(row))
    return file.getvalue()


def diff_json(document: DiffDocument) -> str:
    return json_text(
        {
            "baseline": document.baseline,
            "candidate": document.candidate,
            "dataset": document.dataset,
            "class_names": document.class_names,
            "counts": list(map(row_json, document.counts)),
            "samples": list(map(row_json, document.rows)),
            "warnings": list(map(row_json, document.warnings)),
            "notes": document.notes,
        }
    )


def diff_html(document: DiffDocument, pictures: Mapping[str, Illustration]) -> str:
    """`pictures` are by the title of their listing."""
    # Only this format needs matplotlib and Jinja.
    from harness.report.page import rendered_page

    sections = [
        (listing_title(listing), pictures.get(listing.title), listing_table(listing)) for listing in document.listings
    ]
    return rendered_page(
        "diff.html",
        document=document,
        headline=headline(document),
        sentences=count_sentences(document),
        counts=counts_table(document),
        sections=sections,
    )


def count_sentences(document: DiffDocument) -> list[str]:
    sentences = []
    for row in document.counts:
        condition = f"Under {row.attack}" if row.attack else "Without an attack"
        among = counted(row.samples - row.clean_errors, "sample") + (" that both get right" if row.attack else "")
        sentences.append(
            f"{condition}, only the candidate fails on {row.only_candidate} of {among}, "
            f"and only the baseline on {row.only_baseline}."
        )
    return sentences


def headline(document: DiffDocument) -> str:
    return f"Baseline {document.baseline} and candidate {document.candidate}, on {document.dataset}"


def listing_title(listing: Listing) -> str:
    return f"{listing.title}: {counted(len(listing.rows), 'sample')}"


def counts_table(document: DiffDocument) -> Table:
    header = ["attack", "samples", "only candidate", "only baseline", "both", "neither", "clean errors", "unknown"]
    rows = []
    for row in document.counts:
        failing = (row.samples, row.only_candidate, row.only_baseline, row.both, row.neither)
        clean_errors = str(row.clean_errors) if row.attack else MISSING
        rows.append([row.attack or "none (clean)", *map(str, failing), clean_errors, str(row.unknown)])
    caption = (
        "How many samples each model fails on. An attack's row sets aside those that either gets wrong without it.\n"
        "A sample is broken if any repeat broke it. The gate tells whether a difference is beyond noise."
    )
    return Table("Counts", header, rows, caption)


def listing_table(listing: Listing, most: int | None = None) -> Table:
    rows = []
    for row in listing.rows[:most]:
        cells = [f"{row.sample_id} ({row.path})" if row.path else str(row.sample_id), row.label_name]
        cells.append(row.prediction_name)
        if listing.column:
            cells += [f"{row.distance:.3g}", str(row.repeats_broken)]
        rows.append(cells)
    header = ["sample", "class", "seen as"] + (["distance", "repeats broken"] if listing.column else [])
    hidden = len(listing.rows) - len(rows)
    caption = f"... and {hidden} more, which out=diff.csv holds." if hidden else ""
    return Table(listing.title, header, rows, caption, text_columns=3)
