import csv
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

import harness
from harness.protocol.traits import Method
from tests.analysis.helpers import refused
from tests.planted import RECIPE, first, plant_attack, plant_model

SIZE = 200
FEW = 20
HARD_TEXT = r"=50% <b>&_$x^2$ *a* | \ #1"


def table(store, **options):
    harness.table(out=["table.csv", "table.md", "table.tex"], store=store, **options)
    with Path("table.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def markdown_cells():
    """The header and the rows, as a Markdown parser renders them."""
    page = MarkdownIt("commonmark").enable("table").render(Path("table.md").read_text(encoding="utf-8"))
    rows = [row.partition("</tr>")[0].strip().splitlines() for row in page.split("<tr>")[1:]]
    return [[cell.partition(">")[2].rpartition("<")[0] for cell in row] for row in rows]


def test_every_figure_is_that_of_a_count_by_hand_on_its_own_samples(memory):
    generator = np.random.default_rng(0)
    expected = {}
    for framework, rate in (("torch", 0.1), ("jax", 0.3)):
        for seed in range(3):
            model = plant_model(memory, f"{framework}-s{seed}-net", framework=framework, seed=seed)
            correct = generator.random(SIZE) < 0.9
            held = {}
            for label, repeats, size, options in (
                ("pgd", 2, SIZE, {}),
                ("fgsm", 1, SIZE, {}),
                ("square", 1, FEW, {}),
                ("ddn", 1, SIZE, {"norm": "l2"}),
                ("spsa", 1, SIZE, {"eps": 0.05}),
            ):
                broken = generator.random((repeats, size)) < rate
                plant_attack(memory, model, broken, correct=correct[:size], label=label, test_size=SIZE, **options)
                held[label] = correct[:size] & ~broken
            survived = held["pgd"].all(0) & held["fgsm"][0]
            for title, scores in {
                "clean": correct,
                "square Linf ≤ 0.1": held["square"],
                "pgd Linf ≤ 0.1": held["pgd"].all(0),
                "ddn L2 ≤ 0.1": held["ddn"],
                "spsa Linf ≤ 0.05": held["spsa"],
                "fgsm Linf ≤ 0.1": held["fgsm"],
                "at most (pgd, fgsm) Linf ≤ 0.1": survived,
                "at most (square, pgd, fgsm) Linf ≤ 0.1": survived[:FEW] & held["square"][0],
                "union": (survived & held["ddn"][0] & held["spsa"][0])[:FEW] & held["square"][0],
            }.items():
                expected.setdefault(f"{framework}-net", {}).setdefault(title, []).append(100 * scores.mean())

    rows = table(memory, attacks=["square", "pgd", "ddn", "spsa", "fgsm"], models=["torch*", "jax*"])
    assert [row["model"] for row in rows] == ["torch-net", "jax-net"]
    for row, cells in zip(rows, markdown_cells()[1:], strict=True):
        figures = expected[row["model"]]
        assert [key.removesuffix(" mean") for key in row if key.endswith(" mean")] == list(figures)
        for (title, values), cell in zip(figures.items(), cells[1:], strict=True):
            mean, sd = statistics.mean(values), statistics.stdev(values)
            assert (float(row[f"{title} mean"]), float(row[f"{title} sd"])) == pytest.approx((mean, sd), abs=1e-5)
            assert int(row[f"{title} samples"]) == (FEW if "square" in title or title == "union" else SIZE)
            is_best = mean == max(statistics.mean(other[title]) for other in expected.values())
            printed = re.fullmatch(r"(<strong>)?(\d+\.\d) ± (\d+\.\d)(</strong>)?", cell)
            assert bool(printed[1]) == is_best
            assert (float(printed[2]), float(printed[3])) == pytest.approx((mean, sd), abs=0.0501)


def test_the_headers_are_plain_and_the_float_has_a_label(memory):
    model = plant_model(memory, "net", tags={"weight_decay": "0"})
    plant_attack(memory, model, first(20, SIZE), label="autoattack", method=Method(is_standard=True))
    plant_attack(memory, model, first(10, SIZE))
    plant_attack(memory, model, first(10, SIZE), label="single_pixel", norm="l0", eps=1)
    table(memory, by="tags.weight_decay")
    assert markdown_cells()[0] == [
        "Weight decay",
        "Clean",
        "AutoAttack, up to 0.1 per pixel (Linf)",
        "FGSM, up to 0.1 per pixel (Linf)",
        "Single pixel, one changed pixel",
        "Worst case, up to 0.1 per pixel (Linf)",
        "These threats at once (at most)",
    ]
    latex = Path("table.tex").read_text(encoding="utf-8")
    assert r"\label{tab:clean-and-robust-accuracy}" in latex and r"(\(\ell_\infty\))" in latex


def test_unknown_outcomes_give_bounds_and_leave_the_best_open(memory):
    plant_attack(memory, plant_model(memory, "open"), first(20, SIZE), failed=~first(140, SIZE))
    plant_attack(memory, plant_model(memory, "known", framework="jax"), first(50, SIZE))
    plant_attack(memory, plant_model(memory, "best", framework="tensorflow"), first(10, SIZE))
    known, bounded = table(memory, exclude="best")
    assert [bounded[f"fgsm Linf ≤ 0.1 {key}"] for key in ("mean", "low", "high")] == ["", "60.0", "90.0"]
    assert known["fgsm Linf ≤ 0.1 mean"] == "75.0"
    # So many zero gradients also set off a masking check.
    assert markdown_cells()[1:] == [["known", "100.0", "75.0"], ["open", "100.0", "? 60.0 to 90.0"]]
    assert (known["in doubt"], bounded["in doubt"]) == ("", "fgsm Linf ≤ 0.1")
    table(memory)
    assert [row[2] for row in markdown_cells()[1:]] == ["<strong>95.0</strong>", "75.0", "? 60.0 to 90.0"]


def test_rows_follow_one_key_or_several_and_never_hide_a_mixed_recipe(memory):
    for seed, epochs in enumerate((10, 10, 2, 2)):
        recipe = RECIPE.model_copy(update={"epochs": epochs})
        model = plant_model(memory, f"net-{seed}", seed=seed, recipe=recipe, tags={"team": "x" if seed else "y"})
        plant_attack(memory, model, first(10 * seed, SIZE))
    assert [row["model"] for row in table(memory)] == ["net-0, net-1", "net-2, net-3"]
    rows = table(memory, by=["epochs", "team"])
    figures = [(row["epochs"], row["team"], row["models"], row["fgsm Linf ≤ 0.1 mean"]) for row in rows]
    assert figures == [("2", "x", "2", "87.5"), ("10", "x", "1", "95.0"), ("10", "y", "1", "100.0")]
    assert "the row x differ in train.epochs" in repr(harness.table(by="team", store=memory))
    with refused("tags.team"):
        harness.table(by="teem", store=memory)
    with refused(".tex, .md, .csv"):
        harness.table(out="table.html", store=memory)


def test_users_text_stays_text_and_the_latex_compiles(memory):
    for seed, team in enumerate((HARD_TEXT, HARD_TEXT, "[plain]")):
        model = plant_model(memory, f"net-{seed}", seed=seed, tags={"team": team})
        plant_attack(memory, model, np.stack([first(10 * seed, SIZE), first(5, SIZE)]))
    assert table(memory, by="team")[0]["team"] == f"'{HARD_TEXT}"
    assert markdown_cells()[1][0] == HARD_TEXT.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert r"\textbf{\boldmath 96.2 \(\pm\) 1.8}" in Path("table.tex").read_text(encoding="utf-8")
    if not shutil.which("pdflatex"):
        pytest.skip("no pdflatex")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    done = subprocess.run(["pdflatex", "-interaction=batchmode", "-halt-on-error", "paper"], capture_output=True)
    assert done.returncode == 0, Path("paper.log").read_text(errors="replace")[-2000:]
