"""The section on other datasets, and on data that is out of distribution."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import harness
from harness.protocol.order import sample_order
from tests.analysis.helpers import report_of
from tests.by_hand import IMAGES, LABELS, mlp
from tests.support import run


def test_shift_and_data_that_is_out_of_distribution(blank):
    net, ids = mlp(), sample_order(100, 0)[:60]
    thin = torch.minimum(IMAGES, IMAGES.roll(1, 3))
    noise = torch.rand(60, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    torch.export.save(torch.export.export(net, (IMAGES[:4],)), "net.pt2")
    harness.evaluate("net.pt2", IMAGES, LABELS, attack="fgsm@0.08", name="net", store=blank)
    home = report_of(blank)["dataset"]

    def evaluate(attack, images, labels, *words):
        np.savez(f"{attack}{images.shape[-1]}.npz", x=images, y=labels)
        return run("evaluate", "name=net", f"attack={attack}", f"dataset.path={attack}{images.shape[-1]}.npz", *words)

    evaluate("clean", thin, LABELS, "protocol.samples=60").ok()
    evaluate("clean", noise, np.arange(60) % 30).refused("out of range")
    evaluate("ood", noise, np.arange(60) % 30).ok()
    report = report_of(blank)
    (shift,), (detection,) = report["shift"], report["detection"]
    accuracy = (net(thin[ids]).argmax(1) == LABELS[ids]).double().mean().item()
    assert (report["dataset"], shift["accuracy"]) == (home, accuracy)
    assert shift["gap"] == pytest.approx(report["models"][0]["clean_accuracy"] - accuracy)
    scores = net(torch.cat([IMAGES, noise])).double().softmax(1).amax(1).detach()
    assert detection["auroc"] == pytest.approx(roc_auc_score([1] * 100 + [0] * 60, scores))
    evaluate("ood", torch.ones(9, 1, 12, 12) / 2, np.arange(9)).refused("1×8×8", "1×12×12")
