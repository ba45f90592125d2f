"""Composing configs: what is refused, and what must arrive as it was typed."""

import json
import shlex
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.cli.main import COMMANDS
from harness.cli.specs import specs_of
from harness.core.budgets import format_budget, parse_budget
from harness.core.fields import text_argument
from harness.core.paths import CONF
from harness.domains.catalogue import build_attack
from harness.domains.image.data.named import open_dataset
from harness.domains.image.domain import IMAGES
from harness.runner.plan import plan
from harness.runner.request import request_for
from harness.runner.session import Session
from harness.store.memory import MemoryStore
from tests.domains.other_domains import DOMAIN_OF, WORDS, write_files
from tests.planted import plant_model
from tests.support import SMALL, composed, fingerprint, matrix, run, runs_of


def configs(line, command="evaluate"):
    return [job.config for job in composed(command, line)]


def requests(line):
    """On the digits whatever the dataset, so that nothing is downloaded."""
    store = MemoryStore()
    plant_model(store, "m")
    specs = [spec for spec, _ in specs_of(composed("evaluate", line), Session())]
    digits = open_dataset("mnist_5k")
    return [request_for(spec, build_attack(spec.attack, IMAGES), digits, digits, store) for spec in specs]


BEYOND_IMAGES = {
    **{f"attack={kind}": domain for kind, domain in DOMAIN_OF.items()},
    **{f"dataset={domain}": domain for domain in WORDS},
    **{f"experiment={domain}_audit": domain for domain in WORDS},
    "defence=normalise": "text",
}


@pytest.mark.parametrize("option", matrix(BEYOND_IMAGES, quick=["dataset=text", "attack=exact"]))
def test_every_config_of_another_domain_composes_on_its_data(option):
    write_files()
    words = f"{WORDS[BEYOND_IMAGES[option]]} {option} {'attack.path=texts.csv' if 'paraphrases' in option else ''}"
    planned = plan(specs_of(composed("evaluate", f"{words} dry_run=true"), Session()))
    assert not planned.skipped and all(job.request.eps > 0 for job in planned.jobs)


OPTIONS = {f"{path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml")}
ONE_OF_EACH_GROUP = [
    "attack=pgd",
    "dataset=cifar10",
    "defence=jpeg",
    "experiment=standard",
    "framework=tensorflow",
    "model=lenet1",
    "recipe=pgd",
]


@pytest.mark.parametrize("option", matrix(sorted(OPTIONS - BEYOND_IMAGES.keys()), ONE_OF_EACH_GROUP))
def test_every_config_composes_and_repeats_its_attacks_defaults(option):
    needed = {
        "attack=foolbox": "attack.name=PGD",
        "attack=cascade": "attack.stages=[fgsm,pgd]",
        "attack=transfer": "attack.source=m",
        "attack=corruption": "attack.name=fog",
        "experiment=audit": "attack.name=fog",
        "dataset=file": "attack.eps=0.1",
    } | dict.fromkeys(("experiment=study", "experiment=study_mnist"), "seed=0 framework=torch")
    made = requests(f"{option} {needed.get(option, '')}")
    assert made and all(request.eps > 0 or request.attack.kind in ("clean", "ood") for request in made)
    if option.startswith("attack="):
        assert made[0].attack.model_dump(exclude_defaults=True).keys() <= {"name", "source", "stages"}


