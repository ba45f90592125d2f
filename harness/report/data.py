"""Results for programs: JSON, DataFrames and CSV. Saved comparisons and users' scripts rely on these keys."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields
from typing import TYPE_CHECKING, Any

from harness.analysis.comparison import AttackRow, Ranking, StoredAttackRow, StoredRanking
from harness.analysis.diff import DiffResult, SampleRow
from harness.analysis.gate import GateDecision
from harness.analysis.json_keys import json_keys
from harness.analysis.paper_table import Cell, Figures, PaperTable
from harness.analysis.rank.ranking import ModelRow
from harness.analysis.sections.operating_points import operating_point_rows
from harness.analysis.sections.registry import Sections
from harness.core.budgets import UNBUDGETED
from harness.report.blocks import WarningRow
from harness.report.wording.diff import diff_notes
from harness.report.wording.gate import gate_notes, gate_remedies, gate_summary
from harness.report.wording.groups import effect_sentence
from harness.report.wording.ranking_notes import ranking_notes
from harness.report.wording.verdict import verdict_text
from harness.report.wording.warnings import warning_rows
from harness.stats.estimates import Bounded, Estimate, NoEstimate

if TYPE_CHECKING:
    from pandas import DataFrame

Json = dict[str, Any]
FORMAT = 1
SECTION_KEYS = tuple(field.name for field in fields(Sections))
# Every key that holds a list of rows, apart from `attacks` and `models`.
ROW_KEYS = ("differences", "groups", "effects", "lines", *SECTION_KEYS, "warnings")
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
FALSE_POSITIVE_HEADER = ("false_positive_rate", "false_positive_rate_low", "false_positive_rate_high")


def ranking_json(ranking: Ranking) -> Json:
    keys = ranking.grouping.keys if ranking.grouping else ()
    verdict, pairwise = verdict_text(ranking), ranking.verdict.pairwise
    names = pairwise.names if pairwise else []
    content: Json = {
        "format": FORMAT,
        "dataset": ranking.dataset,
        "protocol": {"samples": ranking.samples},
        "verdict": str(verdict),
        "headline": verdict.headline,
        "next_steps": list(verdict.next_steps),
        "established": _plain(ranking.verdict.established),
        "leaders": ranking.verdict.leaders,
        "proved_order": [
            {"better": names[each.better], "worse": names[each.worse], "threat": each.pool.name}
            for each in ranking.verdict.proved_order
        ],
        "notes": ranking_notes(ranking),
        "attacks": list(map(_attack_json, ranking.attacks)),
        "models": list(map(model_json, ranking.models)),
        "by": keys[0] if len(keys) == 1 else list(keys) or None,
        **{key: rows_json(ranking, key) for key in ROW_KEYS},
        "sample_ids": [],
        "class_names": [],
    }
    if not isinstance(ranking, StoredRanking):
        return content
    baseline, changes = ranking.corruptions.baseline, ranking.changes
    content |= {
        "protocol": row_json(ranking.protocol),
        "sample_ids": ranking.sample_ids,
        "class_names": list(ranking.evidence.class_names),
        "data_hash": ranking.evidence.first_run.data_hash,
        "rate_limit": ranking.query.rate_limit,
        "baseline": baseline.run_id if baseline else None,
        "checked_runs": ranking.checked_runs,
        "query": ranking.query.model_dump(mode="json"),
    }
    optional = {
        "evade": list(ranking.evidence.data.source.evade),
        "looks": list(ranking.sequential.sizes),
        "extends": changes and changes.extends and changes.saved_id,
        "run_id": ranking.run_id,
    }
    return content | {key: value for key, value in optional.items() if value}


def rows_json(ranking: Ranking, key: str) -> list[Json]:
    """The rows under one of ROW_KEYS."""
    grouping = ranking.grouping
    if key == "effects" and grouping:
        return [row_json(row) | {"sentence": effect_sentence(row, grouping)} for row in grouping.effects]
    rows: dict[str, Sequence[Any]] = {"differences": ranking.differences}
    if grouping:
        rows |= {"groups": grouping.groups, "lines": grouping.lines}
    if isinstance(ranking, StoredRanking):
        rows |= {key: warning_rows(ranking.warnings, ranking.evidence)} if key == "warnings" else vars(ranking.sections)
    return list(map(row_json, rows.get(key, ())))


def gate_json(gate: GateDecision) -> Json:
    baseline, candidate = gate.evidence.names
    return {
        "verdict": gate.verdict,
        "baseline": baseline,
        "candidate": candidate,
        "max_drop": gate.request.max_drop,
        "samples": gate.evidence.prefix,
        "checks": list(map(row_json, gate.checks)),
        "summary": gate_summary(gate),
        "remedies": gate_remedies(gate),
        "notes": gate_notes(gate),
        "warnings": list(map(row_json, warning_rows(gate.warnings, gate.evidence))),
        "looks": list(gate.sequential.sizes),
    } | _gate_evading_json(gate)


def _gate_evading_json(gate: GateDecision) -> Json:
    evidence = gate.evidence
    if not evidence.evaded:
        return {}
    return {
        "evade": list(evidence.data.source.evade),
        "max_false_positive_rise": gate.request.limits["max_false_positive_rise"],
        "operating_points": list(map(row_json, operating_point_rows(evidence))),
    }


def diff_json(diff: DiffResult, more_warnings: Sequence[WarningRow] = ()) -> Json:
    baseline, candidate = diff.evidence.names
    return {
        "baseline": baseline,
        "candidate": candidate,
        "dataset": diff.evidence.data.name,
        "evade": list(diff.evidence.data.source.evade),
        "class_names": list(diff.evidence.class_names),
        "counts": list(map(row_json, diff.counts)),
        "samples": list(map(row_json, diff.rows)),
        "warnings": list(map(row_json, [*warning_rows(diff.warnings, diff.evidence), *more_warnings])),
        "notes": diff_notes(diff),
    }


def row_json(row: Any) -> Json:
    """A figure `KEY` takes up `KEY`, `KEY_bounds` and, if it has one, `KEY_interval`."""
    cells: Json = {}
    for name, key in json_keys(row.__class__).items():
        value = getattr(row, name)
        if isinstance(value, Bounded):
            cells[key] = value.value
            cells[f"{key}_bounds"] = list(value.bounds)
            if isinstance(value, Estimate):
                cells[f"{key}_interval"] = list(value.interval)
        elif isinstance(value, NoEstimate):
            cells |= {key: None, f"{key}_bounds": None, f"{key}_interval": _plain(value.interval)}
        elif key == "budget":
            cells[key] = _budget_json(value)
        else:
            cells[key] = _plain(value)
    return cells


def model_json(model: ModelRow) -> Json:
    cells = row_json(model)
    if model.R_if_failures_succeed is None:
        del cells["R_if_failures_succeed"]
    return cells


def _attack_json(attack: AttackRow) -> Json:
    flags = [flag.value for flag in attack.flags]
    if not isinstance(attack, StoredAttackRow):
        return {"label": attack.label, "flags": flags}
    return {
        "label": attack.label,
        "title": attack.record.full_label,
        "selector": attack.selector,
        "norm": attack.record.norm,
        "budget": _budget_json(attack.budget),
        "repeats": attack.repeats,
        "deterministic": attack.deterministic,
        "flags": flags,
        "attack": attack.record.model_dump(mode="json"),
    }


def _budget_json(budget: float) -> float | None:
    """JSON has no infinity."""
    return None if budget == UNBUDGETED else budget


def _plain(value: Any) -> Any:
    """A copy in which tuples are lists."""
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value


def json_text(content: Json) -> str:
    """Write one line a row, which is readable, and several times faster than indenting every number."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode

    def laid_out(value: object) -> str:
        if isinstance(value, list) and value and not isinstance(value[0], int):
            return "[\n    " + ",\n    ".join(map(encode, value)) + "\n  ]"
        return encode(value)

    return "{\n" + ",\n".join(f"  {encode(key)}: {laid_out(value)}" for key, value in content.items()) + "\n}\n"


