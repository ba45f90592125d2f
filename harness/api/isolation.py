"""Keeping a call from Python and its caller apart.

The process's settings are shared by all its threads, so two calls must not run at once.
"""

import logging
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.core.console import default_logging
from harness.models.threads import sharing_cores

AUTOCAST_DEVICES = ("cpu", "cuda")


@contextmanager
def isolated() -> Iterator[None]:
    """Run a block in torch's usual modes, and leave the process as it was, however the block ends.

    The environment, the random generators, the frameworks' settings, the levels of loggers, the warnings filters,
    `sys.path` and the working folder all come back. It also serves as a decorator.
    """
    with ExitStack() as cleanup:
        _keep_process(cleanup)
        _keep_generators(cleanup)
        _keep_torch_settings(cleanup)
        _keep_tensorflow_settings(cleanup)
        with _usual_torch_modes(), default_logging(), sharing_cores():
            yield


@contextmanager
def _usual_torch_modes() -> Iterator[None]:
    """A validation loop may have switched gradients off, lowered the precision or chosen a device for new tensors."""
    torch.set_default_dtype(torch.float32)
    with torch.inference_mode(False), torch.enable_grad(), ExitStack() as modes:
        for device in filter(torch.is_autocast_enabled, AUTOCAST_DEVICES):
            modes.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":
            modes.enter_context(torch.device("cpu"))
        yield


def _keep(cleanup: ExitStack, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
    """Write a setting back at the end, but only if it has changed, because some setters have side effects."""

    def read_if_possible() -> Any:
        try:
            return read()
        except (RuntimeError, FileNotFoundError):
            # torch refuses to read an old TF32 flag that its successors contradict, and a folder may be deleted.
            return unreadable

    def restore() -> None:
        if read_if_possible() != before:
            write(before)

    unreadable = object()
    before = read_if_possible()
    if before is not unreadable:
        cleanup.callback(restore)


def _keep_attribute(cleanup: ExitStack, owner: object, name: str) -> None:
    _keep(cleanup, partial(getattr, owner, name), partial(setattr, owner, name))


def _keep_process(cleanup: ExitStack) -> None:
    cleanup.enter_context(warnings.catch_warnings())
    _keep(cleanup, os.environ.copy, _set_environment)
    _keep(cleanup, lambda: list(sys.path), _set_import_path)
    _keep(cleanup, Path.cwd, os.chdir)
    # Asking for TensorFlow's logger creates it, so its level comes back even if the block imports TensorFlow first.
    loggers = [logging.root, logging.getLogger("tensorflow"), *logging.root.manager.loggerDict.values()]
    cleanup.callback(_set_levels, {logger: logger.level for logger in loggers if isinstance(logger, logging.Logger)})


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _set_import_path(folders: list[str]) -> None:
    sys.path[:] = folders


def _set_levels(levels: dict[logging.Logger, int]) -> None:
    for logger, level in levels.items():
        if logger.level != level:
            logger.setLevel(level)


def _keep_generators(cleanup: ExitStack) -> None:
    cleanup.callback(random.setstate, random.getstate())
    cleanup.callback(np.random.set_state, np.random.get_state(legacy=False))
    cleanup.callback(torch.set_rng_state, torch.get_rng_state())
    # Reading a GPU's generator would start CUDA.
    if torch.cuda.is_initialized():
        cleanup.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())


def _keep_torch_settings(cleanup: ExitStack) -> None:
    backends: Any = torch.backends
    _keep(cleanup, torch.get_num_threads, torch.set_num_threads)
    _keep(cleanup, torch.get_default_dtype, torch.set_default_dtype)
    _keep(cleanup, torch.get_default_device, _set_default_device)
    _keep(cleanup, _deterministic_mode, lambda mode: torch.use_deterministic_algorithms(mode[0], warn_only=mode[1]))
    for device in AUTOCAST_DEVICES:
        _keep(cleanup, partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device))
    for flag in ("enabled", "benchmark", "deterministic"):
        _keep_attribute(cleanup, backends.cudnn, flag)
    # Settings come back in reverse order. So these come back last, after the wider ones that overwrite them.
    operations = (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)
    for owner in (*operations, backends.cudnn, backends):
        _keep_attribute(cleanup, owner, "fp32_precision")
    _keep_attribute(cleanup, backends.cudnn, "allow_tf32")
    _keep(cleanup, torch.get_float32_matmul_precision, torch.set_float32_matmul_precision)


def _set_default_device(device: torch.device) -> None:
    # Naming the CPU would leave a hook on every torch function.
    torch.set_default_device(None if device.type == "cpu" else device)


def _deterministic_mode() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


def _keep_tensorflow_settings(cleanup: ExitStack) -> None:
    """None of this imports TensorFlow or Keras. Until they are imported, their settings read as the defaults."""
    _keep(cleanup, _tensorflow_tf32, _set_tensorflow_tf32)
    _keep(cleanup, _tensorflow_seed, _set_tensorflow_seed)
    _keep(cleanup, _keras_seed, _set_keras_seed)


def _tensorflow_tf32() -> bool:
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow is None or tensorflow.config.experimental.tensor_float_32_execution_enabled()


def _set_tensorflow_tf32(enabled: bool) -> None:
    sys.modules["tensorflow"].config.experimental.enable_tensor_float_32_execution(enabled)


def _tensorflow_seed() -> tuple[Any, Any]:
    """The global seed, and the state of the generator that derives each operation's seed from it."""
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager is None or eager.global_seed() is None:
        return None, None
    return eager.global_seed(), eager.context()._rng.getstate()


def _set_tensorflow_seed(saved: tuple[Any, Any]) -> None:
    seed, state = saved
    eager = sys.modules["tensorflow.python.eager.context"]
    # Setting the seed also restarts every seeded operation, so it is not set needlessly.
    if eager.global_seed() != seed:
        eager.set_global_seed(seed)
    if state is not None:
        eager.context()._rng.setstate(state)


def _keras_seed() -> tuple[Any, Any, Any]:
    """The global seed, the global generator, and that generator's state."""
    keras_state = sys.modules.get("keras.src.backend.common.global_state")
    if keras_state is None:
        return None, None, None
    generator = keras_state.get_global_attribute("global_seed_generator")
    state = None if generator is None else generator.state.numpy().tolist()
    return keras_state.get_global_attribute("global_random_seed"), generator, state


def _set_keras_seed(saved: tuple[Any, Any, Any]) -> None:
    seed, generator, state = saved
    keras_state = sys.modules["keras.src.backend.common.global_state"]
    keras_state.set_global_attribute("global_random_seed", seed)
    keras_state.set_global_attribute("global_seed_generator", generator)
    if generator is not None:
        generator.state.assign(state)
