"""What is sent to a server, by the server's own count."""

import re
import time
from email.utils import formatdate
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.core.errors import HarnessError
from harness.core.serving import Served
from harness.models.served.client import Client
from harness.models.served.traffic import Traffic
from harness.runner.query_limits import MOST_FOR_CHECKS
from tests.models.served.servers import Server
from tests.processes import free_port
from tests.support import matrix, run, runs_of

SMALL = ("protocol.samples=10", "protocol.repeats=1", "attack=square@0.05", "attack.queries=10")
BLANK = {"inputs": np.zeros((1, 784)).tolist()}


def evaluated(model, attack="square:queries=10@0.05", samples=10, **options):
    return harness.evaluate(model, "mnist_5k", attack=attack, samples=samples, repeats=1, **options)


def client_of(server, **settings):
    return Client(Served(url=server.url, **settings), Traffic(), None)


def stated(pattern, text):
    return int(re.search(pattern, text)[1].replace(",", ""))


@pytest.mark.parametrize(
    "attack",
    matrix(
        ["square:queries=30@0.1", "hop_skip_jump:queries=70@2", "boundary:steps=10@3"], quick=["square:queries=30@0.1"]
    ),
)
def test_a_served_model_has_the_outcomes_of_the_same_model_in_python(server, scores, attack):
    served = evaluated(server.url, attack).outcomes
    local = evaluated(scores, attack).outcomes[: len(served)]
    for column in ("sample", "status", "queries"):
        assert served[column].tolist() == local[column].tolist()
    np.testing.assert_allclose(served["distance"], local["distance"], rtol=1e-4)


def test_a_run_keeps_to_its_budget_and_batch_size_and_says_what_it_sent(server, blank):
    words = (f"model.url={server.url}", "batch_size=7", "protocol.samples=20", "protocol.repeats=1")
    ran = run("evaluate", *words, "attack=square@0.0001", "attack.queries=100").ok()
    assert "success 0.0%" in ran.out
    assert 2000 < server.queries <= 2200
    assert stated(r"sent in all: ([\d,]+)", ran.out) == server.queries
    assert 2000 < runs_of("mlruns")[0].data.metrics["queries_sent"] < server.queries
    assert max(map(len, server.batches)) == 7
    assert all(np.any(sample) for batch in server.batches for sample in batch)

    del server.batches[:]
    run("evaluate", f"name={runs_of('mlruns')[0].data.tags['model_name']}", *SMALL).ok()
    assert max(map(len, server.batches)) == 7


ATTACKS = [
    "attack=square@0.01 attack.queries=20 attack.norm=l1",
    "attack=spsa@0.001 attack.queries=20 attack.directions=4",
    "attack=hop_skip_jump@0.1 attack.queries=15 attack.targeted=true",
    "attack=boundary@0.1 attack.steps=10",
    "attack=single_pixel attack.positions=10",
    "attack=cascade@0.001 attack.stages=[square:queries=5,spsa:queries=9:directions=4]",
    "attack=corruption attack.name=contrast",
    "attack=certify attack.draws=10 attack.selection_draws=5",
]


@pytest.mark.parametrize(
    "attack",
    matrix(ATTACKS, quick=ATTACKS[:2]),
)
def test_a_dry_run_sends_nothing_and_no_run_sends_more_than_it_states(server, blank, attack):
    words = ("evaluate", f"model.url={server.url}", "protocol.samples=6", "protocol.repeats=2", *attack.split())
    most = stated(r"at most ([\d,]+) queries", run(*words, "dry_run=true").ok().out)
    assert not server.batches
    run(*words).ok()
    assert server.queries <= most


def test_the_checks_stay_within_their_allowance_in_the_dearest_case(digits, regression):
    """The last layout that is tried, one output that may be no logit, and a defence."""

    def is_zero(flat):
        logits = regression.decision_function(np.reshape(flat, (-1, 3, 784))[:, 0])
        return logits[:, 0] - logits[:, 1:].max(1)

    keep = np.r_[np.flatnonzero(digits.test.labels == 0)[:50], np.flatnonzero(digits.test.labels != 0)[:50]]
    x, y = digits.test.inputs(keep), digits.test.labels[keep] == 0
    with Server(is_zero) as server:
        server.fault = lambda number: None if np.shape(server.batches[-1])[1:] == (2352,) else (400, "wrong shape")
        result = harness.evaluate(
            server.url, x, y.astype(int), attack="square:queries=2@0.001", samples=1, repeats=1, defence="bit_depth"
        )
    # The attack takes three queries. The run's fingerprint holds those inputs, each of which is sent twice more.
    assert result.queries_sent == server.queries <= MOST_FOR_CHECKS + len(result.outcomes) + 3 * 3


