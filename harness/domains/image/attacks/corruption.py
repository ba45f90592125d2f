"""A common corruption as an evaluation. Its budget is the severity."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import field_validator

from harness.attacks.base import Attack
from harness.attacks.batch import AttackBatch, Proposal
from harness.attacks.method import Method
from harness.attacks.traits import Traits
from harness.core.dataset import Dataset
from harness.core.roles import Role
from harness.domains.image.corruptions import KINDS, SEVERITIES, require_kind
from harness.domains.image.corruptions.splits import corrupted, edition
from harness.models.classifier import Classifier


class Corruption(Attack):
    """Replaces each image by its corrupted form, without looking at the model.

    Hendrycks and Dietterich 2019, "Benchmarking Neural Network Robustness to Common Corruptions and Perturbations",
    https://arxiv.org/abs/1903.12261

    Args:
        name: One of the 15 kinds, such as `fog`.
        published: A folder with CIFAR-10-C or ImageNet-C. Without it, the images are generated.
    """

    kind = "corruption"
    name: str
    published: str | None = None

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        return require_kind(name)

    @field_validator("published")
    @classmethod
    def _absolute(cls, folder: str | None) -> str | None:
        return folder and str(Path(folder).expanduser().absolute())

    @classmethod
    def variants(cls, settings: dict[str, Any], models_matching: Callable[[str], list[str]]) -> list[dict[str, Any]]:
        if settings.get("name", "all") != "all":
            return [settings]
        return [settings | {"name": kind} for kind in KINDS]

    @property
    def label(self) -> str:
        return f"{self.kind}.{self.name}"

    @property
    def traits(self) -> Traits:
        return Traits(
            norm="severity",
            access="labels",
            inputs="image",
            deterministic=True,
            runs_to_the_end=True,
            role=Role.CORRUPTION,
            method=Method(corruption=self.name),
        )

    @property
    def default_budgets(self) -> tuple[float, tuple[float, ...]]:
        return 3.0, tuple(map(float, SEVERITIES))

    def identity(self, dataset: Dataset) -> str:
        return f"{self.version}+{edition(dataset.test, self.name, self.published)}"

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        assert batch.split is not None
        for severity in budgets:
            images = corrupted(batch.split, self.name, int(severity), self.published).inputs(batch.sample_ids)
            yield Proposal(torch.from_numpy(images).to(model.device), 1)
