"""A comparison as CSV and as JSON."""

import csv
import io
import json
import re

from harness.analysis.document import Document
from harness.analysis.serialise import Json, document_json

CSV_HEADER = (
    "model",
    "attack",
    "success_rate",
    "success_rate_low",
    "success_rate_high",
    "attack_failed_rate",
    "P",
    "flags",
    "R",
    "R_low",
    "R_high",
    "rank",
)


def spreadsheet(document: Document) -> str:
    """One row per model and attack, which `table=` reads back."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(CSV_HEADER)
    for model in document.models:
        for attack in document.attacks:
            label = attack.label
            writer.writerow(
                [
                    not_a_formula(model.name),
                    not_a_formula(label),
                    model.success_rate[label],
                    *(model.success_rate_interval[label] or ("", "")),
                    model.attack_failed_rate[label],
                    model.P[label],
                    " and ".join([*attack.flags, *model.warnings_on(label)]),
                    model.R,
                    *(model.R_interval or ("", "")),
                    model.rank,
                ]
            )
    return file.getvalue()


def as_json(document: Document) -> str:
    return json_text(document_json(document))


def json_text(content: Json) -> str:
    """One line per row: readable, and several times faster than indenting every number."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode

    def laid_out(value: object) -> str:
        if isinstance(value, list) and value and not isinstance(value[0], int):
            return "[\n    " + ",\n    ".join(map(encode, value)) + "\n  ]"
        return encode(value)

    return "{\n" + ",\n".join(f"  {encode(key)}: {laid_out(value)}" for key, value in content.items()) + "\n}\n"


def not_a_formula(text: str) -> str:
    """A name that looks escaped already is escaped too, so that it reads back as it was."""
    return f"'{text}" if re.match(r"['\s]*[-=+@]", text) else text
