"""Sweeps that fail in part, dry runs, checkpoints, copies between stores, and stores of earlier releases."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.pgd import PGD
from harness.cli.hydra import worker
from harness.core.model_spec import Recipe
from harness.domains.image.dataset import ImageSplit
from harness.protocol import run as protocol
from harness.store import open_store
from harness.training.architectures import describe
from harness.training.frameworks import FRAMEWORKS, load_framework
from harness.training.loop import fit
from harness.training.weights import initial_weights, weights_hash
from tests.planted import first, plant_attack, plant_model
from tests.processes import contents
from tests.support import (
    ROOT,
    SMALL,
    TORCH_0,
    TORCH_1,
    aggregate,
    attacked,
    by_name,
    client_of,
    fingerprint,
    matrix,
    run,
    runs_of,
)


def test_one_failing_job_does_not_stop_the_sweep(store):
    ran = run("evaluate", "-m", *SMALL, "train.lr=1e30,0.003", "attack=fgsm,fgsm@0.2,pgd@inf")
    assert ran.code == 2 and "Jobs: 1 done, 1 reused, 2 skipped, 2 failed." in ran.out
    assert "2 of 4 jobs failed" in ran.err and "diverged" in ran.err and "Traceback" not in ran.err
    assert len(runs_of(store)) == 13


def test_a_dry_run_lists_the_work_and_changes_nothing(store):
    before = fingerprint(store)
    lines = run("evaluate", "-m", *SMALL, "seed=0,7", "attack=fgsm,fgsm@0.2,pgd", "--dry-run").ok().out.splitlines()
    assert [line.partition(": ")[2] for line in lines] == [
        "stored",
        "would compute the samples, repeats or budgets that the store lacks",
        "would compute all of it",
        *["would train the model, then compute all of it"] * 3,
        "5 to do, 1 reused, 0 skipped, 0 failed.",
    ]
    assert fingerprint(store) == before
    run("train", "dry_run=true", "store=new", "hydra/launcher=slurm", "hydra.launcher.partition=gpu").ok()
    run("train", "dry_run=true", "hydra/launcher=joblib", "hydra.launcher.n_job=2").refused("n_job")
    assert not Path("new").exists()


@pytest.mark.parametrize("framework", matrix(FRAMEWORKS, quick=["torch"]))
def test_training_resumed_after_an_epoch_ends_with_the_same_weights(framework, digits):
    architecture, split = (
        describe("lenet1", digits.shape, 10),
        ImageSplit(digits.test.pixels[::10], digits.test.labels[::10]),
    )
    recipe = Recipe(epochs=3, batch_size=50, lr=0.01, weight_decay=0.1, shift=1, flip=False, noise=0.1)
    whole, resumed = (
        load_framework(framework).trainer(architecture, initial_weights(architecture, 0), recipe, "cpu")
        for _ in range(2)
    )
    epochs = []
    curves = fit(whole, split, recipe, 0, "whole", checkpoint=epochs.append).curves
    assert fit(resumed, split, recipe, 0, "resumed", epochs[0]).curves == curves
    assert weights_hash(resumed.weights()) == weights_hash(whole.weights())


@pytest.mark.parametrize(("attack", "repeats"), [(FGSM(), 1), (PGD(steps=1), 10)])
def test_slow_work_is_checkpointed_block_by_block(model, digits, monkeypatch, attack, repeats):
    monkeypatch.setattr(protocol, "QUICK_CALL_SECONDS", 0)
    covered = [0]
    attacked(
        model,
        attack,
        digits.test,
        [0.1],
        samples=400,
        repeats=repeats,
        checkpoint=lambda so_far: covered.append(np.count_nonzero(so_far.outcomes.trials[0.1]["status"].any(0))),
    )
    assert covered[-1] == 500 and max(np.diff(covered)) <= protocol.SAMPLES_PER_SLOW_CALL


def test_one_changed_byte_is_detected_and_named(store):
    run_id = aggregate()["run_id"]
    path = store / "artifacts" / run_id / "artifacts" / "comparison.json"
    path.write_bytes(path.read_bytes().replace(b'"R": ', b'"R":-', 1))
    run("aggregate", "reproduce=last").refused("comparison.json", run_id, "checksum")


def test_copy_merges_without_duplicates(store, blank_database):
    shutil.copytree(blank_database, "laptop")
    saved = aggregate("models=torch-*", "attacks=fgsm")
    aggregate()
    assert (
        "2 models, 2 evaluations, 0 comparisons"
        in run("copy", "source=mlruns", "target=laptop", "models=torch-*", "attacks=fgsm").ok().out
    )
    assert (
        "0 models, 4 evaluations, 1 comparison, 0 cards"
        in run("copy", "source=mlruns", "target=laptop", "where.framework=torch").ok().out
    )
    assert "the same samples, rates and R" in run("aggregate", "store=laptop", "reproduce=last").ok().out
    run("copy", "source=mlruns", "target=laptop").ok()
    assert "0 models, 0 evaluations, 0 comparisons" in run("copy", "source=laptop", "target=mlruns").ok().out
    assert contents("laptop") == contents("mlruns")
    ours, theirs = (runs_of(each)[1] for each in ("laptop", "mlruns"))
    assert (ours.data.metrics, ours.data.params, ours.info.run_name) == (
        theirs.data.metrics,
        theirs.data.params,
        theirs.info.run_name,
    )
    assert len(client_of("laptop").get_metric_history(ours.info.run_id, "success_rate")) == 2
    shutil.rmtree(store)
    assert by_name(aggregate("store=laptop", "models=torch-*", "attacks=fgsm"), "R") == by_name(saved, "R")
    run("evaluate", "attack=fgsm", f"name={TORCH_1}", "store=laptop", "attack.eps=0.2", "protocol.samples=20").ok()


def test_copy_refuses_to_give_a_name_two_meanings(study, blank):
    plant_attack(blank, plant_model(blank, TORCH_0), first(5))
    before = fingerprint("mlruns")
    run("copy", f"source={study}", "target=mlruns").refused(TORCH_0, "Nothing was copied")
    run("copy", "source=mlruns", "target=./mlruns").refused("both")
    run("copy", "source=absent", "target=mlruns").refused("no store")
    assert fingerprint("mlruns") == before


ARCHIVES = sorted((ROOT / "tests" / "stores").glob("format-?.tar.xz"))


@pytest.mark.parametrize("archive", matrix(ARCHIVES, quick=ARCHIVES[-1:]), ids=lambda path: path.name)
def test_a_store_of_every_format_opens_whole(archive):
    """Never remake these archives. A new format adds its own, and a migration for the others."""
    shutil.unpack_archive(archive)
    saved = json.loads(Path("expected.json").read_text(encoding="utf-8"))
    again = aggregate("reproduce=last")
    for key in ("sample_ids", "worst_case", "corruptions", "certificates", "shift", "slices"):
        assert saved[key]
        assert_holds_all_of(again[key], saved[key])
    assert by_name(again, "R") == by_name(saved, "R")
    assert "trained" in run("list").ok().out
    run("card", "name=trained").ok()
    assert (
        "2 models" in run("copy", "source=mlruns", "target=copy").ok().out and len(open_store("copy").runs("card")) == 2
    )
    for name in ("trained", "mine"):
        run("evaluate", "attack=fgsm", f"name={name}", "attack.eps=0.2", "protocol.samples=20").ok()


def test_runs_of_format_1_are_reused_beside_new_ones():
    shutil.unpack_archive(ROOT / "tests" / "stores" / "format-1.tar.xz")
    both = ("evaluate", "-m", "name=trained,mine", "attack=fgsm@0.1", "protocol.repeats=2")
    before = aggregate("attacks=fgsm", "save=false")
    assert "0 done, 2 reused" in run(*both, "protocol.samples=20").ok().out
    run(*both, "protocol.samples=40").ok()
    tags = runs_of("mlruns")[-1].data.tags
    oldest = client_of("mlruns").get_run(tags["harness.earlier_runs"].split(",")[0])
    assert (oldest.data.tags["harness.format"], tags["harness.format"]) == ("1", "2")
    after = aggregate("attacks=fgsm", f"protocol.samples={before['protocol']['samples']}")
    assert by_name(after, "success_rate") == by_name(before, "success_rate")


def assert_holds_all_of(now, saved):
    """A later release may add fields to a row."""
    if isinstance(saved, dict) and saved.get("metric", "").startswith("robust accuracy, "):
        # It was the mean over the repeats, and is now the share that none of them broke.
        assert all(now[key] == value for key, value in saved.items() if not key.startswith("value"))
        assert now["value"] == saved["value"] or now["value"] < saved["value"]
    elif isinstance(saved, dict):
        for key, value in saved.items():
            assert_holds_all_of(now[key], value)
    elif isinstance(saved, list):
        for pair in zip(now, saved, strict=True):
            assert_holds_all_of(*pair)
    elif isinstance(saved, str):
        # A figure from weak attacks has lost the name that it had.
        assert now.replace("robust accuracy (at most),", "worst case,") == saved
    else:
        assert now == pytest.approx(saved)


def test_workers_take_the_gpus_in_turn(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    held, given = [], []
    for _ in range(3):
        # Past the cache, as in a process of its own.
        held.append(worker._worker.__wrapped__(worker.Task(tmp_path, tmp_path, "sweep", None, ("4", "7"))))
        given.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert given == ["4", "7", "4"]
