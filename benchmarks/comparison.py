"""`harness aggregate` on 100 models × 3 attacks from a store of 3,000 runs, beside merely listing those runs.

Each model and attack has nine or ten runs, all of which are read. Both sides are whole processes.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.scoreboard import Scoreboard, in_turns
from harness.core.console import progress
from harness.store import open_store
from harness.store.base import Store
from tests.planted import plant_attack, plant_model

RUNS_PER_MODEL = 30
LIST_RUNS = """
import sys
from mlflow import MlflowClient
client = MlflowClient(sys.argv[1])
experiment, token, count = client.get_experiment_by_name("harness").experiment_id, None, 0
while True:
    page = client.search_runs([experiment], max_results=1000, page_token=token)
    count += len(page)
    if not (token := page.token):
        break
assert count >= int(sys.argv[2])
"""


def planted_store(folder: Path, models: int) -> Store:
    store, generator = open_store(folder), np.random.default_rng(0)
    with progress(f"Planting {models} models", models) as bar:
        for index in range(models):
            model = plant_model(store, f"model{index}", framework=("torch", "tensorflow")[index % 2], seed=index // 2)
            correct = generator.random(1100) < 0.9995
            for run in range(RUNS_PER_MODEL - 1):
                label, norm = (("fgsm", "linf"), ("single_pixel", "l0"), ("boundary", "l2"))[run % 3]
                broken = generator.random((10, 1100)) < generator.uniform(0.1, 0.6)
                plant_attack(store, model, broken, correct=correct, label=label, norm=norm)
            bar.update()
    return store


def main() -> int:
    board, seconds = Scoreboard(), {}
    python = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        for models in (10, 100):
            store = planted_store(Path(folder, str(models)), models)
            compare = ["-m", "harness", "aggregate", f"store={store.location}", "by=framework", f"out={folder}/r.json"]
            listing = ["-c", LIST_RUNS, store.location.uri, str(models * RUNS_PER_MODEL)]
            contenders = {
                name: partial(python, [sys.executable, *words])
                for name, words in (("ours", compare), ("list", listing))
            }
            seconds[models] = [time for time, _ in in_turns(contenders, 3).values()]
    (small, _), (large, listed) = seconds.values()
    board.add(
        "100 models from 3,000 runs, against listing them",
        f"{large / listed:.2f}× ({large:.1f} s against {listed:.1f} s)",
        "3× at most",
        large <= 3 * listed,
    )
    board.add(
        "the same, against a tenth of the size",
        f"{large / small:.2f}× ({large:.1f} s against {small:.1f} s)",
        "10× at most",
        large <= 10 * small,
    )
    return board.finish()


if __name__ == "__main__":
    sys.exit(main())
