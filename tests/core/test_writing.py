"""A file is replaced only when its successor is whole, and otherwise as a plain write would replace it."""

import os
import resource
import stat
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from harness.cli import main as cli
from harness.core.errors import HarnessError
from harness.core.writing import replacing
from harness.report.files import checked_report_path, write_report
from harness.runner.resume import Checkpoint, exclusively
from harness.store import open_store
from tests.support import run


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_report_that_does_not_fit_leaves_the_old_one():
    Path("report.json").write_text("old")
    for name in ("report.json", "new.json"):
        with pytest.raises(HarnessError, match=rf"Cannot write {name} .* Free some space"), files_limited_to(100):
            write_report(Path(name), "x" * 1000)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"report.json": "old"}


def test_a_checkpoint_that_does_not_fit_leaves_the_last_one():
    checkpoint = Checkpoint(Path("work.npz"))
    checkpoint.save({"epoch": 1}, {})
    with pytest.raises(HarnessError, match="Free some space"), files_limited_to(2000):
        checkpoint.save({"epoch": 2}, {"weights": np.zeros(1000)})
    assert checkpoint.load() == ({"epoch": 1}, {}) and list(Path().iterdir()) == [Path("work.npz")]


def test_an_interrupted_write_leaves_the_old_file():
    Path("file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(Path("file")) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert Path("file").read_text() == "old" and list(Path().iterdir()) == [Path("file")]


def test_the_next_job_removes_what_a_killed_one_was_writing():
    folder = Path("mlruns/unfinished")
    folder.mkdir(parents=True)
    with replacing(folder / "other.npz"), pytest.raises(FileNotFoundError), replacing(folder / "key.npz"):  # noqa: SIM117
        with exclusively(open_store("mlruns"), "key", "job"):
            assert [path.name.split(".")[1] for path in folder.glob(".*")] == ["other"]


@pytest.mark.parametrize("name", ["new.md", "private.md", "link.md", "dangling.md", "é" * 125 + ".md"], ids=range(5))
def test_a_report_ends_up_as_after_a_plain_write(name):
    def after(write, folder):
        (folder / "elsewhere").mkdir(parents=True)
        for old, mode in (("private.md", 0o600), ("elsewhere/shared.md", 0o664)):
            (folder / old).write_text("old")
            (folder / old).chmod(mode)
            if os.geteuid() == 0:
                os.chown(folder / old, 1234, 5678)
        (folder / "link.md").symlink_to("elsewhere/shared.md")
        (folder / "dangling.md").symlink_to("elsewhere/absent.md")
        write(checked_report_path(folder / name), "new")
        states = {path: path.lstat() for path in folder.rglob("*")}
        return {
            path.relative_to(folder): (state.st_mode, state.st_uid, state.st_gid, path.is_file() and path.read_text())
            for path, state in states.items()
        }

    assert after(write_report, Path("ours")) == after(Path.write_text, Path("plain"))


def test_a_report_goes_through_a_named_pipe():
    os.mkfifo("pipe.json")
    with os.fdopen(os.open("pipe.json", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_report(checked_report_path("pipe.json"), "{}")
        assert reader.read() == b"{}" and stat.S_ISFIFO(Path("pipe.json").stat().st_mode)


def test_any_other_write_to_a_full_disk_gets_a_short_error(monkeypatch):
    monkeypatch.setattr(cli, "_run", lambda name, arguments: Path("scratch").write_bytes(bytes(1000)))
    with files_limited_to(100):
        ran = run("list")
    ran.refused("File too large", "Free some space")
