"""Comparisons of really attacked models."""

from pathlib import Path

import numpy as np
import pytest

import harness
from harness.attacks.black_box.boundary import Boundary
from harness.attacks.gradient.fgsm import FGSM
from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.domains.image.data.named import open_dataset
from harness.protocol.batch import POOL_SIZE
from harness.protocol.order import sample_order
from harness.runner.models.stored import classifier_of
from harness.runner.workspace import Workspace
from harness.store import open_store
from harness.store.records.models import model_named
from tests.phrases import MISSING
from tests.support import (
    SMALL,
    TENSORFLOW_0,
    TENSORFLOW_1,
    TINY_MODEL,
    TORCH_0,
    TORCH_1,
    aggregate,
    by_name,
    client_of,
    mistaken,
    run,
    runs_of,
    targets_of,
    tensors,
)


def classifier(name):
    model = model_named(open_store(), name)
    return classifier_of(Workspace(open_store(), device="cpu"), model, open_dataset("mnist_5k"))


def test_a_group_chosen_afterwards_has_the_rates_of_attacking_its_common_samples(store, digits):
    result = aggregate(f"models=[torch-*,{TENSORFLOW_0}]", "protocol.samples=70", "fill=true")
    models = {name: classifier(name) for name in (TORCH_0, TORCH_1, TENSORFLOW_0)}
    order = sample_order(1000, 0)
    everything = tensors(digits.test, order)
    common = order[~np.any([mistaken(model, *everything).numpy() for model in models.values()], 0)][:70]
    assert result["sample_ids"] == common.tolist()

    inputs, labels = tensors(digits.test, common)
    expected = {name: {} for name in models}
    for attack, budget in ((FGSM(), 0.1), (SinglePixel(positions=200), 1), (Boundary(steps=60), 3)):
        for name, model in models.items():
            successes = 0
            for repeat in range(2):
                pool = everything[0][:POOL_SIZE]
                targets = targets_of(inputs, labels, pool, label=attack.label, repeat=repeat, sample_ids=common)
                found = next(attack.propose(model, targets, [budget])).change
                close = (found - inputs).flatten(1).norm(dim=1) <= (3 if attack.label == "boundary" else np.inf)
                successes += int((mistaken(model, found, labels) & close).sum())
            expected[name][attack.label] = successes / 140
    assert by_name(result, "success_rate") == expected


def test_too_few_stored_samples_are_used_and_said(store):
    result = aggregate("protocol.samples=300", "protocol.repeats=3")
    assert 30 < len(result["sample_ids"]) <= 75
    notes = " ".join(result["notes"])
    assert f"only {len(result['sample_ids'])} of 300" in notes and "2 of 3 repeats" in notes and "fill=true" in notes


def test_fill_adds_repeats_and_attacks_and_then_has_nothing_to_do(store):
    arguments = ("models=torch-*", "attacks=[boundary,foolbox.FGSM@0.05]", "protocol.repeats=3", "fill=true")
    result = aggregate(*arguments)
    assert (len(result["sample_ids"]), result["attacks"][0]["repeats"]) == (40, 3)
    count = len(runs_of(store))
    assert aggregate(*arguments)["models"] == result["models"] and len(runs_of(store)) == count


@pytest.mark.parametrize(
    ("new_model", "cause"),
    [
        (["attack=fgsm"], "no outcomes of boundary:steps=60@3"),
        (["attack=boundary@3", "attack.steps=20"], "differs in budget, settings"),
        (["attack=boundary@4", "attack.steps=60", "protocol.seed=1"], "another protocol.seed"),
    ],
)
def test_the_command_in_the_error_fills_the_gap(store, new_model, cause):
    store.rename("my runs")
    place = "store=my runs"
    run("evaluate", *SMALL, "seed=2", 'name=it\'s, "new"', place, *new_model).ok()
    run("aggregate", place).refused(cause).follow_advice()
    assert len(aggregate(place)["models"]) == 5


