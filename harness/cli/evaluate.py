"""harness train and harness evaluate"""

import logging
import sys

from harness.cli.checks import require_valid
from harness.cli.composing import Sweep
from harness.cli.hooks import Hooks

logger = logging.getLogger(__name__)


def run(sweep: Sweep) -> None:
    require_valid(sweep.jobs)
    hooks = Hooks(sweep)
    with hooks.around_command(dry_run=sweep.jobs[0].config["dry_run"]):
        if sys.stderr.isatty():
            # That takes some seconds, in which a silent command would seem to hang. A log needs no such line.
            logger.info("Loading the frameworks and checking the jobs...")
        # These import torch, which takes seconds and reads the environment that the hooks have just set.
        from harness.cli.searching import search
        from harness.cli.sweeping import run_sweep

        if sweep.hydra.searches:
            search(sweep, hooks)
        else:
            run_sweep(sweep.jobs, hooks)
