"""The store in memory. The oracle is the MLflow store, given the same calls."""

from pathlib import Path

import pytest

from harness.analysis.select.catalogue import Catalogue
from harness.core.errors import HarnessError
from harness.store.memory import MemoryStore
from harness.store.records.comparisons import save_card
from harness.store.records.evaluations import find_evaluations, load_outcomes
from harness.store.records.models import all_models, model_named
from harness.store.runs import NewRun
from tests.planted import first, plant_attack, plant_model
from tests.support import run_process


def use(store, scratch):
    """All that can be read back after some writes, without run ids and times."""
    kept = plant_model(store, "kept", tags={"team": "red"})
    hidden = plant_model(store, "hidden")
    store.delete(plant_model(store, "deleted").run_id)
    store.set_tags(kept.run_id, {"team": "blue", "stage": "final"})
    for model, broken in ((kept, 10), (hidden, 20), (kept, 30)):
        plant_attack(store, model, first(broken, 50))
    with store.hiding(hidden.run_id):
        assert model_named(store, "hidden") is None
    evaluations = find_evaluations(store, model_hash=kept.hash)
    cards = [save_card(store, "kept", {"card.md": text}) for text in (b"one", b"one", b"two")]
    Path("source").write_bytes(b"copied")
    files = {"model/deep/a": b"given", "model/b": Path("source"), "models": b"apart"}
    run_id = store.write(NewRun(kind="probe", name="probe", record={"pair": (1, 2)}, files=files, started=0))
    folder = store.fetch(run_id, "model", scratch)
    return {
        "models": [model.model_dump(exclude={"run_id"}) for model in all_models(store)],
        "evaluations": [evaluation.model_dump(exclude={"run_id", "ended"}) for evaluation in evaluations],
        "trials": load_outcomes(store, evaluations).trials[0.1].tobytes(),
        "metrics": store.metrics(evaluations[0].run_id),
        "cards": [cards.index(card) for card in cards],
        "record": store.runs("probe")[0].record,
        "files": {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()},
        "whole": [store.has_whole(run_id, [name]) for name in ("models", "absent")],
    }


def test_it_answers_as_the_mlflow_store_does(blank):
    assert use(MemoryStore(), Path("one")) == use(blank, Path("two"))


def test_messages_name_it():
    with pytest.raises(HarnessError, match=r"The store \(in memory\) holds no model"):
        Catalogue.of(MemoryStore())


def test_only_opening_a_store_imports_mlflow():
    modules = "base memory runs location copying locks mlflow.logged_models "
    modules += "records.models records.evaluations records.attacks records.comparisons records.curves"
    imports = ", ".join(f"harness.store.{module}" for module in modules.split())
    code = (
        f"import os, sys; before = dict(os.environ); import {imports}; assert os.environ == before; print(*sys.modules)"
    )
    assert not {"mlflow", "sqlalchemy", "torch"} & set(run_process("-c", code).ok().out.split())
