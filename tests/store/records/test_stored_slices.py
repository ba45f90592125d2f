from pathlib import Path

import numpy as np
import pandas
import pytest

import harness
from harness.core.dataset import Split
from harness.store.records.evaluations import RARE, stored_slices


def stored(values):
    split = Split(np.zeros(len(values)), np.zeros(len(values), np.int64), slices={"column": values})
    return stored_slices(split, range(len(values))).get("column")


@pytest.mark.parametrize(
    "values",
    [
        ["ann", "bob", "cy"],
        [f"customer {row // 5}" for row in range(500)],
        ["call back on 555 0100", *[""] * 99],
    ],
)
def test_a_column_that_names_single_people_is_not_stored(values):
    assert stored(values) is None


def test_categories_are_stored_whole_and_a_long_tail_is_pooled():
    assert stored(["a", "a", "b", ""]) == ["a", "a", "b", ""]
    assert stored([*["none"] * 30, "", *map(str, range(40))]) == [*["none"] * 30, "", *[RARE] * 40]


@pytest.mark.parametrize("domain", ["text", "table"])
def test_ids_stay_out_of_the_store(domain):
    labels = np.arange(60) % 2
    data = pandas.DataFrame({"ssn": [f"078-05-{row:04}" for row in range(60)], "shop": ["north", "south", "west"] * 20})
    if domain == "text":
        data["text"], settings = [("dull", "great")[label] for label in labels], {}
    else:
        data["amount"] = labels + np.arange(60) / 600
        settings = {"schema": {"features": {"amount": {"type": "real"}}, "ignore": ["ssn", "shop"]}}

    def model(batch):
        return [int("great" in text) for text in batch] if domain == "text" else (batch["amount"] > 0.5) * 1

    attack = "characters:queries=5@1" if domain == "text" else "search:queries=5@0.05"
    harness.evaluate(model, data, labels, attack=attack, repeats=1, data_settings=settings, store="store", name="m")
    assert not any(b"078-05-" in file.read_bytes() for file in Path("store").rglob("*") if file.is_file())
    assert set(harness.compare("m", slices="shop", store="store").slices["slice"]) == {"north", "south", "west"}
