"""The keys of the JSON report, which saved comparisons and users' scripts rely on."""

import json
import math
import pickle
from pathlib import Path

import pytest

from tests.analysis.helpers import compared
from tests.planted import first, plant_attack, plant_model
from tests.support import ROOT, run_process

PUBLISHED_KEYS = """
format dataset protocol verdict notes attacks models by groups effects metrics worst_case curves classes
queries transfer costs warnings corruptions corruption_summary shift detection slices calibration certificates
differences sample_ids class_names data_hash rate_limit baseline checked_runs query
"""
WITHOUT_HEAVY_PACKAGES = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "jinja2", "torch", "PIL", "mlflow", "hydra"]))
import harness
from harness.store.memory import MemoryStore
from tests.planted import first, plant_attack, plant_model

store = MemoryStore()
plant_attack(store, plant_model(store, "m"), first(100))
print(harness.compare(slices="class", store=store), harness.compare(store=store))
print(harness.card("m", store=store).markdown)
plant_attack(store, plant_model(store, "n"), first(200))
print(harness.gate("m", "n", max_drop=0.1, store=store))
print(harness.diff("m", "n", store=store), harness.table(store=store))
"""


@pytest.fixture
def comparison(memory):
    for name in "ab":
        plant_attack(memory, plant_model(memory, name), distances=first(100) + 1, label="ddn", norm="l2", eps=math.inf)
    return compared(memory)


def test_the_published_keys_are_there(comparison):
    published = PUBLISHED_KEYS.split()
    report = comparison.to_dict()
    assert report.keys() >= set(published)
    figures = [f"{name}_accuracy{end}" for name in ("clean", "robust") for end in ("", "_bounds", "_interval")]
    assert list(report["classes"][0]) == ["model", "attack", "class", "class_name", "samples", *figures]


def test_the_file_holds_what_python_gets_and_no_budget_is_null(comparison):
    comparison.write("report.json")
    report = comparison.to_dict()
    assert json.loads(Path("report.json").read_text("utf-8")) == report
    assert report["attacks"][0]["budget"] is None and report["worst_case"][0]["budget"] is None


def test_changing_a_result_does_not_change_the_comparison(comparison):
    before = json.dumps(comparison.to_dict())
    comparison.to_dict()["models"][0]["runs"]["ddn"].clear()
    comparison.worst_case["attacks"][0].clear()
    assert json.dumps(comparison.to_dict()) == before


def test_each_list_of_rows_is_a_data_frame(comparison):
    assert len(comparison.worst_case) == 2 and comparison.shift.empty and "calibration" in dir(comparison)
    assert not hasattr(comparison, "sample_ids")
    assert pickle.loads(pickle.dumps(comparison)).verdict == comparison.verdict


def test_text_reports_need_no_plotting_library_and_no_torch():
    printed = run_process("-c", WITHOUT_HEAVY_PACKAGES, cwd=ROOT).ok().out
    assert "Lower is more robust" in printed and "## Reproduce" in printed