def data_frame(rows: Iterable[Json]) -> "DataFrame":
    """An interval becomes a pair of `_low` and `_high` columns, and a mapping one column for each of its keys."""
    import pandas

    return pandas.DataFrame([_flat(row) for row in rows])


def _flat(row: Json) -> Json:
    cells = {}
    for key, value in row.items():
        if key.endswith("interval"):
            stem = key.removesuffix("interval")
            cells[f"{stem}low"], cells[f"{stem}high"] = value or (None, None)
        elif isinstance(value, dict):
            cells |= {f"{key}.{inner_key}": item for inner_key, item in value.items()}
        else:
            cells[key] = value
    return cells


def ranking_csv(ranking: Ranking) -> str:
    """Write one row a model and attack, which `table=` reads back. Under `evade`, it ends on the false positives."""
    points = {row["model"]: row for row in map(_flat, rows_json(ranking, "operating_points"))}
    rates = FALSE_POSITIVE_HEADER if points else ()
    rows = [
        [
            model.name,
            attack.label,
            model.success_rate[attack.label],
            *(model.success_rate_interval[attack.label] or ("", "")),
            model.attack_failed_rate[attack.label],
            model.P[attack.label],
            " and ".join([*attack.flags, *model.warnings_on(attack.label)]),
            model.R,
            *(model.R_interval or ("", "")),
            model.rank,
            *(points[model.name][key] for key in rates),
        ]
        for model in ranking.models
        for attack in ranking.attacks
    ]
    return _csv([(*CSV_HEADER, *rates), *rows])


