"""A model's function with its twin, which is used only after it has agreed with the original."""

from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from harness.core.console import activity
from harness.core.deadline import require_time
from harness.models.classifier import DEFAULT_BATCH_SIZE, Classifier, TwinnedFunction
from harness.models.network import Function
from harness.models.twin.any_size import LOGIT_TOLERANCE, AnySize
from harness.models.twin.kernels import computes_in_bfloat16
from harness.models.twin.recording import OtherPath, recorded_graph
from harness.models.twin.tuning import has_convolutions, in_bfloat16, tune

# The twin's gradient may differ by this share of a row's length. Rounding can switch a unit on or off, so it is loose.
GRADIENT_TOLERANCE = 0.02
# In bfloat16, many units switch. This error, at the mean of the rows, turns a gradient by 14 degrees.
ROUGH_GRADIENT_TOLERANCE = 0.25
ROUGH_LOGIT_TOLERANCE = 0.01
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
        tie = TIE_FACTOR * max(error, torch.finfo().eps * largest)
        return _Twin(self.original, AnySize(graph, tile, {tile: True, larger: True}), tie, batch.detach(), gradient)


@dataclass(eq=False)
class _Twin(TwinnedFunction):
    original: Classifier
    graph: AnySize
    # The original decides a row whose two top logits are as near as this.
    tie: float
    # One tile of real samples, and the original's gradient there.
    samples: Tensor
    gradient: Tensor

    @cached_property
    def rough(self) -> Function | None:
        if not computes_in_bfloat16():
            return None
        batch = self.samples.clone().requires_grad_()
        try:
            graph = in_bfloat16(self.graph.graph)
            with torch.enable_grad():
                gradient = _gradient(graph(batch), batch)
        except RuntimeError:
            # An operator takes no mixture of precisions.
            return None
        errors = (gradient - self.gradient).norm(dim=1) / self.gradient.norm(dim=1)
        if not errors.mean() <= ROUGH_GRADIENT_TOLERANCE:
            return None
        return partial(self._logits, AnySize(graph, self.graph.tile, dict(self.graph.suits), ROUGH_LOGIT_TOLERANCE))

    def _logits(self, graph: AnySize, batch: Tensor) -> Tensor:
        try:
            return torch.cat([graph(part) for part in batch.split(DEFAULT_BATCH_SIZE)])
        except OtherPath:
            return self.original.function(batch)

    def __call__(self, batch: Tensor) -> Tensor:
        """An attack that ends a hair beyond the boundary must get the answer that verification will."""
        logits = self._logits(self.graph, batch)
        if self.original.multi_label:
            gaps = logits.detach()[:, 1:].abs().amin(1)
        else:
            gaps = -logits.detach().topk(2).values.diff()[:, 0]
        rows = (gaps <= self.tie).nonzero()[:, 0]
        if not len(rows):
            return logits
        # The gradient stays the twin's.
        exact = self.original.logits(batch.detach()[rows]) + (logits[rows] - logits.detach()[rows])
        return logits.index_put((rows,), exact)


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
