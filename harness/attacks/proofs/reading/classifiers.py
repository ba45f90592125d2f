"""Reads a classifier of any framework, with its preprocessing and its defences.

Another framework's graph is run by torch's operators, one for one, so the one list of those serves every format.
"""

import torch
from torch import Tensor

from harness.attacks.proofs.reading.torch_functions import Reading, read_torch
from harness.attacks.proofs.refusal import CannotBound
from harness.models.classifier import Classifier
from harness.models.layer_reader import LayerReader
from harness.models.network import Function


def read_classifier(model: Classifier, sample: Tensor) -> Reading:
    """`sample` is a batch of one. It raises `CannotBound`."""
    reader = model.reader
    if not isinstance(reader, LayerReader):
        raise CannotBound("a model that shows no layers", "It takes networks of torch, ONNX, Keras and TensorFlow.")
    if model.random:
        raise CannotBound("a random model or defence", "attack=certify gives a guarantee under noise.")
    scores = reader.feeding(_in_torch(reader))

    def function(batch: Tensor) -> Tensor:
        return torch.cat([scores(part) for part in model.preprocess(batch, False).split(model.rows_per_call)])

    return read_torch(function, sample.shape[1:], sample.dtype, reader.device)


def _in_torch(reader: LayerReader) -> Function:
    if reader.framework == "onnx":
        from harness.attacks.proofs.reading.onnx_graphs import in_torch as onnx_in_torch

        return onnx_in_torch(*reader.graph())
    if reader.framework == "tensorflow":
        from harness.attacks.proofs.reading.tensorflow_graphs import in_torch as tensorflow_in_torch

        return tensorflow_in_torch(reader.graph())
    return reader.graph()
