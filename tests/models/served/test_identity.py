"""Other weights behind one URL."""

import re

import numpy as np
import pytest

from harness.runner.models.served import FINGERPRINT_TAG
from harness.store import open_store
from tests.models.served.servers import Server
from tests.models.served.test_limits import SMALL
from tests.support import aggregate, matrix, run, runs_of

ON_LABELS = (*SMALL[:2], "attack=boundary@3", "attack.steps=2")


def is_computed_anew(words):
    """Whether the command stores an evaluation under a key that the store did not have."""

    def keys():
        return {stored.data.tags["harness.units_key"] for stored in runs_of("mlruns")}

    before = keys()
    run(*words).ok()
    return keys() > before


@pytest.fixture
def retrained(scores):
    """It gives the same labels, and scores that differ by a thousandth."""
    return lambda images: scores(np.array(images) * 1.001)


def test_results_are_reused_for_the_same_weights_alone(server, scores, retrained, blank):
    words = ("evaluate", f"model.url={server.url}", *SMALL)
    name = run(*words).ok().out.split()[0]
    before = server.queries
    # Another replica rounds differently.
    server.predict = lambda images: scores(images).astype(np.float32)
    assert "(reused)" in run(*words, "batch_size=1").ok().out
    assert server.queries - before == 16 + int(runs_of("mlruns")[0].data.tags[FINGERPRINT_TAG])

    server.predict = retrained
    run("evaluate", f"name={name}", *SMALL).refused("no longer answers as")
    assert is_computed_anew(words)
    assert len(aggregate()["models"]) == 2
    server.predict = scores
    assert run(*words).ok().out.startswith(name)


COARSE = [
    lambda scores: scores.argmax(1),
    lambda scores: scores.round(2).astype(np.float32),
    lambda scores: scores * np.random.default_rng().uniform(0.99, 1, scores.shape),
]


@pytest.mark.parametrize(
    "coarse",
    matrix(COARSE, quick=COARSE[:1]),
)
def test_answers_that_could_hide_other_weights_are_reused_only_under_a_version(server, scores, blank, coarse):
    server.predict = lambda images: coarse(scores(images))
    words = ("evaluate", f"model.url={server.url}", *ON_LABELS)
    first = run(*words).ok()
    version = re.search(r"model\.version=\S+", first.err)[0]
    by_name = ("evaluate", f"name={first.out.split()[0]}", *ON_LABELS, "protocol.seed=1")
    assert is_computed_anew(words)
    run(*by_name).refused(version)
    assert "(reused)" in run(*words, version).ok().out
    run(*by_name).ok()


@pytest.mark.integration
def test_a_version_that_was_not_changed_with_the_weights_inherits_nothing(server, retrained, blank):
    words = ("evaluate", f"model.url={server.url}", "model.version=1", *SMALL)
    run(*words, "name=live").ok()
    server.predict = retrained
    run(*words, "name=live").refused("other answers from its URL")
    assert is_computed_anew(words)


def test_an_evaluation_during_which_the_weights_change_leaves_nothing(server, scores, retrained, blank):
    words = ("evaluate", f"model.url={server.url}", *SMALL)
    server.predict = lambda images: (scores if len(server.batches) < 31 else retrained)(images)
    run(*words).refused("changed during this evaluation")
    assert not runs_of("mlruns") and not list(open_store("mlruns").unfinished.glob("*.npz"))
    server.predict = scores
    assert is_computed_anew(words)


@pytest.mark.integration
def test_the_gate_takes_urls(server, scores, blank):
    with Server(lambda images: scores(images).argmax(1)) as on_labels:
        models = (f"baseline={server.url}", f"candidate={on_labels.url}", "dataset=mnist_5k")
        ran = run(
            "gate", *models, "attacks=single_pixel:positions=2", "max_drop=0.3", *SMALL[1:2], "protocol.samples=30"
        )
    assert ran.code == 0, ran.err
