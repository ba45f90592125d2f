"""A common corruption as an evaluation. Its budget is the severity."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator
from torch import Tensor

from harness.core.roles import Role
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal, unchanged_causes
from harness.protocol.domain import Domain
from harness.protocol.traits import Method, Traits

ALL = "all"


class Corrupting(Attack):
    """Replaces each sample by its corrupted form, without looking at the model. Each domain has a subclass.

    Args:
        eps: The severity, from 1 to 5, that a run's summary uses. Default: 3.
        curve: More severities. Default: all five.
        name: One kind of corruption, or `all` for a run of each kind.
        published: For images: a folder with CIFAR-10-C or ImageNet-C. Default: the samples are generated.
    """

    kind = "corruption"
    revision = 2
    unchanged_fix = "Name another corruption."
    domain: ClassVar[Domain]
    # `variants` puts each kind in the place of the default.
    name: Annotated[str, Field(validate_default=True)] = ALL
    published: str | None = None

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        return cls.domain.corruptions.require_kind(name)

    @field_validator("published")
    @classmethod
    def _absolute(cls, folder: str | None) -> str | None:
        return folder and str(Path(folder).expanduser().absolute())

    @classmethod
    def variants(cls, settings: dict[str, Any], models_matching: Callable[[str], list[str]]) -> list[dict[str, Any]]:
        if settings.get("name", ALL) != ALL:
            return [settings]
        return [settings | {"name": kind} for kind in cls.domain.corruptions.kinds]

    @property
    def label(self) -> str:
        return f"{self.kind}.{self.name}"

    @property
    def traits(self) -> Traits:
        return Traits(
            norm="severity",
            access="labels",
            deterministic=True,
            runs_to_the_end=True,
            role=Role.CORRUPTION,
            method=Method(corruption=self.name),
        )

    @property
    def default_budgets(self) -> tuple[float, tuple[float, ...]]:
        return 3.0, tuple(map(float, self.domain.corruptions.severities))

    def most_queries(self, budget: float, draws: int) -> int | None:
        return 0

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        assert batch.split is not None
        for severity in budgets:
            split = batch.domain.corrupted_split(batch.split, self.name, int(severity), self.published)
            corrupted = batch.domain.batch(split, batch.sample_ids, model.device)
            yield Proposal(corrupted, 1, causes=unchanged_causes(self.could_not_change(batch, corrupted)))

    def could_not_change(self, batch: AttackBatch, corrupted: Tensor) -> NDArray[np.bool_]:
        """Return the rows that the figures leave out.

        A published benchmark is scored whole, as its authors score it.
        """
        if self.published:
            return np.zeros(len(batch), bool)
        sample = batch.domain.sample
        return np.array(
            [np.array_equal(sample(batch.inputs, row), sample(corrupted, row)) for row in range(len(batch))]
        )
