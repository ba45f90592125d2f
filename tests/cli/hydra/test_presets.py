"""Presets as people write them: each works, or the error says how to write it."""

from itertools import count
from pathlib import Path

import pytest

from tests.cli.hydra.test_composing import configs
from tests.support import run

NUMBERS = count()


def preset(content):
    """The arguments that choose it. Each gets a name of its own, since composed configs are cached."""
    path = Path(f"mine/experiment/preset{next(NUMBERS)}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, encoding="utf-8")
    return ["--config-dir=mine", f"experiment={path.stem}"]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("content", "typed"),
    [
        ("attack: pgd", "attack=pgd"),
        ("attack: pgd@0.1", "attack=pgd@0.1"),
        ("attack: [fgsm, pgd]", "-m attack=fgsm,pgd"),
        ("model: lenet1", "model=lenet1"),
        ("dataset: cifar10", "dataset=cifar10"),
        ("experiment: quick", "experiment=quick"),
        ("recipe: {name: pgd}", "recipe=pgd"),
        ("protocol.samples: 5", "protocol.samples=5"),
        ("hydra.sweeper.params: {seed: '0,1'}", "-m seed=0,1"),
        ("defaults: [attack: pgd]", "attack=pgd"),
        ("seed: [0, 1]", "-m seed=0,1"),
    ],
)
def test_the_advice_gives_a_preset_that_does_what_was_meant(content, typed):
    ran = run("evaluate", *preset(content), "dry_run=true").refused(content.partition(":")[0], "rite: ")
    assert configs(preset(ran.err.rpartition("rite: ")[2])) == configs(typed)


@pytest.mark.parametrize(
    ("content", "typed"),
    [
        ("", ""),
        ("hydra: {sweeper: {params: {attack: [fgsm, pgd@0.2]}}}", "-m attack=fgsm,pgd@0.2"),
        ("hydra: {sweeper: {params: {attack.curve: [0.1, 0.2]}}}", "attack.curve=[0.1,0.2]"),
        ("hydra: {sweeper: {params: {protocol: {samples: 5}}}}", "protocol.samples=5"),
        ("hydra: {sweeper: {params: {model.path: 'a.pt,b.pt'}}}", "-m model.path=a.pt,b.pt"),
        ("model: {path: a.pt}\ndataset: {path: test.npz}", "model.path=a.pt dataset.path=test.npz"),
        ("defaults: [override /model: huggingface]\nmodel: {path: net}", "model=huggingface model.path=net"),
    ],
)
def test_a_preset_does_what_the_same_keys_do_when_typed(content, typed):
    assert configs(preset(content)) == configs(typed)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("attack: pgd", "params: {attack: 'pgd'}"),
        ("protocol.samples: 5", "protocol: {samples: 5}"),
        ("- attack: pgd", "holds a list"),
        ("5", "KEY: VALUE"),
        ("attack:", "attack holds further keys"),
        ("protocol: 5", "protocol holds further keys"),
        ("attack=pgd", "no setting attack=pgd."),
        ("7: 1", "no setting 7."),
        ("train: {learning rate: 1}", "no setting train.learning rate."),
        ("attack: {options.x: 1}", "no setting attack.options.x for strongest."),
        ("defaults: quick", "must be a list"),
        ("hydra: {sweeper: {params: [seed]}}", "hydra.sweeper.params"),
    ],
)
def test_any_other_mistake_names_its_key(content, phrase):
    run("evaluate", *preset(content), "dry_run=true").refused(phrase)


def test_a_preset_that_another_builds_on_is_checked_too():
    name = preset("attack: pgd")[1].removeprefix("experiment=")
    run("evaluate", *preset(f"defaults: [{name}, _self_]")).refused(f"{name}.yaml", "attack")
