"""No route takes a secret to a store, a file or the terminal. All the keys here are made up."""

import getpass
import pickle
import socket
import subprocess
from functools import partial
from pathlib import Path

import pytest

import harness
from harness.cli.hydra.arguments import parse_arguments
from harness.cli.hydra.hooks import Hooks
from harness.cli.hydra.sweep import Sweep
from harness.core.errors import HarnessError
from tests.cli.hydra.test_settings import write
from tests.planted import first, plant_attack, plant_model
from tests.support import fingerprint, run, runs_of

KEY = "x7Qp2LmZ9vB4nR8tW1yC5dF3"
FACTORY = """
import os

def build():
    key = os.environ["SERVICE_KEY"]
    if "REFUSE" in os.environ:
        raise PermissionError(f"{key} has expired")
    return lambda texts: [int("rude" in text and bool(key)) for text in texts]
"""
OWN = ("model.factory=service.py:build", "dataset=text", "dataset.path=t.csv", "dataset.encoder=none")
QUICK = ("attack=characters", "attack.queries=5", "protocol.repeats=1")


@pytest.fixture(autouse=True)
def service(empty_working_directory, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    write("service.py", FACTORY)
    write("t.csv", "text,label\n" + "".join(f"rude words {number},1\nkind words {number},0\n" for number in range(4)))


def files_with(text):
    return [file for file in fingerprint(".") if text.encode() in Path(file).read_bytes()]


@pytest.mark.parametrize(
    "words",
    [
        ["model.options.api_key=sesame"],
        ["model.options.first=${oc.env:SERVICE_KEY}"],
        ["+password=sesame", "model.options.first=${password}"],
        ["store=http://me:sesame@127.0.0.1:1", "tags.where=${store}"],
        ["hydra.job.env_set.DB_PASSWORD=sesame"],
    ],
)
@pytest.mark.parametrize("flags", [[], ["--cfg", "all"]])
def test_a_command_with_a_secret_setting_is_refused_and_writes_nothing(words, flags):
    ran = run("evaluate", *OWN, *words, *flags).refused("looks like a secret", "environment variable")
    assert "sesame" not in ran.out + ran.err and KEY not in ran.out + ran.err
    assert set(fingerprint(".")) == {"service.py", "t.csv"}


def test_a_word_that_cannot_be_read_is_repeated_without_its_secret():
    run("evaluate", "model.options.api_key=se,same").refused("api_key=*** has several values")


def test_a_key_in_a_module_that_the_factory_imports_is_refused():
    write("service.py", f"import keys\n{FACTORY}")
    write("keys.py", 'TOKEN = "0a1b2c3d4e5f6a7b"\n')
    run("evaluate", *OWN).refused("Line 1 of", "keys.py")


def remote(model, inputs, labels, eps, api_key):
    return inputs


class Remote(harness.Attack):
    norm = "linf"
    password: str

    def run(self, model, inputs, labels, eps):
        return inputs


@pytest.mark.parametrize(
    "arguments",
    [
        {"attack": partial(remote, api_key="sesame")},
        {"attack": remote, "attack_settings": {"api_key": "sesame"}},
        {"attack": ["fgsm", Remote(password="sesame")]},
        {"defence": {"_target_": "service.build", "api_key": "sesame"}},
        {"tags": {"first": KEY}},
    ],
)
def test_a_call_with_a_secret_setting_is_refused_and_writes_nothing(model, arguments):
    with pytest.raises(HarnessError, match="looks like a secret"):
        harness.evaluate(model.logits, "mnist_5k", store="mlruns", **{"attack": "fgsm", "eps": 0.1, **arguments})
    assert not Path("mlruns").exists()


def test_a_factory_gets_its_secret_from_the_environment_and_no_file_or_message_does(monkeypatch):
    hydra = ("hydra.job.env_copy=[SERVICE_KEY]", "hydra.run.dir=out")
    outputs = [run("evaluate", *OWN, *QUICK, *hydra, *flags).ok() for flags in ([], ["--cfg", "all"], ["--info"])]
    monkeypatch.setenv("REFUSE", "1")
    outputs.append(run("evaluate", *OWN).refused("*** has expired"))
    assert Path("out/.hydra/hydra.yaml").exists() and runs_of("mlruns")
    assert not files_with(KEY) and not any(KEY in ran.out + ran.err for ran in outputs)


def test_the_sweeper_alone_gets_the_password_of_its_storage():
    words = ["-m", "hydra/sweeper=optuna", "hydra.sweep.dir=out", "hydra.sweeper.storage=mysql://me:sesame@db/trials"]
    sweep = Sweep("evaluate", parse_arguments([*words, "seed=0,1"]))
    hooks = Hooks(sweep)
    assert "sesame" in hooks.config.hydra.sweeper.storage
    assert b"sesame" not in pickle.dumps(hooks.for_next_job(sweep.jobs[0]))


def test_a_secret_that_a_store_holds_already_is_not_copied(blank):
    plant_attack(blank, plant_model(blank, "m"), first(10), settings={"api_key": "sesame"})
    run("copy", "source=mlruns", "target=shared").refused("attack.api_key", "exclude=m")
    assert not Path("shared").exists()


def test_a_run_records_no_user_machine_repository_or_variable(monkeypatch):
    subprocess.run("git init -q . && git remote add origin http://127.0.0.1/unreleased.git", shell=True, check=True)
    monkeypatch.setenv("UNRELATED", "unreleased")
    monkeypatch.setattr(getpass, "getuser", lambda: "unreleased")
    monkeypatch.setattr(socket, "gethostname", lambda: "unreleased")
    run("evaluate", *OWN, *QUICK).ok()
    assert runs_of("mlruns") and files_with("unreleased") == [".git/config"]
