"""The section on queries."""

import numpy as np
import pytest

from tests.analysis.helpers import compared, report_of
from tests.planted import first, plant_attack, plant_model


def test_success_against_queries_and_the_attackers_time(memory):
    queries = np.where(first(100), 10, np.where(first(400), 150, 1000))
    plant_attack(memory, plant_model(memory, "m"), first(400), queries=queries, label="square", access="scores")
    (row,) = report_of(memory, rate_limit="1/60")["queries"]
    curve = dict(zip(row["queries"], row["success_rates"], strict=True))
    assert (curve[5], curve[10], curve[100], curve[200], curve[1000]) == (0, 0.1, 0.1, 0.4, 0.4)
    assert (row["median_queries"], row["seconds_per_success"]) == pytest.approx((150, 60 * queries.sum() / 400))
    assert "1.1 days" in repr(compared(memory, rate_limit="1/60"))


def test_a_mean_of_queries_is_not_shown_as_a_count(memory):
    model = plant_model(memory, "m")
    for label in ("square", "foolbox"):
        plant_attack(memory, model, first(100), label=label, access="scores", queries=172)
    assert [row["attack"] for row in compared(memory).to_dict()["queries"]] == ["square"]
