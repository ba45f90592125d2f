"""What sweeps cost beyond their work: a rerun, a dry run, tracking, and memory over 100 jobs.

Arguments choose among `rerun`, `dry_run`, `tracking` and `memory`.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.scoreboard import Scoreboard
from benchmarks.timing import peak_megabytes, trained
from harness.cli.main import main as command
from harness.runner import evaluate

SIXTY_JOBS = ("framework=torch,tensorflow", "seed=range(0,10)", "attack=fgsm,single_pixel,boundary")
SIXTY_JOBS += ("protocol.samples=200", "protocol.repeats=2", "attack.steps=500")

THOUSAND_JOBS = ("framework=torch,tensorflow", "model=lenet1,lenet5", "seed=range(0,50)")
THOUSAND_JOBS += ("attack=fgsm,pgd,square,boundary,single_pixel",)
BRIEF = ("train.epochs=1", "protocol.samples=40", "protocol.repeats=1", "attack.steps=20", "attack.queries=20")


def process_seconds(*words: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "harness", *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def dry_run(board: Scoreboard) -> None:
    """Whole processes in turns, on a store that holds 40 of the jobs."""
    with tempfile.TemporaryDirectory() as folder:
        store = f"store={folder}"
        sweep = ("evaluate", "-m", *THOUSAND_JOBS, *BRIEF, store)
        process_seconds(*sweep, "seed=0,1")
        turns = [(process_seconds("list", store), process_seconds(*sweep, "dry_run=true")) for _ in range(5)]
    listing, dry = map(statistics.median, zip(*turns, strict=True))
    board.add(
        "a dry run of 1,000 jobs, against `harness list`",
        f"{dry / listing:.1f}× ({dry:.1f} s against {listing:.1f} s)",
        "3× at most",
        dry <= 3 * listing,
    )


def rerun(board: Scoreboard) -> None:
    """Whole processes, so the second is mostly imports."""
    with tempfile.TemporaryDirectory() as store:
        first, again = (process_seconds("evaluate", "-m", *SIXTY_JOBS, f"store={store}") for _ in range(2))
    board.add(
        "a finished sweep of 60 jobs, again",
        f"{again / first:.1%} ({again:.1f} s against {first:.0f} s)",
        "under 5%",
        again < 0.05 * first,
    )


def tracking(board: Scoreboard) -> None:
    """Everything in the command but the protocol counts as tracking, and so do the protocol's checkpoints.

    Boundary takes a tenth of its steps. That leaves as much to track, so the full protocol's share is smaller still.
    """
    run_protocol, working = evaluate.run_protocol, 0.0

    def timed(sign: int, function, *arguments, **options):
        nonlocal working
        start = time.perf_counter()
        result = function(*arguments, **options)
        working += sign * (time.perf_counter() - start)
        return result

    def timed_protocol(*arguments, checkpoint, **options):
        return timed(1, run_protocol, *arguments, checkpoint=partial(timed, -1, checkpoint), **options)

    with tempfile.TemporaryDirectory() as store:
        words = ["dataset=mnist", f"store={store}"]
        assert command(["train", *words]) == 0
        evaluate.run_protocol, start = timed_protocol, time.perf_counter()
        try:
            assert command(["evaluate", "-m", "attack=fgsm,single_pixel,boundary", "attack.steps=500", *words]) == 0
        finally:
            evaluate.run_protocol = run_protocol
    total = time.perf_counter() - start
    share = 1 - working / total
    board.add(
        "tracking of 1,000 samples × 10 repeats on one model",
        f"{share:.2%} ({total - working:.1f} s of {total:.0f} s)",
        "under 5%",
        share < 0.05,
    )


def memory(board: Scoreboard) -> None:
    trained("dataset=mnist")
    words = ("evaluate", "-m", "model=lenet1", "train.epochs=1", "protocol.samples=40", "protocol.repeats=1")
    words += ("framework=torch,tensorflow", "attack=fgsm,pgd")
    few, many = (peak_megabytes(*words, f"seed=range(0,{seeds})") for seeds in (5, 25))
    board.add(
        "memory of 100 jobs on 50 models, against 20 on 10",
        f"{many / few:.2f}× ({many:.0f} MB against {few:.0f} MB)",
        "1.1× at most",
        many <= 1.1 * few,
    )


def main(names: list[str]) -> int:
    board, cases = Scoreboard(), {each.__name__: each for each in (rerun, dry_run, tracking, memory)}
    for name in names or cases:
        cases[name](board)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
