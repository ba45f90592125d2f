"""Real processes, signals, launchers and servers. Each sweep must end as the undisturbed serial one does."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.protocol.order import blocks
from harness.store import open_store
from harness.store.records.evaluations import find_evaluations
from tests.phrases import WARNING
from tests.planted import first, plant_attack, plant_model
from tests.processes import contents, free_port, harness, started, tracking_server, until
from tests.support import TORCH_0, aggregate, by_name, fingerprint, run, run_process, runs_of

pytestmark = pytest.mark.integration

# Each block of the wrapped attack has a checkpoint, however quick it is.
SWEEP = ("evaluate", "-m", "model=lenet1", "train.epochs=6", "seed=0,1", "attack=apgd_ce,pgd", "attack.steps=30")
SWEEP += ("protocol.samples=200", "protocol.repeats=2")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, blank_database):
    store = shutil.copytree(blank_database, tmp_path_factory.mktemp("serial") / "mlruns")
    run(*SWEEP, f"store={store}").ok()
    return contents(store)


def count(status):
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect("file:mlruns/mlflow.db?mode=ro", uri=True)) as database,
    ):
        return database.execute("SELECT count(*) FROM runs WHERE status = ?", (status,)).fetchone()[0]
    return 0


def checkpoints(folder="mlruns/unfinished"):
    stamps = set()
    for path in Path(folder).glob("*.npz"):
        with contextlib.suppress(FileNotFoundError):
            stamps.add((path.name, path.stat().st_mtime_ns))
    return stamps


def after_checkpoints(number, finished=0, folder="mlruns/unfinished"):
    """True once that many more have been written, while at least `finished` runs are."""
    seen, old = set(), checkpoints(folder)

    def condition():
        (seen if count("FINISHED") >= finished else old).update(checkpoints(folder) - old)
        return len(seen) >= number

    return condition


def test_a_sweep_that_is_stopped_again_and_again_ends_as_an_undisturbed_one(undisturbed):
    points = [
        (signal.SIGKILL, lambda: after_checkpoints(2)),
        (signal.SIGINT, lambda: after_checkpoints(1)),
        # While the database is being made, and while a model's run and an evaluation's are being written.
        (signal.SIGKILL, lambda: lambda: any(Path("mlruns").glob(".new-*/draft.db"))),
        (signal.SIGKILL, lambda: lambda: count("RUNNING") or count("FINISHED")),
        (signal.SIGTERM, lambda: after_checkpoints(3, finished=1)),
        (signal.SIGKILL, lambda: after_checkpoints(3, finished=1)),
        (signal.SIGKILL, lambda: lambda: count("FINISHED") + count("RUNNING") >= 3),
        (signal.SIGTERM, lambda: after_checkpoints(2, finished=3)),
    ]
    logs = []
    for number, point in points:
        with harness(*SWEEP) as process:
            until(point(), process)
            process.send_signal(number)
            assert process.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
        logs.append(Path("process.log").read_text())
        assert "Traceback" not in logs[-1] and (number == signal.SIGKILL or "same command" in logs[-1])
    run(*SWEEP).ok()
    assert contents("mlruns") == undisturbed and not count("RUNNING") and not checkpoints()

    epochs, units = (
        [int(each) for each in re.findall(pattern, "".join(logs))]
        for pattern in (r"after epoch (\d)", r"apgd_ce: resuming after (\d+)")
    )
    assert epochs[0] >= 2 and epochs[1] > epochs[0] and epochs[2] == 6 and units[0] >= 3 and units[1] >= units[0] + 3
    # Two repeats of each block, none of them computed twice.
    for each in (each.data for each in runs_of("mlruns") if each.info.status == "FINISHED"):
        assert int(each.params["units_computed"]) == 2 * len(
            blocks(json.loads(each.tags["harness.record"])["positions"])
        )


def test_a_full_disk_fails_the_jobs_and_loses_nothing(undisturbed, blank):
    def limited(size):
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}

    # Too small for a checkpoint, then for the database.
    for size, phrase in ((20_000, "Free some space"), (200_000, "free space")):
        ran = run_process("-B", "-m", "harness", *SWEEP, **limited(size))
        assert ran.code == 2 and "4 failed" in ran.out and phrase in ran.err and "Traceback" not in ran.err
    assert "s0-epochs6: resuming after epoch 6" in run(*SWEEP).ok().err
    assert contents("mlruns") == undisturbed and not count("RUNNING")


def test_eight_jobs_start_together_on_a_fresh_store_and_train_each_model_once(undisturbed):
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=8")
    ran = run_process("-m", "harness", *SWEEP, "attack=apgd_ce,pgd,fgsm,fgsm@0.2", *launcher).ok()
    assert "8 done" in ran.out and ran.err.count("trained in") == 2
    models, stored, evaluations = contents("mlruns")
    assert (models, stored, [each for each in evaluations if "fgsm" not in each[1]]) == undisturbed
    assert [path.name for path in Path().iterdir()] == ["mlruns"] and not list(Path("mlruns/unfinished").glob("sweep*"))


def test_ctrl_c_ends_the_workers_and_the_sweep_resumes(undisturbed, blank):
    with harness(*SWEEP, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2") as process:
        until(after_checkpoints(3), process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
    assert "Traceback" not in Path("process.log").read_text()
    assert "resuming" in run(*SWEEP).ok().err and contents("mlruns") == undisturbed


@pytest.mark.parametrize(
    "launcher", [["hydra/launcher=submitit_local"], ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]]
)
def test_a_worker_that_dies_costs_only_its_own_job(store, launcher):
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/fatal.yaml").write_text("_target_: fatal.attack\nnorm: linf\n")
    Path("mine/fatal.py").write_text("import os\ndef attack(*arguments): os.kill(os.getpid(), 9)")
    words = ("evaluate", "-m", f"name={TORCH_0}", "attack=fatal,pgd", "protocol.samples=20", "--config-dir=mine")
    ran = run_process("-m", "harness", *words, *launcher)
    assert ran.code == 2 and "1 done, 0 reused, 0 skipped, 1 failed" in ran.out and "did not finish" in ran.err


def test_submitit_requeues_a_pre_empted_job(undisturbed, blank):
    with harness(*SWEEP, "seed=0", "attack=apgd_ce", "hydra/launcher=submitit_local") as process:
        until(after_checkpoints(2), process)
        # Its job id is that of the process which stands in for Slurm. This is the signal of a pre-emption.
        (folder,) = Path("mlruns/unfinished").glob("sweep*/.submitit/[0-9]*")
        (task,) = Path(f"/proc/{folder.name}/task/{folder.name}/children").read_text().split()
        os.kill(int(task), signal.SIGUSR2)
        until(lambda: any("resuming after" in path.read_text() for path in folder.glob("*.err")), process)
        assert process.wait(200) == 0, Path("process.log").read_text()
    assert contents("mlruns")[2] == [each for each in undisturbed[2] if "s0" in each[0] and "apgd_ce" in each[1]]


@contextlib.contextmanager
def postgresql():
    found = [
        Path(each).parent
        for each in (*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb"))
        if each
    ]
    if not found:
        pytest.skip("PostgreSQL is not installed")
    # It refuses to run as root.
    user, port = ("nobody" if os.geteuid() == 0 else None), free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        subprocess.run(
            [found[0] / "initdb", "-A", "trust", "-U", "harness", "--no-sync", "data"],
            check=True,
            capture_output=True,
            **options,
        )
        command = (found[0] / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F")
        with started(*command, log="postgres.log", **options) as process:
            until(lambda: "ready to accept" in Path("postgres.log").read_text(), process)
            yield f"postgresql+psycopg2://harness@127.0.0.1:{port}/postgres"
            process.send_signal(signal.SIGINT)
            process.wait(30)


def test_a_shared_store_on_postgresql_that_goes_away_and_comes_back(undisturbed, blank, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    port = free_port()
    uri = f"http://me:s3cret@127.0.0.1:{port}"
    with postgresql() as database, contextlib.ExitStack() as sweeps:
        with tracking_server(database, "served", port):
            process = sweeps.enter_context(harness(*SWEEP, f"store={uri}"))
            until(lambda: "test accuracy" in Path("process.log").read_text(), process)
            until(lambda: open_store(uri).runs("model"), process)
            until(after_checkpoints(2, folder=open_store(uri).unfinished), process)
        assert process.wait(200) == 2
        log = Path("process.log").read_text()
        assert "cannot be used" in log and "s3cret" not in log and "Traceback" not in log

        with tracking_server(database, "served", port):
            ran = run_process(
                "-m", "harness", *SWEEP, f"store={uri}", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
            ).ok()
            assert "resuming after" in ran.err and WARNING not in ran.err and contents(uri) == undisturbed
            remote = aggregate(f"store={uri}")
            run("aggregate", f"store={uri}", "out=report.html").ok()
            run("card", f"store={uri}", "name=*s0*").ok()
            Path("mean.py").write_text("def predict(batch): return batch.mean((1, 2))[:, :10]")
            run("train", f"store={uri}", "model.factory=mean.py:predict", "name=own", "min_accuracy=0").ok()
            run("evaluate", f"store={uri}", "name=own", "attack=clean").ok()
            for expected in ("3 models, 5 evaluations, 1 comparison, 1 card", "0 models, 0 evaluations, 0 comparisons"):
                assert expected in run("copy", f"source={uri}", "target=mlruns").ok().out
    assert by_name(aggregate("exclude=own"), "R") == by_name(remote, "R")
    run("evaluate", "name=own", "attack=single_pixel", "protocol.samples=5").ok()
    stored = (path for folder in ("served", "mlruns") for path in Path(folder).rglob("*") if path.is_file())
    assert not any(b"s3cret" in path.read_bytes() for path in stored)


def test_long_records_and_damage_on_postgresql_and_its_server(blank):
    classes = tuple(f"class {number} of a thousand, größer" for number in range(1000))
    model = plant_model(blank, "m" * 200)
    data = model.data.model_copy(update={"classes": classes})
    settings = {"options": {"a=b" * 100: "long\0" * 2000}}
    plant_attack(blank, model, first(100), data=data, dataset="d" * 200, settings=settings)
    plant_attack(blank, model, first(200), data=data, dataset="d" * 200, label="pgd")
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    with postgresql() as database, tracking_server(database, "served", port):
        run("copy", "source=mlruns", f"target={uri}").ok()
        assert "0 evaluations" in run("copy", f"source={uri}", "target=mlruns").ok().out
        assert contents(uri) == contents("mlruns")
        kept, lost = find_evaluations(open_store(uri))
        assert kept.data.classes == classes and kept.attack.settings == settings
        run("list", f"store={database}").refused("database of an MLflow server")

        next(Path("served").rglob(f"{lost.run_id}/artifacts/outcomes.npz")).unlink()
        assert run("list", f"store={uri}").ok().err.count(lost.run_id) == 1
        assert "1 model, 1 evaluation" in run("copy", f"source={uri}", "target=rest").ok().out


def test_a_server_on_sqlite_keeps_its_runs_when_its_database_is_named_instead(blank, blank_database):
    model = plant_model(blank, "m")
    plant_attack(blank, model, first(100), notes=("long " * 5000,))
    database = f"sqlite:///{shutil.copytree(blank_database, Path('server').absolute())}/mlflow.db"
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    with tracking_server(database, "served", port):
        run("copy", "source=mlruns", f"target={uri}").ok()
        for command in ("train", "aggregate", "ui"):
            run(command, f"store={database}").refused("database of an MLflow server")
        assert contents(uri) == contents("mlruns")
        assert find_evaluations(open_store(uri))[0].notes == ("long " * 5000,)


@pytest.mark.parametrize("way", ["harness copy", "harness ui"])
def test_gc_on_a_copy_that_has_its_own_paths_changes_nothing_in_the_original(blank, way):
    plant_attack(blank, plant_model(blank, "m"), first(100))
    if way == "harness copy":
        run("copy", "source=mlruns", "target=copy").ok()
    else:
        shutil.copytree("mlruns", "copy")
        with harness("ui", "store=copy", "port=0", "browser=false") as process:
            until(lambda: "Serving" in Path("process.log").read_text(), process)
    before, run_id = fingerprint("mlruns"), runs_of("copy")[0].info.run_id
    # Two workers of a sweep may both replace it.
    for _ in range(2):
        open_store("copy").delete(run_id)
    uri = open_store("copy").location.uri
    run_process("-m", "mlflow", "gc", f"--backend-store-uri={uri}", f"--tracking-uri={uri}").ok()
    assert fingerprint("mlruns") == before and not list(Path("copy/artifacts", run_id).rglob("*.npz"))
