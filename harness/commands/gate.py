"""harness gate"""

import json
from dataclasses import asdict
from typing import Annotated

from pydantic import AfterValidator

from harness.commands.comparing import ComparingConfig
from harness.commands.composing import Job, single
from harness.comparison.api import checked_report_path
from harness.comparison.evidence import Evidence
from harness.comparison.gaps import name_list
from harness.comparison.gate import Check, gate_checks, overall
from harness.comparison.gathering import gather
from harness.comparison.selection import Catalogue
from harness.errors import HarnessError
from harness.report.tables import Table, percent
from harness.report.text import plain_table, warning_text
from harness.store.client import Store
from harness.store.models import StoredModel

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 2}


def _fraction(value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError("it should be a fraction from 0 to below 1, such as 0.02 for two points")
    return value


class GateConfig(ComparingConfig):
    baseline: str
    candidate: str
    max_drop: Annotated[float, AfterValidator(_fraction)]


def run(sweep: list[Job]) -> int:
    config = single(sweep).settings(GateConfig)
    paths = [checked_report_path(path, [".json"]) for path in config.out]

    def both_models(catalogue: Catalogue) -> Evidence:
        baseline, candidate = (_one_model(catalogue, name) for name in (config.baseline, config.candidate))
        if baseline.hash == candidate.hash:
            raise HarnessError(
                f"{baseline.name} and {candidate.name} are the same model, so the gate would prove nothing. "
                "Set candidate to the new model; `harness list` shows them all."
            )
        return gather(catalogue, [baseline, candidate], config.attacks, config.protocol)

    evidence = config.gathered(Store(config.store), both_models, common=False)
    checks = gate_checks(evidence, config.max_drop)
    verdict = overall(checks)
    for path in paths:
        report = {
            "verdict": verdict,
            "baseline": evidence.models[0].name,
            "candidate": evidence.models[1].name,
            "max_drop": config.max_drop,
            "samples": evidence.prefix,
            "checks": [asdict(check) for check in checks],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    print(_table(evidence, checks), *_notes(evidence, checks), sep="\n")
    limit = f"{100 * config.max_drop:g} points"
    if verdict == "inconclusive":
        remedies = (_remedy(check, evidence) for check in checks if check.verdict == verdict)
        print(f"\nINCONCLUSIVE: a drop beyond {limit} can be neither ruled out nor shown.", *remedies, sep="\n  ")
    else:
        print(f"\nPASS: every drop is within {limit}." if verdict == "pass" else f"\nFAIL: a drop is beyond {limit}.")
    return EXIT_CODES[verdict]


def _one_model(catalogue: Catalogue, pattern: str) -> StoredModel:
    found = catalogue.matching(pattern)
    if len(found) > 1:
        raise HarnessError(f"{pattern} matches several models ({name_list(found)}). Name one.")
    return found[0]


def _table(evidence: Evidence, checks: list[Check]) -> str:
    baseline, candidate = evidence.models
    rows = [
        [each.metric, percent(each.baseline), percent(each.candidate), percent(each.drop, each.interval), each.verdict]
        for each in checks
    ]
    caption = f"Accuracy in % on the same {evidence.prefix} samples, clean errors included, with 95% intervals."
    table = Table("Gate", ["check", "baseline", "candidate", "drop", "verdict"], rows, caption)
    return f"Baseline {baseline.name}, candidate {candidate.name}\n\n{plain_table(table)}"


def _notes(evidence: Evidence, checks: list[Check]) -> list[str]:
    notes = [f"{each.metric}: the baseline is at 0%, so nothing can drop." for each in checks if not each.baseline]
    if evidence.prefix < evidence.samples_wanted:
        notes.append(f"The runs share only {evidence.prefix} of {evidence.samples_wanted} samples; see fill=true.")
    warnings = [warning_text(doubt.check, doubt.message, command) for doubt, command in evidence.doubts]
    return [f"Note: {note}" for note in notes + evidence.notes] + warnings


def _remedy(check: Check, evidence: Evidence) -> str:
    test_size = evidence.first_run.test_size
    if check.masked:
        return f"{check.metric}: every attack on the candidate is in doubt. Run the warnings' attacks on both models."
    if check.attacks_failed:
        return (
            f"{check.metric}: an attack failed on some samples (no start, or no usable gradient). "
            "Gate on one that runs on both models, with attacks=[...] fill=true."
        )
    if check.samples_needed and check.samples_needed <= test_size:
        return f"{check.metric}: more samples should settle it. Add protocol.samples={check.samples_needed} fill=true."
    if evidence.prefix < test_size:
        return (
            f"{check.metric}: the drop is close to max_drop. Try protocol.samples=all fill=true, or another max_drop."
        )
    enough = f"{check.interval[1] + 0.0005:.3f}"
    return f"{check.metric}: all {test_size} test samples are in use. It takes a larger test set, or max_drop={enough}."
