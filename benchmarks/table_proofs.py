"""Proofs for perceptrons of 2 x 64 on 200 phishing rows, with 10 s a row.

HARNESS_DATA_DIR holds tables/url_phishing.csv and its schema, url_phishing.yaml. Each argument is a model and a budget
in L∞, as in `stopped@0.04`, or `default` for what the solver adds to the default attack. `--rows` takes fewer rows.
"""

import argparse
import os
import sys
import time
import warnings
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import harness
from benchmarks.scoreboard import Scoreboard
from harness.domains.table.attacks import strongest

FOLDER = Path(os.environ["HARNESS_DATA_DIR"], "tables")
FRAME = pandas.read_csv(FOLDER / "url_phishing.csv").sample(frac=1, random_state=0)
ROWS, LABELS = FRAME.drop(columns="status"), (FRAME["status"] == "phishing").to_numpy(int)
# The solver was tuned on the rows from 500 on, and the models are trained on those from here.
HELD_OUT = 1000
# About half the rows hold on the first at 0.02, and on the second at 0.04.
MODELS: dict[str, dict[str, Any]] = {
    "plain": {"hidden_layer_sizes": (64, 64)},
    "stopped": {"hidden_layer_sizes": (64, 64), "early_stopping": True},
    "wide": {"hidden_layer_sizes": (256, 256), "max_iter": 5},
}
USUAL = ("plain@0.02", "plain@0.05")


@cache
def trained(name: str) -> Any:
    model = make_pipeline(StandardScaler(), MLPClassifier(random_state=0, **MODELS[name]))
    with warnings.catch_warnings(action="ignore"):
        return model.fit(ROWS[HELD_OUT:], LABELS[HELD_OUT:])


def timed(name: str, attack: str, count: int) -> tuple[float, Any]:
    model, settings = trained(name), {"schema": str(FOLDER / "url_phishing.yaml")}
    start = time.perf_counter()
    result = harness.evaluate(model, ROWS[:count], LABELS[:count], attack=attack, repeats=1, data_settings=settings)
    seconds = time.perf_counter() - start
    print(
        f"{name}, {attack}: {result.proved_accuracy:.1%} proved, {result.robust_accuracy:.1%} unbroken, {seconds:.1f} s"
    )
    return seconds, result


def settling(board: Scoreboard, case: str, count: int) -> None:
    name, budget = case.split("@")
    _, result = timed(name, f"exact@{budget}", count)
    unsettled = (result.robust_accuracy - result.proved_accuracy) / result.clean_accuracy
    board.at_least(f"{case}: share of the attacked rows that are settled", 1 - unsettled, 0.95)


def in_the_default_attack(board: Scoreboard, count: int) -> None:
    for name, threat in (
        ("stopped", "linf@0.01"),
        ("stopped", "linf@0.04"),
        ("stopped", "l0@1"),
        ("wide", "linf@0.04"),
    ):
        with patch.object(strongest, "MOST_RELUS", 0):
            searching, searched = timed(name, f"strongest:norm={threat}", count)
        solving, solved = timed(name, f"strongest:norm={threat}", count)
        was_broken, is_broken = (result.outcomes["status"] == "broken" for result in (searched, solved))
        board.at_most(f"{name}, {threat}: successes lost to the solver", (was_broken & ~is_broken).sum(), 0)
        board.at_most(f"{name}, {threat}: time with the solver, over that without", solving / searching, 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=USUAL)
    parser.add_argument("--rows", type=int, default=200)
    arguments, board = parser.parse_args(), Scoreboard()
    for case in arguments.cases:
        if case == "default":
            in_the_default_attack(board, arguments.rows)
        else:
            settling(board, case, arguments.rows)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main())