@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("evaluat", ["Did you mean evaluate?"]),
        ("evaluate framework=pytorch", ["Did you mean torch?"]),
        ("evaluate -m attack=fgsm,bondary", ["Did you mean boundary?"]),
        ("evaluate experiment=guo", ["guo2018"]),
        ("evaluate protocol.sample=5", ["Did you mean protocol.samples?"]),
        ("evaluate +sead=1", ["Did you mean seed?"]),
        ("evaluate attack.steps=5", ["no setting attack.steps"]),
        ("evaluate attack=pgd:step=5", ["no setting attack.step for pgd", "attack.steps"]),
        ("evaluate attack=pgd:steps", ["Cannot read the attack"]),
        ("evaluate attack=boundary:norm=l0", ["only in l2"]),
        ("evaluate attack.part=first", ["no setting attack.part for strongest"]),
        ("evaluate recipe.epochs=5", ["train.*"]),
        ("train attack=fgsm", ["no setting attack"]),
        ("evaluate seed=0,1", ["Add -m"]),
        ("evaluate seed=-1", ["seed=-1"]),
        ("evaluate seed", ["key=value"]),
        ("evaluate seed=", ["seed="]),
        ("evaluate store=", ["no value"]),
        ("evaluate -m 'seed=range(0,0)'", ["Cannot read"]),
        ("evaluate -m train.epochs=1,0", ["train.epochs=0"]),
        ("evaluate train.lr=fast", ["train.lr=fast"]),
        ("evaluate train.lr=nan", ["train.lr"]),
        ("evaluate protocol.samples=0", ["protocol.samples=0", "all"]),
        ("evaluate protocol.repeats=1.5", ["protocol.repeats=1.5"]),
        ("evaluate device=tpu", ["cuda:N"]),
        ("evaluate device=cuda:99", ["device=auto"]),
        ("evaluate attack.eps=-0.1", ["attack.eps=-0.1"]),
        ("evaluate attack.eps=1/0", ["attack.eps=1/0"]),
        ("evaluate attack.eps=8", ["8/255"]),
        ("evaluate attack.curve=[0.1,16]", ["16/255"]),
        ("evaluate attack=single_pixel@3", ["attack.positions"]),
        ("evaluate attack=boundary attack.steps=-1", ["attack.steps=-1"]),
        ("evaluate -m attack=fgsm,boundary attack.eps=0.1", ["different norms", "fgsm@0.1,boundary@2"]),
        ("evaluate attack=foolbox", ["attack.name"]),
        ("evaluate attack=foolbox attack.name=LinfPDG", ["Did you mean LinfPGD?"]),
        ("evaluate attack=foolbox attack.name=PGD attack.options.step=3", ["Did you mean steps?"]),
        ("evaluate attack=foolbox attack.name=PGD attack.options.steps=-3", ["attack.options.steps=-3"]),
        ("evaluate -m model=lenet5,vgg16", ["32×32", "dataset=cifar10"]),
        ("evaluate attack=pgd attack.norm=l0", ["linf or l2"]),
        ("evaluate attack=pgd@inf", ["needs a budget"]),
        ("evaluate attack=autoattack attack.targeted=true", ["no targeted form"]),
        ("evaluate attack=square attack.access=labels", ["hop_skip_jump"]),
        ("evaluate attack=spsa attack.queries=10", ["attack.directions"]),
        ("evaluate attack=transfer", ["attack.source"]),
        ("evaluate attack.curve=fine", ["attack.curve=fine"]),
        ("evaluate defence.bits=9", ["defence.bits=9"]),
        ("train recipe=pgd train.pgd_eps=8", ["train.pgd_eps=8"]),
        ("aggregate rate_limit=0", ["rate_limit=0"]),
        ("evaluate tags.attack=mine", ["model_name"]),
        ("evaluate tags.a@b=1", ["Cannot read"]),
        ("evaluate 'name=${nowhere}'", ["nowhere"]),
        ("evaluate -m hydra/launcher=ray", ["hydra/launcher"]),
        ("aggregate", ["no store"]),
        ("list", ["no store"]),
        ("ui", ["no store"]),
        ("gate baseline=a candidate=b max_drop=0.02", ["no store"]),
        ("gate baseline=a candidate=b", ["max_drop"]),
        ("gate baseline=a candidate=b max_drop=2", ["0.02"]),
        ("aggregate out=r.xlsx", [".html"]),
        ("aggregate table=absent.csv", ["absent.csv"]),
        ("aggregate table=a.csv by=framework", ["by does not apply"]),
    ],
)
def test_a_mistake_gets_a_short_error_and_creates_nothing(line, phrases):
    run(*shlex.split(line)).refused(*phrases)
    assert not list(Path().iterdir())


def test_a_mistake_in_the_last_job_leaves_the_store_as_it_was(store):
    before = fingerprint(store)
    run("evaluate", "-m", *SMALL, "attack=fgsm@0.2,fgsm@8").refused()
    run("aggregate", "models=nobody").refused("nobody")
    assert fingerprint(store) == before


