"""Documents as the plain data of JSON reports. Saved comparisons and users' scripts rely on these keys."""

from collections.abc import Iterable
from typing import Any

from harness.analysis.document import AttackRow, Document, StoredAttackRow, StoredDocument
from harness.analysis.estimates import Bounded, Estimate, NoEstimate
from harness.analysis.gate import GateReport
from harness.analysis.ranking import ModelRow
from harness.analysis.row_fields import json_keys
from harness.analysis.sections.registry import SECTIONS
from harness.core.budgets import UNBUDGETED

Json = dict[str, Any]
FORMAT = 1
SECTION_KEYS = tuple(key for section in SECTIONS for key in json_keys(section).values())
# Every key that holds a list of rows, apart from `attacks` and `models`.
ROW_KEYS = ("differences", "groups", "effects", *SECTION_KEYS, "lines", "warnings")


def document_json(document: Document) -> Json:
    grouping = document.grouping
    content: Json = {
        "format": FORMAT,
        "dataset": document.dataset,
        "protocol": {"samples": document.samples},
        "verdict": document.verdict,
        "established": _plain(document.finding.established),
        "leaders": list(document.finding.leaders),
        "notes": [note.text for note in document.notes],
        "attacks": [attack_json(attack) for attack in document.attacks],
        "models": [model_json(model) for model in document.models],
        "by": _keys_json(grouping.keys) if grouping else None,
        **{key: rows_json(document, key) for key in ROW_KEYS},
        "sample_ids": [],
        "class_names": [],
    }
    if not isinstance(document, StoredDocument):
        return content
    content |= {
        "protocol": row_json(document.protocol),
        "sample_ids": list(document.sample_ids),
        "class_names": list(document.class_names),
        "data_hash": document.data_hash,
        "rate_limit": document.query.rate_limit,
        "baseline": document.baseline_run_id,
        "checked_runs": list(document.checked_runs),
        "query": document.query.model_dump(mode="json"),
    }
    if document.looks.sizes:
        content["looks"] = list(document.looks.sizes)
    if document.extends:
        content["extends"] = document.extends
    if document.run_id:
        content["run_id"] = document.run_id
    return content


def gate_json(report: GateReport) -> Json:
    rows = {"checks": list(map(row_json, report.checks)), "warnings": list(map(row_json, report.warnings))}
    return row_json(report) | rows


def rows_json(document: Document, key: str) -> list[Json]:
    """The rows under one of ROW_KEYS."""
    rows: dict[str, Iterable[Any]] = {"differences": document.differences, "warnings": document.warnings}
    if document.grouping:
        rows |= {"groups": document.grouping.groups, "effects": document.grouping.effects}
    if isinstance(document, StoredDocument):
        for section in document.sections:
            rows |= {key: getattr(section, name) for name, key in json_keys(type(section)).items()}
    return [row_json(row) for row in rows.get(key, ())]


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


def attack_json(attack: AttackRow) -> Json:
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


def _keys_json(keys: tuple[str, ...]) -> str | list[str]:
    return keys[0] if len(keys) == 1 else list(keys)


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
