"""The attacks on tables: XGBoost on 500 phishing rows, beside ART's HopSkipJump.

HARNESS_DATA_DIR holds tables/url_phishing.csv and its schema, url_phishing.yaml. Arguments choose among the parts
`art`, `access` and `memory`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas
import torch
import xgboost

import harness
from benchmarks.scoreboard import Scoreboard
from benchmarks.timing import MEASURED
from harness.core.budgets import within
from harness.domains.settings import DataSettings
from harness.domains.table.domain import TABLES

ROWS = 500
BUDGETS = (0.01, 0.03, 0.1)
L2_BUDGET = 0.05
# On a few rows, ART halves its step for ever. The others take about a thousand calls.
MOST_CALLS = 20_000
FOLDER = Path(os.environ["HARNESS_DATA_DIR"], "tables")
SCHEMA = str(FOLDER / "url_phishing.yaml")


def ours(model: xgboost.XGBClassifier, rows: pandas.DataFrame, labels: np.ndarray, attack: str) -> tuple:
    """The whole call, with its checks of the model. Returns its seconds and each row's status."""
    start = time.perf_counter()
    result = harness.evaluate(model, rows, labels, attack=attack, repeats=1, data_settings={"schema": SCHEMA})
    return time.perf_counter() - start, result.outcomes.sort_values("sample")["status"].to_numpy()


def hop_skip_jump(model: xgboost.XGBClassifier, rows: pandas.DataFrame, labels: np.ndarray) -> tuple:
    """With ART's defaults, on features scaled to [0, 1]. It has no budget, so one run serves them all.

    Returns its seconds, and for its successes their distances: as they are, and infinite where a row is not valid.
    """
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import BlackBoxClassifier

    schema = TABLES.data.from_python(rows, labels, DataSettings(name="memory", domain="table", schema=SCHEMA)).schema
    low, scale = schema.low.numpy(), schema.scale.numpy()
    is_correct = model.predict(rows) == labels
    clean = rows.to_numpy(float)[is_correct]

    calls = 0

    def predict(scaled: np.ndarray) -> np.ndarray:
        nonlocal calls
        calls += 1
        if calls > MOST_CALLS:
            raise TimeoutError
        return np.eye(2)[(model.get_booster().inplace_predict(low + scaled * scale) > 0.5).astype(int)]

    # ART would otherwise ask about 64 rows at a time, which slows it.
    attack = HopSkipJump(BlackBoxClassifier(predict, clean.shape[1:], 2, (0, 1)), 10_000, norm=np.inf, verbose=False)
    np.random.seed(0)
    scaled = ((clean - low) / scale).astype(np.float32)
    seconds = 0.0
    for row in range(len(scaled)):
        calls = 0
        start = time.perf_counter()
        try:
            scaled[row] = attack.generate(scaled[row : row + 1])[0]
            seconds += time.perf_counter() - start
        except TimeoutError:
            print(f"HopSkipJump does not end on row {row}. That time is not counted.", flush=True)
    calls = 0
    fooled = predict(scaled).argmax(1) != labels[is_correct]
    found, clean = torch.from_numpy(low + scaled * scale)[fooled], torch.from_numpy(clean)[fooled]
    return seconds, schema.changes(found, clean).abs().amax(1).numpy(), schema.distances(found, clean, "linf").numpy()


def peak_megabytes(model: xgboost.XGBClassifier, attack: str, samples: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model.json")
        words = [f"model.path={folder}/model.json", f"store={folder}/store", f"attack={attack}", "protocol.repeats=1"]
        words += [f"dataset.path={FOLDER / 'url_phishing.csv'}", f"dataset.schema={SCHEMA}", "dataset.classes=sorted"]
        command = [sys.executable, "-c", MEASURED, sys.executable, "-m", "harness", "evaluate", *words]
        peak = int(subprocess.run([*command, f"protocol.samples={samples}"], check=True, stdout=subprocess.PIPE).stdout)
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def beside_art(board: Scoreboard, model: xgboost.XGBClassifier, rows: pandas.DataFrame, labels: np.ndarray) -> None:
    art_seconds, art_distances, art_valid_distances = hop_skip_jump(model, rows, labels)
    for budget in BUDGETS:
        exact_seconds, exact = ours(model, rows, labels, f"exact@{budget}")
        search_seconds, search = ours(model, rows, labels, f"search@{budget}")
        strongest_seconds, strongest = ours(model, rows, labels, f"strongest:norm=linf@{budget}")
        broken, safe, found = (exact == "broken").sum(), (exact == "held").sum(), (search == "broken").sum()
        attacked, by_strongest = (exact != "clean_error").sum(), (strongest == "broken").sum()
        print(
            f"At {budget}, of {attacked} rows: exact broke {broken} and proved {safe} safe in {exact_seconds:.1f} s; "
            f"strongest broke {by_strongest} in {strongest_seconds:.1f} s; search {found} in {search_seconds:.1f} s; "
            f"HopSkipJump {within(art_distances, budget).sum()}, {within(art_valid_distances, budget).sum()} of them "
            f"valid, in {art_seconds:.0f} s"
        )
        board.at_least(f"{budget}: strongest, share of the exact successes", by_strongest / broken, 1)
        contradictions = ((exact == "held") & (search == "broken")).sum()
        board.at_most(f"{budget}: rows both proved safe and broken", contradictions, 0)
        board.at_least(f"{budget}: search, share of the exact successes", found / broken, 0.95)
        board.at_most(f"{budget}: search, share of HopSkipJump's time", search_seconds / art_seconds, 0.05)
        board.at_least(f"{budget}: exact, share of the rows settled", (broken + safe) / attacked, 0.99)
        board.at_most(f"{budget}: exact, share of HopSkipJump's time", exact_seconds / art_seconds, 1)


def access(board: Scoreboard, model: xgboost.XGBClassifier, rows: pandas.DataFrame, labels: np.ndarray) -> None:
    for norm, budget in [*(("linf", budget) for budget in BUDGETS), ("l2", L2_BUDGET)]:
        rates = {}
        for shown in ("scores", "labels"):
            seconds, statuses = ours(model, rows, labels, f"strongest:norm={norm}:access={shown}@{budget}")
            rates[shown] = (statuses == "broken").sum() / (statuses != "clean_error").sum()
            print(f"At {norm} {budget}, strongest on {shown} broke {(statuses == 'broken').sum()} in {seconds:.1f} s")
        gap = rates["scores"] - rates["labels"]
        board.at_most(f"{norm} {budget}: strongest, success on scores less that on labels", gap, 0.1)


def memory(board: Scoreboard, model: xgboost.XGBClassifier, *_: object) -> None:
    for attack in ("search@0.03", "exact@0.01"):
        few, many = (peak_megabytes(model, attack, samples) for samples in (ROWS, 10 * ROWS))
        board.at_most(f"{attack}: memory at ten times the rows ({many:.0f} against {few:.0f} MB)", many / few, 1.1)


def main(names: list[str]) -> int:
    frame = pandas.read_csv(FOLDER / "url_phishing.csv").sample(frac=1, random_state=0)
    rows, labels = frame.drop(columns="status"), (frame["status"] == "phishing").to_numpy(int)
    model = xgboost.XGBClassifier(n_estimators=100, max_depth=4).fit(rows[2 * ROWS :], labels[2 * ROWS :])
    board = Scoreboard()
    parts: dict[str, Callable[..., None]] = {"art": beside_art, "access": access, "memory": memory}
    for name in names or parts:
        # The searches were tuned on the second 500.
        parts[name](board, model, rows[:ROWS], labels[:ROWS])
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
