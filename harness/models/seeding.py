"""Seeding the global generators for a block of work, and seeing whether it draws from them."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, which random models and other libraries draw from, and restore them after."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        # Unlike torch.manual_seed, these leave the generators of other GPUs alone.
        torch.default_generator.manual_seed(seed % 2**32)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed % 2**32)
        random.seed(seed % 2**32)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def generator_states(device: torch.device) -> list[bytes]:
    states = [random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device).numpy())
    return [pickle.dumps(state) for state in states]
