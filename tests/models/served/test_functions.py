"""A function that wraps an API is counted and limited like a server."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

import harness
from harness.core.errors import HarnessError
from tests.models.served.test_limits import evaluated, stated
from tests.support import run, runs_of

ATTACK = "square:queries=20@0.001"


class Counting:
    def __init__(self, scores):
        self.scores, self.queries = scores, 0

    def __call__(self, images):
        self.queries += len(images)
        return self.scores(images)


@pytest.fixture
def wrapped(server):
    def ask(images):
        return requests.post(server.url, json={"inputs": images.tolist()}, timeout=60).json()["predictions"]

    def from_a_pool(images):
        with ThreadPoolExecutor(1) as pool:
            return np.array(pool.submit(ask, images).result())

    return from_a_pool


def test_a_function_is_counted_and_under_a_limit_gets_only_what_the_job_needs(scores):
    free, limited = Counting(scores), Counting(scores)
    whole = evaluated(free, ATTACK, samples=3)
    frugal = evaluated(limited, ATTACK, samples=3, max_queries=300)
    assert (whole.queries_sent, frugal.queries_sent) == (free.queries, limited.queries)
    assert 3 * 20 < limited.queries <= 300 < free.queries
    assert frugal.outcomes["status"].tolist() == whole.outcomes["status"][: len(frugal.outcomes)].tolist()


@pytest.mark.parametrize("limit", [3, 70, 250])
def test_max_queries_is_a_hard_stop_for_a_function(scores, limit):
    function = Counting(scores)
    with pytest.raises(HarnessError, match=f"would pass max_queries={limit}"):
        evaluated(function, ATTACK, max_queries=limit)
    assert limit - 32 < function.queries <= limit


def test_results_under_a_limit_are_the_same_model_s_and_can_be_extended(scores, blank):
    first = evaluated(scores, ATTACK, samples=3, max_queries=300, store="mlruns")
    more = evaluated(scores, ATTACK, samples=30, store="mlruns")
    assert more.name == first.name
    assert more.outcomes.equals(evaluated(scores, ATTACK, samples=30).outcomes)
    assert 3 * 20 <= min(one.data.metrics["queries_sent"] for one in runs_of("mlruns")) < first.queries_sent


def test_a_function_that_uses_the_network_has_the_default_limit(server, wrapped):
    with pytest.raises(HarnessError, match=r"function that uses the network.*add max_queries=\d+"):
        harness.evaluate(wrapped, "mnist_5k", attack="square@0.1")
    before = server.queries
    assert before < 200
    assert evaluated(wrapped, ATTACK, samples=3).queries_sent == server.queries - before < 400


def test_a_dry_run_states_the_most_for_a_factory_under_a_limit(blank, tmp_path):
    (tmp_path / "api.py").write_text("def api(images):\n    return images.reshape(len(images), -1)[:, 300:310] - 2\n")
    words = (
        "evaluate",
        "model.factory=api.py:api",
        "model.returns=logits",
        "min_accuracy=0",
        "attack=square@0.001",
        "attack.queries=20",
    )
    words += ("protocol.samples=5", "protocol.repeats=2")
    most = stated(r"at most ([\d,]+) queries", run(*words, "max_queries=200", "dry_run=true").ok().out)
    assert stated(r"sent in all: ([\d,]+)", run(*words, f"max_queries={most}").ok().out) <= most


def test_settling_keeps_to_max_queries_over_all_its_rounds(scores):
    models = Counting(scores), Counting(lambda images: scores(images + 0.3))
    options = {"attacks": ["square:queries=2@0.01"], "samples": 20, "repeats": 1, "max_queries": 900}
    with pytest.raises(HarnessError, match="would pass max_queries=900"):
        harness.gate(*models, "mnist_5k", max_drop=0.001, settle=True, **options)
    assert sum(model.queries for model in models) <= 900
