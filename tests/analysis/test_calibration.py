"""The section on calibration."""

import numpy as np

from harness.store import open_store
from harness.store.evaluations import find_evaluations, load_outcomes
from tests.support import TORCH_0, aggregate, run

FEW = ("protocol.samples=40", "protocol.repeats=1")


def test_calibration_under_attack_uses_only_attacks_that_run_to_their_end(store):
    run("evaluate", "-m", f"name={TORCH_0}", "attack=pgd", "attack.stop_early=true,false", *FEW).ok()
    document = aggregate(f"models={TORCH_0}", "attacks=[boundary,pgd:stop_early=true,pgd:stop_early=false]")
    assert [row["condition"] for row in document["calibration"]] == ["clean", "pgd:stop_early=false@0.1"]
    stopped, ended = (
        load_outcomes(open_store(), [evaluation]).trials[0.1][0] for evaluation in find_evaluations(open_store())[-2:]
    )
    broken = np.isfinite(stopped["distance"])
    assert (stopped[["status", "queries"]] == ended[["status", "queries"]]).all()
    assert ended["confidence"][broken].mean() > stopped["confidence"][broken].mean() + 0.1
