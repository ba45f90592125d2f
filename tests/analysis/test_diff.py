import csv
import json
import re
from pathlib import Path

import joblib
import numpy as np
import pandas
import pytest
from PIL import Image
from sklearn.dummy import DummyClassifier

import harness
from tests.analysis.helpers import report_of
from tests.planted import first, plant_attack, plant_model
from tests.report.test_files import Page

SIZE = 200
# The id of the sample at each position of the order.
IDS = np.arange(SIZE)[::-1]


def diff(store, **options):
    result = harness.diff("old", "new", out="diff.json", store=store, **options)
    return json.loads(Path("diff.json").read_text(encoding="utf-8")), repr(result)


def test_every_sample_is_sorted_as_a_loop_over_its_tries_sorts_it(memory):
    generator = np.random.default_rng(0)
    states = {}
    for name in ("old", "new"):
        broken, failed = generator.random((2, 2, SIZE)) < [[[0.25]], [[0.1]]]
        correct, unanswered = generator.random((2, SIZE)) < [[0.8], [0.05]]
        plant_attack(memory, plant_model(memory, name), broken, failed=failed, correct=correct, unanswered=unanswered)
        states[name] = np.select(
            [unanswered, ~correct, (broken & ~failed).any(0), failed.any(0)], ["nan", "wrong", "broken", "open"], "held"
        )
    expected = {"unknown": set(), "clean unknown": set()}
    for sample_id, old, new in zip(IDS.tolist(), states["old"], states["new"], strict=True):
        for side, own, other in (("baseline", old, new), ("candidate", new, old)):
            if (own, other) == ("broken", "held"):
                expected.setdefault((side, "broken"), set()).add(sample_id)
            if own == "wrong" and other not in ("wrong", "nan"):
                expected.setdefault((side, "clean_error"), set()).add(sample_id)
        if {old, new} & {"nan", "open"} and "wrong" not in (old, new):
            expected["unknown"].add(sample_id)
        if "nan" in (old, new):
            expected["clean unknown"].add(sample_id)

    result, printed = diff(memory)
    attacked, clean = result["counts"]
    found = {"unknown": set(attacked["unknown_ids"]), "clean unknown": set(clean["unknown_ids"])}
    for row in result["samples"]:
        found.setdefault((row["fails"], row["outcome"]), set()).add(row["sample_id"])
    assert found == expected and len(found) == 6
    for counts in (attacked, clean):
        parts = ("only_candidate", "only_baseline", "both", "neither", "clean_errors", "unknown")
        assert sum(counts[part] for part in parts) == counts["samples"] == SIZE
    assert (
        f"Only new fails with up to 0.1 per pixel (Linf), under fgsm: {len(expected['candidate', 'broken'])} "
        in printed
    )
    assert "only old" in printed and not {"candidate", "baseline"} & set(re.findall(r"\w+", printed.lower()))


def test_each_attack_keeps_its_samples_and_built_in_classes_have_names(memory):
    for name, broken in (("old", 5), ("new", 150)):
        model = plant_model(memory, name, dataset="cifar10")
        plant_attack(memory, model, first(broken, SIZE))
        plant_attack(memory, model, first(broken, 20), label="square", test_size=SIZE)
    result, printed = diff(memory, attacks=["square", "fgsm"])
    counts = [(row["attack"], row["samples"], row["only_candidate"]) for row in result["counts"]]
    assert counts == [("square@0.1", 20, 15), ("fgsm@0.1", SIZE, 145), (None, SIZE, 0)]
    names = ["airplane", "automobile", "bird", "cat"]
    assert {(row["label"], row["label_name"]) for row in result["samples"]} == set(enumerate(names))
    assert "automobile" in printed
    compared = report_of(memory, attacks=["fgsm"], slices=["class"])
    assert [row["class_name"] for row in compared["classes"][:4]] == compared["class_names"][:4] == names
    assert {row["slice"] for row in compared["slices"]} == set(names)


def test_models_that_agree_give_an_empty_list(memory):
    for name in ("old", "new"):
        plant_attack(memory, plant_model(memory, name), first(5, SIZE))
    harness.diff("old", "new", out=["diff.csv", "diff.png", "diff.html"], store=memory)
    with Path("diff.csv").open() as file:
        assert len(list(csv.reader(file))) == 1
    assert np.asarray(Image.open("diff.png")).std() > 0


@pytest.mark.parametrize(("features", "last"), [(20, "f19: 1"), (103, "f99: 1, and 3 more that are not shown")])
def test_a_page_drops_no_field_and_no_sample_without_saying_so(blank, features, last):
    rows = pandas.DataFrame({f"f{number}": np.arange(28) for number in range(features)})
    rows.assign(label=np.arange(28) % 2).to_csv("rows.csv", index=False)
    options = {"data_settings": {"domain": "table"}, "trust": True, "min_accuracy": 0, "repeats": 1, "store": blank}
    for name, answer in (("old", 0), ("new", 1)):
        joblib.dump(
            DummyClassifier(strategy="constant", constant=answer).fit(rows, np.arange(28) % 2), f"{name}.joblib"
        )
        harness.evaluate(f"{name}.joblib", "rows.csv", attack="search:queries=2@0.1", name=name, **options)
    label = "8 of 14 samples are shown; pictures=14 shows more"
    for pictures in (8, 14):
        harness.diff("old", "new", pictures=pictures, out="diff.html", store=blank)
        texts = Page(Path("diff.html").read_text(encoding="utf-8")).texts
        captions = [index for index, text in enumerate(texts) if text.startswith("Sample ")]
        assert len(captions) == 2 * pictures and (label in texts[: captions[0]]) == (pictures == 8)
    assert texts[texts.index("Sample 1: class 1, seen as 0") + 1].endswith(last)
