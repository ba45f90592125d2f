"""The section on slices."""

from pathlib import Path

import numpy as np
from PIL import Image

import harness
from tests.analysis.helpers import compared, refused, report_of
from tests.analysis.test_untested import Brightest
from tests.planted import CLASSES, plant_attack, plant_model


def test_a_planted_weak_class_is_found_and_an_even_model_is_not_accused(memory):
    generator, labels = np.random.default_rng(0), np.arange(800) % CLASSES
    broken = {"weak": generator.random(800) < np.where(labels == 2, 0.6, 0.3), "even": generator.random(800) < 0.3}
    for name, outcomes in broken.items():
        plant_attack(memory, plant_model(memory, name), outcomes)
    rows = [row for row in report_of(memory, slices=["class"])["slices"] if row["metric"] == "success rate, fgsm"]
    assert (
        all(row["value"] == broken[row["model"]][labels == int(row["slice"])].mean() for row in rows) and len(rows) == 8
    )
    assert [(row["model"], row["slice"]) for row in rows if row["beyond_noise"]] == [("weak", "2")]
    with refused("no column colour", "class"):
        compared(memory, slices=["colour"])


def test_slices_by_a_users_column(memory):
    lines = ["file;label;site"]
    for row in range(125):
        site = "<b>rare" if row % 25 == 0 else "dim" if row % 2 else "plain"
        # A small change takes a dim pixel below the model's cut.
        Image.fromarray(np.eye(8, dtype=np.uint8) * (150 if site == "dim" else 255) * (row % 4 < 2)).save(
            f"{row:03}.png"
        )
        lines.append(f"{row:03}.png;{int(row % 4 < 2)};{site}")
    Path("list.csv").write_text("\n".join(lines))
    harness.evaluate(Brightest(), "list.csv", attack="fgsm@0.1", store=memory)
    comparison = compared(memory, slices=["site"])
    rows = {row["slice"]: row for row in comparison.to_dict()["slices"] if row["metric"] == "robust accuracy, fgsm"}
    assert [(row["samples"], row["too_small"]) for row in rows.values()] == [(5, True), (60, False), (60, False)]
    assert rows["dim"]["worst"] and rows["dim"]["beyond_noise"] and "1 of 3" in repr(comparison)
    comparison.write("report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;rare" in page and "too small to judge" in page
