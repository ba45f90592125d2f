"""A user's own defence in front of a classifier, and the gradient past a step that has none."""

import pickle
import random
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.core.dataset import shape_text
from harness.core.errors import HarnessError
from harness.core.memory import OutOfMemory, memory_errors_explained
from harness.models.alone import differ
from harness.models.classifier import Classifier
from harness.models.failures import cause_of
from harness.models.inputs import Adapter
from harness.models.loaders.inference_mode import evaluating
from harness.models.network import Function
from harness.models.seeding import seeded

DRAWS_TRIED = 8
# A gradient is of no use if it explains less than this share of the change that the identity explains.
USEFUL_SHARE = 0.1


def with_bpda(step: Function, inputs: Tensor, bpda: bool) -> Tensor:
    """The result of a step without a gradient. With `bpda` it has the identity's gradient, and otherwise zero.

    Athalye, Carlini and Wagner (2018), Obfuscated Gradients Give a False Sense of Security: Circumventing Defenses
    to Adversarial Examples. https://arxiv.org/abs/1802.00420
    """
    with torch.no_grad():
        result = step(inputs.detach())
    return result + (inputs - inputs.detach()) * float(bpda)


@dataclass(frozen=True)
class CheckedDefence:
    """A user's defence, and what trying it on real samples has shown."""

    step: Function
    random: bool
    has_gradient: bool
    batch_dependent: bool
    notes: tuple[str, ...]

    def before(self, model: Classifier) -> Classifier:
        def step(inputs: Tensor) -> Tensor:
            if self.random:
                # It sees the whole call, so that its draws do not depend on the batch size.
                return self.step(inputs)
            return torch.cat(
                [self.step(batch) for batch in inputs.split(1 if self.batch_dependent else model.batch_size)]
            )

        def preprocess(inputs: Tensor, bpda: bool) -> Tensor:
            if not self.has_gradient:
                return with_bpda(step, inputs, bpda)
            result = step(inputs)
            if inputs.requires_grad and not result.requires_grad:
                # A random defence can take a path without a gradient that none of the checked draws took.
                return with_bpda(lambda _: result, inputs, bpda)
            return result

        return replace(model, preprocess=preprocess, random=model.random or self.random)


def as_step(function: Callable[[Tensor], Any], name: str, adapter: Adapter) -> Function:
    """The user's function with its result checked. A module runs in inference mode, where its weights are."""
    weights = function.parameters() if isinstance(function, nn.Module) else ()
    weight = next((tensor for tensor in weights if tensor.is_floating_point()), None)

    def step(inputs: Tensor) -> Tensor:
        if not len(inputs):
            return inputs
        # A copy, because the function may change its argument in place.
        argument = inputs.clone() if weight is None else inputs.to(weight, copy=True)
        mode = evaluating(function) if isinstance(function, nn.Module) else nullcontext()
        try:
            with memory_errors_explained(), mode:
                result = function(argument)
        except HarnessError:
            raise
        except Exception as error:
            raise HarnessError(
                f"The defence {name} fails on a tensor of {shape_text(inputs.shape)}: {cause_of(error).rstrip('.')}. "
                "Check that it runs on such a batch by itself."
            ) from error
        return _checked_result(result, inputs, name, adapter)

    return step


def check_defence(step: Function, name: str, adapter: Adapter, batch: Tensor) -> CheckedDefence:
    """Find out whether a step is random and whether its gradient is of use.

    Args:
        step: From `as_step`.
        name: What messages call it.
        adapter: Of the samples' domain.
        batch: Real samples, on the device that the step will get them on.
    """
    results = [_one_draw(step, batch, seed) for seed in range(DRAWS_TRIED)]
    if not all(result.isfinite().all() for result in results):
        raise HarnessError(f"The defence {name} returns NaN or infinite values for real samples. Fix its code.")
    is_repeatable = _same(results[0], _one_draw(step, batch, 0))
    is_random = not is_repeatable or _draws(step, batch) or any(not _same(results[0], result) for result in results)

    notes = []
    if is_random:
        notes.append("its defence is random, so it is judged over several draws and gradients are averaged (EOT)")
    if not is_repeatable:
        notes.append("its defence draws from a generator of its own, which protocol.seed cannot make repeatable")
    problems = (_gradient_problem(step, batch, seed) for seed in range(DRAWS_TRIED if is_random else 1))
    problem = next(filter(None, problems), None)
    if problem:
        notes.append(f"its defence {problem}, so attacks take it for the identity on the way back (BPDA)")
    else:
        notes.append("its defence has a gradient, which attacks use")
    batch_dependent = not is_random and _depends_on_batch(adapter, step, batch)
    if batch_dependent:
        notes.append("its defence depends on the other samples in the batch, so it gets one sample at a time")
    return CheckedDefence(step, is_random, problem is None, batch_dependent, tuple(notes))


