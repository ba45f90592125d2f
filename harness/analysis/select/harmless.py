"""The harmless samples in runs with `evade`. A run that was asked for more samples holds more of them."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from harness.analysis.select.catalogue import Catalogue
from harness.core.outcomes import Records
from harness.core.specs import SampleCount
from harness.store.records.evaluations import Evaluation


def as_number(samples: SampleCount) -> float:
    return math.inf if samples == "all" else samples


def shared_harmless(catalogue: Catalogue, runs_by_model: Sequence[Sequence[Evaluation]]) -> Records:
    """Pair the models by the samples' ids, since a model lacks those that chose its threshold."""
    stored = [catalogue.outcomes([_largest(runs)]).harmless for runs in runs_by_model]
    shared = reduce(np.intersect1d, (samples["id"] for samples in stored))
    return np.array([samples[np.isin(samples["id"], shared)] for samples in stored])


def lacks_harmless(catalogue: Catalogue, runs: Sequence[Evaluation], asked: SampleCount) -> bool:
    """Whether a run for so many samples would measure more harmless ones than one model's runs have."""
    run = _largest(runs)
    if not run.evaded or as_number(run.protocol.samples) >= as_number(asked):
        return False
    return len(catalogue.outcomes([run]).harmless) < run.evaded.harmless


def _largest(runs: Sequence[Evaluation]) -> Evaluation:
    return max(runs, key=lambda run: (not run.lenders, as_number(run.protocol.samples)))
