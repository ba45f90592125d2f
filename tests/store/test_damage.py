"""One damaged run is named once, blocks no other, changes no figure in silence, and is replaced by force=true."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import compare
from harness.analysis.select.gaps import MissingEvidence
from harness.core.errors import HarnessError
from harness.store import open_store
from harness.store.records.comparisons import save_card
from harness.store.records.models import model_named
from tests.planted import first, plant_attack, plant_model
from tests.processes import contents
from tests.support import SMALL, TORCH_0, client_of, fingerprint, run, runs_of


def file_of(run_id, name, store="mlruns"):
    return Path(store, "artifacts", run_id, "artifacts", name)


def without_tag(key):
    return lambda run_id: client_of("mlruns").delete_tag(run_id, f"harness.{key}")


def with_tag(key, value):
    return lambda run_id: client_of("mlruns").set_tag(run_id, f"harness.{key}", value)


def without_outcomes(run_id):
    file_of(run_id, "outcomes.npz").unlink()


def without_folders(run_id):
    for folder in ("artifacts", "mlflow.db.spares"):
        shutil.rmtree(Path("mlruns", folder, run_id))


DAMAGE = {
    **{f"no {key}": without_tag(key) for key in ("record", "checksums", "format", "kind")},
    "cut record": with_tag("record", '{"model_name": "a'),
    "record of another shape": with_tag("record", '{"model_name": 1}'),
    "record that is a list": with_tag("record", "[]"),
    "empty checksums": with_tag("checksums", "{}"),
    "format in words": with_tag("format", "two"),
    "no outcomes": without_outcomes,
    "other outcomes": lambda run_id: file_of(run_id, "outcomes.npz").write_bytes(b"PK"),
    "no folder": without_folders,
}


@pytest.fixture
def planted(blank):
    """The run ids of two models under a weak attack and a strong one."""
    ids = {}
    for name, weak, strong in (("a", 10, 60), ("b", 20, 90)):
        model = plant_model(blank, name)
        ids[name] = model.run_id
        ids[name, "fgsm"] = plant_attack(blank, model, first(weak, 100))
        ids[name, "pgd"] = plant_attack(blank, model, first(strong, 100), label="pgd")
    return ids


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_evaluation_is_named_once_and_counts_as_missing(planted, damage, caplog):
    DAMAGE[damage](planted["b", "pgd"])
    comparison = compare(attacks="fgsm")
    assert comparison.rates["success_rate"].tolist() == [0.1, 0.2]
    assert any(note.startswith("Damaged runs of b") and "pgd" in note for note in comparison.notes)
    assert caplog.text.count(planted["b", "pgd"]) == 1
    with pytest.raises(MissingEvidence, match="name=b attack=pgd"):
        compare()


@pytest.mark.parametrize("damage", ["no record", "no outcomes"])
def test_every_command_passes_over_a_damaged_run(planted, damage, blank_database):
    lost = planted["b", "pgd"]
    DAMAGE[damage](lost)
    shutil.copytree(blank_database, "other")
    before = fingerprint("mlruns")
    expected = {
        ("list",): "missing",
        ("aggregate", "models=b", "save=false"): "Damaged runs of b",
        ("gate", "baseline=b", "candidate=a", "attacks=fgsm", "max_drop=0.5"): "Damaged runs of b",
        ("copy", "source=mlruns", "target=other"): "2 models, 3 evaluations",
    }
    for command, phrase in expected.items():
        ran = run(*command).ok()
        assert phrase in ran.out and (ran.out + ran.err).count(lost) == 1
    assert fingerprint("mlruns") == before


def test_a_gate_does_not_pass_because_the_strong_attack_was_lost(planted):
    for name in "ab":
        without_outcomes(planted[name, "pgd"])
    ran = run("gate", "baseline=a", "candidate=b", "max_drop=0.25")
    assert ran.code == 2 and "no outcomes of pgd@0.1 for a, b" in ran.err


def test_a_saved_comparison_is_not_reproduced_from_what_is_left(planted, blank):
    run("aggregate").ok()
    plant_attack(blank, model_named(blank, "b"), first(5, 100), label="pgd")
    without_outcomes(planted["b", "pgd"])
    assert f"rests on run {planted['b', 'pgd']}" in run("aggregate", "reproduce=last").err


def test_lost_examples_cost_no_figure(planted, caplog, blank_database):
    file_of(planted["a", "pgd"], "examples.npz").unlink()
    comparison = compare()
    comparison.write("report.html")
    assert comparison.rates["success_rate"].tolist() == [0.1, 0.6, 0.2, 0.9]
    assert caplog.text.count(planted["a", "pgd"]) == 1
    run("copy", "source=mlruns", f"target={shutil.copytree(blank_database, 'other')}").ok()
    assert contents("other") == contents("mlruns")


def test_a_backup_restores_a_damaged_evaluation(planted):
    shutil.copytree("mlruns", "backup")
    without_outcomes(planted["b", "pgd"])
    assert "0 models, 1 evaluation," in run("copy", "source=backup", "target=mlruns").ok().out
    assert compare().rates["success_rate"].tolist() == [0.1, 0.6, 0.2, 0.9]


def test_a_damaged_card_is_saved_again(blank):
    lost = save_card(blank, "a", {"card.md": b"text"})
    file_of(lost, "card.md").unlink()
    assert file_of(save_card(blank, "a", {"card.md": b"text"}), "card.md").read_bytes() == b"text"


@pytest.mark.parametrize("tag", ["record", "kind", "name_hash"])
def test_the_name_of_an_unreadable_model_does_not_pass_to_the_default_model(planted, tag):
    without_tag(tag)(planted["b"])
    assert compare().ranking.index.tolist() == ["a"]
    with pytest.raises(HarnessError, match="No stored model matches b"):
        compare("b")
    ran = run("evaluate", "attack=fgsm", "name=b", "dry_run=true")
    assert ran.code == 2 and ran.err.count(planted["b"]) == 1 and "force=true" in ran.err


def stored_fgsm():
    return next(found for found in runs_of("mlruns") if found.info.run_name.startswith(f"{TORCH_0} · fgsm"))


@pytest.mark.parametrize("damage", ["no record", "no outcomes"])
def test_what_a_damaged_run_held_is_computed_again_and_force_replaces_it(store, damage):
    before, lost = contents(store), stored_fgsm().info.run_id
    DAMAGE[damage](lost)
    card = run("card", f"name={TORCH_0}", "save=false", "out=card.md").ok()
    assert f"Damaged runs of {TORCH_0}" in card.out and card.err.count(lost) == 1
    assert "would compute all of it" in run("evaluate", "attack=fgsm", *SMALL, "dry_run=true").ok().out
    assert run("evaluate", "attack=fgsm", *SMALL, "force=true").ok().err.count(lost) == 1
    assert contents(store) == before and not run("list").ok().err
    assert client_of(store).get_run(lost).info.lifecycle_stage == "deleted"


@pytest.mark.parametrize(
    "damage", [without_tag("record"), lambda run_id: file_of(run_id, "model/weights.npz").unlink()], ids=range(2)
)
def test_force_trains_a_damaged_model_again(store, damage):
    before = model_named(open_store(), TORCH_0)
    damage(before.run_id)
    run("evaluate", "attack=fgsm", *SMALL, "force=true").ok()
    after = model_named(open_store(), TORCH_0)
    assert after.hash == before.hash and after.run_id != before.run_id and len(runs_of(store, "model")) == 4
    assert not run("evaluate", "attack=fgsm", f"name={TORCH_0}", "attack.eps=0.2", "protocol.samples=5").ok().err


def test_force_copies_a_users_damaged_model_in_again(blank):
    torch.manual_seed(0)
    network, images = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 3)), torch.rand(60, 1, 6, 6)
    np.savez("test.npz", x=images.numpy(), y=network(images).argmax(1).numpy())
    torch.jit.save(torch.jit.trace(network, images), "net.pt")
    by_name = ("evaluate", "name=net", "attack=fgsm@0.1")
    by_file = (*by_name, "model.path=net.pt", "dataset.path=test.npz", "min_accuracy=0")
    run(*by_file).ok()
    copy = file_of(model_named(open_store(), "net").run_id, "model/model.pt")
    copy.write_bytes(copy.read_bytes()[:-1])
    ran = run(*by_name, "force=true")
    assert ran.code == 2 and "model.path" in ran.err and model_named(open_store(), "net")
    run(*by_file, "force=true").ok()
    assert not run(*by_name, "force=true").ok().err and len(runs_of("mlruns", "model")) == 1
