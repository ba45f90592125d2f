"""Commands and servers as real processes, which tests watch and signal."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from harness.store import open_store
from harness.store.records.evaluations import find_evaluations, load_outcomes
from harness.store.records.models import all_models

PATIENCE_SECONDS = 240


@contextlib.contextmanager
def started(*command, log="process.log", **options):
    """In a process group of its own, all of which ends with the block."""
    # A shell's background job ignores Ctrl-C, and so would its children.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with Path(log).open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def harness(*words, **options):
    return started(sys.executable, "-m", "harness", *words, **options)


def until(condition, process=None):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None), "it never came to that"
        time.sleep(0.005)


@contextlib.contextmanager
def serving_ui(log, *words):
    """Run `harness ui` on a free port, and give its address."""
    with harness("ui", "port=0", *words, log=log) as process:
        until(lambda: "Serving" in Path(log).read_text(), process)
        yield re.search(r"http://127\.0\.0\.1:\d+/", Path(log).read_text())[0]
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def tracking_server(database, artifacts, port, *options):
    """Clients reach its artifacts only through HTTP."""
    command = ["-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1", *options]
    command += [f"--backend-store-uri={database}", f"--artifacts-destination={artifacts}"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True
        time.sleep(0.3)
        return False

    with started(sys.executable, *command, log="server.log", env=environment) as process:
        until(answers, process)
        yield process


def contents(location):
    """Every model's hash, and every evaluation's outcomes byte for byte. A duplicate would show as a longer list."""
    store = open_store(location)
    outcomes = ((each, load_outcomes(store, [each])) for each in find_evaluations(store))
    return (
        sorted((model.name, model.hash) for model in all_models(store)),
        len(store.runs("model")),
        sorted(
            (
                run.model_name,
                run.title,
                own.samples.tobytes(),
                [own.trials[each].tobytes() for each in sorted(own.trials)],
            )
            for run, own in outcomes
        ),
    )
