"""`patch`, `spatial` and `colour`, each the strongest that what a model shows allows."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar

from pydantic import PlainSerializer

from harness.attacks.black_box.base import label_alone, seen_through
from harness.attacks.gradient.base import GradientAttack
from harness.attacks.strongest import Strongest
from harness.core.dataset import Shape
from harness.core.fields import NonNegative, Queries
from harness.domains.image.attacks.camera.box_search import search_box
from harness.domains.image.attacks.camera.patch_stages import search_patch
from harness.models.classifier import Classifier
from harness.models.straight_through import through_rounding
from harness.protocol.batch import AttackBatch, Proposal, Report, part_of
from harness.protocol.threat import Threat
from harness.protocol.traits import ENOUGH_DRAWS, Method, Traits

PATCH_QUERIES = 10_000
BOX_QUERIES = 2000
# With fewer, a search for a patch is not called strong. `strongest` has as many by default.
ENOUGH_FOR_A_PATCH = 5000
# A whole number is stored and shown as one.
Pixels = Annotated[NonNegative, PlainSerializer(lambda pixels: pixels if pixels % 1 else int(pixels))]


class CameraAttack(Strongest):
    """An attack whose kind is the name of its threat."""

    call_length = 12
    targeted: bool = False
    queries: Queries = BOX_QUERIES

    @property
    @abstractmethod
    def method(self) -> Method:
        """The part of `traits` in which the three differ."""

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
    def search(self, model: Classifier, batch: AttackBatch, budget: float, report: Report) -> Proposal:
        """Return the best change of each row within one budget."""


class Patch(CameraAttack, GradientAttack):
    """Puts any content into one square of the image. The attack weighs every place for the square, and spends most
    steps on the most promising ones.

    Without gradients its steps are like those of Patch-RS: Croce, Andriushchenko, Singh, Flammarion and Hein 2022,
    "Sparse-RS", https://arxiv.org/abs/2006.12834

    Args:
        eps: The square's side, in pixels of the data. Default: the dataset's, or else a tenth of the shorter side,
            rounded.
        curve: More budgets. `grid` is ⅓, ⅔, 1, 1⅓ and 2 times the budget, rounded up.
        queries: The most queries that the attack may spend on one sample of a model without gradients.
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
        return search_patch(model, batch, int(budget), self.access_to(model), self.queries, report)


class BoxAttack(CameraAttack):
    """An attack on a few parameters, which needs no gradients."""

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
    """Turns and shifts the image. The attack tries a grid of 31 turns and 5 × 5 shifts, and searches on between its
    best points.

    Engstrom, Tran, Tsipras, Schmidt and Madry 2019, "Exploring the Landscape of Spatial Robustness",
    https://arxiv.org/abs/1712.02779

    Args:
        eps: The largest turn to either side, in degrees. Default: 30.
        curve: More budgets. `grid` is ⅙, ⅓, ⅔, 1 and 1½ times the budget.
        shift: The largest shift each way, in pixels. 0 only turns. Default: a tenth of the shorter side, rounded.
    """

    kind = "spatial"
    levels = (31, 5, 5)
    shift: Pixels | None = None

    def narrowed(self, threat: Threat) -> Threat:
        return threat.with_settings(dict(self))

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        return super().checked_budget(budget, self.narrowed(threat), shape)


class Colour(BoxAttack):
    """Changes the brightness, contrast, saturation and hue. The attack tries a grid of these, and searches on between
    its best points.

    Hosseini and Poovendran 2018 shift the last two: "Semantic Adversarial Examples", https://arxiv.org/abs/1804.00499

    Args:
        eps: The share of its range by which each of the four may change. Default: 0.2.
        curve: More budgets. `grid` is ¼, ½, 1, 2 and 3 times the budget.
    """

    kind = "colour"
    levels = (3, 3, 3, 9)
