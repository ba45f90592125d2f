"""From a command to specs and jobs: stored models that are called by name, and jobs that coincide."""

from pathlib import Path

import pytest

from harness import HarnessError
from harness.store.records.evaluations import find_evaluations
from tests.planted import RECIPE, plant_model
from tests.support import planned, run


def jobs(line):
    return planned("evaluate", line)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_interpolations_see_the_stored_models_settings(blank):
    plant_model(blank, "a", framework="jax", seed=2, recipe=RECIPE.model_copy(update={"pgd_eps": 0.05}))
    (job,) = jobs("name=a 'attack.eps=${train.pgd_eps}' 'protocol.seed=${seed}' 'tags.in=${framework.name}'")
    assert (job.request.eps, job.request.protocol.seed, job.spec.model.tags) == (0.05, 2, {"in": "jax"})


def test_a_presets_defence_is_not_dropped_for_a_stored_model(blank):
    plant_model(blank, "a")
    write("mine/experiment/defended.yaml", "defence: {bits: 3}")
    with pytest.raises(HarnessError, match="stands for a model with defence=none"):
        jobs("name=a experiment=defended --config-dir=mine")


def test_a_stored_models_defence_can_be_named_again_but_not_switched_off(blank):
    run("train", "model=lenet1", "train.epochs=1", "name=d", "defence=bit_depth", "defence.bits=4").ok()
    assert jobs("name=d defence=bit_depth")[0].model.spec.defence.bits == 4
    for other in ("defence=none", "defence.bits=3"):
        with pytest.raises(HarnessError, match="stands for a model with"):
            jobs(f"name=d {other}")


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("attack=corruption attack.name=all,fog", 15),
        ("attack=fgsm@0.1,fgsm attack.eps=1/10", 1),
        ("attack=transfer attack.source=a*,a", 2),
        ("attack=pgd attack.steps=3,4 protocol.seed=0,1", 4),
    ],
)
def test_jobs_that_coincide_run_once(blank, line, count):
    for seed, name in enumerate(("a", "ab")):
        plant_model(blank, name, seed=seed)
    assert len(jobs(f"-m name=a {line}")) == count


@pytest.mark.parametrize(
    ("name", "words"), [("race", "attack=race"), ("pgd", "attack=pgd"), ("strongest", ""), ("fgsm", "experiment=mine")]
)
def test_a_users_file_wins_over_a_built_in_of_its_name_however_that_is_chosen(name, words):
    write(f"mine/attack/{name}.yaml", "defaults: [pgd, _self_]\nsteps: 7")
    write("mine/experiment/mine.yaml", "defaults: [override /attack: fgsm]")
    (job,) = jobs(f"{words} --config-dir=mine")
    assert (job.request.attack.kind, job.request.attack.steps) == ("pgd", 7)


def test_a_cascade_does_not_run_a_built_in_in_place_of_a_users_file():
    write("mine/attack/fgsm.yaml", "defaults: [pgd, _self_]")
    ran = run("evaluate", "attack=cascade", "attack.stages=[fgsm:norm=linf,pgd]", "--config-dir=mine", "dry_run=true")
    ran.refused("fgsm is your own config file")


def test_a_users_file_of_a_built_ins_name_keeps_its_package():
    write("mine/defence/none.yaml", "# @package _global_\nseed: 7")
    (job,) = jobs("--config-dir=mine")
    assert job.model.spec.seed == 7


def test_a_users_file_does_not_replace_the_built_in_attack_of_stored_runs(blank):
    write("mine/attack/fgsm.yaml", "defaults: [pgd, _self_]")
    run("evaluate", "model=lenet1", "train.epochs=1", "name=a", "attack=fgsm", "protocol.samples=5").ok()
    run("table", "attacks=fgsm@0.05", "fill=true", "--config-dir=mine").ok()
    assert [each.title for each in find_evaluations(blank)] == ["fgsm@0.1", "fgsm@0.05"]


def test_a_users_preset_wins_over_a_built_in_of_its_name():
    write("mine/experiment/quick.yaml", "protocol: {samples: 7}\nhydra: {sweeper: {params: {attack: pgd}}}")
    (job,) = jobs("experiment=quick --config-dir=mine")
    assert (job.request.attack.kind, job.request.protocol.samples) == ("pgd", 7)


def test_a_users_launcher_wins_over_the_built_in_one():
    write("mine/hydra/launcher/slurm.yaml", "defaults: [slurm, _self_]\npartition: mine")
    shown = run("evaluate", "hydra/launcher=slurm", "--config-dir=mine", "--cfg=hydra", "-p", "hydra.launcher").ok().out
    assert "partition: mine" in shown and "SlurmLauncher" in shown


def test_a_preset_cannot_choose_its_dataset_by_its_name_alone():
    write("mine/experiment/named.yaml", "dataset: {name: mnist}")
    run("evaluate", "experiment=named", "--config-dir=mine").refused("does not choose", "{dataset: 'mnist'}")
