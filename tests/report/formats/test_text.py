"""Reports in the terminal."""

import pytest

import harness
from harness.analysis.inventory import inventory
from harness.analysis.select.catalogue import Catalogue
from harness.report.blocks import Report, Table
from harness.report.formats.text import as_text, wrapped
from harness.report.wording.listings import inventory_report
from harness.store.memory import MemoryStore
from tests.analysis.helpers import compared
from tests.planted import first, plant_attack, plant_model

FURTHER_TITLES = ["Differences under each attack", "Ranking", "Clean and robust accuracy"]


@pytest.fixture(scope="module")
def store():
    store = MemoryStore()
    for framework in ("torch", "tensorflow"):
        for seed in range(2):
            model = plant_model(store, f"{framework}-lenet1-mnist_5k-s{seed}-epochs2", framework=framework, seed=seed)
            for label, norm, eps in (("fgsm", "linf", 0.1), ("single_pixel", "l0", 1), ("boundary", "l2", 3)):
                plant_attack(store, model, first(10 + 5 * seed, 40), label=label, norm=norm, eps=eps)
    return store


def test_details_prints_the_tables_that_the_summary_leaves_out(store):
    comparison = compared(store, by="framework")
    summary, full = comparison.text(), comparison.text(details=True)
    assert repr(comparison) == summary and "text(details=True)" in summary
    assert all(title in full.splitlines() and title not in summary for title in FURTHER_TITLES)
    assert full.count("R sums the attacks' success rates") == 1 and "torch-lenet1-mnist_5k-s0" in full


def test_a_table_that_a_key_asks_for_is_never_left_out(store):
    assert "Worst slices" in compared(store, by="framework", slices=["class"]).text().splitlines()


def test_every_table_has_a_title(store):
    catalogue = Catalogue.of(store)
    listing = as_text(inventory_report(inventory(catalogue, catalogue.models), store.location))
    for text in (compared(store, by="framework").text(details=True), repr(harness.table(store=store)), listing):
        tables = [part.splitlines() for part in text.split("\n\n") if "\n---" in part]
        # A header has its columns two spaces apart, and a title has no columns.
        assert tables and all("  " not in lines[0] and not lines[1].startswith("---") for lines in tables)


@pytest.mark.parametrize("break_before", [None, 3])
def test_a_wide_table_goes_on_below_with_every_cell_beside_its_name(break_before):
    rows = [[name, *(f"{name}{column}-{'x' * 15}" for column in range(14))] for name in "ab"]
    table = Table("Wide", ["model", *(f"the column {column}" for column in range(14))], rows, break_before=break_before)
    lines = as_text(Report("", "", [table])).splitlines()
    assert max(map(len, lines)) <= 120
    for name, *cells in rows:
        assert [cell for line in lines if line.startswith(f"{name} ") for cell in line.split()[1:]] == cells


def test_wrapping_keeps_every_word_whole():
    text = f"Short. {'a-long-name-of-a-model ' * 12}ends. Add protocol.samples=200 fill=true."
    lines = wrapped(text, "  ").splitlines()
    assert " ".join(lines).split() == text.split() and max(map(len, lines)) <= 120
    assert lines[-1] == "  Add protocol.samples=200 fill=true."
