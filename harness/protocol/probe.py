"""What is measured once per model, for its costs and for the masking checks."""

import time

import numpy as np
import torch

from harness.attacks.pgd import PGD
from harness.console import progress
from harness.data.dataset import Split
from harness.metrics.summary import summarise
from harness.models.classifier import Classifier
from harness.protocol.order import BLOCK_SIZE, Protocol, blocks, sample_order
from harness.protocol.run import clean_predictions, run_protocol
from harness.protocol.verify import seeded

# From about here on, the other classes' probabilities are zero in float32, and so is cross-entropy's gradient.
SATURATING_MARGIN = 87
UNBOUNDED_SAMPLES = 20
TIMINGS = 5


def probe(model: Classifier, split: Split) -> dict[str, float]:
    ids = np.arange(len(split))
    predicted = []
    with progress("Testing", len(split)) as bar:
        for block in blocks(len(split)):
            predicted.append(clean_predictions(model, split, ids[block]))
            bar.update(len(predicted[-1]))
    samples = np.concatenate(predicted)
    inputs = torch.from_numpy(split.inputs(sample_order(len(split), 0)[:BLOCK_SIZE])).to(model.device)
    seconds = []
    with seeded(0, model.device), model.cores_reserved():
        for _ in range(TIMINGS):
            start = time.perf_counter()
            top = model.logits(inputs).topk(2).values.cpu()
            seconds.append(time.perf_counter() - start)
    # With the whole range to move in, any sample can become an image of another class.
    protocol = Protocol(samples=UNBOUNDED_SAMPLES, repeats=1)
    unbounded = run_protocol(lambda: model, PGD(eot=2), split, protocol, [1.0], random=model.random, title="Probing")
    return {
        "test_accuracy": float(np.mean(samples["prediction"] == samples["label"])),
        "latency_ms": 1000 * min(seconds) / len(inputs),
        "saturated_share": float((top[:, 0] - top[:, 1] > SATURATING_MARGIN).float().mean()),
        "unbounded_survival": summarise(unbounded.outcomes, 1.0, UNBOUNDED_SAMPLES, 1).robust_accuracy,
    }
