"""Hydra's override grammar, on keys of every kind."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.types import Glob
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from harness.attacks.gradient.pgd import PGD
from harness.cli.hydra.globs import labels_of
from harness.cli.hydra.trees import NeedsOmegaConf, with_references_followed
from harness.core.fields import leaves
from harness.core.paths import CONF
from harness.store import open_store
from harness.store.records.models import all_models
from tests.cli.hydra.test_composing import configs
from tests.cli.hydra.test_presets import preset
from tests.planted import plant_model
from tests.support import run, run_process


def values(key, line):
    return [leaves(config).get(key) for config in configs(line)]


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    ("word", "key", "expected"),
    [
        ("tags.fold=range(0,3)", "tags.fold", ["0", "1", "2"]),
        ("tags.eps=range(0.1,0.35,0.1)", "tags.eps", ["0.1", "0.2", "0.3"]),
        ("name=choice(Müller,2026.10,'a,b')", "name", ["Müller", "2026.10", "a,b"]),
        ("name=sort(choice(b,a))", "name", ["a", "b"]),
        ("name='range(0,3)',runs (1)", "name", ["range(0,3)", "runs (1)"]),
        ("attack=choice(fgsm@8/255,pgd)", "attack.eps", ["8/255", None]),
        ("model=glob(lenet*,exclude=[*4])", "model.name", ["lenet1", "lenet5"]),
        ("seed=int(choice(1.5,2.5))", "seed", [1, 2]),
        ("+hydra.sweeper.params.seed=range(0,3)", "seed", [0, 1, 2]),
        ("hydra.sweeper.params.attack='fgsm@0.2,pgd'", "attack.eps", ["0.2", None]),
        ("+hydra.sweeper.params={seed:'4,5'}", "seed", [4, 5]),
        ("train={epochs:2,lr:0.5},{epochs:3}", "train.epochs", [2, 3]),
    ],
)
def test_a_sweep_has_the_values_that_it_names(word, key, expected):
    assert values(key, ["-m", word]) == expected


def test_lists_and_presets_sweep_too():
    expected = [["fgsm"], ["fgsm", "pgd:steps=5"]]
    for word in ("[fgsm],[fgsm,pgd:steps=5]", "choice([fgsm],[fgsm,pgd:steps=5])"):
        assert values("attack.stages", ["-m", "attack=cascade", f"attack.stages={word}"]) == expected
    assert configs("-m experiment=glob([qu*,dist*])") == configs("-m experiment=distances,quick")


@pytest.mark.parametrize(
    ("line", "same_as"),
    [
        ("experiment=quick ~protocol.samples", "-m attack=fgsm,pgd protocol.repeats=1"),
        ("experiment=quick ~protocol", "-m attack=fgsm,pgd"),
        ("experiment=quick ~protocol.samples=200 ~attack=fgsm", "attack=pgd protocol.repeats=1"),
        ("experiment=demo ~seed ~framework ~attack", "protocol.samples=200 protocol.repeats=2"),
        ("experiment=quick ~experiment", ""),
        ("tags.a=1 tags.b=2 ~tags.a", "tags.b=2"),
        ("~seed seed=3", "seed=3"),
        ("+rate=0.5 train.lr=${rate}", "train.lr=0.5"),
        ("++seed=3 +experiment=quick", "seed=3 experiment=quick"),
    ],
)
def test_deleting_and_adding(line, same_as):
    assert configs(line) == configs(same_as)


def test_a_preset_can_have_its_own_variables_and_lose_its_choices():
    mine = preset("defaults: [override /defence: jpeg]\nbudget: 0.2\nattack: {eps: '${budget}'}")
    assert configs([*mine, "~defence"]) == configs("attack.eps=0.2")
    assert configs([*mine, "budget=0.3"]) == configs("attack.eps=0.3 defence=jpeg")


def test_an_added_key_goes_to_the_users_own_attack():
    touch("mine/attack/own.yaml")
    Path("mine/attack/own.yaml").write_text("_target_: own.attack\ntries: 3")
    fgsm, own = configs("-m --config-dir mine attack=fgsm,own +attack.decay=0.9 ~attack.tries")
    assert "decay" not in fgsm["attack"] and own["attack"]["decay"] == 0.9 and "tries" not in own["attack"]


def test_resolvers_see_hydra_and_one_time():
    first, second = configs(
        ["-m", "seed=0,1", "tags.at=${now:%f}", "attack=pgd", "name=${hydra:runtime.choices.attack}"]
    )
    assert first["tags"] == second["tags"] and first["name"] == "pgd"


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("name=range(0,3)", "Add -m"),
        ("-m name=range(0,3),last", "Cannot read"),
        ("-m seed=glob(*)", "nothing for glob()"),
        ("-m attack=glob(pdg*)", "matches nothing"),
        ("-m model.path=glob(ckpt/*.pt)", "matches nothing"),
        ("-m name=glob(*)", "no store"),
        ("-m train.lr=interval(0.1,0.2)", "hydra/sweeper=optuna"),
        ("~sead", "Did you mean seed?"),
        ("~seed=4", "since it is 0"),
        ("+note=first", "tags.note"),
        ("attack=pgd +attack.stepz=3", "attack.steps"),
        ("train={epoch:2}", "no setting train"),
        ("--config-name mine", "--config-name"),
        ("--verbose", "--verbose"),
    ],
)
def test_what_the_grammar_cannot_mean_is_refused(line, phrase):
    run("evaluate", *shlex.split(line)).refused(phrase)


def test_a_sweep_is_composed_as_hydra_composes_each_of_its_jobs():
    sweep = configs("-m experiment=audit dataset=mnist,cifar10 recipe=pgd,gaussian defence=jpeg,noise attack=fgsm,pgd")
    with initialize_config_dir(str(CONF), version_base="1.3"):
        # The last job's combination is put together from the earlier ones'.
        words = ["experiment@_global_=audit", "dataset=cifar10", "recipe=gaussian", "defence=noise", "attack=pgd"]
        words += ["+attack.restarts=2", "+attack.stop_early=false"]
        expected = OmegaConf.to_container(compose("evaluate", words), resolve=True)
    # An attack's class has its defaults.
    assert sweep[-1] == expected | {"attack": PGD().model_dump(mode="json") | expected["attack"]}


REFERENCES = st.sampled_from(["${a}", "${b}", "${a.c}", "${b.d}", "${b.c}x", "\\${a}", "???", "a\\b", 1, None])
SECTIONS = REFERENCES | st.lists(REFERENCES, max_size=2) | st.dictionaries(st.sampled_from("cd"), REFERENCES)


@given(st.fixed_dictionaries({"a": SECTIONS, "b": SECTIONS}))
def test_following_references_agrees_with_omegaconf(tree):
    try:
        expected = OmegaConf.to_container(OmegaConf.create(tree), resolve=True, throw_on_missing=True)
    except (OmegaConfBaseException, RecursionError):
        with pytest.raises(NeedsOmegaConf):
            with_references_followed(tree)
        return
    try:
        assert with_references_followed(tree) == expected
    except NeedsOmegaConf:
        assert "$" in repr(tree)


@pytest.mark.parametrize(
    ("pattern", "path", "stem", "tags"),
    [
        ("ckpt/*/last.pt", "ckpt/pgd/last.pt", "pgd", {"folder": "pgd"}),
        ("ckpt/*/*/last.pt", "ckpt/pgd/3/last.pt", "pgd-3", {"folder": "pgd", "folder2": "3"}),
        (
            "ckpt/*_seed*/epoch_*.pt",
            "ckpt/ours_seed1/epoch_07.pt",
            "ours_seed1-epoch_07",
            {"folder": "ours", "seed": "1", "epoch": "07"},
        ),
        (
            "runs/**/*.ckpt",
            "runs/lr=1e-3,attack=pgd/epoch=3-val_loss=0.5.ckpt",
            "lr=1e-3,attack=pgd-epoch=3-val_loss=0.5",
            {"lr": "1e-3", "path_attack": "pgd", "epoch": "3", "val_loss": "0.5"},
        ),
        ("./models/*", "models/net.onnx", "net.onnx", {"file": "net.onnx"}),
    ],
)
def test_a_path_gives_a_name_and_tags(pattern, path, stem, tags):
    touch(path)
    labels = labels_of(path, Glob([pattern]))
    assert (labels.stem, labels.tags) == (stem, tags)


def test_files_come_in_the_order_of_their_numbers_whatever_their_names():
    touch("a (1)/e_10.pt", "a (1)/e_2.pt", "a (1)/e_${x}.pt", "a (1)/e_old.pt")
    line = ["-m", "model.path=glob('a (1)/e_*.pt',exclude=*old*)"]
    assert values("model.path", line) == ["a (1)/e_2.pt", "a (1)/e_10.pt", "a (1)/e_${x}.pt"]
    assert values("name", [*line, "name=net-${tags.e}"]) == ["net-2", "net-10", "net-${x}"]
    run("evaluate", *line, "name=net").refused("3 files")


def test_a_glob_over_checkpoints_stores_each_under_its_name_and_tags(blank, digits):
    np.savez("test.npz", x=digits.test.pixels[:30], y=digits.test.labels[:30])
    Path("net.py").write_text("from torch import nn\nbuild = lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10))")
    for folder in ("ours_seed0", "plain_seed1"):
        touch(f"ckpt/{folder}/last.pt")
        torch.save(
            torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10)).state_dict(), f"ckpt/{folder}/last.pt"
        )
    words = ("model.weights=glob(ckpt/*_seed*/last.pt)", "model.factory=net.py:build", "dataset.path=test.npz")
    run("train", "-m", *words, "min_accuracy=0", "tags.team=a").ok()
    assert [(model.name.rpartition("-")[0], model.tags) for model in all_models(open_store())] == [
        ("ours_seed0", {"folder": "ours", "seed": "0", "team": "a"}),
        ("plain_seed1", {"folder": "plain", "seed": "1", "team": "a"}),
    ]


def test_a_glob_over_names_sweeps_the_stored_models(blank):
    for name in ("net-a", "net-b", "other"):
        plant_model(blank, name)
    assert values("name", "-m name=glob(net-*)") == ["net-a", "net-b"]


@pytest.mark.integration
def test_mistyped_keys_and_paths_are_reported_before_any_framework_is_imported():
    touch("net.py")
    mistakes = [
        ["protocol.sample=5"],
        ["train.lr=fast"],
        ["hydra.job.nmae=x"],
        ["-m", "model.path=net.py,absent.pt2"],
        ["model.factory=net.py:Net", "model.weights=absent.pt"],
        ["model.factory=absent.py:Net"],
        ["dataset.path=absent.npz"],
        ["attack=corruption", "attack.published=absent"],
        preset("attack: {stepz: 5}"),
        preset("defence: {bitz: 5}"),
    ]
    code = f"""
import sys
from harness.cli.main import main
assert [main(["evaluate", *words]) for words in {mistakes}] == [2] * {len(mistakes)}
assert not {{"torch", "tensorflow", "jax", "mlflow"}} & sys.modules.keys()
"""
    assert run_process("-c", code).ok().err.count("Error: ") == len(mistakes)
