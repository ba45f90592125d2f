"""torch's default threads: beside two busy processes against one thread, and idle against threads that always spin.

Each case is `strongest` on a CNN. Times of commands are those of whole processes, each into a new store.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

import harness
from benchmarks.scoreboard import Scoreboard, in_turns
from harness.domains.image.data.named import open_dataset
from harness.models.threads import sharing_cores

NETS = """
from torch import nn


def small():
    features = [nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(256, 10))


def larger():
    body = [layer for _ in range(4) for layer in (nn.Conv2d(48, 48, 3, padding=1), nn.BatchNorm2d(48), nn.ReLU())]
    head = [nn.MaxPool2d(2), nn.Flatten(), nn.Linear(2352, 10)]
    return nn.Sequential(nn.Conv2d(1, 48, 4, 2, 1), nn.ReLU(), *body, *head)
"""
SAMPLES = {"small": 150, "larger": 32}
ATTACK = "strongest@0.05"
ROUNDS = {"Python": 3, "command": 1}
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# OpenMP's own default. Where a user has set it, the harness does not follow the load.
SPINNING = {"GOMP_SPINCOUNT": "300000"}


def prepare(name: str) -> nn.Module:
    """Train the net briefly, and save its weights and test data in the working folder."""
    torch.manual_seed(0)
    net, digits = runpy.run_path("nets.py")[name](), open_dataset("mnist_5k")
    optimiser = torch.optim.Adam(net.parameters(), 0.003)
    for rows in np.random.default_rng(0).integers(len(digits.train.labels), size=(60, 32)):
        optimiser.zero_grad()
        logits = net(torch.from_numpy(digits.train.inputs(rows)))
        nn.functional.cross_entropy(logits, torch.from_numpy(digits.train.labels[rows])).backward()
        optimiser.step()
    torch.save(net.eval().state_dict(), f"{name}.pt")
    rows = np.random.default_rng(0).permutation(len(digits.test.labels))[: SAMPLES[name]]
    np.savez(f"{name}.npz", x=digits.test.inputs(rows), y=digits.test.labels[rows])
    return net


def in_python(name: str, net: nn.Module, settings: dict[str, str]) -> str:
    threads = torch.get_num_threads()
    torch.set_num_threads(int(settings.get("OMP_NUM_THREADS", threads)))
    with patch.dict(os.environ, settings):
        result = harness.evaluate(net, f"{name}.npz", attack=ATTACK)
    torch.set_num_threads(threads)
    return result.outcomes.to_csv()


def as_command(name: str, settings: dict[str, str]) -> str:
    words = [f"model.factory=nets.py:{name}", f"model.weights={name}.pt", f"dataset.path={name}.npz"]
    words += [f"attack={ATTACK}", f"store={tempfile.mkdtemp(dir='.')}"]
    command = [sys.executable, "-m", "harness", "evaluate", *words]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.partition("\n")[0]


@contextmanager
def two_busy_processes() -> Iterator[None]:
    with ExitStack() as cleanup:
        for _ in range(2):
            process = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            cleanup.callback(process.kill)
        yield


def compare(board: Scoreboard, case: str, run: Callable[[dict[str, str]], Any], rounds: int) -> None:
    def against(title: str, settings: dict[str, str], target: float) -> Any:
        contenders = {"default": partial(run, {}), "other": partial(run, settings)}
        (seconds, result), (other, _) = in_turns(contenders, rounds).values()
        measured = f"{seconds / other:.2f}× ({seconds:.1f} s against {other:.1f} s)"
        board.add(f"{case}, {title}", measured, f"{target}× at most", seconds <= target * other)
        return result

    idle = against("idle, against always spinning", SPINNING, 1.05)
    with two_busy_processes():
        busy = against("busy, against one thread", ONE_THREAD, 1.2)
    board.add(f"{case}, results when idle and busy", "equal" if idle == busy else "different", "equal", idle == busy)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nets", nargs="+", choices=SAMPLES, default=list(SAMPLES))
    parser.add_argument("--routes", nargs="+", choices=ROUNDS, default=list(ROUNDS))
    parser.add_argument("--rounds", type=int, help="More rounds give steadier ratios.")
    arguments = parser.parse_args()
    if torch.get_num_threads() == 1:
        parser.error("torch has one thread here. Unset OMP_NUM_THREADS, and use a machine with several cores.")
    board = Scoreboard()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("nets.py").write_text(NETS, encoding="utf-8")
        for name in arguments.nets:
            with sharing_cores():
                net = prepare(name)
            runs = {"Python": partial(in_python, name, net), "command": partial(as_command, name)}
            # The first call also imports.
            runs["Python"]({})
            for route in arguments.routes:
                compare(board, f"{name} CNN, {route}", runs[route], arguments.rounds or ROUNDS[route])
    return board.finish()


if __name__ == "__main__":
    sys.exit(main())