def test_other_budgets_are_answered_only_where_the_outcomes_allow(store):
    count = len(runs_of(store))
    at_three, at_four = aggregate("attacks=[boundary,boundary@4]")["models"][0]["success_rate"].values()
    assert at_three < at_four and len(runs_of(store)) == count
    run("aggregate", "attacks=boundary@2").refused("attack=boundary:steps=60@2")
    run("aggregate", "models=torch-*", "attacks=fgsm@0.2").refused("attack=fgsm@0.2").follow_advice()
    assert aggregate("models=torch-*", "attacks=fgsm@0.2")["attacks"][0]["budget"] == 0.2
    assert "Also stored" in run("aggregate", "models=torch-*").ok().out


def test_list_shows_what_can_be_answered_and_how_to_fill_what_is_missing(store):
    run("train", *TINY_MODEL, "seed=2").ok()
    listing = run("list").ok()
    assert "3 and up" in listing.out and listing.out.count(f"{MISSING}  ") + listing.out.count(f"{MISSING}\n") >= 3
    listing.follow_advice()
    assert MISSING not in run("list").ok().out


def test_models_are_chosen_by_name_glob_id_setting_or_tag(store):
    run("train", *TINY_MODEL, "tags.release=2026.10").ok()
    run("train", *TINY_MODEL, "seed=1", "tags.release=2026.1").ok()
    evaluation_id, model_id = runs_of(store)[-1].info.run_id, runs_of(store, "model")[0].info.run_id
    for arguments, expected in [
        ([f"models=[{evaluation_id},{model_id[:8]}]"], {TORCH_0, TENSORFLOW_1}),
        (["exclude=*-s0-*"], {TORCH_1, TENSORFLOW_1}),
        (["where.framework=tensorflow", "where.train.lr=3e-3", "where.seed=[1,7]"], {TENSORFLOW_1}),
        (["where.tags.release=2026.10"], {TORCH_0}),
        (["where.release=2026.*"], {TORCH_0, TORCH_1}),
    ]:
        assert by_name(aggregate(*arguments, "save=false"), "R").keys() == expected
    run("aggregate", "where.framwork=torch").refused("Did you mean framework?")
    run("aggregate", "where.framework=jax").refused("tensorflow, torch")
    run("aggregate", "exclude=*").refused("exclude")
    run("aggregate", "by=colour").refused("colour")
    run("aggregate", "attacks=fgms").refused("Did you mean fgsm?")
    run("aggregate", "attacks=fgsm@8").refused("8/255")


def test_frameworks_are_paired_by_their_shared_start(store):
    result = aggregate("by=framework")
    for group in result["groups"]:
        assert group["R"] == pytest.approx(np.mean([by_name(result, "R")[name] for name in group["members"]]))
    assert [(row["paired"], row["seeds"], row["differs"]) for row in result["effects"]] == [(True, [2, 2], False)] * 3
    assert all("cannot tell" in row["sentence"] for row in result["effects"])


def test_a_saved_comparison_links_reproduces_and_extends(store):
    saved = aggregate("models=torch-*")
    (logged,) = runs_of(store, "comparison")
    assert logged.info.run_id == saved["run_id"] == aggregate("models=torch-*")["run_id"]
    sources = [run_id for runs in saved["models"][0]["runs"].values() for run_id in runs]
    assert all(f"/runs/{run_id}" in logged.data.tags["mlflow.note.content"] for run_id in sources)

    run("evaluate", "-m", "attack=fgsm", *SMALL, "seed=0,1", "protocol.samples=100").ok()
    again = aggregate(f"reproduce={saved['run_id'][:8]}")
    assert (again["models"], again["sample_ids"]) == (saved["models"], saved["sample_ids"])
    assert any("the same samples, rates and R" in note for note in again["notes"])

    extended = aggregate("extend=last", f"models={TENSORFLOW_1}")
    direct = aggregate(f"models=[torch-*,{TENSORFLOW_1}]", "protocol.samples=40", "save=false")
    assert by_name(extended, "R") == by_name(direct, "R") and f"Added: {TENSORFLOW_1}." in extended["notes"]

    client_of(store).delete_run(sources[0])
    run("aggregate", f"reproduce={saved['run_id']}").refused(sources[0])


