"""The section on calibration."""

import numpy as np

from harness.store.records.evaluations import find_evaluations, load_outcomes
from tests.analysis.helpers import report_of
from tests.by_hand import evaluate, mlp


def test_calibration_under_attack_uses_only_attacks_that_run_to_their_end(memory):
    attacks = ["boundary:steps=10@1", "pgd:stop_early=true@0.15", "pgd:stop_early=false@0.15"]
    for attack in attacks:
        evaluate(mlp(), attack=attack, eps=None, samples=40, store=memory)
    conditions = [row["condition"] for row in report_of(memory, attacks=attacks)["calibration"]]
    assert conditions == ["clean", "pgd:stop_early=false@0.15"]
    stopped, ended = (load_outcomes(memory, [run]).trials[0.15][0] for run in find_evaluations(memory)[-2:])
    broken = np.isfinite(stopped["distance"])
    assert (stopped[["status", "queries"]] == ended[["status", "queries"]]).all()
    assert ended["confidence"][broken].mean() > stopped["confidence"][broken].mean() + 0.1
