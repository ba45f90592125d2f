"""Clean predictions along the order, as far as an evaluation needs them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.dataset import Split
from harness.core.outcomes import SAMPLE, Outcomes, Records, joined, sample_type
from harness.core.seeds import keyed_seeds
from harness.models.classifier import TILE, Classifier
from harness.models.seeding import seeded
from harness.protocol.domain import Domain
from harness.protocol.order import blocks, most_positions
from harness.protocol.verify import predict

VALUES_READ_AT_ONCE = 100 * 3 * 256 * 256


def clean_predictions(domain: Domain, model: Classifier, split: Split, sample_ids: NDArray[np.int64]) -> Records:
    """Return one record of the type `SAMPLE` for each id."""
    known, data = model.clean_predictions, split.key
    if not _is_kept_by_sample(model):
        key = (data, sample_ids.tobytes())
        if key not in known:
            known[key] = _predicted(domain, model, split, sample_ids)
        return known[key].copy()
    ids = sample_ids.tolist()
    if new := [sample_id for sample_id in ids if (data, sample_id) not in known]:
        _keep(model, data, _predicted(domain, model, split, np.array(new)))
    return np.array([known[data, sample_id] for sample_id in ids], sample_type(len(split.label_names)))


def keep_as_clean(
    domain: Domain, model: Classifier, split: Split, sample_ids: NDArray[np.int64], logits: Tensor
) -> None:
    """Take the model's logits for these samples, which its checks have computed, as their clean predictions."""
    if _is_kept_by_sample(model):
        batches = iter(logits.split(model.rows_per_call))
        _keep(model, split.key, _predicted(domain, replace(model, function=lambda _: next(batches)), split, sample_ids))


def _is_kept_by_sample(model: Classifier) -> bool:
    """Whole tiles on the CPU give a sample the same logits in any batch. A metered model is never asked twice."""
    return model.metered or (model.padded and model.device.type == "cpu" and not model.random)


def _keep(model: Classifier, data: str, samples: Records) -> None:
    model.clean_predictions |= {(data, int(sample["id"])): sample for sample in samples}


def _predicted(domain: Domain, model: Classifier, split: Split, sample_ids: NDArray[np.int64]) -> Records:
    samples = np.zeros(len(sample_ids), sample_type(len(split.label_names)))
    samples["id"] = sample_ids
    samples["label"] = split.labels[sample_ids]
    # A block of large samples is read in parts, unless the model's random draws would change with that.
    rows = len(samples)
    if not model.random:
        rows = max(TILE, VALUES_READ_AT_ONCE // domain.batch(split, sample_ids[:1], model.device).numel())
    seed = int(keyed_seeds("clean", sample_ids[0])[0])
    with model.cores_reserved(), seeded(seed, model.device):
        for start in range(0, len(samples), rows):
            part = samples[start : start + rows]
            inputs = domain.batch(split, part["id"], model.device)
            truth = np.full(len(part), split.evasion.label) if split.evasion else split.truth(part["id"])
            predictions, log_odds, leads, given = predict(model, inputs, torch.from_numpy(truth).to(model.device))
            if split.label_sets and given is not None:
                part["truth"], part["given"] = split.label_sets.members[part["id"]], given.numpy()
            part["prediction"] = predictions.cpu().numpy()
            part["confidence"] = log_odds.sigmoid().numpy()
            part["log_odds"] = log_odds.numpy()
            part["lead"] = leads.numpy()
    return samples


def whole_blocks(
    domain: Domain,
    model: Callable[[], Classifier],
    split: Split,
    order: NDArray[np.int64],
    known: Outcomes,
    least: int,
    least_correct: int,
) -> Records:
    """Return the clean predictions on the fewest first blocks that hold enough samples, and enough correct ones."""
    samples = np.zeros(0, SAMPLE)
    for block in blocks(len(order)):
        is_stored = block.stop <= len(known)
        new = known.samples[block] if is_stored else clean_predictions(domain, model(), split, order[block])
        samples = joined(samples, new)
        correct = (samples["prediction"] == samples["label"]).sum()
        if len(samples) >= least and correct >= least_correct:
            break
    return samples


def fewest_samples(
    domain: Domain,
    model: Callable[[], Classifier],
    split: Split,
    order: NDArray[np.int64],
    known: Outcomes,
    least: int,
    least_correct: int,
) -> Records:
    """Do as `whole_blocks` does, but ask a metered model about no sample more than is needed."""
    most = max(least, most_positions(least_correct, len(order)))
    samples = np.zeros(0, SAMPLE)
    while True:
        correct = (samples["prediction"] == samples["label"]).sum()
        stop = min(most, len(order), max(least, len(samples) + least_correct - correct))
        if stop <= len(samples):
            return samples
        samples = joined(samples, known.samples[len(samples) : stop])
        if len(samples) < stop:
            samples = joined(samples, clean_predictions(domain, model(), split, order[len(samples) : stop]))
