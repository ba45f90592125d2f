"""Certified accuracy against the radius, from randomised smoothing."""

import numpy as np
from scipy.special import ndtri

from harness.analysis.evidence import Evidence
from harness.analysis.ranking import Row
from harness.core.outcomes import RUN_TO_THE_END, Records
from harness.core.roles import Role
from harness.protocol.order import sample_limit
from harness.stats.answers import abstentions, certified_at
from harness.stats.figures import mean_bounds, mean_figure
from harness.store.evaluations import Evaluation

# In multiples of sigma. A hundred thousand draws reach 3.8.
RADII = np.arange(0, 4.01, 0.25)


class Certificates:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        # Per model and settings: the model's index, its latest run, and the trials.
        self.found: list[tuple[int, Evaluation, Records]] = []
        for index, model in enumerate(evidence.models):
            for runs in evidence.alike(model, Role.CERTIFICATE).values():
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
            clean = self._evidence.clean[index]
            certified = [mean_figure("rate", certified_at(trials, clean, radius)) for radius in radii]
            abstained = mean_bounds(abstentions(trials, clean))
            mean_radius = float(trials["distance"].mean())
            # Where NaN draws left the certificate open, it might have reached as far as any can.
            at_reach = certified_at(trials, clean, np.inf)
            largest = np.where(at_reach.high > at_reach.low, max(reach, 0), trials["distance"])
            rows.append(
                {
                    "model": self._evidence.models[index].name,
                    **{key: settings[key] for key in ("sigma", "draws", "selection_draws", "alpha", "clip")},
                    "samples": len(trials),
                    "abstention_rate": abstained[1],
                    "abstention_rate_bounds": list(abstained),
                    "mean_radius": mean_radius,
                    "mean_radius_bounds": [mean_radius, float(largest.mean())],
                    "largest_radius": max(reach, 0),
                    "radii": radii,
                    "certified_accuracy": [figure["rate"] for figure in certified],
                    "certified_accuracy_bounds": [figure["rate_bounds"] for figure in certified],
                    "certified_accuracy_intervals": [figure["rate_interval"] for figure in certified],
                }
            )
        return rows
