"""The Square attack."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import torch

from harness.attacks.black_box.base import ScoreAttack
from harness.attacks.gradients import log_odds_loss, margin_loss
from harness.core.budgets import NORM_NAMES, Norm
from harness.domains.image.attacks.leaders import Leaders
from harness.domains.image.attacks.square_search import SquareSearch
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal, Report, part_of
from harness.protocol.traits import Method, Traits


class Square(ScoreAttack):
    """The Square attack is a random search that changes one square of pixels at a time. In L1 it runs the reference
    implementation.

    Andriushchenko, Croce, Flammarion and Hein 2020, "Square Attack: a query-efficient black-box adversarial attack via
    random search", https://arxiv.org/abs/1912.00049
    """

    kind = "square"
    library = "pyautoattack"
    later_revisions: ClassVar = {"norm": {"linf": 2, "l2": 2}}
    # A step has a fixed cost, which a call with more rows pays less often.
    call_length = 12
    norms = ("linf", "l2", "l1")
    norm: Norm = "linf"

    @property
    def traits(self) -> Traits:
        return Traits(
            norm=self.norm,
            access="scores",
            targeted=self.targeted,
            wrapped=self.norm == "l1" or self.noise is not None,
            method=Method(query_limit=self.queries),
        )

    @property
    def knows_only_classes(self) -> bool:
        return self.norm == "l1"

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for done, budget in enumerate(budgets):
            if self.norm == "l1":
                yield self._by_reference(model, batch, budget)
            else:
                yield self._search(model, batch, budget, part_of(batch.report, done, len(budgets)))

    def _search(self, model: Classifier, batch: AttackBatch, budget: float, report: Report) -> Proposal:
        leaders = Leaders(model, batch, log_odds_loss if self.targeted else margin_loss)
        search, everyone = SquareSearch(leaders, budget), torch.ones_like(leaders.fooled)
        search.start(everyone)
        search.run(everyone, range(self.queries - 1), report, schedule=self.queries)
        return Proposal(leaders.points, leaders.queries, claimed=leaders.fooled)

    def _by_reference(self, model: Classifier, batch: AttackBatch, budget: float) -> Proposal:
        from harness.domains.image.attacks.square_reference import AnyShapeSquare

        search = AnyShapeSquare(
            model.logits,
            norm=NORM_NAMES[self.norm],
            eps=budget,
            n_queries=self.queries - 1,
            targeted=self.targeted,
            device=model.device,
        )
        search.init_hyperparam(batch.inputs)
        queries, found = search.attack_single_run(batch.inputs, batch.goal.classes)
        return Proposal(batch.bounds.clip(found), queries.to(torch.int64))
