"""What a terminal shows of a comparison, and the first figure of its page."""

import re
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.core.outcomes import Cause
from harness.protocol.traits import Method
from harness.report.blocks import Chart, Picture
from harness.report.transforms import flattened, shown
from harness.report.wording.accuracy import budget_chart
from harness.report.wording.comparison import comparison_report
from tests.analysis.helpers import compared, in_full, ranking_of
from tests.planted import first, plant_attack, plant_model

SIZE = 200
NO_SCHEMA = "There is no schema, so types and bounds were inferred from the data."
THREATS = [(norm, eps) for eps in (1, 2, 3, 4) for norm in ("l2", "l1", "l0")]


def plant(store, models, threats, **run):
    for index in range(models):
        model = plant_model(store, f"tensorflow-lenet5-mnist_5k-s{index}", seed=index)
        for number, (norm, eps) in enumerate(THREATS[:threats]):
            broken = first(10 + 3 * index + 5 * number, SIZE)
            plant_attack(store, model, broken, label=f"attack{number}", norm=norm, eps=eps, **run)


@pytest.mark.parametrize(("models", "threats"), [(1, 1), (2, 3), (2, 12), (20, 1), (9, 7)])
def test_the_verdict_one_table_and_the_next_step_fit_one_screen(memory, models, threats):
    plant(memory, models, threats, notes=(NO_SCHEMA,))
    comparison = compared(memory)
    screen = repr(comparison)
    lines = screen.splitlines()
    assert len(lines) <= 25 and max(map(len, lines)) <= 120
    assert comparison.verdict.startswith(lines[0]) and sum(line.startswith("---") for line in lines) == 1
    assert screen.count("Next: ") == screen.count(NO_SCHEMA) == 1 and "tells no models apart" not in screen
    # The last threat leaves the least, so it is never the one that is cut.
    assert f"at most {100 - (10 + 5 * (threats - 1)) / 2:.1f}" in screen and "s0" in screen


def test_the_screen_has_r_and_says_where_it_contradicts_the_verdict(memory):
    for name, counts in {"masked": (2, 4, 140), "hardened": (80, 86, 84)}.items():
        model = plant_model(memory, name)
        for label, count in zip("abc", counts, strict=True):
            plant_attack(memory, model, first(count, SIZE), label=label, method=Method())
    screen = repr(compared(memory))
    assert dict(re.findall(r"^(masked|hardened)  .* (\S+)$", screen, re.MULTILINE)) == {
        "masked": "1.00",
        "hardened": "2.00",
    }
    assert "R does not put hardened ahead of masked" in screen


def test_a_note_on_the_data_is_said_once_in_every_report(memory):
    plant(memory, 2, 3, notes=(NO_SCHEMA,))
    names = [f"tensorflow-lenet5-mnist_5k-s{index}" for index in range(2)]
    for report in (in_full(memory), harness.table(store=memory), harness.gate(*names, max_drop=0.1, store=memory)):
        assert str(report).count(NO_SCHEMA) == 1 and f"Note: {NO_SCHEMA}" in str(report)


def test_no_caution_is_cut_to_fit_the_screen(memory):
    notes = tuple(f"This is caution number {number}." for number in range(30))
    plant(memory, 2, 1, notes=notes)
    screen = repr(compared(memory))
    assert all(note in screen for note in notes)


def test_warnings_are_shown_until_the_best_attack_has_settled_them(memory):
    models = [plant_model(memory, f"masked{index}", seed=index) for index in range(9)]
    for model in models:
        plant_attack(memory, model, first(0, SIZE), failed=first(100, SIZE))
    screen = repr(compared(memory))
    assert screen.count("Warning") == 1 and "but" not in screen.partition("Warning")[2].partition("Next")[0]
    assert f"harness evaluate -m name={','.join(model.name for model in models)} attack=strongest@0.1" in screen
    for model in models:
        plant_attack(memory, model, first(SIZE, SIZE), label="strongest", method=Method(strong=True))
    assert "Warning" not in repr(compared(memory)) and "Warning" in in_full(memory)


def test_the_table_has_the_union_and_both_ends_of_the_bracket(memory):
    model = plant_model(memory, "m")
    exact = {"label": "exact", "version": "2", "access": "structure", "method": Method(proves=True)}
    plant_attack(memory, model, first(40, SIZE), failed=first(20, SIZE)[::-1], cause=Cause.TIME_LIMIT, **exact)
    plant_attack(memory, model, first(40, SIZE), label="strongest", method=Method(strong=True))
    plant_attack(memory, model, np.roll(first(20, SIZE), 30), label="sparse", norm="l0", eps=1)
    ranking = ranking_of(memory, attacks=["exact", "strongest", "sparse"])
    blocks = flattened(shown(comparison_report(ranking).blocks, pictures=True))
    chart = next(block for block in blocks if isinstance(block, Picture))
    table = blocks[blocks.index(chart) + 1]
    assert {heading: cell.partition(" [")[0] for heading, cell in zip(table.header, *table.rows, strict=True)} == {
        "model": "m",
        "Clean": "100.0",
        "Up to 0.1 per pixel (Linf)": "80.0",
        "Proved with up to 0.1 per pixel (Linf)": "70.0",
        "One changed pixel": "at most 90.0",
        "These threats at once": "at most 75.0",
    }
    assert isinstance(chart, Chart) and chart.title == "Accuracy against the budget"
    ends = {line.style: (line.x, [low for low, _ in line.bounds]) for line in chart.panels[0].series}
    assert ends == {"dots": ([0, 0.1], [1, 0.8]), "lower bound": ([0, 0.1], [1, 0.7])} and len(chart.panels) == 2


def test_a_threat_with_free_changes_is_drawn_from_the_clean_accuracy_as_unknown(memory):
    """A turn of no degrees still shifts, so the accuracy there may be the clean one, or as low as at 5°."""
    options = {"label": "spatial", "norm": "spatial", "eps": 5, "correct": first(900)}
    plant_attack(memory, plant_model(memory, "m"), first(700), **options)
    chart = budget_chart(ranking_of(memory))
    (panel,) = chart.panels
    points = {(x, bounds) for line in panel.series for x, bounds in zip(line.x, line.bounds, strict=True)}
    assert points == {(0, (0.2, 0.9)), (5, (0.2, 0.2))} and "hatched" in chart.caption


def test_a_page_opens_on_the_accuracy_and_the_summary_then_points_to_it(memory):
    plant(memory, 2, 1)
    comparison = compared(memory)
    comparison.write("page.html")
    assert re.findall("<h2>(.*?)</h2>", Path("page.html").read_text("utf-8"))[0] == "Accuracy against the budget"
    assert repr(comparison).endswith("The full report is in page.html.")
