"""What the attacks that search for edits share."""

import random
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import torch

from harness.attacks.black_box.base import label_alone, seen_through
from harness.core.behaviour import Access
from harness.core.budgets import Measure
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.fields import Queries
from harness.core.outcomes import Cause
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.batching import Batcher
from harness.domains.text.attacks.lexicon import Lexicon, Vocabulary
from harness.domains.text.batches import decode, encode
from harness.domains.text.domain import Texts
from harness.domains.text.models.reader import Spans, reader_of
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal, part_of, unchanged_causes
from harness.protocol.traits import ENOUGH_DRAWS, Method, Traits

QUERIES = 1000
EDITED_PARTS = {"both": (0, 1), "first": (0,), "second": (1,)}


class TextAttack(Attack):
    """A subclass writes the search on one text.

    Args:
        queries: The most queries that the attack may spend on one text. A gradient counts as two.
        part: Which text of a pair may be edited: `both`, `first` or `second`.
    """

    deterministic: ClassVar[bool] = True
    # Whether a random model's mistake must come again before the search ends.
    doubts_luck: ClassVar[bool] = False
    # A pass is slow, so that short calls would leave batches half empty for much of their time.
    call_length = 12
    marks_unanswered = True
    unchanged_fix = "Raise attack.eps or attack.queries, or use attack=characters, which edits any text."
    queries: Queries = QUERIES
    part: Literal["both", "first", "second"] = "both"
    targeted: bool = False

    @property
    @abstractmethod
    def measure(self) -> Measure: ...

    @property
    @abstractmethod
    def accesses(self) -> tuple[Access, Access]:
        """Return the least that the attack needs of a model, and the most that it uses."""

    @abstractmethod
    def search(self, attempt: Attempt, budget: float) -> Search[None]: ...

    @property
    def traits(self) -> Traits:
        least, most = self.accesses
        return Traits(
            norm=self.measure,
            access=most,
            least_access=least,
            targeted=self.targeted,
            deterministic=self.deterministic,
            method=Method(scale_free=True, query_limit=self.queries, may_run_out=True),
        )

    def identity(self, dataset: Dataset) -> str:
        if self.part != "both" and dataset.shape == (1,):
            raise HarnessError(f"attack.part is for pairs, and {dataset.name} has single texts. Leave it out.")
        return self.version

    def view(self, model: Classifier) -> Classifier:
        return seen_through(model, label_alone) if self.accesses[1] == "labels" else model

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        texts = decode(batch.inputs)
        spans = [self._editable(read) for read in reader_of(model).spans(texts)]
        access = self.traits.access_to(model.access)
        assert access != "another model" and access != "structure"
        seeds = [0] * len(batch) if self.deterministic else batch.seeds.tolist()
        doubts_luck = self.doubts_luck and model.random
        batcher = Batcher(model, batch.goal)
        lexicons = self._lexicons(model, batch)
        for done, budget in enumerate(budgets):
            most_edits = budget if self.measure == "characters" else None
            attempts = [
                Attempt(text, editable, most_edits, access, self.queries, random.Random(seed), lexicon, doubts_luck)
                for text, editable, seed, lexicon in zip(texts, spans, seeds, lexicons, strict=True)
            ]
            searches = [self.search(attempt, budget) for attempt in attempts]
            # The verification that follows must see the model as it is.
            with reader_of(model).tuned(texts):
                unanswered = batcher.run(searches, part_of(batch.report, done, len(budgets)))
            causes = unchanged_causes(torch.tensor([attempt.result == attempt.clean for attempt in attempts]))
            causes[unanswered] = Cause.NAN_OUTPUT
            yield Proposal(
                encode([attempt.result for attempt in attempts]).to(model.device),
                torch.tensor([attempt.queries for attempt in attempts]),
                claimed=torch.tensor([attempt.succeeded for attempt in attempts]),
                causes=causes,
            )

    def _lexicons(self, model: Classifier, batch: AttackBatch) -> list[Lexicon]:
        """Return a lexicon for each row. They cost nothing until a search uses them."""
        assert batch.split is not None and isinstance(batch.domain, Texts)
        # A cap on the access hides the vocabulary too.
        vocabulary = Vocabulary(model) if self.accesses[1] == "gradients" and not model.random else None
        distinct, positions = batch.goal.to("cpu").distinct()
        lexicons = [Lexicon(batch.split, goal, vocabulary, batch.domain.class_names) for goal in distinct.split(1)]
        return [lexicons[position] for position in positions]

    def _editable(self, read: Spans) -> Spans:
        return tuple(span if index in EDITED_PARTS[self.part] else (0, 0) for index, span in enumerate(read))


class AdaptingAttack(TextAttack):
    """An attack that uses what each model shows.

    Args:
        access: The most that the attack uses of a model: `gradients`, `scores` or `labels`. If a model shows less, the
            attack adapts.
    """

    access: Access = "gradients"

    @property
    def accesses(self) -> tuple[Access, Access]:
        return "labels", self.access


class StrongAttack(AdaptingAttack):
    """The best that we have for its threat, unless its settings hold it back."""

    doubts_luck = True

    @property
    def is_unrestricted(self) -> bool:
        """Whether its own settings let it make every change of its threat."""
        return True

    @property
    def traits(self) -> Traits:
        traits = super().traits
        strong = self.queries >= QUERIES and self.part == "both" and self.is_unrestricted
        return replace(traits, method=traits.method.model_copy(update={"strong": strong, "draws": ENOUGH_DRAWS}))
