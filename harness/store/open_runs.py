"""Telling a run that is still being written from one whose writer has died."""

import os
import socket
import time
from collections.abc import Mapping

from harness.store.runs import checksum

# For a run that another machine left open. Should it still be uploading, it ends as finished all the same.
ABANDONED_AFTER_SECONDS = 600


def writer_tags() -> dict[str, str]:
    """Tags that say when a run was opened, and by which process."""
    return {"harness.opened": str(int(time.time() * 1000)), "harness.writer": f"{_this_machine()}:{os.getpid()}"}


def is_abandoned(tags: Mapping[str, str]) -> bool:
    if not tags.get("harness.opened", "").isdecimal():
        return False
    machine, _, process = tags.get("harness.writer", "").partition(":")
    if machine == _this_machine() and process.isdecimal() and os.name == "posix":
        try:
            # Signal 0 only asks whether the process exists.
            os.kill(int(process), 0)
        except OSError:
            return True
    return time.time() - int(tags["harness.opened"]) / 1000 > ABANDONED_AFTER_SECONDS


def _this_machine() -> str:
    return checksum(socket.gethostname().encode())[:12]
