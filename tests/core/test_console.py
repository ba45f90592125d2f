import logging

from harness.core.console import logging_to_stderr, progress, time_left_prefix
from harness.core.deadline import seconds_left, time_limit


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


def test_progress_gives_the_time_of_the_whole_command_within_a_shorter_limit():
    with time_limit(7200), time_limit(60):
        assert time_left_prefix().startswith(("[1:5", "[2:00")) and seconds_left() <= 60
    assert time_left_prefix() == ""
