"""Certified accuracy against the radius, from randomised smoothing."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from harness.comparison.evidence import Evidence
from harness.comparison.ranking import Row
from harness.metrics.intervals import estimate
from harness.protocol.order import sample_limit
from harness.protocol.outcomes import NO_PREDICTION, RUN_TO_THE_END, Records, Status
from harness.store.evaluations import Evaluation

# In multiples of sigma. A hundred thousand draws reach 3.8.
RADII = np.arange(0, 4.01, 0.25)


class Certificates:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        # Per model and settings: the model's index, its latest run, and the trials.
        self.found: list[tuple[int, Evaluation, Records]] = []
        for index, model in enumerate(evidence.models):
            for runs in evidence.alike(model, "certificate").values():
                samples = max(sample_limit(run.protocol.samples, run.test_size) for run in runs)
                trials = evidence.catalogue.outcomes(runs).predictions(
                    RUN_TO_THE_END, min(samples, evidence.samples_wanted)
                )
                self.found.append((index, runs[-1], trials))

    def rows(self) -> list[Row]:
        rows = []
        for index, run, trials in self.found:
            settings = run.attack.settings
            # What a unanimous vote certifies.
            reach = float(settings["sigma"] * ndtri(settings["alpha"] ** (1 / settings["draws"])))
            radii = [radius for radius in (settings["sigma"] * RADII).tolist() if radius <= max(reach, 0)]
            estimates = [estimate(certified_at(trials, radius)) for radius in radii]
            rows.append(
                {
                    "model": self._evidence.models[index].name,
                    **{key: settings[key] for key in ("sigma", "draws", "selection_draws", "alpha", "clip")},
                    "samples": len(trials),
                    "abstention_rate": float((trials["prediction"] == NO_PREDICTION).mean()),
                    "mean_radius": float(trials["distance"].mean()),
                    "largest_radius": max(reach, 0),
                    "radii": radii,
                    "certified_accuracy": [rate for rate, _ in estimates],
                    "certified_accuracy_intervals": [interval for _, interval in estimates],
                }
            )
        return rows


def certified_at(trials: Records, radius: float) -> NDArray[np.bool_]:
    return (trials["status"] == Status.HELD) & (trials["distance"] >= radius)