def diff_csv(diff: DiffResult) -> str:
    return _csv([[field.name for field in fields(SampleRow)], *map(astuple, diff.rows)])


def paper_table_csv(table: PaperTable) -> str:
    """Write the table's rows with each number in a cell of its own."""
    header = [*table.keys, "models"]
    rows: list[list[object]] = [[*group.names, len(group.models)] for group in table.groups]
    for column in table.columns:
        numbers = [_numbers(column, cell) for cell in column.cells]
        header += [f"{column.key} {key}" for key in numbers[0]]
        for row, values in zip(rows, numbers, strict=True):
            row += values.values()
    if table.evidence.evaded:
        header.append("threshold")
        for row, group in zip(rows, table.groups, strict=True):
            points = map(table.evidence.point_of, group.models)
            thresholds = list(dict.fromkeys(point.threshold for point in points if point))
            row.append(thresholds[0] if len(thresholds) == 1 else "; ".join(map(repr, thresholds)))
    for index, row in enumerate(rows):
        row.append("; ".join(column.key for column in table.columns if column.cells[index].in_doubt))
    return _csv([[*header, "in doubt"], *rows])


def _numbers(column: Figures, cell: Cell) -> dict[str, float | None]:
    """A cell's numbers in percent. A mean that is known only within bounds is left empty, so no bound passes for it."""
    low, high = (round(100 * end, 6) for end in cell.bounds)
    numbers = {"mean": low if low == high else None, "sd": None if cell.sd is None else round(100 * cell.sd, 6)}
    if any(other.bounds[0] != other.bounds[1] for other in column.cells):
        numbers |= {"low": low, "high": high}
    return numbers | {"samples": column.samples}


def _csv(rows: Iterable[Iterable[object]]) -> str:
    """Escape text that a spreadsheet would run as a formula, and text that looks escaped, so that it reads back."""
    file = io.StringIO()
    for row in rows:
        cells = (f"'{cell}" if isinstance(cell, str) and re.match(r"['\s]*[-=+@]", cell) else cell for cell in row)
        csv.writer(file).writerow(cells)
    return file.getvalue()
