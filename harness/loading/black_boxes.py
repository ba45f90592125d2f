"""Models that can only be asked: ONNX files and Python callables."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.errors import HarnessError, imported
from harness.loading.network import Function, Network, chosen_output

ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
ERRORS_ONLY = 3


def from_callable(predict: Callable[[Any], Any], output: int | str | None, **declared: Any) -> Network:
    """`predict` takes a NumPy batch, and returns scores or labels."""
    return Network(framework="python", function=_on_arrays(predict, output), **declared)


def load_onnx(path: Path, output: int | str | None) -> Network:
    onnx, runtime = imported("onnx", "onnx"), imported("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    model = onnx.load(path, "protobuf")
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    if len(inputs) != 1:
        raise HarnessError(f"{path.name} takes {len(inputs)} inputs. Export a model that takes the images alone.")
    declared = inputs[0].type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)

    def function_of(names: list[str], wanted: int | str | None) -> Function:
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = ERRORS_ONLY, torch.get_num_threads()
        runner = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

        def predict(batch: Any) -> Any:
            feed = {inputs[0].name: (batch if dtype.kind == "f" else np.rint(batch)).astype(dtype)}
            return dict(zip(names, runner.run(names, feed), strict=True))

        return _on_arrays(predict, wanted)

    def before_activation() -> Function | None:
        if not (fed := [node.input[0] for node in model.graph.node if node.op_type in ACTIVATIONS]):
            return None
        model.graph.output.append(onnx.ValueInfoProto(name=fed[-1]))
        return function_of(fed[-1:], None)

    return Network(
        framework="onnx",
        function=function_of([each.name for each in model.graph.output], output),
        before_activation=before_activation,
        input_shape=tuple(max(side.dim_value, 0) or None for side in declared.shape.dim) or None,
        has_own_threads=True,
    )


def _on_arrays(predict: Callable[[Any], Any], output: int | str | None) -> Function:
    def function(inputs: Tensor) -> Tensor:
        # A copy, because a callable may normalise its argument in place.
        outputs = chosen_output(predict(inputs.detach().numpy().copy()), output)
        return outputs.detach().cpu() if isinstance(outputs, Tensor) else torch.tensor(np.array(outputs))

    return function
