"""A model's function with its twin, which is used only after it has agreed with the original."""

from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from harness.core.console import activity
from harness.core.deadline import require_time
from harness.models.alone import differ
from harness.models.classifier import DEFAULT_BATCH_SIZE, Classifier, TwinnedFunction
from harness.models.network import Function
from harness.models.twin.recording import OtherPath, recorded_graph
from harness.models.twin.tuning import has_convolutions, tune

# The twin's logits may differ by this share of the largest one.
LOGIT_TOLERANCE = 1e-4
# Its gradient may differ by this share of a row's length. Rounding can switch a unit on or off, so it is looser.
GRADIENT_TOLERANCE = 0.02
# The original decides a row whose two top logits are within this many times the largest difference that was seen.
TIE_FACTOR = 16


@dataclass(eq=False)
class Twinned(TwinnedFunction):
    original: Classifier
    # The original's function without its check on large batches, which a recording must not take in.
    recordable: Function
    real_samples: Tensor
    noise: Tensor

    def __call__(self, batch: Tensor) -> Tensor:
        return self.original.function(batch)

    @cached_property
    def twin(self) -> Function | None:
        try:
            with torch.random.fork_rng([]), activity("Tuning the model"):
                return self._checked_twin()
        except Exception:
            # A user's model can do anything. Whatever cannot be recorded is attacked as it is.
            return None

    def _checked_twin(self) -> Function | None:
        tile = self.original.tile
        # Two sizes, where the batch size allows them, show which numbers grow with the batch.
        larger = min(2 * tile, self.original.rows_per_call)
        graph = recorded_graph(self.recordable, _repeated(self.noise, tile), _repeated(self.real_samples, larger))
        if not has_convolutions(graph):
            return None
        tune(graph)
        batch = _repeated(self.real_samples, tile).requires_grad_()
        with torch.enable_grad():
            logits = self.recordable(batch)
            if _has_own_backward(logits):
                return None
            gradient = _gradient(logits, batch)
            twin_logits = graph(batch)
            twin_gradient = _gradient(twin_logits, batch)
        largest = logits.abs().max().item()
        error = (twin_logits - logits).abs().max().item()
        gradients_agree = (twin_gradient - gradient).norm(dim=1) <= GRADIENT_TOLERANCE * gradient.norm(dim=1)
        if not (error <= LOGIT_TOLERANCE * largest and gradients_agree.all()):
            return None
        any_size = _AnySize(graph, tile, {tile: True, larger: True})
        return partial(self._with_ties_decided, any_size, TIE_FACTOR * max(error, torch.finfo().eps * largest))

    def _with_ties_decided(self, graph: Function, tie: float, batch: Tensor) -> Tensor:
        """An attack that ends a hair beyond the boundary must get the answer that verification will."""
        try:
            logits = torch.cat([graph(part) for part in batch.split(DEFAULT_BATCH_SIZE)])
        except OtherPath:
            return self(batch)
        if self.original.multi_label:
            gaps = logits.detach()[:, 1:].abs().amin(1)
        else:
            gaps = -logits.detach().topk(2).values.diff()[:, 0]
        rows = (gaps <= tie).nonzero()[:, 0]
        if not len(rows):
            return logits
        # The gradient stays the twin's.
        exact = self.original.logits(batch.detach()[rows]) + (logits[rows] - logits.detach()[rows])
        return logits.index_put((rows,), exact)


@dataclass(eq=False)
class _AnySize:
    """A graph that is checked on the first batch of each size. It takes a size that does not suit it in tiles.

    A model's code may treat a large batch otherwise than those that were recorded, as by running it in parts.
    """

    graph: Function
    tile: int
    suits: dict[int, bool]

    def __call__(self, batch: Tensor) -> Tensor:
        if len(batch) not in self.suits:
            logits = self._checked(batch)
            self.suits[len(batch)] = logits is not None
            if logits is not None:
                return logits
        if self.suits[len(batch)]:
            return self.graph(batch)
        if len(batch) % self.tile:
            raise OtherPath
        return torch.cat([self.graph(part) for part in batch.split(self.tile)])

    def _checked(self, batch: Tensor) -> Tensor | None:
        """Return the batch's logits, if rows from all over it score as they do in one tile."""
        try:
            logits = self.graph(batch)
        except (RuntimeError, IndexError):
            return None
        rows = torch.linspace(0, len(batch) - 1, self.tile).round().long()
        in_a_tile = self.graph(batch.detach()[rows])
        has_all_rows = logits.shape == (len(batch), in_a_tile.shape[1])
        return logits if has_all_rows and not differ(in_a_tile, logits.detach()[rows], LOGIT_TOLERANCE) else None


def _repeated(samples: Tensor, rows: int) -> Tensor:
    return samples[torch.arange(rows) % len(samples)]


def _gradient(logits: Tensor, batch: Tensor) -> Tensor:
    """Return the gradient of a mixture of all logits, flattened per row."""
    require_time()
    mixture = torch.arange(logits.shape[1]).cos()
    return torch.autograd.grad((logits * mixture).sum(), batch)[0].flatten(1)


def _has_own_backward(logits: Tensor) -> bool:
    """Whether Python code gives a part of the gradient, which a recording of the forward pass would lose."""
    waiting, seen = [logits.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, BackwardCFunction):
            return True
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False
