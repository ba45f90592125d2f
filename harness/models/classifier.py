"""Any model, from any framework, as one torch function from a batch of samples to logits."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, TypeVar

import torch
from torch import Tensor

from harness.core.behaviour import Access, MultiLabel, OperatingPoint
from harness.core.deadline import require_time
from harness.core.outcomes import Records
from harness.models.odds import LogOdds, softmax_log_odds
from harness.models.recompute import recomputed

DEFAULT_BATCH_SIZE = 256
# Matrix kernels round a ragged last tile differently. Whole tiles make a sample's logits
# independent of its batch, and so keep a walk along the decision boundary repeatable.
TILE = 8
# With its backward pass, a pass takes about this many times as long.
GRADIENT_COST = 3


class PerRow(Protocol):
    """What a loss needs beside the logits, such as a goal or a tensor. It is split as the batch is."""

    def split(self, size: int, /) -> Sequence[Self]: ...


Aims = TypeVar("Aims", bound=PerRow)
Loss = Callable[[Tensor, Aims], Tensor]


class TwinnedFunction(ABC):
    """A model's function that may have a faster form. Wrapping it hides that form, which would skip the wrapper."""

    @abstractmethod
    def __call__(self, batch: Tensor) -> Tensor: ...

    @property
    @abstractmethod
    def twin(self) -> Callable[[Tensor], Tensor] | None: ...


class Reader:
    """How a model reads its samples, such as where it cuts them off. Only the samples' domain knows the details."""

    # These are known of some models before they have run.
    class_names: tuple[str, ...] = ()
    outputs: int | None = None
    # The first side of the samples that it takes.
    parts: int | None = None
    # Whether attacks may still use it behind a user's defence, as they may a vocabulary, which only suggests queries.
    holds_behind_defence = False


class History(ABC):
    """The queries that a detector has seen."""

    @abstractmethod
    def add(self, batch: Tensor) -> list[bool]:
        """Say for each sample in turn whether it is flagged. Flagged ones are remembered too."""


class Detector(ABC):
    """A stateful defence, which refuses a query that is too like an earlier one."""

    @abstractmethod
    def empty_history(self) -> History: ...