@pytest.mark.integration
def test_more_samples_cost_only_their_own_queries(server, blank):
    attack = "square:queries=50@0.0001"
    evaluated(server.url, attack, samples=10, store="mlruns")
    more = evaluated(server.url, attack, samples=12, store="mlruns")
    assert (more.outcomes["status"] == "held").sum() == 12
    assert more.queries_sent < 2 * 50 + MOST_FOR_CHECKS


@pytest.mark.parametrize("limit", [3, 150, 200])
def test_max_queries_is_a_hard_stop(server, limit):
    with pytest.raises(HarnessError, match=f"would pass max_queries={limit}"):
        evaluated(server.url, max_queries=limit)
    assert limit - 32 < server.queries <= limit


def test_max_queries_holds_for_a_whole_sweep_with_its_retries(server, blank):
    server.fault = lambda number: (429,) if number == 30 else None
    ran = run("evaluate", "-m", f"model.url={server.url}", *SMALL, "protocol.seed=0,1,2,3", "max_queries=300")
    assert ran.code == 2 and "1 done" in ran.out and "3 failed" in ran.out
    assert server.queries <= 300


@pytest.mark.parametrize("words", [[], ["-m", *SMALL[:3], "attack.queries=6000", "protocol.seed=0,1"]])
def test_a_command_that_could_pass_the_default_limit_is_refused_before_any_query(server, blank, words):
    words = ("evaluate", f"model.url={server.url}", *words)
    most = stated(r"add max_queries=(\d+)", run(*words).refused("default limit is 100,000").err)
    assert f"at most {most:,} queries" in run(*words, "dry_run=true").ok().out
    assert not server.batches


def test_an_attack_without_a_limit_of_its_own_needs_max_queries(server):
    class Brighten(harness.Attack):
        norm = "linf"
        access = "scores"

        def run(self, model, inputs, labels, eps):
            return (inputs + eps).clamp(0, 1)

    attack = Brighten()
    with pytest.raises(HarnessError, match="Set max_queries"):
        evaluated(server.url, attack, eps=0.1)
    assert not server.batches
    assert evaluated(server.url, attack, eps=0.1, max_queries=300).success_rate is not None


@pytest.mark.integration
def test_the_count_of_a_resumed_run_covers_all_its_commands(server, blank):
    options = {"attack": "square:queries=10@0.0001", "samples": 40, "store": "mlruns"}
    # The first stops within its first group, and the second within its next.
    for limit in (200, 450):
        with pytest.raises(HarnessError, match="would pass max_queries"):
            evaluated(server.url, max_queries=limit, **options)
    assert evaluated(server.url, **options).queries_sent == server.queries
    assert server.queries - MOST_FOR_CHECKS < runs_of("mlruns")[0].data.metrics["queries_sent"] < server.queries


def test_requests_keep_to_the_rate_limit(server):
    client = client_of(server, requests_per_second=20)
    started = time.monotonic()
    for _ in range(5):
        client.post(server.url, BLANK, 1)
    assert server.times[-1] - started >= 4 / 20


