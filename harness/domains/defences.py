"""Defences in front of a classifier: a user's own on any domain, and the gradient past a step that has none."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from harness.attacks.proofs.reading.torch_functions import unwatched
from harness.core.dataset import shape_text
from harness.core.errors import HarnessError
from harness.models.alone import differ
from harness.models.classifier import TILE, Classifier
from harness.models.failures import OutOfMemory, cause_of, memory_errors_explained
from harness.models.loaders.inference_mode import evaluating
from harness.models.network import Function
from harness.models.seeding import generator_states, seeded
from harness.protocol.domain import Domain

DRAWS_TRIED = 8
# A gradient is of no use if it explains less than this share of the change that the identity explains.
USEFUL_SHARE = 0.1
HIDDEN_CAUSE = "its defence hides the gradients and the structure of the model"


def with_bpda(step: Function, inputs: Tensor, bpda: bool) -> Tensor:
    """Run a step that has no gradient. With `bpda` its result has the identity's gradient, and otherwise zero.

    Athalye, Carlini and Wagner (2018), Obfuscated Gradients Give a False Sense of Security: Circumventing Defenses
    to Adversarial Examples. https://arxiv.org/abs/1802.00420
    """
    with torch.no_grad():
        result = step(inputs.detach())
    return result + (inputs - inputs.detach()) * float(bpda)


def behind(model: Classifier, step: Callable[[Tensor, bool], Tensor], *, is_random: bool) -> Classifier:
    """Return the model with `step`, which also takes `bpda`, in front of any defence that it has."""
    return replace(
        model,
        preprocess=lambda inputs, bpda: model.preprocess(step(inputs, bpda), bpda),
        random=model.random or is_random,
    )


@dataclass(frozen=True)
class CheckedDefence:
    """A user's defence, and what trying it on real samples has shown."""

    step: Function
    random: bool
    has_gradient: bool
    batch_dependent: bool
    # Whether the model behind it can only be asked, since BPDA means nothing for a step on strings or DataFrames.
    hides_model: bool
    notes: tuple[str, ...]

    def before(self, model: Classifier) -> Classifier:
        def step(inputs: Tensor) -> Tensor:
            if self.random:
                # It sees the whole call, so that its draws do not depend on the batch size.
                return self.step(inputs)
            batches = inputs.split(1 if self.batch_dependent else model.batch_size)
            return torch.cat(_equally_wide(*map(self.step, batches)))

        def preprocess(inputs: Tensor, bpda: bool) -> Tensor:
            if self.hides_model:
                return step(inputs.detach())
            if not self.has_gradient:
                return with_bpda(step, inputs, bpda)
            result = step(inputs)
            if inputs.requires_grad and not result.requires_grad:
                # A random defence can take a path without a gradient that none of the checked draws took.
                return with_bpda(lambda _: result, inputs, bpda)
            return result

        defended = behind(model, preprocess, is_random=self.random)
        if not self.hides_model:
            return defended
        # Most of what a reader knows, such as the trees or where a text is cut off, is true only past the defence.
        reader = model.reader if model.reader and model.reader.holds_behind_defence else None
        return replace(defended, reader=reader, access="labels" if model.access == "labels" else "scores")


def as_step(function: Callable[[Any], Any], name: str, domain: Domain) -> Function:
    """Return the user's function as one of batches, with its result checked. A module runs in inference mode."""
    weights = function.parameters() if isinstance(function, nn.Module) and domain.continuous else ()
    weight = next((tensor for tensor in weights if tensor.is_floating_point()), None)
    adapter = domain.adapter

    def step(inputs: Tensor) -> Tensor:
        if not len(inputs):
            return inputs
        samples = domain.to_user(inputs if weight is None else inputs.to(weight))
        mode = evaluating(function) if isinstance(function, nn.Module) else nullcontext()
        try:
            with memory_errors_explained(), mode:
                returned = function(samples)
        except HarnessError:
            raise
        except Exception as error:
            given = f"a tensor of {shape_text(inputs.shape)}"
            raise HarnessError(
                f"The defence {name} fails on {given if domain.continuous else f'a batch of {domain.sample_name}s'}: "
                f"{cause_of(error).rstrip('.')}. Check that it runs on such a batch by itself."
            ) from error
        result = domain.from_user(returned, inputs, by=f"The defence {name}")
        with unwatched():
            problem = adapter.range_problem(result)
        # An attack may ask about inputs that are out of range themselves.
        if problem and not adapter.range_problem(inputs):
            raise HarnessError(f"The defence {name} returns {problem}")
        return result

    return step


