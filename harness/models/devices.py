"""What differs on a GPU: its kernels, and the size of a batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.models.classifier import TILE

# A GPU needs a batch this large to be busy with a small network. It is 1,024 images of CIFAR-10.
GPU_VALUES_PER_BATCH = 1024 * 3 * 32 * 32
MOST_GPU_ROWS = 2048
# The activations of a batch may take this share of a GPU's memory. Gradients and workspaces need the rest.
MEMORY_SHARE = 0.25


def use_exact_kernels() -> None:
    """Turn off a GPU's TF32, which keeps three digits, and its tuned kernels, which vary between runs."""
    backends: Any = torch.backends
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    # These outrank the two settings above.
    for operation in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
        operation.fp32_precision = "ieee"
    backends.cudnn.deterministic = True
    backends.cudnn.benchmark = False


def gpu_batch_size(values: int) -> int:
    """Return the batch size for samples of this many values."""
    return _whole_tiles(min(MOST_GPU_ROWS, GPU_VALUES_PER_BATCH // values))


def rows_that_fit(function: Callable[[Tensor], Tensor], batch: Tensor, memory: int) -> int:
    """Count the samples whose gradient fits in so many bytes, going by what autograd keeps of this batch."""
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if not tensor.is_leaf:
            kept[id(tensor)] = tensor.nbytes
        return tensor

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function(batch.clone().requires_grad_())
    return _whole_tiles(int(MEMORY_SHARE * memory * len(batch) / max(1, sum(kept.values()))))


def _whole_tiles(rows: int) -> int:
    return max(1, rows // TILE) * TILE
