"""The contract between an attack and the protocol. Users subclass the smaller one in `attacks.public`."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

from pydantic import model_validator
from torch import Tensor

from harness.core.budgets import UNBUDGETED, Measure
from harness.core.dataset import Dataset, Shape, Split
from harness.core.errors import Incompatible
from harness.core.fields import Settings
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Certificates, Proposal
from harness.protocol.goal import Goal
from harness.protocol.registry import version_of
from harness.protocol.threat import Threat
from harness.protocol.traits import Traits


class Attack(Settings):
    """A subclass is the whole declaration of an attack. Its fields are its settings, and part of its results' key.

    `--help` and docs/reference/attack-list.md show the first paragraph of a subclass's docstring, and what `Args` says
    of each setting, there or in a base. That page also shows the paragraphs that cite a paper. `declaration` reads all
    that without torch.

    Args:
        stop_early: Leave a sample once it is broken within the budget. `false` runs to the end, which answers any
            budget and gives median distances.
        norm: The threat.
        targeted: Aim each sample at a random other class, which is the same for every model and attack. Only that class
            is a success.
        queries: The most queries that the attack may spend on one sample.
    """

    kind: ClassVar[str]
    # Raise it whenever a change alters outcomes, so that old and new results are never pooled.
    revision: ClassVar[int] = 1
    # By a setting and its value: a higher revision, for a change that affects only those runs.
    later_revisions: ClassVar[dict[str, dict[str, int]]] = {}
    # The package that it wraps, whose release is part of its version.
    library: ClassVar[str | None] = None
    # The keys that it takes besides its settings. See `AttackSpec`.
    request_keys: ClassVar[tuple[str, ...]] = ("eps", "curve")
    # An attack in a domain's package serves that domain. Any other needs continuous inputs, unless it sets this.
    takes_any_samples: ClassVar[bool] = False
    # Whether it starts again on the samples that need it, so that a repeat would cost much and find little.
    restarts_itself: ClassVar[bool] = False
    # Whether models that are compared under it meet each other's examples.
    lends_examples: ClassVar[bool] = False
    # Whether it runs a user's code.
    is_users: ClassVar[bool] = False
    # Whether a fixed-budget attack has a meaning for no budget.
    searches_budgets: ClassVar[bool] = False
    # How many times as long as usual one of its calls may take. An interruption loses the call in flight.
    call_length: ClassVar[int] = 1
    # Whether it knows for which row a query to a metered model got no answer, and fails that row alone.
    marks_unanswered: ClassVar[bool] = False
    # For an attack with a `norm` setting, the values that it works in.
    norms: ClassVar[tuple[Measure, ...]] = ("linf", "l2", "l1", "l0")
    # What a user can do about a job in which it could change no sample.
    unchanged_fix: ClassVar[str] = "Raise attack.eps, or choose another attack."

    @model_validator(mode="after")
    def _works_in_its_norm(self) -> Self:
        norm = getattr(self, "norm", None)
        if norm is not None and norm not in self.norms:
            raise Incompatible(f"{self.kind} does not work in {norm}. Set attack.norm to {' or '.join(self.norms)}.")
        return self

    @classmethod
    def variants(cls, settings: dict[str, Any], models_matching: Callable[[str], list[str]]) -> list[dict[str, Any]]:
        """Return the settings of each evaluation that these stand for.

        `models_matching` gives stored names for a glob.
        """
        return [settings]

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @property
    def label(self) -> str:
        """Return the attack's name in reports. It also seeds the attack's noise."""
        return self.kind

    @property
    def target(self) -> str:
        """Return the path of its class, as runs record it."""
        return f"{type(self).__module__}.{type(self).__qualname__}"

    @property
    def version(self) -> str:
        return version_of(self, self.model_dump(mode="json"))

    def identity(self, dataset: Dataset) -> str:
        """Return the version, with a hash of whatever else outside the settings decides the outcomes."""
        return self.version

    def notes(self, outputs: int) -> tuple[str, ...]:
        """Return what a run must say of the attack, such as how it departs from its paper on a model with this many
        outputs.
        """
        return ()

    def notes_at(self, budget: float, dataset: Dataset) -> tuple[str, ...]:
        """Return what a run must say of this budget on this data."""
        return ()

    @property
    def default_budgets(self) -> tuple[float, tuple[float, ...]] | None:
        """`eps` and `curve`, for an evaluation whose budgets do not depend on the dataset."""
        return None

    def most_queries(self, budget: float, draws: int) -> int | None:
        """Return the query limit for one try, without verification, or None. A verdict takes `draws` queries."""
        return self.traits.method.query_limit

    @property
    def passes_per_try(self) -> float:
        """Return about how many passes of the model a try takes if it holds. Infinite stands for many."""
        if not self.traits.takes_many_passes:
            return 0
        return self.traits.method.query_limit or math.inf

    def can_pay(self, model: Classifier, split: Split, inputs: Tensor, goal: Goal, budget: float) -> bool:
        """Return whether a brief trial on these few samples shows that a prover may be worth its time.

        The trial takes about as long as the proof of one sample may.
        """
        return True

    def narrowed(self, threat: Threat) -> Threat:
        """Return the part of its threat to which the attack's settings keep it. The protocol verifies by that."""
        return threat

    @property
    def knows_only_classes(self) -> bool:
        """Whether it reads class numbers and the top logit itself, and does not ask `batch.goal` what a success is."""
        return False

    def view(self, model: Classifier) -> Classifier:
        """Return the model as this attack may see it. The protocol hands it nothing else."""
        return model

    def for_budgets(self, budgets: Sequence[float]) -> Self:
        """Return the attack with these budgets among its settings, if its result at one depends on the others."""
        return self

    @abstractmethod
    def propose(
        self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]
    ) -> Iterator[Proposal | Certificates]:
        """Yield one proposal per budget; budgets ascend. A minimising attack gets one, at which it may stop."""

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        """Return the budget as this attack will use it, or an error when it makes no sense."""
        threat.require_budget(budget, self.label, shape)
        if budget == UNBUDGETED and not (self.traits.minimises or self.searches_budgets):
            raise Incompatible(f"{self.label} needs a budget. Set attack.eps to a number.")
        return budget
