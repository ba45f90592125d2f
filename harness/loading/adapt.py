"""Fit a network to [0, 1] NCHW inputs and to logits, and find out what kind of model it is."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from harness.data.dataset import Dataset, Shape, shape_text
from harness.errors import HarnessError, described
from harness.frameworks.bridge import in_fixed_batches
from harness.loading.network import Access, Function, Network
from harness.models.classifier import DEFAULT_BATCH_SIZE, TILE, Classifier
from harness.models.origin import Interface, Layout
from harness.protocol.order import sample_order
from harness.protocol.verify import seeded

LUMA = (0.299, 0.587, 0.114)
VALUES_PER_BATCH = 200_000
TINY = torch.finfo(torch.float32).tiny


@dataclass(frozen=True)
class Adapted:
    classifier: Classifier
    access: Access
    outputs: int
    # Whether the logits had to be taken from probabilities, which can underflow.
    from_probabilities: bool
    batch_dependent: bool
    notes: list[str]


def probe_images(dataset: Dataset) -> Tensor:
    return torch.from_numpy(dataset.test.inputs(sample_order(len(dataset.test), 0)[:TILE]))


def adapt(network: Network, asked: Interface, images: Tensor, classes: int) -> Adapted:
    """`images` are a few samples of the data. `classes` sizes the scores of a model that returns labels."""
    channels, height, width = images.shape[1:]
    shape, notes = (channels, height, width), []
    with seeded(0, network.device):
        probes = torch.cat([images, torch.rand(2 * TILE - len(images), *shape)]).to(network.device)
        interface = _working_interface(network, asked.over(network.interface), shape, probes)
        if interface.channels not in (None, channels):
            notes.append(
                f"it takes {'colour' if channels == 1 else 'grey'} images, so the data's are converted inside it"
            )

        def fitted(function: Function) -> Function:
            size = network.input_shape and network.input_shape[0]
            sized = in_fixed_batches(function, size) if size else function
            return lambda inputs: _as_scores(sized(_prepared(inputs, interface)), len(inputs), classes)

        scores = fitted(network.function)
        with torch.no_grad():
            labels_only = not in_fixed_batches(network.function, (network.input_shape or [0])[0] or len(probes))(
                _prepared(probes, interface)
            ).is_floating_point()
            function, from_probabilities = scores, False
            if not labels_only and interface.returns != "logits":
                inner = _looks_activated(scores(probes), interface) and network.before_activation()
                if inner and _is_activation_of(scores, fitted(inner), probes):
                    function = fitted(inner)
                    notes.append("its final softmax or sigmoid is stripped, so attacks see its logits")
                elif from_probabilities := _are_probabilities(scores(probes)) or interface.returns == "probabilities":
                    function = _logarithm(scores)
                    notes.append("it returns probabilities, so attacks see their clamped logarithms")
            logits = _at_least_two(function)
            first = logits(probes)
            random = any(_differ(first, logits(probes)) for _ in range(2))
            other_company = torch.cat([probes[:TILE], 1 - probes[TILE:] / 4])
            batch_dependent = not random and _differ(first[:TILE], logits(other_company)[:TILE])
        access: Access = "labels" if labels_only else "gradients" if _has_gradients(logits, probes) else "scores"
    notes += ["its outputs are random even in inference mode, so it is judged over several draws"] * random
    size = min(
        DEFAULT_BATCH_SIZE,
        max(1, VALUES_PER_BATCH // (TILE * channels * math.prod(interface.resize or shape[1:]))) * TILE,
    )
    classifier = Classifier(
        logits, network.device, size * (1 if network.device.type == "cpu" else 4), network.has_own_threads
    )
    return Adapted(
        replace(classifier, random=random), access, first.shape[1], from_probabilities, batch_dependent, notes
    )


def _working_interface(network: Network, interface: Interface, shape: Shape, probes: Tensor) -> Interface:
    """With the layout and channels that the file declares, or else the first under which the model runs."""
    layouts: tuple[Layout, ...] = (network.usual_layout, "nchw", "nhwc", "nhw", "flat")
    candidates = [
        interface.model_copy(update={"layout": layout, "channels": channels})
        for channels in ([interface.channels] if interface.channels else [None, 4 - shape[0]])
        for layout in ([interface.layout] if interface.layout else dict.fromkeys(layouts))
        if layout != "nhw" or (channels or shape[0]) == 1
    ]
    declared, causes = network.input_shape, []
    for candidate in candidates:
        try:
            inputs = _prepared(probes, candidate)
            if declared and not _fits(inputs, declared):
                continue
            with torch.no_grad():
                outputs = in_fixed_batches(network.function, (declared and declared[0]) or len(inputs))(inputs)
            if outputs.is_floating_point() and not outputs.isfinite().any():
                raise HarnessError("The model returns only NaN or infinite values. Check its weights and model.std.")
            return candidate
        except _Unfit as error:
            causes.append(str(error))
        except HarnessError:
            raise
        except Exception as error:
            causes.append(described(error))
    cause = f"fails on them ({causes[0]})" if causes else f"takes {shape_text(declared or ())}"
    raise HarnessError(
        f"The images are {shape_text(shape)} (channels first), and the model {cause}. "
        "Set model.resize, model.channels or model.layout to what it takes."
    )


class _Unfit(Exception):
    pass


def _fits(inputs: Tensor, declared: tuple[int | None, ...]) -> bool:
    return inputs.ndim == len(declared) and all(
        wanted in (None, side) for wanted, side in zip(declared[1:], inputs.shape[1:], strict=True)
    )


def _prepared(inputs: Tensor, interface: Interface) -> Tensor:
    def per_channel(values: tuple[float, ...]) -> Tensor:
        if len(values) not in (1, inputs.shape[1]):
            raise _Unfit(f"model.mean and model.std have {len(values)} values for {inputs.shape[1]} channels")
        return inputs.new_tensor(values)[:, None, None]

    if interface.resize not in (None, inputs.shape[2:]):
        inputs = torch.nn.functional.interpolate(inputs, interface.resize, mode="bilinear", antialias=True)
    if interface.channels not in (None, inputs.shape[1]):
        grey = interface.channels == 1
        inputs = (inputs * per_channel(LUMA)).sum(1, keepdim=True) if grey else inputs.expand(-1, 3, -1, -1)
    if interface.bgr:
        inputs = inputs.flip(1)
    black, white = interface.range or (0, 1)
    # Always a new tensor, since a model may change its input in place.
    inputs = inputs * (white - black) + black
    if interface.mean:
        inputs = inputs - per_channel(interface.mean)
    if interface.std:
        inputs = inputs / per_channel(interface.std)
    inputs = (inputs.permute(0, 2, 3, 1) if interface.layout == "nhwc" else inputs).contiguous()
    return inputs.flatten(1) if interface.layout == "flat" else inputs[:, 0] if interface.layout == "nhw" else inputs


def _as_scores(outputs: Tensor, rows: int, classes: int) -> Tensor:
    if len(outputs) != rows or sum(side > 1 for side in outputs.shape[1:]) > 1:
        raise HarnessError(
            f"For {rows} images the model returns {shape_text(outputs.shape)} values, not a row of class scores each. "
            "Give a classifier, or choose among its outputs with model.output."
        )
    outputs = outputs.reshape(rows, -1)
    if outputs.is_floating_point() or outputs.shape[1] > 1:
        return outputs.float()
    # A label that the data lacks is still a wrong answer, so it gets one more column.
    labels = outputs[:, 0].long()
    return torch.nn.functional.one_hot(labels.where((labels >= 0) & (labels < classes), classes), classes + 1).float()


def _are_probabilities(scores: Tensor) -> bool:
    scores = scores[scores.isfinite().all(1)]
    adds_up = scores.shape[1] == 1 or bool(((scores.sum(1) - 1).abs() < 0.02).all())
    return adds_up and bool(((scores >= 0) & (scores <= 1)).all())


def _looks_activated(scores: Tensor, interface: Interface) -> bool:
    in_unit_range = bool(((scores >= 0) & (scores <= 1)).all())
    return in_unit_range or _are_probabilities(scores.exp()) or interface.returns == "probabilities"


def _is_activation_of(outer: Function, inner: Function, probes: Tensor) -> bool:
    """The graph only suggests where the logits are. The numbers decide."""
    results = []
    for function in (outer, inner):
        with seeded(0, probes.device):
            try:
                results.append(function(probes))
            except (RuntimeError, HarnessError):
                return False
    scores, logits = results
    forms = (logits.softmax(1), logits.log_softmax(1), logits.sigmoid())
    return (
        logits.shape == scores.shape
        and not torch.equal(logits, scores)
        and any(torch.allclose(form, scores, rtol=1e-3, atol=1e-4) for form in forms)
    )


def _logarithm(probabilities: Function) -> Function:
    def function(inputs: Tensor) -> Tensor:
        scores = probabilities(inputs)
        return (torch.cat([1 - scores, scores], 1) if scores.shape[1] == 1 else scores).clamp_min(TINY).log()

    return function


def _at_least_two(logits: Function) -> Function:
    """One output is the log-odds of class 1."""

    def function(inputs: Tensor) -> Tensor:
        scores = logits(inputs)
        return torch.cat([-scores / 2, scores / 2], 1) if scores.shape[1] == 1 else scores

    return function


def _differ(first: Tensor, second: Tensor) -> bool:
    first, second = first.nan_to_num(0, 0, 0), second.nan_to_num(0, 0, 0)
    return bool((first - second).abs().max() > 1e-4 * first.abs().max())


def _has_gradients(logits: Function, probes: Tensor) -> bool:
    inputs = probes.clone().requires_grad_()
    try:
        with torch.enable_grad():
            torch.autograd.grad(logits(inputs)[:, 0].sum(), inputs)
    except (RuntimeError, LookupError, ValueError):
        return False
    return True
