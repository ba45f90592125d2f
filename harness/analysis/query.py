"""What a user asked to compare."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator

from harness.analysis.compare import compare_evidence
from harness.analysis.document import StoredDocument
from harness.analysis.evidence import Evidence, Scope
from harness.analysis.gathering import Fill, gather, gather_or_fill
from harness.analysis.selection import Catalogue, setting_key
from harness.analysis.settling import settled
from harness.core.budgets import UNBUDGETED, Budget
from harness.core.errors import HarnessError
from harness.core.fields import Settings, leaves
from harness.core.specs import SampleCount
from harness.stats.looks import ONE_LOOK, Looks
from harness.store.base import Store
from harness.store.models import StoredModel

# Reports hold one key as text, and several as a list.
GroupKeys = str | tuple[str, ...] | None


class Selection(Settings):
    models: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    where: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 (pydantic copies defaults)

    @field_validator("where", mode="before")
    @classmethod
    def _dotted_keys(cls, where: Any) -> Any:
        return leaves(where) if isinstance(where, dict) else where

    def chosen_from(self, catalogue: Catalogue) -> list[StoredModel]:
        return catalogue.select(self.models, self.exclude, self.where)


class Query(Selection):
    """The settings of `harness aggregate` that decide the result. docs/comparing.md explains them."""

    attacks: tuple[str, ...] = ()
    dataset: str | None = None
    slices: tuple[str, ...] = ()
    baseline: str | None = None
    by: GroupKeys = None
    protocol: Scope = Scope()
    rate_limit: Annotated[Budget, Field(gt=0, lt=UNBUDGETED)] | None = None

    @field_validator("by")
    @classmethod
    def _one_key_as_text(cls, by: GroupKeys) -> GroupKeys:
        if by == ():
            raise ValueError("it should name a setting or tag, such as framework")
        return by[0] if isinstance(by, tuple) and len(by) == 1 else by

    def evidence(self, catalogue: Catalogue) -> Evidence:
        return gather(catalogue, self.chosen_from(catalogue), self.attacks, self.protocol, self.dataset)

    def document(self, evidence: Evidence, looks: Looks = ONE_LOOK, default_by: GroupKeys = None) -> StoredDocument:
        by = self.by or default_by or ()
        keys = [setting_key(key, evidence.models) for key in ([by] if isinstance(by, str) else by)]
        if len(set(keys)) < len(keys):
            raise HarnessError(f"by names a key twice ({', '.join(keys)}). Name each once.")
        return compare_evidence(evidence, self, keys, looks)

    def with_samples(self, samples: SampleCount) -> Self:
        return self.model_copy(update={"protocol": self.protocol.with_samples(samples)})

    def answer(self, store: Store, fill: Fill | None = None, *, settle: bool = False) -> StoredDocument:
        """Without `fill`, a gap raises MissingEvidence. Settling needs it."""
        if not settle:
            return self.document(gather_or_fill(store, self.evidence, fill, common=True))
        return settled(
            lambda samples: gather_or_fill(store, self.with_samples(samples).evidence, fill, common=True),
            self.document,
            self.protocol.samples,
        )
