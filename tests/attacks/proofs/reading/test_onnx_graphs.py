"""ONNX graphs as networks. ONNX Runtime is the oracle."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch

from harness.attacks.proofs.reading.onnx_graphs import in_torch
from harness.attacks.proofs.reading.torch_functions import read_torch
from harness.attacks.proofs.refusal import CannotBound
from tests.attacks.proofs.reading.test_torch_functions import SHAPE, assert_agrees

GENERATOR = np.random.default_rng(0)
SHAPES = {"kernel": (3, 2, 2, 3), "bias": (3,), "matrix": (3, 70), "rows": (7, 4), "pair": (2,), "slope": (2, 1, 1)}
WEIGHTS = {name: GENERATOR.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
WEIGHTS |= {"variance": np.float32([0.5, 2]), "low": np.float32(0.2), "yes": np.array(True)}
NUMBERS = {"zero": [0], "one": [1], "back": [-1], "far": [-99], "three": [3], "sides": [2, 3], "flat": [0, -1]}
WEIGHTS |= {name: np.int64(values) for name, values in (NUMBERS | {"pads": [0, 0, 1, 2, 0, 0, 2, 0]}).items()}


def model_of(body, version):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {version}]> g (float[N, 2, 5, 7] x) => (float[] y) {{ {body} }}'
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in WEIGHTS.items())
    return model


UNDERSTOOD = [
    ("y = Conv<pads=[0,1,2,1], strides=[2,1], dilations=[1,2]>(x, kernel, bias)", 18),
    ('y = Conv<auto_pad="SAME_LOWER", strides=[1,2]>(x, kernel)', 18),
    ('y = MaxPool<kernel_shape=[2,2], strides=[2,2], auto_pad="SAME_UPPER">(x)', 18),
    ("y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(x)", 18),
    ("y = AveragePool<kernel_shape=[2,3], pads=[1,0,0,2]>(x)", 18),
    ("y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>(x)", 18),
    ("a = GlobalAveragePool(x) b = GlobalMaxPool(x) y = Concat<axis=1>(a, b)", 18),
    ("a = ReduceMean(x, sides) b = ReduceMax(x, sides) c = ReduceSum(x, sides) y = Sum(a, b, c)", 18),
    ("y = ReduceMin(x, sides)", 18),
    ("y = ReduceMean<axes=[1,3], keepdims=0>(x)", 11),
    ("a = Flatten(x) b = Gemm<transB=1, alpha=2.0, beta=0.5>(a, matrix, bias) y = Softmax(b)", 18),
    ("a = MatMul(x, rows) y = LogSoftmax(a)", 11),
    ("a = BatchNormalization<epsilon=0.1>(x, pair, variance, pair, variance) b = PRelu(a, slope) y = Sigmoid(b)", 18),
    ("a = Sub(x, low) b = LeakyRelu<alpha=0.3>(a) c = Abs(a) d = Min(b, low) e = Max(c, d) y = Div(e, slope)", 18),
    ('a = Clip(x, low) b = Clip(x, "", low) c = HardSigmoid<alpha=3.0>(a) d = Neg(b) y = Add(c, d)', 18),
    ("a = Clip<min=0.3>(x) b = Dropout<ratio=0.5>(a) y = Pad<pads=[0,1,0,0,0,0,1,0], value=2.0>(b)", 10),
    ('a = Pad<mode="reflect">(x, pads) b = Pad(x, pads, low) y = Add(a, b)', 18),
    ("a = Shape(x) b = Gather(a, zero) c = Concat<axis=0>(b, back) y = Reshape(x, c)", 18),
    ("a = Transpose<perm=[0,3,1,2]>(x) b = Unsqueeze(a, back) c = Squeeze(b, back) y = Reshape(c, flat)", 18),
    ("a = Slice(x, back, far, three, back) b, c = Split<axis=1, num_outputs=2>(a) y = Sub(b, c)", 18),
    ("a = Transpose<perm=[2,3,0,1]>(x) b = GatherND(a, sides) y = Relu(b)", 18),
    ("a = Gather<axis=2>(x, sides) b = Cast<to=11>(a) c = Sqrt(variance) d = CastLike(b, c) y = Mul(d, low)", 18),
]


@pytest.mark.parametrize(("body", "version"), UNDERSTOOD)
def test_the_network_computes_what_the_runtime_does(body, version):
    model, options = model_of(body, version), onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    reading = read_torch(in_torch(model, "y", Path()), SHAPE)
    assert_agrees(reading, lambda x: torch.from_numpy(session.run(["y"], {"x": x.numpy()})[0]))


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("the operator Tanh", "y = Tanh(x)"),
        ("the operator QuantizeLinear", "a = QuantizeLinear(x, low) y = Cast<to=1>(a)"),
        ("the operator mine.Relu", "y = mine.Relu(x)"),
        ("the operator Add with the attribute broadcast", "y = Add<broadcast=1>(x, pair)"),
        ("this form of the operator Pad", 'y = Pad<mode="wrap">(x, pads)'),
        ("the operator sqrt", "y = Sqrt(x)"),
        ("the product of two values", "y = Mul(x, x)"),
        ("values in float16", "y = Cast<to=10>(x)"),
        ("dropout in training mode", "y = Dropout(x, low, yes)"),
        ("statistics of the batch", "y = BatchNormalization<training_mode=1>(x, pair, pair, pair, variance)"),
        ("mixes the samples", "a = ReduceMean(x, zero) y = Sub(x, a)"),
    ],
)
def test_anything_else_is_refused_by_name(name, body):
    with pytest.raises(CannotBound, match=name):
        read_torch(in_torch(model_of(body, 18), "y", Path()), SHAPE)
