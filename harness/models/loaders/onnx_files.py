"""ONNX files, which ONNX Runtime runs without gradients."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.core.errors import HarnessError, imported
from harness.models.loaders.functions import as_tensor
from harness.models.network import Network, PairFunction, chosen_output

ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
# These may follow the activation, since they mix nothing into its result.
PASSING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Log", "Exp")
ERRORS_ONLY = 3


def load_onnx(path: Path, output: int | str | None) -> Network:
    onnx = imported("onnx", "onnx")
    # The runtime starts its uploader and stores a device id as it loads, before any call can turn telemetry off.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = imported("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    # Weights in files beside it stay there, since protobuf cannot hold over 2 GB.
    model = onnx.load(path, "protobuf", load_external_data=False)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise HarnessError(f"{path.name} takes {len(inputs)} inputs. Export a model that takes the samples alone.")
    declared = inputs[0].type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
    output_names = [value.name for value in model.graph.output]

    # One session returns the outputs and the logits behind them, so that the weights are in memory once.
    behind = {name: _logits_behind(model.graph, name) for name in output_names}
    logit_names = {name: logits for name, logits in behind.items() if logits}
    added = sorted(set(logit_names.values()) - set(output_names))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
    options = runtime.SessionOptions()
    options.log_severity_level = ERRORS_ONLY
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(samples: Tensor) -> tuple[str, dict[str, Any]]:
        """The name of the output with the scores, and all values by name."""
        batch = samples.detach().numpy()
        feed = {inputs[0].name: (batch if dtype.kind == "f" else np.rint(batch)).astype(dtype)}
        values = dict(zip(output_names + added, session.run(output_names + added, feed), strict=True))
        scores = chosen_output({name: values[name] for name in output_names}, output)
        return next(name for name in output_names if values[name] is scores), values

    def function(batch: Tensor) -> Any:
        name, values = run(batch)
        return as_tensor(values[name])

    def with_logits(batch: Tensor) -> tuple[Tensor, Tensor]:
        name, values = run(batch)
        return as_tensor(values[name]), as_tensor(values[logit_names[name]].reshape(values[name].shape))

    paired: PairFunction | None = with_logits if logit_names else None
    return Network(
        framework="onnx",
        function=function,
        graph=lambda batch: (model, run(batch)[0], path.parent),
        with_logits=lambda: paired,
        input_shape=tuple(max(side.dim_value, 0) or None for side in declared.shape.dim) or None,
        has_own_threads=True,
    )


def _logits_behind(graph: Any, name: str) -> str | None:
    makers = {result: node for node in graph.node for result in node.output}
    while name in makers and makers[name].op_type in PASSING:
        name = makers[name].input[0]
    return makers[name].input[0] if name in makers and makers[name].op_type in ACTIVATIONS else None
