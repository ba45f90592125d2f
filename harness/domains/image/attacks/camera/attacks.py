"""`patch`, `spatial` and `colour`, each the strongest that what a model shows allows."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from harness.attacks.black_box.base import label_alone, seen_through
from harness.attacks.gradient.base import GradientAttack
from harness.attacks.gradient.check import JUMP_QUERIES, MAX_ERROR, gradient_errors, has_jumps
from harness.attacks.strongest import Strongest
from harness.core.dataset import Shape
from harness.core.fields import NonNegative, Queries
from harness.domains.image.attacks.camera.box_search import search_box
from harness.domains.image.attacks.camera.findings import Findings
from harness.domains.image.attacks.camera.patch_gradients import GradientSearch
from harness.domains.image.attacks.camera.patch_labels import scan_plainly, search_labels
from harness.domains.image.attacks.camera.patch_scores import search_scores
from harness.domains.image.attacks.camera.patches import Canvas
from harness.domains.image.threats import PIXEL_BOUNDS
from harness.models.classifier import Classifier
from harness.models.straight_through import through_rounding
from harness.protocol.batch import AttackBatch, Proposal, Report, part_of
from harness.protocol.threat import Threat
from harness.protocol.traits import ENOUGH_DRAWS, Method, Traits

PATCH_QUERIES = 10_000
BOX_QUERIES = 2000
# With fewer, a search for a patch is not called strong. `strongest` has as many by default.
ENOUGH_FOR_A_PATCH = 5000
# With fewer, it can only try a few patches.
FEWEST_QUERIES = 100


class CameraAttack(Strongest):
    """An attack whose kind is the name of its threat.

    Args:
        targeted: Aim each sample at a random other class.
        access: See `Strongest`.
    """

    call_length = 12
    targeted: bool = False
    queries: Queries = BOX_QUERIES

    @property
    @abstractmethod
    def method(self) -> Method: ...

    @property
    def traits(self) -> Traits:
        return Traits(
            norm=self.kind,
            access=self.access,
            least_access="labels",
            targeted=self.targeted,
            needs_pool=self.kind == "patch",
            method=self.method,
        )

    def most_queries(self, budget: float, draws: int) -> int:
        return self.queries

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        if self.access_to(model) == "labels":
            model = seen_through(model, label_alone)
        for done, budget in enumerate(budgets):
            yield self.search(model, batch, budget, part_of(batch.report, done, len(budgets)))

    @abstractmethod
    def search(self, model: Classifier, batch: AttackBatch, budget: float, report: Report) -> Proposal: ...


class Patch(CameraAttack, GradientAttack):
    """Weighs every place for a square, and gives ever more steps to ever fewer pairs of a place and a rival class.

    Without gradients its steps are like those of Patch-RS: Croce, Andriushchenko, Singh, Flammarion and Hein 2022,
    "Sparse-RS", https://arxiv.org/abs/2006.12834

    Args:
        eps: The square's side in pixels. The default is the dataset's, or else a tenth of the image's shorter side.
        queries: The hard limit per sample, without gradients.
        access, targeted: See `CameraAttack`.
        bpda, eot: See `GradientAttack`.
    """

    kind = "patch"
    queries: Queries = PATCH_QUERIES

    @property
    def method(self) -> Method:
        strong = self.queries >= ENOUGH_FOR_A_PATCH and not self.naive
        return Method(iterative=True, scale_free=True, draws=self.eot, naive=self.naive, strong=strong)

    def search(self, model: Classifier, batch: AttackBatch, budget: float, report: Report) -> Proposal:
        if (self.access, model.access) == ("gradients", "scores") and self.bpda and not model.metered:
            # A torch module that casts its pixels to integers is a black box only on the face of it.
            model = through_rounding(model, batch.inputs[:1]) or model
        access, canvas = self.access_to(model), Canvas(batch.inputs, int(budget))
        findings = Findings(model, batch, canvas.draw, canvas.unchanged(), self.queries, report)
        rows = torch.arange(len(batch), device=batch.inputs.device)
        passes: Tensor | int = 0
        if access == "gradients":
            rows = _with_gradients(findings, canvas, rows)
            passes, findings.queries = findings.queries, batch.filled(0)
        if self.queries < FEWEST_QUERIES:
            scan_plainly(findings, canvas, rows, self.queries)
            rows = rows[:0]
        if access != "labels" and len(rows):
            rows = search_scores(findings, canvas, rows)
        if len(rows):
            rows = search_labels(findings, canvas, rows)
        findings.queries += passes
        return findings.proposal(canvas.change(findings.points), batch.filled(False).index_fill_(0, rows, True))


def _with_gradients(findings: Findings, canvas: Canvas, rows: Tensor) -> Tensor:
    """Return the unbroken rows whose gradient is false, which the search on scores must settle."""
    model, batch = findings.model, findings.batch
    limit, findings.limit = findings.limit, 10**9
    search = GradientSearch(findings, canvas)
    search.run(rows)
    rows = rows[~findings.fooled]
    is_false = search.closed()[rows] <= 0
    if len(rows) and not model.random:
        checked = (model, batch.inputs[rows], batch.goal[rows], batch.seeds[rows.cpu().numpy()], PIXEL_BOUNDS)
        errors, queries = gradient_errors(*checked)
        is_false |= (errors > MAX_ERROR) | has_jumps(*checked)
        findings.queries[rows] += queries + JUMP_QUERIES
    rows = rows[is_false]
    if len(rows) and model.bpda and (passing := through_rounding(model, batch.inputs[:1])):
        findings.model = passing
        search.run(rows)
        findings.model = model
    findings.limit = limit
    return rows[~findings.fooled[rows]]


class BoxAttack(CameraAttack):
    """An attack on a few parameters, which needs no gradients.

    Args:
        queries: The hard limit per sample.
        access, targeted: See `CameraAttack`.
    """

    # How many points the grid has along each parameter.
    levels: ClassVar[tuple[int, ...]]

    @property
    def method(self) -> Method:
        return Method(
            iterative=True,
            scale_free=True,
            draws=ENOUGH_DRAWS,
            query_limit=self.queries,
            may_run_out=True,
            strong=self.queries >= BOX_QUERIES,
        )

    def search(self, model: Classifier, batch: AttackBatch, budget: float, report: Report) -> Proposal:
        return search_box(model, batch, budget, self.levels, self.queries, report)


class Spatial(BoxAttack):
    """Tries a grid of 31 turns and 5 × 5 shifts from coarse to fine, and searches on between its best points.

    Engstrom, Tran, Tsipras, Schmidt and Madry 2019, "Exploring the Landscape of Spatial Robustness",
    https://arxiv.org/abs/1712.02779

    Args:
        eps: The largest turn to either side, in degrees. The default is 30.
        shift: The largest shift each way, in pixels. The default is a tenth of the image's shorter side.
        access, targeted, queries: See `BoxAttack`.
    """

    kind = "spatial"
    levels = (31, 5, 5)
    shift: NonNegative | None = None

    def narrowed(self, threat: Threat) -> Threat:
        return threat.with_settings(dict(self))

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        return super().checked_budget(budget, self.narrowed(threat), shape)


class Colour(BoxAttack):
    """Tries a grid of brightness, contrast, saturation and hue, and searches on between its best points.

    Hosseini and Poovendran 2018 shift the last two: "Semantic Adversarial Examples", https://arxiv.org/abs/1804.00499

    Args:
        eps: The share of its range by which each of the four may change. The default is 0.2.
        access, targeted, queries: See `BoxAttack`.
    """

    kind = "colour"
    levels = (3, 3, 3, 9)
