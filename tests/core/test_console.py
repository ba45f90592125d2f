import logging
import multiprocessing
import os
import pty
import select
import threading
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import pytest

from harness.core.console import activity, logging_to_stderr, native_stderr_silenced, progress, show, time_left_prefix
from harness.core.deadline import seconds_left, time_limit
from harness.core.terminal import line_cleared


def test_bars_write_whole_lines_into_a_log(capsys):
    with logging_to_stderr(), progress("Outer", 2) as outer, progress("Inner", 4) as inner:
        for bar in (outer, inner):
            # As if the work were slow.
            bar.delay = bar.mininterval = 0
            bar.update()
        logging.getLogger("harness").info("A status line")
    *bars, status, end = capsys.readouterr().err.split("\n")
    assert [line.partition("|")[0] for line in bars] == ["Outer  50%", "Inner  25%"]
    assert (status, end) == ("A status line", "") and all(line.isprintable() for line in bars)


@contextmanager
def terminal():
    """Yield a function that waits until the terminal has got some text, and returns all that it has got."""
    screen, device = pty.openpty()
    received = bytearray()

    def wait_for(text):
        while text.encode() not in received:
            assert select.select([screen], [], [], 60)[0], received
            received.extend(os.read(screen, 4096))
        return received.decode(errors="replace")

    with (
        os.fdopen(device, "w", encoding="utf-8") as file,
        redirect_stderr(file),
        redirect_stdout(file),
        logging_to_stderr(),
    ):
        yield wait_for
    os.close(screen)


def as_seen(output):
    """The lines that stay on a terminal, where a carriage return lets later text overwrite earlier."""
    lines = []
    for line in output.split("\n"):
        seen = ""
        for part in line.split("\r"):
            seen = part + seen[len(part) :]
        lines.append(seen.rstrip())
    return lines


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr("harness.core.terminal.SECONDS_UNSEEN", 0)
    monkeypatch.setattr("harness.core.terminal.SECONDS_BETWEEN_DRAWINGS", 0.01)


def test_a_terminal_shows_the_innermost_work_while_that_reports_nothing_and_keeps_none_of_it(at_once):
    threads = threading.active_count()
    with terminal() as wait_for:
        with activity("Checking a model with a long name"):
            with progress("Attacking", 4) as bar, native_stderr_silenced():
                bar.update()
                wait_for("Attacking  25%")
            logging.getLogger("harness").info("Line")
            wait_for("Line\r\n\rChecking a model with a long name... 00:0")
            show("Result")
            wait_for("Result\r\n\rChecking")
        show("End")
        assert as_seen(wait_for("End\r\n")) == ["Line", "Result", "End", ""]
    assert threading.active_count() == threads


def test_work_outlasts_a_terminal_that_is_closed_under_it(at_once):
    screen, device = pty.openpty()
    with os.fdopen(device, "w") as file, redirect_stderr(file), logging_to_stderr(), activity("Checking"):
        assert b"Checking" in os.read(screen, 4096)
        os.close(screen)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_is_forked_while_the_line_is_drawn_can_print():
    drawing, forked = threading.Event(), threading.Event()

    def draw():
        with line_cleared():
            drawing.set()
            forked.wait()

    threading.Thread(target=draw).start()
    drawing.wait()
    child = multiprocessing.get_context("fork").Process(target=show, args=["Result"], daemon=True)
    child.start()
    forked.set()
    child.join(30)
    assert child.exitcode == 0


def test_an_activity_writes_nothing_into_a_log(at_once, capsys):
    threads = threading.active_count()
    with logging_to_stderr(), activity("Checking"):
        assert threading.active_count() == threads
    assert capsys.readouterr().err == ""


def test_progress_gives_the_time_of_the_whole_command_within_a_shorter_limit():
    with time_limit(7200), time_limit(60):
        assert time_left_prefix().startswith(("[1:5", "[2:00")) and seconds_left() <= 60
    assert time_left_prefix() == ""
