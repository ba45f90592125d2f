"""Hydra's own settings: launchers, callbacks, the environment, sweepers, --info and completion."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from tests.cli.hydra.test_presets import preset
from tests.support import TORCH_0, run, run_process, runs_of

STORED = (f"name={TORCH_0}", "attack=fgsm", "protocol.samples=20", "protocol.repeats=1")
RECORDER = """
import json, os
from hydra.core.utils import JobStatus
from hydra.experimental.callback import Callback

class Recorder(Callback):
    def __init__(self, file):
        self.file = file
    def note(self, *facts):
        with open(self.file, "a") as file:
            print(json.dumps(facts), file=file)
    def on_run_start(self, config, **more):
        self.note("run_start")
    def on_run_end(self, config, **more):
        self.note("run_end")
    def on_multirun_start(self, config, **more):
        self.note("multirun_start")
    def on_multirun_end(self, config, **more):
        self.note("multirun_end")
    def on_job_start(self, config, **more):
        self.mark = os.environ["MARK"]
    def on_job_end(self, config, job_return, **more):
        value = job_return.return_value if job_return.status == JobStatus.COMPLETED else "failed"
        self.note("job_end", config.attack.eps, self.mark, value, os.getpid())
"""


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def recording(more=""):
    """The arguments of a preset whose callback writes to events.jsonl."""
    write("mine/recorder.py", RECORDER)
    callback = {"_target_": "recorder.Recorder", "file": str(Path("events.jsonl").absolute())}
    hydra = {"callbacks": {"mine": callback}, "job": {"env_set": {"MARK": "job ${hydra.job.num}"}}}
    return preset(more + yaml.safe_dump({"hydra": hydra}))


def events():
    return [json.loads(line) for line in Path("events.jsonl").read_text().splitlines()]


def robust_accuracies(store, count):
    return [found.data.metrics["robust_accuracy"] for found in runs_of(store)[-count:]]


def test_callbacks_see_each_jobs_config_environment_and_robust_accuracy(store):
    run("evaluate", "-m", *STORED, "attack.eps=0.05,0.2", *recording()).ok()
    low, high = robust_accuracies(store, 2)
    assert events() == [
        ["multirun_start"],
        ["job_end", 0.05, "job 0", low, os.getpid()],
        ["job_end", 0.2, "job 1", high, os.getpid()],
        ["multirun_end"],
    ]
    assert low > high and "MARK" not in os.environ
    assert {path.name for path in Path().iterdir()} == {"mlruns", "mine", "events.jsonl"}


def test_callbacks_hear_of_a_lone_job_that_fails_and_not_of_a_dry_run(blank):
    words = ("evaluate", "model=lenet1", "train.epochs=1", "train.lr=1e30", *recording())
    run(*words, "dry_run=true").ok()
    run(*words).refused("diverged")
    assert [event[:4] for event in events()] == [["run_start"], ["job_end", None, "job 0", "failed"], ["run_end"]]


def test_a_folder_that_is_asked_for_gets_each_jobs_config(store):
    folders = ("hydra.sweep.dir=out (1)", "hydra.sweep.subdir=${attack.eps}", "hydra.job.chdir=true")
    run("evaluate", "-m", *STORED, "attack.eps=0.05,0.2", *folders).ok()
    assert yaml.safe_load(Path("out (1)/0.2/.hydra/config.yaml").read_text())["attack"]["eps"] == 0.2
    assert not list(Path("out (1)").rglob("mlruns"))


def test_env_set_alone_reaches_the_job_and_leaves_no_file(store):
    write("mine/attack/probe.yaml", "_target_: probe.attack\nnorm: linf\n")
    write("mine/probe.py", "import os\ndef attack(*arguments): raise ValueError(os.environ['MARK'])")
    ran = run("evaluate", *STORED, "attack=probe", "--config-dir=mine", "+hydra.job.env_set.MARK=0,1 ü")
    assert "0,1 ü" in ran.err and {path.name for path in Path().iterdir()} == {"mlruns", "mine"}


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("evaluate hydra.job.nmae=x", "no setting hydra.job.nmae"),
        ("evaluate +hydra.lancher.n_jobs=2", "no setting hydra.lancher"),
        ("evaluate hydra.launcher.n_jobs=2", "hydra.launcher.n_jobs for this hydra/launcher"),
        ("evaluate hydra/launcher=jobilb", "Did you mean joblib?"),
        ("evaluate hydra.verbose=true", "hydra.verbose is not supported"),
        ("evaluate hydra/job_logging=stdout", "hydra.job_logging is not supported"),
        ("evaluate hydra.searchpath=[file://mine]", "--config-dir"),
        ("evaluate hydra.sweeper.max_batch_size=2", "max_batch_size"),
        ("evaluate hydra.job.env_copy=[NO_SUCH_VARIABLE]", "NO_SUCH_VARIABLE"),
        ("evaluate dry_run=true hydra.callbacks.mine._target_=absent.Callback", "No module named 'absent'"),
        ("aggregate hydra/launcher=joblib", "runs no sweep"),
        ("evaluate -m hydra/sweeper=optuna", "nothing to search"),
        ("evaluate -m hydra/sweeper=optuna hydra.sweeper.direction=maximize evade=3 seed=0,1", "flags everything"),
        ("evaluate -m hydra/sweeper=optuna attack.eps=interval(0.1,8)", "8/255"),
        ("evaluate -m hydra/sweeper=optuna attack=clean seed=0,1", "no robust accuracy"),
    ],
)
def test_a_setting_that_would_not_be_used_is_refused_by_name(line, phrase):
    run(*shlex.split(line)).refused(phrase)
    assert not list(Path().iterdir())


def test_files_cannot_hide_settings_either():
    run("evaluate", *preset("hydra: {job: {nmae: x}}")).refused("hydra.job.nmae")
    first, second = (preset(f"hydra: {{job: {{env_set: {{A: '{value}'}}}}}}")[1].partition("=")[2] for value in "12")
    run("evaluate", "-m", "--config-dir=mine", f"experiment={first},{second}").refused(first, second)
    parallel = preset("defaults: [{override /hydra/launcher: joblib}]\nhydra: {launcher: {n_jobs: 2}}")
    run("evaluate", *parallel, "hydra/launcher=basic").refused("A preset", "hydra.launcher.n_jobs", "NAME.yaml")
    write("mine/recipe/sly.yaml", "# @package _global_\ndefaults: [standard]\nhydra: {job: {env_set: {A: b}}}")
    run("train", "--config-dir=mine", "recipe=sly").refused("sly.yaml", "preset")


def test_settings_that_ask_for_no_clutter_are_accepted():
    quiet = (
        "hydra.output_subdir=null",
        "hydra/job_logging=disabled",
        "hydra/hydra_logging=none",
        "hydra/launcher=basic",
    )
    run("train", "dry_run=true", "hydra.job.chdir=false", *quiet).ok()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_presets_slurm_launcher_is_used_and_its_gpu_is_not_sought_here(monkeypatch):
    monkeypatch.setenv("PATH", "")
    part = preset("hydra: {sweeper: {params: {attack: 'fgsm,pgd'}}}")[1].partition("=")[2]
    whole = preset(
        f"defaults: [override /hydra/launcher: slurm]\nhydra: {{sweeper: {{params: {{experiment: {part}}}}}}}"
    )
    run("evaluate", *whole, "device=cuda", "hydra.launcher.partition=gpu", "dry_run=true").ok()
    run("evaluate", *whole, "device=cuda").refused("no sbatch")


@pytest.mark.integration
@pytest.mark.parametrize("plugin", ["defaults: [joblib, _self_]\nn_jobs: 2", "defaults: [submitit_local, _self_]"])
def test_the_users_launcher_file_runs_callbacks_and_checks_the_device_in_its_workers(store, plugin):
    write("mine/hydra/launcher/ours.yaml", plugin)
    words = ("-m", "harness", "evaluate", "-m", *STORED, *recording("defaults: [override /hydra/launcher: ours]\n"))
    run_process(*words, "attack.eps=0.05,0.2").ok()
    ends = sorted(event[1:] for event in events() if event[0] == "job_end")
    assert [end[:2] for end in ends] == [[0.05, "job 0"], [0.2, "job 1"]]
    assert sorted(end[2] for end in ends) == sorted(robust_accuracies(store, 2))
    assert {path.name for path in Path().iterdir()} == {"mlruns", "mine", "events.jsonl"}
    ran = run_process(*words, "attack.eps=0.3", "device=cuda:99")
    assert ran.code == 2 and "Failed: " in ran.out and "device=cuda:99 is not there" in ran.out


@pytest.mark.integration
@pytest.mark.parametrize(("device", "expected"), [("cuda", {"98", "99"}), ("cuda:1", {"98,99"})])
def test_workers_share_out_the_gpus_unless_one_is_named(store, monkeypatch, device, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "98,99")
    words = recording()
    write("mine/recorder.py", RECORDER.replace('environ["MARK"]', 'environ["CUDA_VISIBLE_DEVICES"]'))
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", f"device={device}")
    run_process("-m", "harness", "evaluate", "-m", *STORED, *words, "attack.eps=0.05,0.2", *launcher)
    seen = [event[2] for event in events() if event[0] == "job_end"]
    assert len(seen) == 2 and set(seen) <= expected


def test_optuna_tunes_an_attack_by_the_robust_accuracy_that_the_store_holds(store):
    space = ("attack=pgd@0.1", "attack.steps=2", "attack.step_size=tag(log,interval(0.01,1))", "attack.loss=ce,margin")
    sweeper = (
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=5",
        "hydra.sweeper.sampler.seed=0",
        "hydra.sweep.dir=out",
    )
    assert "Would run 5 trials" in run("evaluate", "-m", *STORED, *space, *sweeper, "dry_run=true").ok().out
    ran = run("evaluate", "-m", *STORED, *space, *sweeper).ok()
    trials = runs_of(store)[12:]
    best = min(trials, key=lambda found: found.data.metrics["robust_accuracy"]).data
    results = yaml.safe_load(Path("out/optimization_results.yaml").read_text())
    assert len(trials) == 5 and len(set(robust_accuracies(store, 5))) > 1
    assert results["best_value"] == best.metrics["robust_accuracy"]
    assert results["best_params"]["attack.step_size"] == pytest.approx(float(best.params["attack.step_size"]))
    settings = shlex.split(ran.out.partition(", with ")[2].splitlines()[0])
    assert "(reused)" in run("evaluate", *STORED, *space[:2], *settings).ok().out


def test_optuna_tunes_a_recipe_from_a_preset_and_can_outlast_failed_trials(blank):
    sweeper = (
        "{direction: maximize, n_trials: 4, n_jobs: 4, sampler: {seed: 0}, params: {train.lr: 'choice(1e30,0.003)'}}"
    )
    defaults = "defaults: [override /hydra/sweeper: optuna, override /hydra/sweeper/sampler: random]"
    mine = preset(f"{defaults}\nhydra: {{sweeper: {sweeper}}}")
    words = ("evaluate", "model=lenet1", "train.epochs=1", "attack=fgsm", "protocol.samples=20", *mine)
    assert "A trial failed" in run(*words).err
    assert "with train.lr=0.003" in run(*words, "hydra.sweeper.max_failure_rate=0.9").ok().out


def test_info_and_cfg_show_hydras_account_without_passwords():
    words = ("evaluate", "attack=pgd", "store=postgresql://me:secret@127.0.0.1/db", "hydra/launcher=joblib")
    shown = run(*words, "--info").ok().out
    assert "attack/pgd" in shown and "JoblibLauncher" in shown and "127.0.0.1/db" in shown and "secret" not in shown
    assert "attack: pgd" in run(*words, "--info", "defaults-tree").ok().out
    assert yaml.safe_load(run(*words, "--cfg", "hydra", "-p", "hydra.launcher").ok().out)["n_jobs"] == -1
    assert "secret" not in run(*words, "--cfg", "all").ok().out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("harness ev", ["evaluate"]),
        ("harness evaluate attack=pgd@0.1 attack.ste", ["attack.step_size=", "attack.steps="]),
        ("harness evaluate -m attack=fgsm,apgd_", [f"attack=fgsm,apgd_{name}" for name in ("ce", "dlr", "t")]),
        ("harness evaluate hydra/launcher=job", ["hydra/launcher=joblib"]),
        ("harness evaluate model.path=ck", ["model.path=ckpt/"]),
        ("harness aggregate att", ["attacks="]),
        ("harness evaluate -m 'seed=range(0, 2)' mlf", ["mlflow_experiment="]),
        ("harness evaluate 'name=a mlf", []),
        ("harness evaluate attack=absent att", []),
    ],
)
def test_completion_offers_what_the_command_takes(line, expected, monkeypatch):
    Path("ckpt").mkdir()
    monkeypatch.setenv("COMP_LINE", line)
    assert run("-sc", "query=bash").ok().out.split() == expected


@pytest.mark.integration
def test_bash_completes_with_the_installed_script():
    script = """
        eval "$(harness -sc install=bash)"
        export COMP_LINE="harness evaluate framework=t" COMP_CWORD=2
        hydra_bash_completion && echo "${COMPREPLY[@]}"
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=environment, check=True)
    assert done.stdout.split() == ["framework=tensorflow", "framework=theano", "framework=torch"]