@pytest.mark.parametrize("retry_after", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_honoured_as_seconds_and_as_a_date(server, retry_after):
    server.fault = lambda number: (429, "slow down", {"Retry-After": retry_after()}) if number == 1 else None
    assert "predictions" in client_of(server).post(server.url, BLANK, 1)
    assert server.times[1] - server.times[0] >= 1


@pytest.mark.integration
def test_waits_grow_through_an_outage_and_the_outcomes_stay_the_same(server):
    expected = evaluated(server.url).outcomes
    start = len(server.batches)
    faults = {start + 30: (503,), start + 31: (None,), start + 32: (500, "restarting")}
    server.fault = faults.get
    assert evaluated(server.url).outcomes.equals(expected)
    assert (np.diff(server.times[start + 29 : start + 33]) >= [0.25, 0.5, 1]).all()


@pytest.mark.integration
def test_the_same_command_resumes_after_an_outage_that_outlasts_its_patience(server, blank):
    words = ("evaluate", f"model.url={server.url}", "model.patience=0", "protocol.samples=60", *SMALL[1:3])
    words += ("attack.queries=20",)
    whole = run(*words, "store=other").ok()
    needed = server.queries
    server.fault = lambda number: (503,) if server.queries > 1.8 * needed else None
    assert "The same command goes on from here" in run(*words).refused("status 503", "model.patience=0").err
    server.fault, before = lambda number: None, server.queries
    assert run(*words).ok().out.splitlines()[0] == whole.out.splitlines()[0]
    assert server.queries - before < 0.7 * needed


def test_a_token_goes_to_its_url_alone_and_is_kept_nowhere(server, scores, blank, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "sesame-123\n")
    words = ("evaluate", f"model.url={server.url}", "model.token_env=MY_TOKEN", *SMALL)
    with Server(scores) as other:
        monkeypatch.setenv("HTTP_PROXY", other.root)
        monkeypatch.setenv("NO_PROXY", "")
        outputs = [run(*words).ok()]
        assert set(server.tokens) == {"Bearer sesame-123"}
        server.fault = lambda number: (307, "", {"Location": other.url})
        outputs.append(run(*words).refused("redirects to"))
        assert not other.batches
    server.fault = lambda number: (401, "Bearer sesame-123 has expired")
    outputs.append(run(*words).refused("401", "has expired"))
    assert not any("sesame" in ran.out + ran.err for ran in outputs)
    assert not any(b"sesame" in file.read_bytes() for file in Path().rglob("*") if file.is_file())


def test_a_url_that_someone_else_stored_gets_no_request_without_trust(server, blank, monkeypatch, tmp_path):
    run("train", f"model.url={server.url}", "name=theirs").ok()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    before = server.queries
    run("evaluate", "name=theirs", *SMALL).refused(server.url, "trust=true")
    assert server.queries == before
    run("evaluate", "name=theirs", *SMALL, "trust=true").ok()


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["model=http"], "Add model.url"),
        (["model.url=localhost:5000"], "no address"),
        (["model.url='http://me:sesame@127.0.0.1:1/invocations'"], "model.token_env"),
        (["model.url='http://127.0.0.1:1/score?key=sesame'"], "model.token_env"),
        (["model.url={url}", "model.token_env=sesame-123"], "not the name of a variable"),
        (["model.url={url}", "model.token_env=sesame123"], "empty or not set"),
        (["model.url={url}", "model.protocol=grpc"], "it should be 'mlflow' or 'kserve' or 'chat'"),
        (["model.url={url}", "model.protocol=kserve"], "names no model"),
        (["model.url={url}", "hydra/launcher=joblib", "-m"], "Leave the launcher out"),
        (["model=lenet1", "max_queries=100"], "there is none"),
    ],
)
def test_mistakes_are_named_before_any_query_and_repeat_no_secret(server, blank, words, advice):
    ran = run("evaluate", *(word.format(url=server.url) for word in words), *SMALL).refused(advice)
    assert "sesame" not in ran.err and not server.batches


def test_the_default_attack_is_one_that_can_work(server, blank):
    assert "strongest@0.1: would" in run("evaluate", f"model.url={server.url}", "dry_run=true").ok().out
    assert evaluated(server.url, None, eps=0.5, samples=2).attack == "strongest@0.5"


def test_an_attack_that_needs_gradients_costs_no_query(server, blank):
    run("evaluate", f"model.url={server.url}", "attack=pgd").refused("Use strongest")
    assert not server.batches


def test_a_server_that_is_not_there_is_named_at_once():
    with pytest.raises(HarnessError, match=r"cannot be reached\. Check model\.url"):
        evaluated(f"http://127.0.0.1:{free_port()}")


def test_a_batch_above_the_cap_of_the_server_names_batch_size(server):
    server.fault = lambda number: (413, "too large") if len(server.batches[-1]) > 4 else None
    with pytest.raises(HarnessError, match=r"held 8 samples\. Set batch_size"):
        evaluated(server.url)
    assert evaluated(server.url, batch_size=4).success_rate is not None
