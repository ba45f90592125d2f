"""The garbage collector during and after a command's imports."""

import gc
import importlib
import sys
import weakref
from pathlib import Path

import pytest

from harness.cli.imports import lasting_imports
from tests.support import run_process


class Cycle:
    def __init__(self):
        self.itself = self


def test_collections_skip_what_was_imported_and_free_what_comes_later(tmp_path, monkeypatch):
    Path("lasting.py").write_text("table = [[]]")
    monkeypatch.syspath_prepend(tmp_path)
    with lasting_imports():
        importlib.import_module("lasting")
    table, later = sys.modules.pop("lasting").table, weakref.ref(Cycle())
    gc.collect()
    assert gc.isenabled() and later() is None and not any(each is table for each in gc.get_objects())


def test_a_block_that_imports_nothing_keeps_no_garbage():
    with pytest.raises(ImportError), lasting_imports():
        garbage = weakref.ref(Cycle())
        importlib.import_module("absent_library")
    gc.collect()
    assert gc.isenabled() and garbage() is None


@pytest.mark.integration
def test_a_file_that_a_callback_leaves_open_is_written_at_exit():
    Path("noting.py").write_text(
        "from hydra.experimental.callback import Callback\n"
        "LOG = open('notes.txt', 'w')\n"
        "class Noting(Callback):\n"
        "    def on_run_start(self, config, **others):\n"
        "        LOG.write('started')\n"
    )
    run_process("-m", "harness", "evaluate", "+hydra.callbacks.noting._target_=noting.Noting", "store=noting.py")
    assert Path("notes.txt").read_text() == "started"
