"""Certified accuracy against the radius, from randomised smoothing."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from harness.analysis.display import CardPart, Chart, Panel, RateLine, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Bounded, Interval, bounded_mean, mean_estimate
from harness.analysis.evidence import Evidence
from harness.analysis.next_attack import untested
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.sections.worst_case import ACCURACY_LOST_LIMIT
from harness.analysis.wording import percent, rounded_in_words, value_text
from harness.attacks.follow_ups import Purpose
from harness.core.outcomes import RUN_TO_THE_END, Records
from harness.core.roles import Role
from harness.protocol.order import sample_limit
from harness.stats.answers import abstentions, certified_at
from harness.stats.figures import Bounds
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel

# In multiples of sigma. A hundred thousand draws reach 3.8.
RADII = np.arange(0, 4.01, 0.25)
# The table shows every second radius.
RADIUS_STRIDE = 2


@dataclass(frozen=True)
class CertificateRow:
    model: str
    sigma: float
    draws: int
    selection_draws: int
    alpha: float
    clip: bool
    samples: int
    abstention_rate: Bounded
    mean_radius: Bounded
    # What a unanimous vote certifies.
    largest_radius: float
    # The three lists that follow hold one figure for each of these.
    radii: list[float]
    certified_accuracy: list[float]
    certified_accuracy_bounds: list[Bounds]
    certified_accuracy_intervals: list[Interval]


@dataclass(frozen=True)
class CertificateSection(Section):
    certificates: list[CertificateRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        evidence = inputs.evidence
        rows = []
        for model, clean in zip(evidence.models, evidence.clean, strict=True):
            rows += [_row(model.name, run, trials, clean) for run, trials in stored_certificates(evidence, model)]
        return cls(rows)

    def tables(self, document: StoredDocument) -> list[Table]:
        rows = []
        for row in self.certificates:
            smoothing = f"sigma {row.sigma:g}, {row.draws:,} draws, alpha {row.alpha:g}"
            if not row.clip:
                smoothing += ", unclipped"
            head = [row.model, smoothing, str(row.samples), value_text(row.abstention_rate)]
            for index in range(0, len(row.radii), RADIUS_STRIDE):
                accuracy = percent(row.certified_accuracy_bounds[index], row.certified_accuracy_intervals[index])
                rows.append([*head, f"{row.radii[index]:.3g}", accuracy])
                head = [""] * len(head)
        header = ["model", "smoothing", "samples", "abstains", "L2 radius", "certified accuracy"]
        caption = (
            "In %. A certificate holds for the smoothed classifier, which votes over noisy copies, "
            "not for the model alone."
        )
        return [Table("Certificates", header, rows, caption, text_columns=2, model_column=0)]

    def chart(self, document: StoredDocument) -> Chart:
        by_sigma: dict[float, list[RateLine]] = {}
        for row in self.certificates:
            line = RateLine(row.model, row.radii, row.certified_accuracy_bounds, row.certified_accuracy_intervals)
            by_sigma.setdefault(row.sigma, []).append(line)
        panels = [Panel(f"sigma {sigma:g}", "radius (L2)", by_sigma[sigma]) for sigma in sorted(by_sigma)]
        caption = (
            "The share of samples that the smoothed classifier gets right with at least that radius. "
            "Bands are 95% intervals."
        )
        return Chart("Certified accuracy", caption, "certified accuracy", panels)

    def card_part(self, document: StoredDocument) -> CardPart:
        (model,) = document.models
        safeguards = [
            f"Smoothing at sigma {row.sigma:g} leaves {rounded_in_words(row.certified_accuracy_bounds[0])} "
            "accuracy. Train with that noise before deploying the smoothed classifier."
            for row in self.certificates
            if row.certified_accuracy_intervals[0][1] < model.clean_accuracy.value - ACCURACY_LOST_LIMIT
        ]
        not_tested = [] if self.certificates else untested(document.domain, Purpose.CERTIFICATE, "Certification")
        return CardPart(
            "Certificate", self.tables(document), self.chart(document), safeguards=safeguards, not_tested=not_tested
        )


def stored_certificates(evidence: Evidence, model: StoredModel) -> list[tuple[Evaluation, Records]]:
    """For each set of settings, the model's latest run and the trials of all its runs."""
    found = []
    for runs in evidence.runs_by_attack(model, Role.CERTIFICATE).values():
        samples = max(sample_limit(run.protocol.samples, run.test_size) for run in runs)
        trials = evidence.catalogue.outcomes(runs).predictions(RUN_TO_THE_END, min(samples, evidence.samples_wanted))
        found.append((runs[-1], trials))
    return found


def _row(model: str, run: Evaluation, trials: Records, clean: Records) -> CertificateRow:
    smoothing = run.attack.method.smoothing
    assert smoothing is not None
    largest_radius = max(float(smoothing.sigma * ndtri(smoothing.alpha ** (1 / smoothing.draws))), 0)
    radii = [radius for radius in (smoothing.sigma * RADII).tolist() if radius <= largest_radius]
    certified = [mean_estimate(certified_at(trials, clean, radius)) for radius in radii]
    mean_radius = float(trials["distance"].mean())
    # Where NaN draws left a certificate open, it might have reached as far as any can.
    unlimited = certified_at(trials, clean, np.inf)
    radii_at_best = np.where(unlimited.high > unlimited.low, largest_radius, trials["distance"])
    return CertificateRow(
        model=model,
        sigma=smoothing.sigma,
        draws=smoothing.draws,
        selection_draws=smoothing.selection_draws,
        alpha=smoothing.alpha,
        clip=smoothing.clip,
        samples=len(trials),
        abstention_rate=bounded_mean(abstentions(trials, clean), "high"),
        mean_radius=Bounded(mean_radius, (mean_radius, float(radii_at_best.mean()))),
        largest_radius=largest_radius,
        radii=radii,
        certified_accuracy=[estimate.value for estimate in certified],
        certified_accuracy_bounds=[estimate.bounds for estimate in certified],
        certified_accuracy_intervals=[estimate.interval for estimate in certified],
    )
