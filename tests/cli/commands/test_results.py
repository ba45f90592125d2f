"""What the commands that give results add to their functions: typed keys, exit codes and files."""

import csv
import json
import re
import shlex
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt

import harness
from harness.core.keywords import in_shell
from tests.analysis.rank.test_groups import plant_runs
from tests.by_hand import TRAIN_IMAGES, TRAIN_LABELS, mlp
from tests.phrases import CERTIFICATION
from tests.planted import first, plant_attack, plant_model
from tests.report.test_files import NAMES
from tests.support import TORCH_0, TORCH_1, aggregate, run, runs_of


def test_several_keys_can_be_typed_saved_and_reproduced(blank):
    plant_runs(blank, seeds=1)
    saved = aggregate("by=[method,step]")
    assert aggregate("reproduce=last")["lines"] == saved["lines"] == aggregate("by=method,step")["lines"] != []
    single = aggregate("by=method", "save=false")
    assert (single["by"], single["query"]["by"]) == ("tags.method", "method")
    run("aggregate", "by=[step,tags.step]").refused("twice")
    run("aggregate", "by=").refused("should name a setting")


def test_any_name_can_be_typed_and_is_printed_as_it_is(blank):
    for name in NAMES:
        plant_attack(blank, plant_model(blank, name), first(100))
    for name in NAMES:
        assert name in run("aggregate", f'models="{name}"', "save=false").ok().out


def test_the_gate_exits_with_the_verdict(blank):
    plant_attack(blank, plant_model(blank, "old"), first(300))
    for code, (verdict, broken) in enumerate([("pass", 302), ("fail", 400), ("inconclusive", 318)]):
        plant_attack(blank, plant_model(blank, verdict), first(broken))
        ran = run("gate", "baseline=old", f"candidate={verdict}", "max_drop=0.02", "out=gate.json")
        with in_shell():
            result = harness.gate("old", verdict, max_drop=0.02, store=blank)
        assert (ran.code, ran.err, ran.out) == (code, "", f"{result}\n")
        assert json.loads(Path("gate.json").read_text()) == result.to_dict()


def test_more_samples_settle_a_gate_of_real_models(blank):
    np.savez("test.npz", x=TRAIN_IMAGES[:1000], y=TRAIN_LABELS[:1000])
    for seed in range(2):
        torch.export.save(torch.export.export(mlp(seed), (TRAIN_IMAGES[:4],)), f"net{seed}.pt2")
        harness.evaluate(f"net{seed}.pt2", "test.npz", attack="fgsm@0.02", samples=20, name=f"net{seed}", store=blank)
    words = ("gate", "baseline=net0", "candidate=net1", "max_drop=0.04")
    assert run(*words).code == 2
    assert "same 1000 samples" in run(*words, "protocol.samples=all", "fill=true").ok().out


@pytest.mark.integration
def test_the_card_says_what_the_runs_hold_and_its_commands_reproduce_it(blank, blank_database, monkeypatch):
    name, store = "<i>net`s *1*", "mlruns"
    run("train", "model=lenet1", "train.epochs=4", f"name={name}").ok()
    small = ("protocol.samples=60", "attack.queries=20", "attack.steps=3", "attack.draws=50", "attack.name=fog")
    run("evaluate", f"name={name}", "experiment=audit", *small).ok()
    before = len(runs_of(store))
    run("card", f"name={name}").ok()
    run("card", f"name={name}").ok()
    assert len(runs_of(store)) == before and len(runs_of(store, "card")) == 1
    card, page = (next(Path().glob(f"*.card{suffix}")).read_text() for suffix in (".md", ".html"))
    for rendered in (MarkdownIt().enable("table").render(card), page):
        assert "&lt;i&gt;net`s *1*" in rendered and "<i>" not in rendered
    headings = re.findall(r"^## (.*)", card, re.MULTILINE)
    assert {"Threat models", "Corruptions", "Calibration", "Certificate", "Worst slices"} <= set(headings)
    assert re.findall(r"<h2>(.*)</h2>", page) == headings and page.count("<figure>") == 3
    logged = runs_of(store)[-1].data
    assert all(logged.params[key] in card for key in ("model_hash", "data_hash"))
    assert f"attack, it gets {100 * logged.metrics['clean_accuracy']:.1f}" in card and "Train adversarially" in card
    assert "steps=3" in card and CERTIFICATION not in card.partition("## What was not tested")[2].partition("##")[0]

    shutil.copytree(blank_database, "elsewhere/mlruns")
    monkeypatch.chdir("elsewhere")
    for command in card.partition("```sh\n")[2].splitlines()[:-1]:
        run(*shlex.split(command)[1:]).ok()
    again = next(Path().glob("*.card.md")).read_text()
    assert [line for line in card.splitlines() if "[" in line] == [line for line in again.splitlines() if "[" in line]


def test_a_table_fills_what_is_missing_and_the_figures_are_those_of_aggregate(store):
    chosen = (f"models=[{TORCH_0},{TORCH_1}]", "attacks=[fgsm@0.05]")
    run("table", *chosen).refused("fill=true")
    run("table", *chosen, "by=[model,framework]", "fill=true", "out=by.csv").ok()
    assert Path("by.csv").read_text(encoding="utf-8-sig").splitlines()[1].startswith("lenet1,torch,2,")
    run("table", *chosen, "out=table.csv").ok()
    (row,) = csv.DictReader(Path("table.csv").read_text(encoding="utf-8-sig").splitlines())
    accuracies = [100 * case["robust_accuracy"] for case in aggregate(*chosen)["worst_case"]]
    assert row["model"] == "torch-lenet1-mnist_5k-epochs2"
    assert float(row["fgsm Linf ≤ 0.05 mean"]) == pytest.approx(statistics.mean(accuracies))


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (("candidate=old",), "the same model"),
        (("candidate=new", "out=diff.pdf"), ".csv, .json, .png, .html"),
        (("candidate=new", "pictures=3"), "out=diff.html"),
        (("candidate=bare",), "fill=true"),
    ],
)
def test_bad_requests_for_a_diff_are_refused(blank, arguments, phrase):
    plant_attack(blank, plant_model(blank, "old"), first(5, 200))
    plant_model(blank, "bare")
    run("diff", "baseline=old", *arguments).refused(phrase)