@pytest.mark.parametrize(
    "text",
    [
        "Müller",
        "mlruns (1)",
        "epoch=3-step=100.ckpt",
        "~/runs",
        "http://h/x?a=b",
        "2026.10",
        "007",
        "true",
        "a,b",
        "it's",
        "C:\\new\\",
    ],
)
def test_text_arrives_as_typed(text):
    (config,) = configs([f"{key}={text}" for key in ("name", "store", "data_dir", "tags.note")])
    assert [config["name"], config["store"], config["data_dir"], config["tags"]["note"]] == [text] * 4
    assert configs(["model=file", "model.path=a.pt2", f"model.version={text}"])[0]["model"]["version"] == text
    assert configs([f"models={text}", f"where.team={text}"], "aggregate")[0]["where"] == {"team": [text]}


@settings(max_examples=25)
@given(st.lists(st.text("ab ,'\"\\[]${}=ü", min_size=1, max_size=6), min_size=1, max_size=2, unique=True))
def test_a_suggested_command_names_the_models_it_means(names):
    swept = configs(["-m", "name=" + ",".join(map(text_argument, names))], "train")
    assert [config["name"] for config in swept] == names


def test_lists_keep_globs_quotes_and_budgets():
    (config,) = configs(["models=[torch-*, 'a,b',s[01],Müller]", "attacks=fgsm@8/255,boundary"], "aggregate")
    assert (config["models"], config["attacks"]) == (["torch-*", "a,b", "s[01]", "Müller"], ["fgsm@8/255", "boundary"])


def test_a_range_has_no_float_noise():
    assert [config["train"]["lr"] for config in configs("-m 'train.lr=range(0.1,0.4,0.1)'")][:3] == [0.1, 0.2, 0.3]


def test_each_attack_gets_its_own_budget_and_only_its_own_keys():
    made = requests("-m attack=fgsm@8/255,boundary@0.5 attack.steps=40,50")
    assert [(each.attack.label, getattr(each.attack, "steps", None)) for each in made] == [
        ("fgsm", None),
        ("boundary", 40),
        ("boundary", 50),
    ]
    assert [each.eps for each in made] == pytest.approx([8 / 255, 0.5, 0.5])


def test_an_attack_can_be_typed_as_reports_print_it():
    typed = "attack=strongest attack.norm=l2 attack.access=labels attack.queries=1000 attack.eps=0.5"
    assert requests("attack=strongest:norm=l2:access=labels:queries=1000@0.5")[0].attack == requests(typed)[0].attack
    made = requests("-m attack=strongest:norm=l2@0.5,pgd:steps=3@0.2,corruption.fog@2 attack.steps=9")
    assert [(each.attack.model_dump(exclude_defaults=True), each.eps) for each in made] == [
        ({"norm": "l2"}, 0.5),
        ({"steps": 3}, 0.2),
        ({"name": "fog"}, 2),
    ]
    assert requests("experiment=audit attack.queries=7 attack.name=fog")[3].attack.queries == 7


def test_only_attacks_that_restart_by_themselves_run_once_unless_repeats_are_given():
    def repeats(line):
        return [each.protocol.repeats for each in requests(line)]

    assert requests("")[0].attack.kind == "strongest" and repeats("") == [1]
    assert repeats("-m attack=strongest,race,pgd,square") == [1, 1, 10, 10]
    assert repeats("-m attack=strongest,race,pgd protocol.repeats=3") == [3, 3, 3]


def test_swept_experiments_keep_their_own_sweeps_unless_overridden():
    assert len(configs("-m experiment=guo2018,demo")) == 3 + 18
    assert len(configs("experiment=demo framework=torch attack=fgsm")) == 3
    (paper,) = requests("experiment=guo2018 attack=boundary")
    assert (paper.protocol.samples, paper.protocol.repeats, paper.eps) == (1000, 10, float("inf"))


