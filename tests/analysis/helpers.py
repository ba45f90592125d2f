"""Comparing planted models without a command line."""

import re

import pytest

from harness import HarnessError
from harness.analysis.comparison import Query
from harness.api.compare import Comparison


def ranking_of(store, **query):
    return Query(**query).answer(store)


def compared(store, **query):
    return Comparison(ranking_of(store, **query))


def in_full(store, **query):
    """The full report for a terminal, on one line."""
    return " ".join(compared(store, **query).text(details=True).split())


def said(report):
    """The verdict of a JSON report, with its notes and next steps."""
    return " ".join([report["verdict"], *report["notes"], *report["next_steps"]])


def report_of(store, **query):
    return compared(store, **query).to_dict()


def refused(*phrases):
    """Expects an error that holds all these phrases."""
    return pytest.raises(HarnessError, match="(?s)" + "".join(f"(?=.*{re.escape(phrase)})" for phrase in phrases))


def only(rows, **expected):
    (row,) = (row for row in rows if expected.items() <= row.items())
    return row
