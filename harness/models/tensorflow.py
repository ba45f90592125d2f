"""Starts TensorFlow, and makes its graphs differentiable torch functions."""

import logging
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.core.console import native_stderr_silenced
from harness.models.bridge import Pullback, as_torch_function, attack_device

# TensorFlow reads each of these once: on import, or when it first runs something.
DEFAULT_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # Growth leaves GPU memory for torch, which runs the attacks in the same process.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    # On a GPU, these make convolutions repeatable. Full op determinism would refuse batch norm's gradient.
    "TF_CUDNN_DETERMINISTIC": "1",
    "TF_CUDNN_USE_AUTOTUNE": "0",
    # Off by default on AMD processors, where it makes convolutions about three times as fast.
    "TF_ENABLE_ONEDNN_OPTS": "1",
}


def _set_default_environment() -> None:
    for name, value in DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


os.environ["KERAS_BACKEND"] = "tensorflow"
_set_default_environment()

with native_stderr_silenced():
    import keras
    import tensorflow as tf

    GPUS = tf.config.list_physical_devices("GPU")

__all__ = ["GPUS", "bridged", "keras", "placed_on", "tf"]


def placed_on(device: str) -> Any:
    """The context for all work in TensorFlow.

    It applies the harness's settings anew, because each call from Python puts the caller's back when it ends.
    """
    _set_default_environment()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    # Each model traces its own functions, which TensorFlow mistakes for wasteful retracing.
    if tf.get_logger().level != logging.ERROR:
        tf.get_logger().setLevel(logging.ERROR)
    return tf.device("CPU:0" if device == "cpu" else device.replace("cuda", "GPU"))


def bridged(graph: Callable[[Any], Any], device: str) -> Callable[[Tensor], Tensor]:
    """A TensorFlow function of one tensor as a differentiable torch function."""
    torch_device = attack_device(device)

    def forward(inputs: Tensor) -> Tensor:
        with placed_on(device):
            return _to_torch(graph(_from_torch(inputs)), torch_device)

    def differentiable(inputs: Tensor) -> tuple[Tensor, Pullback]:
        # Not persistent: that makes TensorFlow prepare second derivatives, at several milliseconds a call.
        with placed_on(device), tf.GradientTape() as tape:
            source = _from_torch(inputs)
            tape.watch(source)
            logits = graph(source)
        unused = [tape]

        def pullback(logit_gradient: Tensor) -> Tensor:
            # Attacks such as DeepFool differentiate one pass once per class.
            if not unused:
                return differentiable(inputs)[1](logit_gradient)
            with placed_on(device):
                gradient = unused.pop().gradient(logits, source, _from_torch(logit_gradient), "zero")
                return _to_torch(gradient, torch_device)

        return _to_torch(logits, torch_device), pullback

    return as_torch_function(forward, differentiable)


def _from_torch(tensor: Tensor) -> Any:
    if not tensor.is_cuda:
        return tf.constant(tensor.numpy())
    # DLPack rejects a permuted tensor and aborts the process on an unaligned slice, so it gets a copy.
    copy = tensor.clone(memory_format=torch.contiguous_format)
    torch.cuda.synchronize(tensor.device)
    return tf.experimental.dlpack.from_dlpack(torch.utils.dlpack.to_dlpack(copy))


def _to_torch(tensor: Any, device: torch.device) -> Tensor:
    if device.type == "cpu":
        return torch.from_numpy(tensor.numpy())
    # The frameworks use separate streams, and neither waits for the other.
    tf.test.experimental.sync_devices()
    copy = torch.from_dlpack(tf.experimental.dlpack.to_dlpack(tensor)).to(device, copy=True)
    torch.cuda.synchronize(device)
    return copy
