"""The `harness` command: dispatch, and exit codes."""

import io
import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from harness import __version__
from harness.cli.imports import lasting_imports
from harness.core.console import WORKING, activity, logging_to_stderr, show
from harness.core.errors import HarnessError, full_disk_explained, printable, suggest
from harness.core.keywords import in_shell

ERROR = 2
SIGNALLED = 128
COMMANDS = {
    "audit": "Say which of your models is more robust, with a report and a card for each. Start here.",
    "train": "Train a model and log it to the store.",
    "evaluate": "Attack a model, training it first if it is missing.",
    "aggregate": "Compare stored models: success rates, R and whether the ranking is real.",
    "gate": "Pass or fail a candidate model against a baseline.",
    "card": "Write one model's robustness card, from its stored runs.",
    "export": "Write every adversarial example of a stored model, verified again.",
    "diff": "Show the samples that break one model and not the other.",
    "table": "Write the table of a paper: clean and robust accuracy over seeds.",
    "copy": "Merge runs from one store into another, without duplicates.",
    "list": "Show the stored models, what each can answer, and what is missing.",
    "ui": "Open the store in the MLflow UI.",
    "upgrade": "Back up a store from an older MLflow, and upgrade it.",
}
# The commands that are not in `commands/results.py` under their own names.
FUNCTIONS = {
    "audit": "audit:audit",
    "copy": "store:copy",
    "list": "store:list_models",
    "ui": "store:ui",
    "upgrade": "store:upgrade",
}


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that cannot show a character of a name still gets the table.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _termination_as_interrupt(), full_disk_explained(), logging_to_stderr(), in_shell():
            # The UI serves until it is stopped, which is no work to wait for.
            with nullcontext() if name == "ui" else activity(WORKING):
                code = _run(name, arguments)
            # Output that is redirected to a full disk fails only now.
            sys.stdout.flush()
            return code
    except HarnessError as error:
        print(f"Error: {error}", file=sys.stderr)
    except KeyboardInterrupt as interrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        return SIGNALLED + (signal.SIGTERM if signal.SIGTERM in interrupt.args else signal.SIGINT)
    except BrokenPipeError:
        # The reader left, as `| head` does. Python would complain again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:
        # Python's own code for a crash is 1, which here means that a gate failed.
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
    return ERROR


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that it too closes the run that is being written, and ends the workers."""

    def interrupt(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _run(name: str, arguments: list[str]) -> int:
    started = time.monotonic()
    if name in ("-h", "--help", "help"):
        listing = "".join(f"  {command:<10} {purpose}\n" for command, purpose in COMMANDS.items())
        show(f"Usage: harness COMMAND [-m] [key=value ...]\n\n{listing}\nharness COMMAND --help lists its keys.")
        show('For tab completion: eval "$(harness -sc install=bash)"')
        return 0
    if name == "--version":
        show(f"harness {__version__}")
        return 0
    if {"-sc", "--shell-completion"} & {name, *arguments}:
        from harness.cli.hydra.completion import complete

        complete([name, *arguments], COMMANDS)
        return 0
    if name not in COMMANDS:
        raise HarnessError(f"There is no command {name}. {suggest(name, COMMANDS)}")

    with lasting_imports():
        from harness.cli.hydra.arguments import parse_arguments
        from harness.cli.hydra.info import config_text, help_text, info_text
        from harness.cli.hydra.sweep import Sweep
        from harness.store import import_mlflow

    parsed = parse_arguments(arguments)
    if parsed.help:
        show(f"{COMMANDS[name]}\n\n{help_text(name, parsed)}")
        return 0
    sweep = Sweep(name, parsed)
    if parsed.cfg or parsed.info:
        show(config_text(sweep, parsed.cfg, parsed.package) if parsed.cfg else info_text(sweep, parsed.info), end="")
        return 0
    if sweep.configs.sweeps:
        return pkgutil.resolve_name("harness.cli.commands.evaluate:evaluate")(sweep) or 0
    job, *others = sweep.jobs
    if others:
        raise HarnessError(f"harness {name} does not sweep. Run it once for each value.")
    with lasting_imports():
        command = pkgutil.resolve_name(f"harness.cli.commands.{FUNCTIONS.get(name, f'results:{name}')}")
        import_mlflow()
    return (command(job, started) if name == "audit" else command(job)) or 0
