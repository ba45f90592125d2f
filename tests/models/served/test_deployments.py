"""A deployment that changes only what an attack sees."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas
import pytest

import harness
from harness.core.errors import HarnessError
from harness.runner.models.served import FINGERPRINT_TAG
from tests.models.served.servers import Server
from tests.support import client_of, matrix, run, runs_of

GENERATOR = np.random.default_rng(0)
ROWS = pandas.DataFrame({"amount": GENERATOR.integers(3, 8, 40) / 10, "other": GENERATOR.random(40)})
LABELS = (ROWS["amount"] > 0.52).astype(int)
SCHEMA = {"features": {name: {"type": "real", "min": 0, "max": 1} for name in ROWS}}
# An amount of 0.5 crosses 0.52 within the budget, and no other does.
OPEN = (ROWS["amount"] == 0.5).mean()


def plain(rows):
    risk = 1 / (1 + np.exp(-10 * (rows["amount"] - 0.52) - 0.01 * rows["other"])).to_numpy()
    return np.stack([1 - risk, risk], 1)


def rounding(rows):
    return plain(rows.assign(amount=rows["amount"].round(1)))


def blocking(rows):
    """It changes the answers to successful attacks alone."""
    return plain(rows.assign(amount=rows["amount"].mask(rows["amount"].between(0.51, 0.55), 0.5)))


def evaluated(model, store="mlruns", **options):
    settings = {"attack": "search:queries=20@0.04", "repeats": 1, "data_settings": {"schema": SCHEMA}, **options}
    return harness.evaluate(model, ROWS, LABELS, store=store, **settings)


@pytest.fixture
def server():
    with Server(plain) as running:
        yield running


@pytest.mark.parametrize(
    ("first", "second", "rates"),
    matrix([(plain, blocking, [OPEN, 0]), (rounding, plain, [0, OPEN])], quick=[(plain, blocking, [OPEN, 0])]),
    ids=["added", "removed"],
)
def test_a_filter_makes_another_model_until_it_is_rolled_back(server, blank, first, second, rates):
    results = []
    for server.predict in (first, second, first, second):
        results.append(evaluated(server.url))
    assert [result.success_rate for result in results] == pytest.approx(rates * 2)
    assert results[0].name != results[1].name and len(runs_of("mlruns")) == 2
    with pytest.raises(HarnessError, match="no longer answers as"):
        evaluated(results[0].name)


@pytest.mark.integration
def test_a_copy_of_the_store_and_a_second_name_keep_the_check(server, blank):
    evaluated(server.url, name="attacked")
    evaluated(server.url, name="untouched", attack="search:queries=2@0")
    run("copy", "source=mlruns", "target=other").ok()
    server.predict = rounding
    assert evaluated(server.url, "other").success_rate == 0


def test_a_filter_that_comes_during_an_evaluation_drops_it(server, blank):
    needed = evaluated(server.url, None).queries_sent
    server.predict = lambda rows: (plain if server.queries < 1.85 * needed else rounding)(rows)
    with pytest.raises(HarnessError, match="changed during this evaluation"):
        evaluated(server.url)
    assert not runs_of("mlruns")


@pytest.mark.integration
def test_a_filter_that_comes_during_an_interruption_inherits_no_unit(server, blank):
    needed = evaluated(server.url, None).queries_sent
    with pytest.raises(HarnessError, match="would pass max_queries"):
        evaluated(server.url, max_queries=int(0.85 * needed))
    server.predict = rounding
    assert evaluated(server.url).success_rate == 0


@pytest.mark.integration
def test_a_run_without_a_fingerprint_is_checked_by_its_examples(server, blank):
    evaluated(server.url)
    client_of("mlruns").delete_tag(runs_of("mlruns")[0].info.run_id, FINGERPRINT_TAG)
    assert evaluated(server.url).success_rate == pytest.approx(OPEN) and len(runs_of("mlruns")) == 1
    server.predict = rounding
    with pytest.raises(HarnessError, match=r"a new model\.version"):
        evaluated(server.url)
    assert evaluated(server.url, model_settings={"version": "2"}).success_rate == 0


@pytest.mark.integration
def test_a_run_with_neither_a_fingerprint_nor_examples_is_computed_again(server, blank):
    server.predict = rounding
    assert evaluated(server.url).success_rate == 0
    client_of("mlruns").delete_tag(runs_of("mlruns")[0].info.run_id, FINGERPRINT_TAG)
    server.predict = plain
    assert [evaluated(server.url).success_rate for _ in range(2)] == pytest.approx([OPEN] * 2)
    assert len(runs_of("mlruns")) == 2


@pytest.mark.integration
def test_a_table_with_gaps_that_earlier_checks_stored_is_a_new_model(server, blank, monkeypatch):
    server.predict = lambda rows: plain(rows.fillna(0))
    gappy = ROWS.assign(other=ROWS["other"].mask(ROWS.index < 3))
    options = {"attack": "search:queries=5@0.04", "samples": 4, "repeats": 1, "store": "mlruns"}
    with monkeypatch.context() as patch:
        patch.setattr("harness.models.adapt.CHECKS_VERSION", 2)
        old = harness.evaluate(server.url, gappy, LABELS, **options)
    with pytest.raises(HarnessError, match="An earlier version"):
        harness.evaluate(old.name, gappy, LABELS, **options)
    assert harness.evaluate(server.url, gappy, LABELS, **options).name != old.name
    assert evaluated(server.url, samples=4).name == old.name


def test_the_fingerprint_of_a_model_holds_eight_rows(server, blank):
    evaluated(server.url)
    file = next(Path("mlruns").rglob("model/fingerprint.json.gz"))
    requests = [request for request, _ in json.loads(gzip.decompress(file.read_bytes()))["exchanges"]]
    assert sum(len(request["dataframe_split"]["data"]) for request in requests) == 8
