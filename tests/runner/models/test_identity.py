"""Which of users' models share stored results. The oracle is the same model evaluated without a store."""

import json
import pickle
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import HarnessError
from harness.models.scores import STRIPPED_NOTE
from harness.store.records.models import all_models
from tests.by_hand import IMAGES, LABELS, Then, evaluate, mlp
from tests.models.support import BlindToDigits, Noisy, tree
from tests.support import client_of, run, runs_of


def stored_and_alone(model, **options):
    results = [evaluate(model, samples=25, min_accuracy=0, **options, **store) for store in ({"store": "mlruns"}, {})]
    assert results[0].outcomes.equals(results[1].outcomes)
    return results[0]


@pytest.mark.parametrize("make", [Noisy, BlindToDigits])
def test_two_models_with_the_same_weights_keep_their_own_results(blank, make):
    first, second, again = (stored_and_alone(make(value)) for value in (0.05, 0.6, 0.05))
    assert first.name == again.name != second.name and first.robust_accuracy != second.robust_accuracy
    assert len(all_models(blank)) == 2


def test_twins_from_two_stores_are_not_pooled_by_a_copy(blank):
    shutil.copytree("mlruns", "other")
    for store, shift in (("mlruns", 0.05), ("other", 0.6)):
        evaluate(BlindToDigits(shift), samples=5, min_accuracy=0, store=store, name=store)
    run("copy", "source=other", "target=mlruns").refused("other code", "exclude=other")


@pytest.mark.parametrize("stripped_then", [False, True])
def test_a_model_of_format_1_is_reused_unless_it_was_loaded_differently_then(blank, stripped_then):
    np.savez("test.npz", x=IMAGES, y=LABELS)
    torch.export.save(torch.export.export(mlp(), (IMAGES[:4],)), "net.pt2")
    words = ("evaluate", "model.path=net.pt2", "dataset.path=test.npz", "attack=fgsm@0.1")
    name = run(*words).ok().out.split()[0]
    (stored,) = runs_of("mlruns", "model")
    record = json.loads(stored.data.tags["harness.record"])
    del record["behaviour"]["checks_version"]
    record["behaviour"]["notes"] = [STRIPPED_NOTE] if stripped_then else []
    client_of("mlruns").set_tag(stored.info.run_id, "harness.record", json.dumps(record))

    again = run(*words).ok().out
    assert ("(reused)" in again) == (name in again) == (not stripped_then)
    by_name = run("evaluate", f"name={name}", "attack=fgsm@0.2")
    by_name.refused("loaded", "differently") if stripped_then else by_name.ok()


def test_an_unhashable_model_is_reused_only_under_the_users_label(blank):
    connection, network = sqlite3.connect(":memory:"), mlp()
    model = Then(network, lambda logits: connection and logits)
    first, second = (evaluate(model, samples=5, store="mlruns") for _ in range(2))
    assert first.name != second.name and 'model_settings={"version": ' in first.notes[0]
    with pytest.raises(HarnessError, match=r"cannot be hashed.*model\.version"):
        evaluate(model, samples=5, store="mlruns", name=first.name)
    names = [evaluate(model, samples=5, store="mlruns", model_settings={"version": v}).name for v in ("a", "a", "b")]
    assert names[0] == names[1] != names[2]


def test_a_factory_whose_pickle_was_retrained_is_another_model(blank):
    """Both trees answer 0 for all noise, whose corner is never black."""
    Path("box.py").write_text(
        "import pathlib, pickle\n"
        "def build():\n"
        "    tree = pickle.loads(pathlib.Path('tree.pkl').read_bytes())\n"
        "    return lambda x: tree.predict(x.reshape(len(x), -1)) * (x[:, 0, 0, 0] == 0)\n"
    )
    np.savez("test.npz", x=IMAGES, y=LABELS)
    words = ("model.factory=box.py:build", "dataset.path=test.npz", "attack=clean", "min_accuracy=0")
    lines = []
    for depth in (9, 2, 2):
        Path("tree.pkl").write_bytes(pickle.dumps(tree(depth)))
        lines.append(run("evaluate", *words).ok().out)
        assert f"{tree(depth).score(IMAGES.flatten(1), LABELS):.1%}" in lines[-1]
    assert ["reused" in line for line in lines] == [False, False, True]
    run("evaluate", f"name={lines[0].split()[0]}", "attack=single_pixel").refused("no longer builds")
    run("evaluate", f"name={lines[1].split()[0]}", "attack=single_pixel", "protocol.repeats=1").ok()


@pytest.mark.parametrize("batch_dependent", [False, True])
def test_results_that_depended_on_the_batch_are_not_reused(blank, batch_dependent):
    name = evaluate(mlp(), samples=5, store="mlruns").name
    (stored,) = runs_of("mlruns", "model")
    record = json.loads(stored.data.tags["harness.record"])
    record["behaviour"] |= {"checks_version": 2, "batch_dependent": batch_dependent}
    client_of("mlruns").set_tag(stored.info.run_id, "harness.record", json.dumps(record))
    assert (evaluate(mlp(), samples=5, store="mlruns").name == name) != batch_dependent
