"""Unlike models meet each other's examples, and the same attack at equal access. The models are the oracle."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

import harness
from harness.analysis.checks.equal_access import levelled_column, unequal_columns
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.evidence import Scope
from harness.analysis.select.gather import gather
from harness.api.arguments import RunOptions
from harness.api.sweep import Grid, GridModel
from harness.core.outcomes import Status
from harness.store.memory import MemoryStore
from harness.store.records.evaluations import find_evaluations, load_examples
from tests.by_hand import EPS, IMAGES, LABELS, mlp
from tests.domains.table.support import SCHEMA, encoded, loans
from tests.domains.text.support import bag_of_words, reviews
from tests.models.served.servers import Server
from tests.phrases import ATTACKING_AGAIN, MISSING
from tests.support import aggregate, run

X, Y = IMAGES[:25], LABELS[:25]
# So few that a search on a black box finds next to nothing.
ATTACK = f"strongest:queries=2@{EPS}"


def boxed(seed):
    network = mlp(seed)

    def predict(images):
        return network(torch.as_tensor(np.asarray(images, np.float32))).detach().numpy()

    return predict


def evidence_of(models, x=X, y=Y, attacks=ATTACK, store=None, **options):
    entries = [GridModel(model, name=name) for name, model in models.items()]
    return Grid(store or MemoryStore(), entries, x, y, attacks, RunOptions(**options)).evidence(common=False)


def at_equal_access(evidence):
    columns = [levelled_column(evidence, column) for column in evidence.columns]
    assert all(columns)
    return replace(evidence, columns=columns)


def broken_ids(evidence, index, budget=None):
    (column,) = evidence.columns
    outcomes = column.outcomes[index]
    status = outcomes.status(budget or column.choice.budget, 1)[0]
    assert Status.NOT_RUN not in status
    return set(outcomes.samples["id"][status == Status.BROKEN].tolist())


def own_examples(evidence, name):
    store = evidence.catalogue.store
    runs = [run for run in find_evaluations(store) if run.model_name == name and not run.lenders]
    return [example for run in runs for example in load_examples(store, run.run_id)]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_model_loses_just_the_samples_on_which_some_example_fools_it(seed):
    box = boxed(seed)
    evidence = evidence_of({"open": mlp(0), "box": box})
    right = box(X).argmax(1) == Y.numpy()
    lent = own_examples(evidence, "open")
    fooled = {each.sample_id for each in lent if box(each.adversarial[None]).argmax() != each.label}
    own = {each.sample_id for each in own_examples(evidence, "box")}
    assert broken_ids(evidence, 1) == own | {each for each in fooled if right[each]} != own
    assert not seed or fooled < {each.sample_id for each in lent}


def test_at_equal_access_twins_are_alike_and_nothing_is_borrowed():
    evidence = evidence_of({"open": mlp(), "box": boxed(0)}, attacks=f"strongest:queries=20@{EPS}")
    levelled = at_equal_access(evidence)
    assert unequal_columns(evidence) and not unequal_columns(levelled)
    assert broken_ids(levelled, 0) == broken_ids(levelled, 1) < broken_ids(evidence, 1) == broken_ids(evidence, 0)
    attacked = [(run.model_name, run.attack.access) for run in evidence.catalogue.evaluations if not run.lenders]
    assert sorted(attacked) == [("box", "scores"), ("open", "gradients"), ("open", "scores")]


def test_each_budget_of_a_curve_gets_equal_access_and_borrowed_examples():
    curve = [EPS / 2, 2 * EPS]
    evidence = evidence_of({"open": mlp(), "box": boxed(0)}, attack_settings={"curve": curve})
    levelled = at_equal_access(evidence)
    for budget in curve:
        assert broken_ids(levelled, 0, budget) == broken_ids(levelled, 1, budget) < broken_ids(evidence, 1, budget)
        assert broken_ids(evidence, 1, budget) == broken_ids(evidence, 0, budget)


def test_examples_that_the_store_had_no_room_for_are_found_again(monkeypatch):
    monkeypatch.setattr("harness.protocol.calls.MOST_VALUES_KEPT", 1)
    evidence = evidence_of({"open": mlp(), "box": boxed(0)}, attacks="strongest:queries=2@0.15")
    assert broken_ids(evidence, 1) == broken_ids(evidence, 0) and len(broken_ids(evidence, 0)) > 16


def test_named_attacks_borrow_nothing_and_keep_their_repeats_beside_the_default():
    evidence = evidence_of({"a": mlp(0), "b": mlp(1)}, attacks=[f"strongest@{EPS}", f"pgd:steps=1@{EPS}"])
    assert list(evidence.repeats.values()) == [1, 10] and not evidence.gaps(evidence.reach)
    assert not any(run.lenders for runs in evidence.columns[1].runs for run in runs)
    assert at_equal_access(evidence).columns == evidence.columns


def test_rows_are_borrowed():
    rows, labels = loans(25)
    tree = encoded(DecisionTreeClassifier(max_depth=4, random_state=0)).fit(*loans(200, seed=1))
    models = {"open": tree, "box": lambda table: tree.predict(pandas.DataFrame(table))}
    evidence = evidence_of(models, rows, labels, "strongest:queries=4", data_settings={"schema": SCHEMA})
    assert broken_ids(evidence, 0) == broken_ids(evidence, 1) != broken_ids(at_equal_access(evidence), 1)


def test_texts_are_borrowed():
    pipeline = bag_of_words()
    models = {"open": pipeline, "box": lambda texts: pipeline.predict(texts)}
    evidence = evidence_of(models, *reviews(20), "strongest:queries=12@2", data_settings={"encoder": "none"})
    assert broken_ids(evidence, 0) == broken_ids(evidence, 1)
    assert any(
        load_examples(evidence.catalogue.store, run.run_id) for run in evidence.catalogue.evaluations if run.lenders
    )


def test_a_served_model_is_sent_no_more_than_is_stated():
    with Server(boxed(0)) as server:
        models = {"open": mlp(), "served": server.url}
        with pytest.raises(harness.HarnessError, match=r"add max_queries=\d+") as refusal:
            harness.sweep(models, IMAGES, LABELS, eps=EPS)
        assert not server.batches and len(str(refusal.value)) < 250
        evidence = evidence_of(models, max_queries=400)
    assert broken_ids(evidence, 1) == broken_ids(evidence, 0)


@pytest.fixture
def twins(blank):
    np.savez("test.npz", x=X, y=Y)
    torch.jit.trace(mlp(), X[:2]).save("old.pt")
    torch.onnx.export(mlp(), (X[:2],), "new.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "rows"}})
    return blank


def test_a_sweep_of_files_needs_no_further_command_and_no_work_is_done_twice(twins):
    words = ("evaluate", "-m", "model.path=old.pt,new.onnx", "dataset.path=test.npz", f"attack={ATTACK}")
    assert "lower its robust accuracy" in run(*words).ok().out
    stored = find_evaluations(twins)
    compared = aggregate()
    first, second = (model["success_rate"] for model in compared["models"])
    assert first == second and len(first) == 1
    assert "lower its robust accuracy" in run(*words).ok().out and MISSING not in run("list").ok().out
    aggregate("fill=true")
    assert find_evaluations(twins) == stored
    assert "the same samples, rates and R" in run("aggregate", "reproduce=last").ok().out

    box = next(each.model_name for each in stored if each.lenders)
    ran = run("export", f"name={box}", "out=examples.npz").ok()
    with np.load("examples.npz") as examples:
        assert len(examples["label"]) == round(max(first.values()) * compared["protocol"]["samples"])
        assert (mlp()(torch.from_numpy(examples["adversarial"])).argmax(1).numpy() != examples["label"]).all()
    assert ATTACKING_AGAIN not in ran.err


def test_filling_puts_the_curves_of_models_that_ran_one_by_one_on_equal_terms(twins):
    for file in ("old.pt", "new.onnx"):
        run("evaluate", f"model.path={file}", "dataset.path=test.npz", f"attack={ATTACK}", "attack.curve=[0.15]").ok()
    aggregate("fill=true")
    stored = find_evaluations(twins)
    catalogue = Catalogue.of(twins)
    evidence = gather(catalogue, catalogue.models, (), Scope())
    assert (
        broken_ids(evidence, 0, 0.15) == broken_ids(evidence, 1, 0.15) > broken_ids(at_equal_access(evidence), 0, 0.15)
    )
    aggregate("fill=true")
    assert find_evaluations(twins) == stored


def test_a_gate_between_torch_and_onnx_fills_in_all_that_it_needs(twins):
    words = ("baseline=old.pt", "candidate=new.onnx", "dataset.path=test.npz", f"attacks=strongest:queries=50@{EPS}")
    run("gate", *words, "max_drop=0.3", "out=gate.json").ok()
    assert {check["drop"] for check in json.loads(Path("gate.json").read_text())["checks"]} == {0}
    catalogue = Catalogue.of(twins)
    assert at_equal_access(gather(catalogue, catalogue.models, (), Scope()))


def test_filling_starts_with_the_default_attack_and_gives_each_its_usual_repeats(blank):
    run("train", "model=lenet1", "train.epochs=1", "name=net").ok()
    for attacks in ("[]", "pgd:steps=1", "race"):
        run(
            "card", "name=net", f"attacks={attacks}", "protocol.samples=5", "fill=true", "save=false", "out=card.md"
        ).ok()
    repeats = {each.attack.kind: each.protocol.repeats for each in find_evaluations(blank)}
    assert repeats == {"strongest": 1, "pgd": 10, "race": 1}
