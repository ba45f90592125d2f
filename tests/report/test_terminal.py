import pytest

from harness.analysis.display import Table
from harness.report.terminal_layout import fitted_table, wrapped
from tests.support import TORCH_0, run

FURTHER_TITLES = ["Differences under each attack", "Ranking", "Clean and robust accuracy"]


def printed(*words):
    return run("aggregate", "save=false", *words).ok().out


def test_the_answer_comes_first_and_the_screen_is_not_exceeded(store):
    shown = printed("by=framework")
    lines = shown.splitlines()
    assert lines[2] == "Verdict" and "framework" in lines[3]
    assert len(lines) <= 40 and max(map(len, lines)) <= 120
    assert shown.count("R sums the attacks' success rates") == 1


def test_what_is_left_out_is_named_and_details_prints_it(store):
    short, full = printed("by=framework"), printed("by=framework", "details=true")
    before, _, left_out = short.partition("Not shown: ")
    for title in FURTHER_TITLES:
        assert (title in before.splitlines()) != (title in left_out)
        assert title in full.splitlines()
    assert "details=true" in left_out and "Not shown" not in full and TORCH_0 in full


def test_a_table_that_a_key_asks_for_is_never_left_out(store):
    assert "Worst slices" in printed("by=framework", "slices=class").splitlines()


@pytest.mark.parametrize("words", [["aggregate", "by=framework", "details=true"], ["list"], ["table"]])
def test_every_table_has_a_title(store, words):
    tables = [part.splitlines() for part in run(*words).ok().out.split("\n\n") if "\n---" in part]
    # A header has its columns two spaces apart, and a title has no columns.
    assert tables and all("  " not in lines[0] and not lines[1].startswith("---") for lines in tables)


@pytest.mark.parametrize("break_before", [None, 3])
def test_a_wide_table_goes_on_below_with_every_cell_beside_its_name(break_before):
    rows = [[name, *(f"{name}{column}-{'x' * 15}" for column in range(14))] for name in "ab"]
    table = Table("Wide", ["model", *(f"the column {column}" for column in range(14))], rows)
    lines = fitted_table(table, break_before).splitlines()
    assert max(map(len, lines)) <= 120
    for name, *cells in rows:
        assert [cell for line in lines if line.startswith(f"{name} ") for cell in line.split()[1:]] == cells


def test_wrapping_keeps_every_word_whole():
    text = f"Short. {'a-long-name-of-a-model ' * 12}ends. Add protocol.samples=200 fill=true."
    lines = wrapped(text, "  ").splitlines()
    assert " ".join(lines).split() == text.split() and max(map(len, lines)) <= 120
    assert lines[-1] == "  Add protocol.samples=200 fill=true."
