"""The section on other datasets, and on data that is out of distribution."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from harness.protocol.order import sample_order
from harness.store import open_store
from harness.store.evaluations import find_evaluations, load_outcomes
from tests.domains.image.test_corruptions import predictions
from tests.support import TORCH_0, aggregate, run


def test_shift_and_data_that_is_out_of_distribution(store, digits):
    thin = np.minimum(digits.test.pixels, np.roll(digits.test.pixels, 1, 3))
    noise = np.random.default_rng(0).integers(0, 256, (60, 28, 28), np.uint8)
    np.savez("thin.npz", x=thin, y=digits.test.labels)
    np.savez("noise.npz", x=noise, y=np.arange(60) % 30)
    run("evaluate", f"name={TORCH_0}", "attack=clean", "dataset.path=thin.npz", "protocol.samples=200").ok()
    run("evaluate", f"name={TORCH_0}", "attack=clean", "dataset.path=noise.npz").refused("out of range")
    run("evaluate", f"name={TORCH_0}", "attack=ood", "dataset.path=noise.npz").ok()
    document = aggregate(f"models={TORCH_0}")
    (shift,), (detection,), ids = document["shift"], document["detection"], sample_order(1000, 0)[:200]
    accuracy = (predictions(TORCH_0, thin[ids].astype(np.float32) / 255) == digits.test.labels[ids]).mean()
    assert (document["dataset"], shift["accuracy"]) == ("mnist_5k", accuracy)
    assert shift["gap"] == pytest.approx(document["models"][0]["clean_accuracy"] - accuracy)
    home, unfamiliar = (
        load_outcomes(open_store(), [find_evaluations(open_store())[index]]).samples for index in (0, -1)
    )
    scores = [*home["confidence"][:40], *unfamiliar["confidence"]]
    assert detection["auroc"] == pytest.approx(roc_auc_score([1] * 40 + [0] * 60, scores))
    np.savez("large.npz", x=np.full((9, 32, 32), 200, np.uint8), y=np.arange(9))
    run("evaluate", f"name={TORCH_0}", "attack=ood", "dataset.path=large.npz").refused("1×28×28", "1×32×32")