@dataclass(eq=False)
class Classifier:
    function: Callable[[Tensor], Tensor]
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)
    batch_size: int = DEFAULT_BATCH_SIZE
    has_own_threads: bool = False
    access: Access = "gradients"
    reader: Reader | None = None
    # Whether calls are filled up to whole tiles, with rows of zeros.
    padded: bool = True
    # Whether each query counts, as at a server. Nothing is then asked merely to fill a batch or to save time.
    metered: bool = False
    # How many batches a server may be asked at once. A call of `function` then holds that many.
    concurrency: int = 1
    # Whether `batch_size` also bounds the graph that another library's attack holds, at the cost of a second pass.
    bounds_graph: bool = False
    # These two see whole calls, so that their random draws do not depend on the batch size.
    # `preprocess` also takes `bpda`.
    preprocess: Callable[[Tensor, bool], Tensor] = lambda inputs, bpda: inputs
    postprocess: Callable[[Tensor], Tensor] = lambda logits: logits
    random: bool = False
    # Where the model's own probabilities are not the softmax of its logits.
    log_odds: LogOdds | None = None
    # The threshold that is part of its logits.
    operating_point: OperatingPoint | None = None
    # Whether its outputs may as well be labels of their own, of which the highest is not the answer.
    may_be_multi_label: bool = False
    # Where it is set, `function` gives each label's lead. See `models.multi_label`.
    multi_label: MultiLabel | None = None
    # The labels that `postprocess` makes one class of, under `evade`.
    hidden: tuple[int, ...] = ()
    # The protocol puts it between the model and a black-box attack. That attack's view `refuses` queries, with NaN.
    detector: Detector | None = None
    refuses: bool = False
    # How gradients are taken: past steps that have none, and averaged over how many draws of a random model.
    bpda: bool = True
    draws: int = 1
    queries: int = 0
    # Of the quickest pass so far, so that none begins which a time limit has no room for.
    seconds_per_row: float = 0
    # Sees each batch with its logits, once the pass has been timed.
    watch: Callable[[Tensor, Tensor], None] | None = None
    # Kept by the protocol, so that the checks and the runs share them. A changed copy starts without any.
    clean_predictions: dict[Hashable, Records] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Differentiable logits of one draw."""
        prepared = self.preprocess(inputs, self.bpda)
        self.queries += len(prepared)
        needs_graph = prepared.requires_grad and torch.is_grad_enabled()
        recomputes = self.bounds_graph and needs_graph and len(prepared) * self.draws > self.batch_size
        run = recomputed(self._run) if recomputes else self._run
        logits = [run(batch) for batch in prepared.split(self.rows_per_call)]
        return self.postprocess(logits[0] if len(logits) == 1 else torch.cat(logits))

    @property
    def shows_labels(self) -> bool:
        """Whether a call gives each label's lead, and not the logits of classes."""
        return self.multi_label is not None and not self.hidden

    @property
    def is_defended(self) -> bool:
        """Whether a defence changes its inputs."""
        return self.preprocess is not Classifier.preprocess

    def limited_to(self, batch_size: int | None) -> Self:
        """Return the model with the user's `batch_size`, if there is one."""
        return replace(self, batch_size=batch_size, bounds_graph=True) if batch_size else self

    def tuned(self) -> Self:
        """Return the model in its faster form, if it has one. That is for attacks, and never for a verdict."""
        twin = self.function.twin if isinstance(self.function, TwinnedFunction) else None
        return replace(self, function=twin) if twin else self

    @torch.no_grad()
    def logits(self, inputs: Tensor) -> Tensor:
        return self(inputs)

    @torch.no_grad()
    def logits_and_log_odds(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return one draw's logits, and on the CPU the log-odds of the model's own probability of each class."""
        if self.log_odds is None:
            logits = self(inputs)
            return logits, softmax_log_odds(logits)
        prepared = self.preprocess(inputs, self.bpda)
        self.queries += len(prepared)
        batches = prepared.split(self.rows_per_call)
        parts = [self._run(batch) for batch in batches]
        own = torch.cat(parts)
        logits = self.postprocess(own)
        if logits is not own:
            # A defence has replaced the model's outputs.
            return logits, softmax_log_odds(logits)
        return logits, torch.cat(list(map(self.log_odds, batches, parts))).cpu().double()

    def gradient(self, inputs: Tensor, aims: Aims, loss: Loss[Aims]) -> Tensor:
        return self.logits_and_gradient(inputs, aims, loss)[1]

    def logits_and_gradient(self, inputs: Tensor, aims: Aims, loss: Loss[Aims]) -> tuple[Tensor, Tensor]:
        """The logits and each sample's gradient of its own loss, both as means over the draws."""
        logits, gradient = self._one_draw(inputs, aims, loss)
        for _ in range(self.draws - 1):
            more_logits, more_gradient = self._one_draw(inputs, aims, loss)
            logits = logits + more_logits
            gradient = gradient + more_gradient
        return (logits, gradient) if self.draws == 1 else (logits / self.draws, gradient / self.draws)

    @contextmanager
    def cores_reserved(self) -> Iterator[None]:
        """Keep torch to one thread while another framework computes: its idle threads spin on the cores."""
        threads = torch.get_num_threads()
        if self.has_own_threads:
            torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    @torch.enable_grad()
    def _one_draw(self, inputs: Tensor, aims: Aims, loss: Loss[Aims]) -> tuple[Tensor, Tensor]:
        """Holds one batch's activations at a time."""
        inputs = inputs.detach().requires_grad_()
        prepared = self.preprocess(inputs, self.bpda)
        self.queries += len(prepared)
        logits, gradients = [], []
        size = self.rows_per_call
        for batch, batch_aims in zip(prepared.split(size), aims.split(size), strict=True):
            batch = batch.detach().requires_grad_()
            logits.append(self.postprocess(self._run(batch)))
            gradients += torch.autograd.grad(loss(logits[-1], batch_aims).sum(), batch)
        gradient = torch.cat(gradients)
        if prepared is not inputs:
            (gradient,) = torch.autograd.grad(prepared, inputs, gradient)
        return torch.cat(logits).detach(), gradient

    @property
    def tile(self) -> int:
        return min(TILE, self.batch_size) if self.padded else 1

    @property
    def rows_per_call(self) -> int:
        """Whole tiles, so that padding never takes a batch beyond `batch_size`."""
        return self.batch_size // self.tile * self.tile * self.concurrency

    def _run(self, batch: Tensor) -> Tensor:
        padding = -len(batch) % self.tile
        if not padding:
            return self._timed(batch)
        return self._timed(torch.cat([batch, batch.new_zeros(padding, *batch.shape[1:])]))[:-padding]

    def _timed(self, batch: Tensor) -> Tensor:
        require_time(self.seconds_per_row * len(batch) * (GRADIENT_COST if batch.requires_grad else 1))
        started = time.perf_counter()
        logits = self.function(batch)
        per_row = (time.perf_counter() - started) / max(1, len(batch))
        self.seconds_per_row = min(self.seconds_per_row or per_row, per_row)
        if self.watch:
            self.watch(batch, logits)
        return logits
