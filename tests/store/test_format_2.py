"""What format 2 added, read from a store that was written in it: each attack's traits, and curves over training."""

import shutil

import pytest

from harness.protocol.traits import Smoothing
from harness.store import open_store
from harness.store.records.curves import CurvePoint, read_curve
from harness.store.records.evaluations import find_evaluations
from tests.support import ROOT, run


@pytest.fixture(autouse=True)
def unpacked(empty_working_directory):
    shutil.unpack_archive(ROOT / "tests/stores/format-2.tar.xz")


def test_each_attack_has_its_traits():
    methods = {found.attack.kind: found.attack.recorded_method for found in find_evaluations(open_store())}

    def where_set(trait):
        return {kind: getattr(method, trait) for kind, method in methods.items() if getattr(method, trait)}

    assert where_set("query_limit") == {"square": 50}
    assert where_set("corruption") == {"corruption": "fog"}
    assert where_set("stops_early") == {"boundary": True}
    assert where_set("source") == {"transfer": "trained"}
    assert where_set("naive") == {"pgd": True}
    smoothing = Smoothing(sigma=0.25, draws=100, selection_draws=100, alpha=0.001, clip=True)
    assert where_set("smoothing") == {"certify": smoothing}


def test_its_runs_are_reused():
    attacks = ("attack=fgsm@0.1,boundary@4,certify@0.25", "attack.steps=20", "attack.draws=100")
    protocol = ("protocol.samples=20", "protocol.repeats=2")
    ran = run("evaluate", "-m", "name=trained,mine", *attacks, *protocol).ok()
    assert "0 done, 6 reused" in ran.out


def test_its_curve_is_read():
    assert read_curve(open_store(), "training") == [
        CurvePoint(0, "pgd@0.1", "mnist_5k", {"robust_accuracy": 0.125}),
        CurvePoint(1, "pgd@0.1", "mnist_5k", {"robust_accuracy": 0.5}),
    ]