def check_defence(step: Function, name: str, domain: Domain, samples: Tensor) -> CheckedDefence:
    """Find out whether a step is random, whether it depends on the batch, and whether its gradient is of use.

    Args:
        step: From `as_step`.
        name: What messages call the defence.
        domain: Bound to the samples' data.
        samples: Real ones, on the device that the step will get them on. Most checks take only the first few.
    """
    batch = samples[:TILE]
    same = _nearly_equal if domain.continuous else _equal
    results = [_one_draw(step, batch, seed) for seed in range(DRAWS_TRIED)]
    # In a row, NaN is a gap.
    if any(result.isinf().any() or (domain.continuous and result.isnan().any()) for result in results):
        raise HarnessError(f"The defence {name} returns NaN or infinite values for real samples. Fix its code.")
    is_repeatable = same(results[0], _one_draw(step, batch, 0))
    is_random = not is_repeatable or _draws(step, batch) or any(not same(results[0], result) for result in results)

    notes = []
    if is_random:
        averaged = " and gradients are averaged (EOT)" if domain.continuous else ""
        notes.append(f"its defence is random, so it is judged over several draws{averaged}")
    if not is_repeatable:
        notes.append("its defence draws from a generator of its own, which protocol.seed cannot make repeatable")
    has_gradient = False
    if domain.continuous:
        problems = (_gradient_problem(step, batch, seed) for seed in range(DRAWS_TRIED if is_random else 1))
        if problem := next(filter(None, problems), None):
            notes.append(f"its defence {problem}, so attacks take it for the identity on the way back (BPDA)")
        else:
            has_gradient = True
            notes.append("its defence has a gradient, which attacks use")
    else:
        notes.append(f"{HIDDEN_CAUSE}, so attacks only ask the two together, and nothing is proved")
    depends_on_batch = _follows_other_samples if domain.continuous else _differs_alone
    batch_dependent = not is_random and depends_on_batch(step, batch if domain.continuous else samples)
    if batch_dependent:
        notes.append("its defence depends on the other samples in the batch, so it gets one sample at a time")
    return CheckedDefence(step, is_random, has_gradient, batch_dependent, not domain.continuous, tuple(notes))


def _follows_other_samples(step: Function, batch: Tensor) -> bool:
    """Whether some samples' results change once the others are made very different."""
    changed = batch.clone()
    changed[1::2] = 1 - batch[1::2] / 4
    return differ(_one_draw(step, batch, 0)[::2], _one_draw(step, changed, 0)[::2])


def _differs_alone(step: Function, batch: Tensor) -> bool:
    """Whether a sample has another result by itself. A step that clips or fills cells shows that only where it acts."""
    together = _one_draw(step, batch, 0)
    changed = [row for row in range(len(batch)) if not _equal(together[[row]], batch[[row]])]
    rows = {*range(min(TILE, len(batch))), *changed[:TILE]}
    return not all(_equal(together[[row]], _one_draw(step, batch[[row]], 0)) for row in rows)


def _nearly_equal(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=0, atol=1e-6)


def _equal(first: Tensor, second: Tensor) -> bool:
    """Whether two batches of texts or rows are the same, but for the last digits of float64."""
    first, second = _equally_wide(first, second)
    return torch.allclose(first, second, rtol=1e-9, atol=0, equal_nan=True)


def _equally_wide(*batches: Tensor) -> list[Tensor]:
    """Pad the last axis with zeros, since a batch of texts is as wide as its longest."""
    width = max(batch.shape[-1] for batch in batches)
    return [nn.functional.pad(batch, (0, width - batch.shape[-1])) for batch in batches]


@torch.no_grad()
def _draws(step: Function, batch: Tensor) -> bool:
    """Whether the step draws from a global generator, as even one does that only rarely changes its result."""
    before, after = [], []
    for seed in (0, 1):
        with seeded(seed, batch.device):
            before.append(generator_states(batch.device))
            step(batch)
            after.append(generator_states(batch.device))
    # A step that sets its own seed leaves a generator in the same state each time.
    return any(start != end and end != other_end for start, end, other_end in zip(before[0], *after, strict=True))


def _half_shuffled(batch: Tensor, generator: torch.Generator) -> Tensor:
    """Move each sample halfway to its own values in another order, which keeps it in range."""
    order = torch.randperm(batch[0].numel(), generator=generator)
    return (batch + batch.flatten(1)[:, order].view_as(batch)) / 2


@torch.no_grad()
def _one_draw(step: Function, batch: Tensor, seed: int) -> Tensor:
    with seeded(seed, batch.device):
        return step(batch)


def _gradient_problem(step: Function, batch: Tensor, seed: int) -> str | None:
    """Return why the gradient of one draw is of no use, or None if it is of use.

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
