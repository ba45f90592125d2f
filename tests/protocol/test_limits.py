"""Requests beyond the stated limits are refused before anything is expanded, and stored runs never are."""

from pathlib import Path

import numpy as np
import pytest
import torch

import harness
from harness.cli.hydra.overrides import MAX_JOBS, parse_override
from harness.core.errors import HarnessError
from harness.protocol import order
from tests.planted import first, plant_attack, plant_model
from tests.support import run


@pytest.mark.parametrize(
    "sweep",
    [
        f"seed=range(0,{10**30})",
        f"seed=shuffle(range(0,{10**12}))",
        f"seed=sort(range({10**12},0,-1))",
        "train.lr=range(0,1,1e-15)",
        "train.lr=range(0.0,inf)",
        "seed=range(0,5000) protocol.seed=range(0,5000) train.epochs=range(1,5000)",
        "seed=range(0,3000) experiment=quick,fixed_budget",
    ],
)
def test_a_sweep_of_too_many_jobs_is_refused(sweep):
    run("evaluate", "-m", *sweep.split()).refused("limit of 10,000")


def test_a_range_of_just_the_limit_is_read():
    assert len(parse_override(f"seed=range({MAX_JOBS})", multirun=True).values) == MAX_JOBS


def test_too_many_tries_are_refused_before_a_model_is_trained(monkeypatch):
    run("evaluate", "-m", "protocol.repeats=1,1000000000").refused("protocol.repeats", "limit of 10,000")
    monkeypatch.setattr(order, "MAX_TRIES", 5000)
    run("evaluate", "protocol.samples=all", "protocol.repeats=6").refused("1,000 samples × 6 repeats")
    # More samples than the test split has stand for all of it.
    run("evaluate", "protocol.samples=1000000000", "protocol.repeats=5", "dry_run=true").ok()
    assert not Path("mlruns").exists()


def test_too_many_repeats_are_refused_in_python():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 2))
    with pytest.raises(HarnessError, match="limit of 10,000"):
        harness.evaluate(network, torch.rand(20, 1, 6, 6), np.arange(20) % 2, eps=0.1, repeats=10**9, min_accuracy=0)


def test_the_limits_bind_comparisons_but_not_what_is_stored(blank, monkeypatch):
    for name in "ab":
        plant_attack(blank, plant_model(blank, name), np.tile(first(10, 100), (5, 1)))
    run("aggregate", "protocol.repeats=8").ok()
    monkeypatch.setattr(order, "MAX_REPEATS", 3)
    for command in (["aggregate"], ["gate", "baseline=a", "candidate=b", "max_drop=0.1"], ["card", "name=a"]):
        run(*command, "protocol.repeats=1000000000").refused("protocol.repeats", "limit")
    for repeats in (None, 5):
        assert harness.compare(repeats=repeats).to_dict()["attacks"][0]["repeats"] == 5
    assert "the same samples, rates and R" in run("aggregate", "reproduce=last").ok().out
