"""The base class for users' attacks, which is `harness.Attack`. All that it offers must stay as it is.

The keys of users' stored runs hash the name of this module, so it cannot move.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from torch import Tensor


class Attack(BaseModel):
    """Subclass this, and write `run`. Annotated attributes are the attack's settings, and are checked by pydantic.

        class RandomSigns(harness.Attack):
            norm = "linf"
            access = "labels"
            tries: int = 10

            def run(self, model, inputs, labels, eps): ...

    Attributes:
        norm: What `eps` measures: `linf`, `l2`, `l1` or `l0`; for texts, `characters` or `words`.
        access: What the model shows: `gradients` (the default for images), `scores` or `labels`.
        deterministic: True runs it once for all repeats. The default is False.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, protected_namespaces=())

    norm: ClassVar[str]
    access: ClassVar[str]
    deterministic: ClassVar[bool]

    @abstractmethod
    def run(self, model: Callable[[Any], "Tensor"], inputs: Any, labels: "Tensor", eps: float) -> Any:
        """Return the best try for each input, in the form of `inputs`. The harness verifies every one.

        Args:
            model: Maps a batch of inputs to logits.
            inputs: Samples that the model classifies correctly: a tensor of images, a list of strings or a DataFrame.
            labels: Their classes.
            eps: The budget.
        """
