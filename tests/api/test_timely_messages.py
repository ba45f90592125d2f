"""Refusals come before the work, and warnings come with the figure that they are about."""

import logging

import numpy as np
import pytest
import torch

import harness
from harness.store.records.evaluations import find_evaluations
from tests.by_hand import EPS, IMAGES, LABELS, mlp
from tests.support import run


def test_filling_attacks_no_model_if_it_must_refuse_another(blank):
    np.savez("test.npz", x=IMAGES, y=LABELS)
    torch.jit.trace(mlp(0), IMAGES[:2]).save("old.pt")
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(mlp(0), (IMAGES[:2],), "new.onnx", dynamo=False, **axes)
    words = ("baseline=old.pt", "candidate=new.onnx", "dataset.path=test.npz", f"attacks=fgsm@{EPS}", "max_drop=0.1")
    ran = run("gate", *words)
    assert ran.code == 2 and "needs gradients" in ran.err and not find_evaluations(blank)


@pytest.mark.parametrize("function", ["evaluate", "sweep"])
def test_a_masking_warning_is_logged(caplog, function):
    def overshoots(model, inputs, labels, eps):
        return (inputs + 2 * eps).clamp(0, 1)

    with caplog.at_level(logging.WARNING, "harness"):
        if function == "evaluate":
            harness.evaluate(mlp(), IMAGES, LABELS, attack=overshoots, eps=EPS, repeats=1)
        else:
            harness.sweep([mlp()], IMAGES, LABELS, attacks=[overshoots], eps=EPS, repeats=1)
    assert caplog.text.count("may overstate the robustness") == 1