def test_the_study_is_the_grid_that_its_page_describes():
    def cell(config):
        attack, protocol = config["attack"], config["protocol"]
        what = attack["_target_"].rpartition(".")[2], attack["eps"], protocol["samples"], protocol["repeats"] or 10
        return config["dataset"]["name"], config["model"]["name"], config["init"], *what

    paper = [(name, float("inf")) for name in ("FGSM", "SinglePixel", "Boundary")]
    fixed = [("FGSM", None), ("PGD", None)]
    lenets = [*((*each, 1000, 10) for each in paper + fixed), ("Boundary", None, 100, 1)]
    assert Counter(map(cell, configs("experiment=study"))) == {
        **{("mnist", model, "native", *each): 4 * 5 for model in ("lenet1", "lenet5") for each in lenets},
        **{("mnist", "lenet5", "shared", *each, 1000, 10): 4 * 5 for each in fixed},
        ("mnist", "lenet5", "native", "PGD", None, 1000, 10): 4 * 5 + 2 * 5,
        **{("cifar10", "resnet20", "native", *each, 100, 1): 2 for each in paper + fixed},
    }
    assert len(configs("experiment=study_mnist framework=jax seed=7")) == 2 * 6 + 2


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("hydra: {sweeper: {params: {experiment: 'quick,mine'}}}", "part of itself"),
        ("hydra: {sweeper: {params: {experiment: quick}}}\nseed: 3", "other settings"),
        ("hydra: {sweeper: {params: {experiment: quik}}}", "Did you mean quick"),
        ("hydra: {sweeper: {params: {experiment: quick, sed: '0,1'}}}", "Did you mean seed"),
        ("hydra: {sweeper: {params: {attack: pgd, attack.step: 5}}}", "attack.steps"),
        ("hydra: {sweeper: {params: {seed: null}}}", "Fix that"),
    ],
)
def test_a_preset_that_cannot_work_is_refused(content, phrase):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(content)
    run("evaluate", "--config-dir=conf", "experiment=mine").refused(phrase)


@pytest.mark.parametrize("start", ["", "# @package _global_\n", "\ufeff# @package _global_\r\n", "# Mine\n"])
def test_a_users_preset_applies_however_it_begins(start):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_bytes(f"{start}defaults: [quick, _self_]\nseed: 3".encode())
    found = configs("--config-dir=conf experiment=mine")
    assert [(each["seed"], each["protocol"]["samples"]) for each in found] == [(3, 200)] * 2


def test_presets_use_the_datasets_budgets():
    published = requests("-m experiment=robustbench dataset=cifar10 attack.norm=linf,l2")
    assert [(format_budget(each.eps), each.protocol.samples) for each in published] == [
        ("8/255", "all"),
        ("0.5", "all"),
    ]
    strong = requests("-m experiment=strong dataset=cifar10 attack.norm=null,l2")
    assert [(each.attack.kind, format_budget(each.eps)) for each in strong] == [
        ("strongest", "8/255"),
        ("strongest", "0.5"),
    ]
    grids = {each.curve for each in requests("experiment=standard dataset=cifar10")}
    assert grids == {tuple(parse_budget(f"{level}/255") for level in (1, 2, 4, 8))}


def test_defaults_follow_the_dataset():
    assert [each.protocol.samples for each in requests("-m dataset=mnist_5k,mnist,cifar10")] == [500, 1000, 1000]
    listed = run("train", "-m", "train.epochs=10,6", "init=shared,native", "framework=theano", "dry_run=true").ok().out
    names = [line.split()[1].removeprefix("pytensor-lenet5-mnist_5k-") for line in listed.splitlines()[:-1]]
    assert names == ["s0:", "s0-native:", "s0-epochs6:", "s0-native-epochs6:"]


def test_a_sweep_leaves_only_the_store(store):
    run("evaluate", "-m", "attack=fgsm", *SMALL, "attack.eps=0.2,0.3").ok()
    assert [path.name for path in Path().iterdir()] == ["mlruns"]
    assert "mlruns" not in json.dumps([each.data.params for each in runs_of(store)])


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_keys(command):
    assert ("\n  source  " if command == "copy" else "\n  store  ") in run(command, "--help").ok().out


def test_the_config_can_be_shown_without_its_password():
    shown = run("evaluate", "store=postgresql://me:secret@127.0.0.1/db", "seed=4", "--cfg", "job").ok().out
    assert yaml.safe_load(shown)["seed"] == 4 and "secret" not in shown