def _depends_on_batch(adapter: Adapter, step: Function, batch: Tensor) -> bool:
    changed = batch.clone()
    changed[1::2] = adapter.unlike(batch[1::2])
    return differ(_one_draw(step, batch, 0)[::2], _one_draw(step, changed, 0)[::2])


def _checked_result(result: Any, inputs: Tensor, name: str, adapter: Adapter) -> Tensor:
    if isinstance(result, np.ndarray) and result.dtype.kind in "buif":
        result = torch.from_numpy(result.copy())
    if not isinstance(result, Tensor):
        raise HarnessError(f"The defence {name} returns a {type(result).__name__}. Return one tensor or array.")
    if result.shape != inputs.shape:
        raise HarnessError(
            f"The defence {name} returns {shape_text(result.shape) or 'one value'} for a batch of "
            f"{shape_text(inputs.shape)}. Return a batch of the same shape."
        )
    result = result.to(inputs)
    problem = adapter.range_problem(result)
    # An attack may ask about inputs that are out of range themselves.
    if problem and not adapter.range_problem(inputs):
        raise HarnessError(f"The defence {name} returns {problem}")
    return result


def _same(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=0, atol=1e-6)


@torch.no_grad()
def _draws(step: Function, batch: Tensor) -> bool:
    """Whether it draws from a global generator, as even one does that only rarely changes its result."""
    before, after = [], []
    for seed in (0, 1):
        with seeded(seed, batch.device):
            before.append(_generator_states(batch.device))
            step(batch)
            after.append(_generator_states(batch.device))
    # A step that sets its own seed leaves a generator in the same state each time.
    return any(start != end and end != other_end for start, end, other_end in zip(before[0], *after, strict=True))


def _generator_states(device: torch.device) -> list[bytes]:
    states = [random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device).numpy())
    return [pickle.dumps(state) for state in states]


def _half_shuffled(batch: Tensor, generator: torch.Generator) -> Tensor:
    """Halfway from each sample to its own values in another order, which keeps it in range."""
    order = torch.randperm(batch[0].numel(), generator=generator)
    return (batch + batch.flatten(1)[:, order].view_as(batch)) / 2


@torch.no_grad()
def _one_draw(step: Function, batch: Tensor, seed: int) -> Tensor:
    with seeded(seed, batch.device):
        return step(batch)


def _gradient_problem(step: Function, batch: Tensor, seed: int) -> str | None:
    """Why the gradient of one draw is of no use, or None if it is.

    A gradient that is not zero can still miss the main effect, as when a sample is rounded between its own minimum
    and maximum. So it must also account for how the result follows a large move.
    """
    generator = torch.Generator().manual_seed(seed)
    start, end = (_half_shuffled(batch, generator) for _ in range(2))
    move = end - start
    change = _one_draw(step, end, seed) - _one_draw(step, start, seed)
    inputs = batch.clone().requires_grad_()
    try:
        with seeded(seed, batch.device), torch.enable_grad():
            result = step(inputs)
            if not result.requires_grad:
                return "has no gradient"
            (gradient,) = torch.autograd.grad(result, inputs, change, allow_unused=True)
    except OutOfMemory:
        raise
    except Exception as error:
        return f"has no gradient ({cause_of(error.__cause__ or error)})"
    if gradient is None:
        return "has no gradient"
    if not gradient.isfinite().all():
        return "has a gradient that is not finite"
    if not gradient.any() or (gradient * move).sum() < USEFUL_SHARE * (change * move).sum():
        return "has a gradient that is zero or nearly so"
    return None
