"""Any model, from any framework, as one torch function from [0, 1] NCHW inputs to logits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

DEFAULT_BATCH_SIZE = 256
# Matrix kernels round a ragged last tile differently. Whole tiles make a sample's logits
# independent of its batch, and so keep a walk along the decision boundary repeatable.
TILE = 8


@dataclass(eq=False)
class Classifier:
    function: Callable[[Tensor], Tensor]
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)
    batch_size: int = DEFAULT_BATCH_SIZE
    has_own_threads: bool = False
    queries: int = 0

    def __call__(self, inputs: Tensor) -> Tensor:
        """Differentiable logits."""
        self.queries += len(inputs)
        logits = [self._in_whole_tiles(batch) for batch in inputs.split(self.batch_size)]
        return logits[0] if len(logits) == 1 else torch.cat(logits)

    @torch.no_grad()
    def logits(self, inputs: Tensor) -> Tensor:
        return self(inputs)

    def fooled(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return misclassified(self.logits(inputs), labels)

    @torch.enable_grad()
    def gradient(self, inputs: Tensor, labels: Tensor, loss: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Each sample's gradient of its own loss, with one batch's activations in memory at a time."""
        gradients = []
        batches = zip(inputs.split(self.batch_size), labels.split(self.batch_size), strict=True)
        for batch, batch_labels in batches:
            batch = batch.detach().requires_grad_()
            gradients += torch.autograd.grad(loss(self(batch), batch_labels).sum(), batch)
        return torch.cat(gradients)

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

    def _in_whole_tiles(self, batch: Tensor) -> Tensor:
        padding = -len(batch) % TILE
        if not padding:
            return self.function(batch)
        return self.function(torch.cat([batch, batch.new_zeros(padding, *batch.shape[1:])]))[:-padding]


def misclassified(logits: Tensor, labels: Tensor) -> Tensor:
    """Logits that are not finite make no prediction, so they are never a success."""
    return (logits.argmax(1) != labels) & logits.isfinite().all(1)
