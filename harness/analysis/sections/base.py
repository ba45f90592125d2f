"""What a section is given, and what it provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from harness.analysis.accuracy import Accuracy
from harness.analysis.corruptions import CorruptionEvidence
from harness.analysis.display import CardPart, Chart, Table
from harness.analysis.document import StoredDocument, StoredModelRow
from harness.analysis.evidence import Evidence

if TYPE_CHECKING:
    from harness.analysis.query import Query


@dataclass(frozen=True)
class SectionInputs:
    evidence: Evidence
    query: "Query"
    # In rank order. Everything else here is in the order of `evidence.models`.
    ranked: list[StoredModelRow]
    accuracy: Accuracy
    corruptions: CorruptionEvidence


class Section(ABC):
    """A subclass is a frozen dataclass, and is listed in `registry`.

    Each of its fields is a list of rows, which becomes a key of the JSON and a DataFrame of `Comparison`.
    """

    @classmethod
    @abstractmethod
    def compute(cls, inputs: SectionInputs) -> Self: ...

    def notes(self) -> list[str]:
        return []

    def tables(self, document: StoredDocument) -> list[Table]:
        return []

    def chart(self, document: StoredDocument) -> Chart | None:
        return None

    def card_part(self, document: StoredDocument) -> CardPart:
        """For a document of one model. A safeguard is recommended only where a whole interval is past its limit."""
        return CardPart()
