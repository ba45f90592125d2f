"""A loaded model as its author defined it, before it is fitted to the harness's inputs."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from harness.core.behaviour import Behaviour
from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.models.classifier import Reader

Function = Callable[[Tensor], Tensor]
# Returns the model's own outputs, and logits of the same shape.
PairFunction = Callable[[Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Samples:
    """The few samples that a model is tried on."""

    batch: Tensor
    # Empty for noise.
    labels: list[int]
    classes: int
    # What a model that returns labels may call the classes, or the names of multi-label data's labels.
    class_names: tuple[str, ...] = ()
    # What the store has recorded of the model, which other data must not change.
    known: Behaviour | None = None
    # Whether the reader has resized and cropped them as the user asked, which a model must not do again.
    are_cropped: bool = False


@dataclass(frozen=True, kw_only=True)
class Network:
    framework: str
    # Returns a tensor, or an array of names.
    function: Callable[[Tensor], Any]
    # Its logits are what went into the softmax or sigmoid that made the outputs, if the graph shows one.
    with_logits: Callable[[], PairFunction | None] = lambda: None
    # Its logits are the logarithms of the outputs, computed in a precision in which those do not underflow.
    with_log_probabilities: Callable[[], PairFunction | None] = lambda: None
    # Given a batch of inputs, its layers as a prover reads them: `function` in torch, and else the framework's graph.
    graph: Callable[[Tensor], Any] | None = None
    # The model's own probabilities, where `function` gives other scores. They are its confidence.
    probabilities: Function | None = None
    # A multi-label model's own 0 or 1 for each label, where it has a rule of its own for those.
    decisions: Function | None = None
    # Where one output chooses between two of more classes, as between the labels 1 and 2: for each class, whether the
    # output is below (0) or above (1) the threshold there, or the class is never given (2).
    sides: tuple[int, ...] = ()
    # False where no probability belongs to its scores, as to an SVM's margins.
    has_probabilities: bool = True
    # With the batch axis, where the file declares it.
    input_shape: tuple[int | None, ...] | None = None
    # To be tried in this order.
    input_types: tuple[torch.dtype, ...] = (torch.float32,)
    # In which order its framework usually takes the axes of an array.
    usual_layout: Literal["nchw", "nhwc", "flat"] = "nchw"
    # What the file says of its own preprocessing. `model.resize` replaces `resize`.
    resize: Function = lambda batch: batch
    interface: Interface = Interface()  # noqa: RUF009 (immutable)
    class_names: tuple[str, ...] = ()
    # Whether it says of itself that each output is a label of its own.
    multi_label: bool = False
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)
    has_own_threads: bool = False
    reader: Reader | None = None
    # Whether its batches may be filled up with rows of zeros.
    padded: bool = True
    # Whether each query counts. See `Classifier.metered`.
    metered: bool = False
    # The default, for a model that may take no more at once.
    batch_size: int | None = None
    # See `Classifier.concurrency`.
    concurrency: int = 1
    # For a server, which can then do without repeated queries. It is told whether answers depend on the batch.
    when_deterministic: Callable[[bool], None] | None = None
    notes: tuple[str, ...] = ()
    # Why it has no gradients, where its kind says so.
    black_box_cause: str | None = None
    # For a model whose outputs depend on the data: its final form, given prepared batches of the samples and the
    # user's settings.
    for_data: "Callable[[Sequence[Tensor], Samples, Interface], Network] | None" = None
    # For a model that no file identifies: the user's Python object, and its weights.
    model: Any = None
    weights: Callable[[], list[Any]] = list
    # Stands for a state that cannot be hashed, among the jobs that share this object.
    load_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def fixed_batch_size(self) -> int | None:
        return self.input_shape[0] if self.input_shape else None


def chosen_output(outputs: Any, output: int | str | None) -> Any:
    """The scores among whatever a model returns. `output` is their name or position, if the user gave it."""
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    if isinstance(outputs, list) and outputs and not getattr(outputs[0], "shape", ()):
        return np.array(outputs)
    if not isinstance(outputs, Mapping | tuple | list):
        return outputs
    named = dict(outputs) if isinstance(outputs, Mapping) else dict(enumerate(outputs))
    if output is None:
        matrices = [key for key, value in named.items() if len(getattr(value, "shape", ())) == 2]
        fitting = ["logits"] if "logits" in named else matrices or list(named)
    else:
        fitting = [key for index, key in enumerate(named) if output in (index, key)]
    if len(fitting) != 1:
        raise HarnessError(
            f"The model has the outputs {', '.join(map(str, named))}. Set model.output to the one with class scores."
        )
    return named[fitting[0]]


def untrusted(what: str) -> HarnessError:
    return HarnessError(f"{what}, and loading that can run any code. If you trust its source, add trust=true.")
