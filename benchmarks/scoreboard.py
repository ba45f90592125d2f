"""Timing in turns, and a table of ratios. This needs neither Hydra nor MLflow."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

from tabulate import tabulate


def in_turns(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, tuple[float, Any]]:
    """Median seconds and last result of each. Taking turns spreads the machine's drift over all."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results = {}
    for _ in range(rounds):
        for name, contender in contenders.items():
            start = time.perf_counter()
            results[name] = contender()
            seconds[name].append(time.perf_counter() - start)
    return {name: (statistics.median(seconds[name]), results[name]) for name in contenders}


class Scoreboard:
    def __init__(self) -> None:
        self._rows: list[list[str]] = []

    def add(self, case: str, measured: str, target: str, met: bool) -> None:
        self._rows.append([case, measured, target, "met" if met else "MISSED"])
        print(*self._rows[-1], sep=" | ", flush=True)

    def at_least(self, case: str, measured: float, target: float) -> None:
        self.add(case, f"{measured:.3f}", f"at least {target:.3g}", measured >= target)

    def at_most(self, case: str, measured: float, target: float) -> None:
        self.add(case, f"{measured:.3f}", f"at most {target:.3g}", measured <= target)

    def finish(self) -> int:
        """Print the table. Returns the exit code."""
        print("\n" + tabulate(self._rows, ["case", "measured", "target", ""], "github"))
        return int(any(row[-1] != "met" for row in self._rows))
