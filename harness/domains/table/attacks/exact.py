"""The exact answer for trees, linear models and small ReLU networks."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from harness.attacks.strongest import Strongest
from harness.core.budgets import COST
from harness.core.dataset import Split
from harness.core.errors import Incompatible
from harness.core.fields import Positive, Record
from harness.domains.table.attacks.asking import Asking
from harness.domains.table.attacks.base import Found, RowAttack
from harness.domains.table.attacks.solving import attack_and_solve, solve_scores
from harness.domains.table.attacks.stages import QUERIES, Stages
from harness.domains.table.data.datasets import TableSplit
from harness.domains.table.exact.encoding import Encoding
from harness.domains.table.exact.encodings import encoding_of
from harness.domains.table.exact.network_solver import NetworkSolver
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch
from harness.protocol.goal import Goal
from harness.protocol.traits import Method, Traits


class Exact(RowAttack, Record):
    """Breaks each row or proves it safe, on trees, linear models and small ReLU networks. In `cost`, the solver finds
    the cheapest success.

    SciPy's HiGHS solves a mixed-integer program. A network first meets the default attack, and then branch and bound. A
    row that stays open there counts as unbroken.

    Kantchelian, Tygar and Joseph 2016, "Evasion and Hardening of Tree Ensemble Classifiers",
    https://arxiv.org/abs/1509.07892

    Args:
        seconds: The solver's time limit for one row.
        targeted: Aim each row at a random other class. This works only on networks.
    """

    kind = "exact"
    revision = 2
    norms = ("linf", "l0", COST)
    later_fields = ("targeted",)
    seconds: Positive = 10
    targeted: bool = False

    @property
    def traits(self) -> Traits:
        method = Method(scale_free=True, counts_queries=False, strong=True)
        return Traits(norm=self.norm, access="structure", targeted=self.targeted, deterministic=True, method=method)

    def can_pay(self, model: Classifier, split: Split, inputs: Tensor, goal: Goal, budget: float) -> bool:
        """Return whether the solver settles one of these rows of a network. On trees the default attack has tried."""
        assert isinstance(split, TableSplit)
        region = Region.around(inputs, split.schema, self.norm, budget)
        with suppress(Incompatible):
            encoding = encoding_of(model, inputs, goal, split, split.schema)
            for index, row in enumerate([] if isinstance(encoding, Encoding) else encoding.rows(goal, region)):
                alone = slice(index, index + 1)
                solver = NetworkSolver(model, goal[alone], region[alone], self.seconds / len(inputs), row)
                if solver.solve(None)[1] or solver.broken:
                    return True
        return False

    def find(self, model: Classifier, batch: AttackBatch, region: Region) -> Found:
        encoding = encoding_of(model, batch.inputs, batch.goal, batch.split, region.schema)
        if isinstance(encoding, Encoding):
            return solve_scores(encoding, model, batch, region, self.seconds, None)
        asking = Asking(model, batch.goal, region, QUERIES, doubts_luck=True)
        stages = Stages(asking, QUERIES, model.access == "gradients")
        # With the default attack's own noise, luck does not put that ahead of this one.
        found = attack_and_solve(
            encoding, stages, replace(batch, attack_label=Strongest.kind), self.seconds, persists=True
        )
        return replace(found, queries=torch.zeros_like(found.queries))