def test_python_gives_the_commands_numbers_as_data_frames(store):
    result = aggregate("by=framework", "attacks=[fgsm,boundary]", "save=false")
    comparison = harness.compare(attacks=["fgsm", "boundary"], by="framework", where={"seed": [0, 1]})
    assert comparison.ranking["R"].to_dict() == by_name(result, "R")
    assert comparison.ranking[["R_low", "R_high"]].to_numpy().tolist() == list(by_name(result, "R_interval").values())
    rates = comparison.rates.pivot(index="model", columns="attack", values="success_rate")
    assert rates.to_dict("index") == by_name(result, "success_rate")
    for section in ("differences", "groups", "effects", "metrics", "worst_case", "curves", "classes"):
        assert len(getattr(comparison, section)) == len(result[section]) > 0
    comparison.write("deep/report.md")
    assert comparison.verdict in Path("deep/report.md").read_text(encoding="utf-8").replace("**\n\n", ". ")
    assert not runs_of(store, "comparison")
    with pytest.raises(harness.HarnessError, match="samples=0"):
        harness.compare(samples=0)


def test_transfer_gives_a_matrix_and_stays_out_of_r(store):
    alone = aggregate("attacks=fgsm", "models=torch-*")
    run("evaluate", "-m", *SMALL, "seed=0,1", "attack=transfer", "attack.source=torch-*", "attack.steps=10").ok()
    result = aggregate("attacks=[fgsm,transfer]", "models=torch-*")
    matrix = {(row["source"], row["target"]): row["success_rate"] for row in result["transfer"]}
    assert len(matrix) == 4 and matrix[TORCH_0, TORCH_0] > matrix[TORCH_1, TORCH_0] > 0
    assert by_name(result, "R") == by_name(alone, "R")
    assert (
        len(
            aggregate("attacks=transfer", f"models={TENSORFLOW_0}", "fill=true", f"attacks=transfer:source={TORCH_1}")[
                "transfer"
            ]
        )
        == 1
    )
    run("evaluate", *SMALL, "attack=transfer", "attack.source=nobody").refused("nobody")


def test_a_sweep_skips_what_makes_no_sense_and_says_which(store):
    sweep = ("evaluate", "-m", *SMALL, "attack=fgsm,pgd,deepfool", "attack.norm=l2,linf", "attack.targeted=true,false")
    ran = run(*sweep, "attack.steps=3").ok()
    skipped = [line for line in ran.out.splitlines() if line.startswith("Skipped")]
    assert skipped == ["Skipped: fgsm does not work in l2, only in linf.", "Skipped: deepfool has no targeted form."]
    assert "[8/8]" in ran.out
    labels = [row["label"] for row in aggregate(f"models={TORCH_0}")["attacks"]]
    assert {"pgd", "pgd:norm=l2", "pgd:targeted=true", "pgd:norm=l2:targeted=true"} <= set(labels)
    ran = run("evaluate", "-m", *SMALL, "attack=pgd,square,hop_skip_jump", "attack.access=labels", "attack.queries=99")
    assert ran.ok().out.count("Skipped") == 2 and "hop_skip_jump:queries=99" in ran.out


def test_the_opt_in_shortcut_is_part_of_the_identity_and_is_shown(store):
    run("evaluate", *SMALL, "attack=pgd", "attack.curve=grid", "attack.skip_survived=true").ok()
    run("evaluate", *SMALL, "attack=pgd", "attack.curve=grid", "seed=1").ok()
    run("aggregate", "models=torch-*", "attacks=pgd:skip_survived=true").refused(
        "grid=[0.05,0.1,0.2,0.3]"
    ).follow_advice()
    assert "assumed to survive" in run("aggregate", "models=torch-*", "attacks=pgd").ok().out
