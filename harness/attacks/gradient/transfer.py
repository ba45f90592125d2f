"""PGD on another model, with no access to the one under attack."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harness.attacks.gradient.pgd import Descent
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal, causes_of_one_try
from harness.protocol.traits import Method, Traits


class Transfer(Descent):
    """A transfer attack runs PGD on another model, and sends only the result to the model under attack.

    It runs every step, since an input that only just fools the source rarely fools anything else.

    Papernot, McDaniel and Goodfellow 2016, "Transferability in Machine Learning: from Phenomena to Black-Box Attacks
    using Adversarial Samples", https://arxiv.org/abs/1605.07277

    Args:
        source: The stored model on which PGD runs, and to which `bpda` and `eot` apply. A glob makes one run for each
            match.
    """

    kind = "transfer"
    source: str

    @classmethod
    def variants(cls, settings: dict[str, Any], models_matching: Callable[[str], list[str]]) -> list[dict[str, Any]]:
        if "source" not in settings:
            return [settings]
        return [settings | {"source": name} for name in models_matching(str(settings["source"]))]

    @property
    def traits(self) -> Traits:
        # The source may be random, so each call needs one seeded block.
        return Traits(
            norm=self.norm,
            access="another model",
            targeted=self.targeted,
            wrapped=True,
            runs_to_the_end=True,
            method=Method(draws=self.eot, naive=self.naive, source=self.source),
        )

    def most_queries(self, budget: float, draws: int) -> int | None:
        return 0

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        assert batch.source is not None
        source = self.view(batch.source)
        for budget in budgets:
            with source.cores_reserved():
                crafted = self.strongest(source, batch.to(source.device), budget, batch.report)
            found = crafted.change.to(model.device)
            yield Proposal(found, 1, no_gradient=crafted.no_gradient, causes=causes_of_one_try(found, batch.inputs))
