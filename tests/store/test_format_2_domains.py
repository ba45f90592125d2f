"""A store of images, texts, tables and a served model, as version 0.1.0 wrote it. The figures are those it printed."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness.store import open_store
from harness.store.records.evaluations import find_evaluations, load_examples
from harness.store.records.models import all_models
from tests.support import ROOT, aggregate, by_name, run


@pytest.fixture(autouse=True)
def unpacked(empty_working_directory):
    shutil.unpack_archive(ROOT / "tests/stores/format-2-domains.tar.xz")


@pytest.mark.parametrize(
    ("model", "attack", "rate"),
    [("images", "pgd", 0.45), ("texts", "characters", 0.45), ("tree", "exact", 0.15), ("served", "search", 0.05)],
)
def test_each_model_has_its_rate_and_a_card(model, attack, rate):
    document = aggregate(f"models=[{model}]", f"attacks=[{attack}]")
    assert by_name(document, "success_rate") == {model: {attack: pytest.approx(rate)}}
    run("card", f"name={model}").ok()
    assert attack in Path(f"{model}.card.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("model", "attack"), [("texts", "characters"), ("tree", "exact")])
def test_its_examples_are_those_that_it_exported(model, attack):
    # Exporting reads the data again, from the folder in which the store was written.
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:
        database.execute("UPDATE tags SET value = replace(value, '/tmp/store', ?)", [str(Path.cwd())])
    run("export", f"name={model}", f"attacks={attack}", "out=examples.jsonl", "trust=true").ok()
    now, then = (Path(path).read_text().splitlines() for path in ("examples.jsonl", f"exported/{model}.jsonl"))
    assert then and list(map(json.loads, now)) == list(map(json.loads, then))


def test_the_served_models_examples_open_without_its_server():
    store = open_store()
    (served,) = (found for found in find_evaluations(store) if found.model_name == "served")
    (example,) = load_examples(store, served.run_id)
    assert example.adversarial == json.loads(Path("exported/served.jsonl").read_text())["adversarial"]


def test_it_is_copied_whole():
    run("copy", "source=mlruns", "target=copy").ok()
    copied, original = (find_evaluations(open_store(store)) for store in ("copy", "mlruns"))
    assert sorted(found.units_key for found in copied) == sorted(found.units_key for found in original)


def test_a_saved_comparison_is_reproduced():
    assert "with the same samples, rates and R" in " ".join(run("aggregate", "reproduce=8be5b53f").ok().out.split())


def test_its_proofs_count_only_once_they_are_made_again():
    def claims():
        said = " ".join(run("aggregate", "models=[linear,tree]", "attacks=[exact]", "details=true").ok().out.split())
        run("card", "name=tree").ok()
        card = Path("tree.card.md").read_text(encoding="utf-8")
        places = {"proofs could be false": said, "proved ≤ true": said, "That is proved": card}
        return {phrase for phrase, text in places.items() if phrase in text}

    assert not any(found.attack.method.proves for found in find_evaluations(open_store()))
    assert claims() == {"proofs could be false"}

    data = ("dataset=table", "dataset.path=loans.csv", "dataset.schema=loans.yaml")
    protocol = ("protocol.samples=20", "protocol.repeats=1")
    ran = run("evaluate", "-m", "name=linear,tree", *data, "attack=exact@0.1", "trust=true", *protocol).ok()
    assert "2 done" in ran.out
    assert claims() >= {"proved ≤ true", "That is proved"}


def test_its_estimators_are_no_longer_called_black_boxes():
    recorded = [run.record["behaviour"]["notes"] for run in open_store().runs("model")]
    assert any("black box" in note for notes in recorded for note in notes)
    assert not any("black box" in note for model in all_models(open_store()) for note in model.behaviour.notes)
