"""Keras models and TensorFlow SavedModels, each as one frozen graph."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from harness.core.console import native_stderr_silenced
from harness.core.errors import HarnessError
from harness.models.bridge import attack_device
from harness.models.network import Function, Network, chosen_output
from harness.models.tensorflow import bridged, placed_on, tf

# isort: split
# After the framework's module, which sets TensorFlow's environment.
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
PASSING = ("Identity", "Cast", "Reshape", "Squeeze", "Log", "Exp")


def from_keras(model: Any, device: str, output: int | str | None) -> Network:
    inputs = getattr(model, "inputs", None) or [None]
    if len(inputs) != 1:
        raise HarnessError(f"The model takes {len(inputs)} inputs. Save one that takes the samples alone.")
    shape, dtype = (tuple(inputs[0].shape), inputs[0].dtype) if inputs[0] is not None else (None, "float32")
    network = _from_function(lambda batch: model(batch, training=False), shape, dtype, device, output)
    return replace(network, model=model, weights=model.get_weights)


def load_saved_model(folder: Path, device: str, output: int | str | None) -> Network:
    with placed_on(device), native_stderr_silenced():
        saved = tf.saved_model.load(str(folder))
    signatures = dict(saved.signatures)
    signature = signatures.get("serving_default") or next(iter(signatures.values()), None)
    specs = {} if signature is None else signature.structured_input_signature[1]
    if signature is None or len(specs) != 1:
        raise HarnessError(
            f"{folder} has no signature that takes the samples alone. Save it with model.export(), or with "
            "tf.saved_model.save(..., signatures=...)."
        )
    ((name, spec),) = specs.items()
    shape = tuple(spec.shape) if spec.shape.rank else None
    # The signature alone would let its variables be collected.
    return _from_function(lambda batch: (saved, signature(**{name: batch}))[1], shape, spec.dtype, device, output)


def _from_function(
    call: Callable[[Any], Any],
    shape: tuple[int | None, ...] | None,
    dtype: Any,
    device: str,
    output: int | str | None,
) -> Network:
    def scores(batch: Any) -> Any:
        batch = tf.round(batch) if tf.as_dtype(dtype).is_integer else batch
        outputs = chosen_output(call(tf.cast(batch, dtype)), output)
        # NumPy, through which tensors reach torch, has no bfloat16.
        return tf.cast(outputs, tf.float32) if outputs.dtype == tf.bfloat16 else outputs

    def frozen(sides: tuple[int, ...]) -> Any:
        traced = tf.function(scores, autograph=False).get_concrete_function(tf.TensorSpec((shape and shape[0], *sides)))
        try:
            # As constants the weights get no gradient, and nested functions are inlined.
            # A recurrent layer's loop has a gradient only as long as it is not lowered.
            with native_stderr_silenced():
                constant = convert_variables_to_constants_v2(traced, lower_control_flow=False)
                constant(tf.zeros(((shape and shape[0]) or 1, *sides)))
            return constant
        except (ValueError, tf.errors.OpError):
            # A layer changes a variable as it runs, as a random one does.
            return traced

    graphs: dict[tuple[int, ...], Any] = {}

    def torch_function(cut: Callable[[Any], Any]) -> Function:
        """Traced for each shape of sample, since a model may declare none."""
        functions: dict[tuple[int, ...], Function] = {}

        def function(inputs: Any) -> Any:
            sides = tuple(inputs.shape[1:])
            if sides not in functions:
                graphs[sides] = graphs.get(sides) or frozen(sides)
                graph = cut(graphs[sides])
                functions[sides] = bridged(lambda batch: tf.nest.flatten(graph(batch))[0], device)
            return functions[sides](inputs)

        return function

    side_by_side = torch_function(_outputs_and_logits)

    def with_logits(inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs, logits = side_by_side(inputs).unbind(-1)
        return outputs, logits

    return Network(
        framework="tensorflow",
        function=torch_function(lambda graph: graph),
        graph=lambda batch: graphs[tuple(batch.shape[1:])],
        with_logits=lambda: with_logits,
        input_shape=shape,
        usual_layout="nhwc",
        device=attack_device(device),
        has_own_threads=True,
    )


def _outputs_and_logits(graph: Any) -> Any:
    """A graph that stacks both on a new last axis, since the bridge to torch carries one tensor."""
    outputs = graph.outputs[0]
    operation = outputs.op
    while operation.type in PASSING:
        operation = operation.inputs[0].op
    if operation.type not in ACTIVATIONS or not hasattr(graph, "prune"):
        raise ValueError("its outputs do not come from one softmax or sigmoid")
    with graph.graph.as_default():
        logits = tf.reshape(tf.cast(operation.inputs[0], outputs.dtype), tf.shape(outputs))
        both = tf.stack([tf.stop_gradient(outputs), logits], -1)
    return graph.prune(graph.inputs[0], both)
