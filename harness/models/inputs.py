"""What a domain tells the models: how its samples become the inputs that a user's model takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.dataset import Shape, Split
from harness.core.model_spec import Defence
from harness.core.origin import Interface
from harness.core.outcomes import Flags
from harness.models.bridge import in_fixed_batches
from harness.models.classifier import Classifier
from harness.models.failures import batch_shape, with_short_errors
from harness.models.network import Function, Network


@dataclass(frozen=True)
class Inputs:
    """One way to prepare samples for a network."""

    network: Network
    interface: Interface
    dtype: torch.dtype

    def prepare(self, batch: Tensor, /) -> Tensor:
        """Return the network's inputs. They are always a new tensor, since a model may change its input in place."""
        return batch.clone()

    @property
    def for_prover(self) -> "Inputs":
        """Return the part of the preparation that a prover reads with the network. Its domain does the rest."""
        return self

    def notes(self, shape: Shape) -> list[str]:
        """Return what the user should know about how samples of this shape are prepared."""
        return []

    def describe(self, prepared: Tensor, /) -> str:
        """Word the inputs for an error, after "a batch of"."""
        return batch_shape(prepared)

    def feeding(self, function: Callable[[Tensor], Any], read: Callable[[Any, int], Tensor]) -> Function:
        """Return a function from samples to what `read` makes of the outputs of `function` and their number of rows."""
        call = with_short_errors(function, self.describe)

        def run(prepared: Tensor) -> Tensor:
            return read(call(prepared), len(prepared))

        size = self.network.fixed_batch_size
        sized = in_fixed_batches(run, size) if size else run
        return lambda batch: sized(self.prepare(batch))

    def one_batch(self, batch: Tensor) -> Tensor:
        """Return the prepared samples, repeated or cut to the batch size if the network fixes one."""
        rows = self.network.fixed_batch_size or len(batch)
        return self.prepare(batch[torch.arange(rows) % len(batch)])

    @torch.no_grad()
    def raw_outputs(self, prepared: Tensor) -> Any:
        return with_short_errors(self.network.function, self.describe)(prepared)


class Adapter(ABC):
    """The part of a domain that deals with models."""

    # Changes to a model's `Interface` that are tried when its accuracy is low.
    usual_settings: ClassVar[Sequence[Mapping[str, Any]]]
    # Names the settings that change a model's inputs.
    input_advice: ClassVar[str]
    # Declares the keys of `model.*` that the domain acts on.
    settings: ClassVar[type[Interface]] = Interface
    # Whether a torch model may get a faster twin.
    tunes_models: ClassVar[bool] = False
    # Whether an attack can be over in a few passes, beside which the checks on a model would weigh.
    has_brief_attacks: ClassVar[bool] = False
    # False where `fixed_noise` has to be taken from the data, so that a model's outputs for it cannot identify it.
    has_fixed_noise: ClassVar[bool] = True
    # The default, where the size of a sample says nothing of the work that it takes.
    batch_size: ClassVar[int | None] = None

    @property
    def key(self) -> str:
        """A network that was loaded for one adapter serves any other with the same key."""
        return type(self).__name__

    def for_python(self, prepared: Tensor) -> Any:
        """Return a copy of the batch as a model that is a function takes it."""
        return prepared.detach().numpy().copy()

    def network_of(self, model: Any, output: int | str | None) -> Network | None:
        """Return the network of a Python object that the domain loads in a way of its own."""
        return None

    @abstractmethod
    def find_inputs(self, network: Network, interface: Interface, batch: Tensor) -> Inputs:
        """Find the way to prepare `batch` that suits the network and the user's settings."""

    @abstractmethod
    def noise(self, count: int, shape: Shape) -> Tensor:
        """Draw random samples from torch's generator."""

    @abstractmethod
    def fixed_noise(self, count: int, shape: Shape) -> Tensor:
        """Return random samples that never change, since stored keys depend on a model's outputs for them."""

    def with_and_without_gaps(self) -> Tensor | None:
        """Where samples can have gaps, return one with a gap wherever the data has any, and one with none."""
        return None

    def range_problem(self, batch: Tensor) -> str | None:
        """Say how the batch leaves the domain, if it does by more than rounding, and what the fix is."""
        return None

    def flags(self, model: Callable[[], Classifier], split: Split, sample_ids: NDArray[np.int64]) -> Flags:
        """Return the slices that depend on how the model reads the samples. `model` loads it."""
        return {}

    def notes_on(self, flags: Flags, model_name: str) -> list[str]:
        return []

    def defended(self, model: Classifier, defence: Defence) -> Classifier:
        """Return the model behind `defence.steps`, of which some are set. Only a domain that has any is asked."""
        raise NotImplementedError

    @abstractmethod
    def load_hugging_face(self, folder: Path, device: str) -> Network:
        """Load a classifier that was saved by transformers, with its preprocessing."""
