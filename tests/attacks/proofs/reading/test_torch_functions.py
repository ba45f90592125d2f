"""The reader of torch functions. The function itself, on other inputs than it was read on, is the oracle."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from harness.attacks.proofs.reading import builder
from harness.attacks.proofs.reading.torch_functions import read_torch
from harness.attacks.proofs.refusal import CannotBound
from harness.models.bridge import in_fixed_batches
from tests.simulated_gpu import GPU, simulated_gpu

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
SHAPE = (2, 5, 7)
GENERATOR = torch.Generator().manual_seed(0)
ACTIVATIONS = {None: lambda z: z, "softmax": lambda z: z.softmax(1), "log_softmax": lambda z: z.log_softmax(1)}
ACTIVATIONS["sigmoid"] = torch.sigmoid


def drawn(*shape):
    return torch.randn(*shape, generator=GENERATOR)


KERNEL, GROUPED, ROW_KERNEL, MATRIX, ROW_MATRIX = map(drawn, [(3, 2, 3, 3), (4, 1, 2, 3), (3, 10, 2), (4, 70), (3, 7)])
MEAN, VARIANCE, IMAGE, BIAS = drawn(2), drawn(2).exp(), drawn(*SHAPE), drawn(4)


def changes_views(x):
    y = x - 0.5
    corner, turned = y[:, 0, 1:3], y.transpose(2, 3)
    corner.relu_().mul_(3)
    y[:, 1, :2] = 0.25
    turned.data[:, 0, 0] += y[:, 1, :, 6]
    return torch.cat([turned.flatten(1), corner.flatten(1)], 1)


def fills_a_new_tensor(x):
    out = torch.ones(len(x), 3, 5, 7)
    before = out[:, 1:]
    out[:, :2] = x
    return before.add_(-0.5).relu()


def uses_other_outputs_too(x):
    x.flatten(1).softmax(1), x.max(1)
    return x * 2


@torch.inference_mode()
def in_inference_mode(x):
    features = F.max_pool2d(F.conv2d(x, KERNEL, padding=1), 2).contiguous()
    return F.linear(F.dropout(features, training=False).reshape(len(x), -1), MATRIX[:, :18], BIAS)


UNDERSTOOD = {
    "convolution": lambda x: F.conv2d(x, KERNEL, BIAS[:3], stride=2, padding=1).relu(),
    "grouped and dilated": lambda x: F.conv2d(x, GROUPED, groups=2, dilation=2, padding="same"),
    "convolution of rows": lambda x: F.conv1d(x.flatten(1, 2), ROW_KERNEL, stride=2, padding=1),
    "channels last": lambda x: F.conv2d(x.contiguous(memory_format=torch.channels_last), KERNEL),
    "dense": lambda x: F.linear(x.flatten(1), MATRIX, BIAS),
    "dense on the last axis": lambda x: F.linear(x, ROW_MATRIX, BIAS[:3]),
    "weights on the left": lambda x: (MATRIX @ x.flatten(1).T).T,
    "einsum": lambda x: torch.einsum("bchw,ow->bcho", x, ROW_MATRIX),
    "vector": lambda x: x.flatten(1) @ MATRIX[0],
    "scaled product": lambda x: torch.addmm(BIAS, x.flatten(1), MATRIX.T, beta=2, alpha=-3),
    "batch norm": lambda x: F.batch_norm(x, MEAN, VARIANCE, BIAS[:2], BIAS[2:], eps=0.1),
    "bare batch norm": lambda x: F.batch_norm(x.mean((2, 3)), MEAN, VARIANCE),
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    "padded average": lambda x: F.avg_pool2d(x, 2, padding=1),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, (2, 3)),
    "global": lambda x: F.adaptive_avg_pool2d(x, 1) + x.sum((1, -1), keepdim=True),
    "max pooling": lambda x: F.max_pool2d(x - 1, 3, 2, 1, ceil_mode=True),
    "max over padding": lambda x: F.max_pool2d(F.pad(x, (3, 1, 0, 1), value=0.6), 2),
    "global maximum": lambda x: F.adaptive_max_pool2d(x, 1).flatten(1) + x.amax((2, 3)) - x.flatten(2).max(2)[0] * 3,
    "resize": lambda x: F.interpolate(x, (4, 3), mode="bilinear", antialias=True),
    "enlarge": lambda x: F.interpolate(x, scale_factor=2) + F.interpolate(x, scale_factor=2, mode="bicubic"),
    "arithmetic": lambda x: torch.add(2 - x / IMAGE.exp(), -x.flip(3), alpha=3) * IMAGE - torch.sub(IMAGE, x, alpha=2),
    "leaky": lambda x: F.leaky_relu(x - 0.5, 0.2) + F.prelu(x - 0.4, MEAN),
    "clamps": lambda x: F.relu6(9 * x - 1) + x.clamp(0.2, 0.7) + x.clamp(max=IMAGE) + x.clamp(-torch.inf, 0.3),
    "crossed clamp": lambda x: x.clamp(0.7, 0.2) + F.hardsigmoid(9 * x - 4) + (x - 0.5).abs(),
    "global minimum": lambda x: x.amin((2, 3)) - x.flatten(2).min(2)[0] * 3,
    "extremes": lambda x: torch.max(x, x.flip(1)) + torch.minimum(IMAGE, x),
    "moves": lambda x: torch.stack(x.roll(1, 2).permute(0, 3, 1, 2).chunk(7, 1))[[2, 0]].transpose(0, 1),
    "pads": lambda x: F.pad(x, (1, 2, 1, 0), "reflect") + F.pad(x, (2, 1, 0, 1), "replicate"),
    "masks": lambda x: x.masked_fill(IMAGE > 0, 2).where(IMAGE.abs() < 1, IMAGE)[:, [1, 1, 0]],
    "two views in one batch": lambda x: F.conv2d(torch.cat([x, x.flip(3)]), KERNEL).unflatten(0, (2, -1)).mean(0),
    "float64": lambda x: (x.double() * 3).float(),
    "views": changes_views,
    "new tensor": fills_a_new_tensor,
    "unused results": uses_other_outputs_too,
    "inference mode": in_inference_mode,
    "fixed batches": in_fixed_batches(lambda x: F.conv2d(x, KERNEL).relu(), 3),
    "identity": lambda x: x,
}


def assert_agrees(reading, function):
    inputs = torch.rand(5, *SHAPE, generator=torch.Generator().manual_seed(1)) * 2 - 0.5
    with torch.no_grad():
        expected = function(inputs.clone()).reshape(5, -1)
    found = ACTIVATIONS[reading.activation](reading.network(inputs))
    torch.testing.assert_close(found.float(), expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("name", UNDERSTOOD)
def test_the_network_computes_what_the_function_does(name):
    assert_agrees(read_torch(UNDERSTOOD[name], SHAPE), UNDERSTOOD[name])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_last_activation_is_named_and_left_out(name):
    def function(x):
        return ACTIVATIONS[name](F.linear(x.flatten(1), MATRIX)).unsqueeze(2).clone()

    reading = read_torch(function, SHAPE)
    assert reading.activation == name
    assert_agrees(reading, function)


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(6, 4)).eval()


@pytest.mark.parametrize("convert", [torch.jit.script, lambda module: torch.jit.trace(module, IMAGE[None])])
def test_torchscript_is_read(convert):
    script = convert(network())
    with torch.jit.optimized_execution(False):
        assert_agrees(read_torch(script, SHAPE), network())


def test_a_hook_is_part_of_the_model():
    module = network()
    module[0].register_forward_hook(lambda layer, inputs, outputs: outputs * 3 - 1)
    assert_agrees(read_torch(module, SHAPE), module)


def test_a_model_on_a_gpu_gives_a_network_on_the_cpu():
    with simulated_gpu():
        kernel, matrix = KERNEL.to(GPU), MATRIX[:, :6].contiguous().to(GPU)
        reading = read_torch(lambda x: F.avg_pool2d(F.conv2d(x, kernel), 2).flatten(1) @ matrix.T, SHAPE, device=GPU)
    assert_agrees(reading, lambda x: F.avg_pool2d(F.conv2d(x, KERNEL), 2).flatten(1) @ MATRIX[:, :6].T)


def test_the_precision_is_the_coarsest_on_the_way():
    assert read_torch(lambda x: x * 3, SHAPE, torch.float64).network.precision == torch.float64
    assert read_torch(lambda x: (x * 3).float().double(), SHAPE, torch.float64).network.precision == torch.float32


def hides_a_branch(x):
    try:
        return -x if x[0, 0, 0, 0].item() > 2 else x
    except Exception:
        return x


def branches_on_an_error(x):
    try:
        torch._assert_async(x[0, 0, 0, :2])
    except RuntimeError:
        return x


def remembers():
    seen = [torch.zeros(SHAPE)]
    return lambda x: (x + seen[-1], seen.append(x[0].clone()))[0]


def under_autocast(x):
    with torch.autocast("cpu"):
        return F.conv2d(x, KERNEL).float()


def in_bfloat16_kernels(x):
    before = torch.backends.mkldnn.matmul.fp32_precision
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    try:
        return x @ ROW_MATRIX.T
    finally:
        torch.backends.mkldnn.matmul.fp32_precision = before


class ScriptedExit(nn.Module):
    def forward(self, x):
        values: list[float] = x.flatten().tolist()
        return -x if values[0] > 2 else x


REFUSED = [
    ("the operator tanh", torch.tanh),
    ("the operator gelu", F.gelu),
    ("the operator round", lambda x: (x * 255).round()),
    ("the operator gt", lambda x: x * (x > 0.5)),
    ("the operator layer_norm", lambda x: F.layer_norm(x, SHAPE)),
    ("the operator aten.add.out", lambda x: torch.add(x, 1, out=torch.empty_like(x))),
    ("the operator quantize_per_tensor", lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize()),
    ("the product of two values", lambda x: x * x),
    ("the product of two values", lambda x: x @ x.transpose(2, 3)),
    ("a division by a value", lambda x: 1 + x / (x + 1)),
    ("a division that rounds", lambda x: x.div(0.1, rounding_mode="floor")),
    ("weights that depend on the input", lambda x: F.conv2d(x, x[:1])),
    ("a transposed convolution", lambda x: F.conv_transpose2d(x, KERNEL.transpose(0, 1))),
    ("branches on the value", hides_a_branch),
    ("the operator _assert_async", branches_on_an_error),
    ("out of torch with numpy", lambda x: x if x.numpy().max() < 2 else -x),
    ("out of torch with __array__", lambda x: x + float(np.asarray(x).max() > 2)),
    ("out of torch with tolist", lambda x: x if x.tolist() else -x),
    ("out of torch with tolist", lambda x: torch.jit.script(ScriptedExit())(x)),
    ("draws random numbers", lambda x: x + 1e-9 * torch.randn(SHAPE)),
    ("draws random numbers", F.dropout),
    ("steps change between calls", lambda x: x + 1e-9 * random.random()),
    ("steps change between calls", lambda x: x * 2 if len(x) > 4 else x),
    ("steps change between calls", lambda x: x + torch.arange(len(x)).view(-1, 1, 1, 1)),
    ("steps change between calls", remembers()),
    ("mixes the samples", lambda x: x - 1e-9 * x.mean(0)),
    ("mixes the samples", lambda x: x.roll(1, 0)),
    ("mixes the samples", lambda x: x.flatten(1).softmax(0)),
    ("statistics of the batch", lambda x: F.batch_norm(x, None, None, training=True)),
    ("values in float16", lambda x: x.half().float()),
    ("values in bfloat16", under_autocast),
    ("values in uint8", lambda x: (x * 255).byte().float()),
    ("values in int64", lambda x: x.gather(1, x.max(1, keepdim=True)[1])),
    ("as another type", lambda x: x.double().view(torch.float32)),
    ("may compute in bf16", in_bfloat16_kernels),
    ("a sigmoid whose results are worked on", lambda x: x.sigmoid() * 2),
    ("a softmax whose results are worked on", lambda x: x.flatten(1).softmax(1)[:, :2]),
    ("a softmax over several groups", lambda x: x.softmax(1)),
    ("infinite or NaN", lambda x: x.masked_fill(IMAGE > 0, -torch.inf)),
    ("ignores its input", torch.zeros_like),
    ("this form of the operator sum", lambda x: x + x[:, :0].sum(1, keepdim=True)),
    ("fails while it is read, with RuntimeError", lambda x: x.view(5, -1, 3)),
]


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize(("name", "function"), REFUSED, ids=[name for name, _ in REFUSED])
def test_anything_else_is_refused_by_name(name, function):
    with pytest.raises(CannotBound, match=name):
        read_torch(function, SHAPE)


def test_a_network_that_would_fill_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(builder, "MOST_VALUES", 100)
    with pytest.raises(CannotBound, match="over 100 values"):
        read_torch(network(), SHAPE)
