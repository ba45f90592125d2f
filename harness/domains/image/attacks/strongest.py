"""The default attack on images."""

from collections.abc import Iterator, Sequence
from typing import Literal, cast

from harness.attacks.strongest import Strongest
from harness.core.budgets import Norm
from harness.core.fields import Queries
from harness.domains.image.attacks.adaptive_square import AdaptiveSquare
from harness.domains.image.attacks.camera.attacks import Colour, Patch, Spatial
from harness.domains.image.attacks.on_labels import search_labels
from harness.domains.image.attacks.on_scores import search_scores
from harness.domains.image.attacks.race import Race
from harness.models.classifier import Classifier
from harness.models.straight_through import through_rounding
from harness.protocol.batch import AttackBatch, Proposal, part_of
from harness.protocol.traits import Method, Traits

QUERIES = 5000
NAMESAKES = {attack.kind: attack for attack in (Patch, Spatial, Colour)}


class StrongestOnImages(Strongest):
    """Runs `race` where the model has gradients, and otherwise a search on scores or on labels. Behind a query
    detector, the search on scores is `adaptive_square`.

    As in AutoAttack, nothing is left to tune.

    Croce and Hein 2020, "Reliable evaluation of adversarial robustness with an ensemble of diverse parameter-free
    attacks", https://arxiv.org/abs/2003.01690

    Args:
        norm: The threat. `patch`, `spatial` and `colour` run the attack of that name.
        queries: The most queries that the attack may spend on one sample of a model without gradients.
    """

    call_length = 12
    norms = ("linf", "l2", "l1", "l0", "patch", "spatial", "colour")
    norm: Literal["linf", "l2", "l1", "l0", "patch", "spatial", "colour"] = "linf"
    queries: Queries = QUERIES

    @property
    def traits(self) -> Traits:
        method = Method(iterative=True, scale_free=True, draws=Race().eot, strong=self.queries >= QUERIES)
        return Traits(norm=self.norm, access=self.access, least_access="labels", needs_pool=True, method=method)

    def most_queries(self, budget: float, draws: int) -> int:
        return self.queries

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        if self.norm in NAMESAKES:
            named = NAMESAKES[self.norm](access=self.access, queries=self.queries)
            yield from named.propose(named.view(model), batch, budgets)
            return
        if (self.access, model.access) == ("gradients", "scores") and not model.metered:
            # A torch module that casts its pixels to integers is a black box only on the face of it.
            model = through_rounding(model, batch.inputs[:1]) or model
        access = self.access_to(model)
        whole: Race | AdaptiveSquare | None = None
        if access == "gradients":
            whole = Race(norm=cast(Norm, self.norm))
        elif model.refuses and access == "scores" and self.norm in AdaptiveSquare.norms:
            whole = AdaptiveSquare(queries=self.queries)
        if whole:
            yield from whole.propose(whole.view(model), batch, budgets)
            return
        search = search_scores if access == "scores" else search_labels
        for done, budget in enumerate(budgets):
            yield search(model, batch, budget, self.queries, part_of(batch.report, done, len(budgets)))
