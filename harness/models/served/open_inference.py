"""The Open Inference Protocol of KServe, over REST. https://github.com/kserve/open-inference-protocol"""

import math
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray
from pandas.api.types import infer_dtype
from pydantic import BaseModel, ValidationError

from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.core.serving import Served
from harness.models.served.client import Client
from harness.models.served.protocol import (
    BadReply,
    Batch,
    ServingProtocol,
    as_array,
    as_columns,
    json_values,
    require_inputs,
)

NUMBER_TYPES = {
    "BOOL": np.dtype(bool),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{kind.upper()}{bits}": np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
DATATYPES = {dtype: datatype for datatype, dtype in NUMBER_TYPES.items()}
TEXT = "BYTES"


class _Tensor(BaseModel):
    name: str
    datatype: str
    shape: list[int]
    data: list[Any] = []


class _Metadata(BaseModel):
    inputs: list[_Tensor] | None = None


class _Reply(BaseModel):
    outputs: list[_Tensor]


class OpenInference(ServingProtocol):
    """Requests follow the model's metadata. Their `content_type` tells MLServer and KServe what to make of them."""

    def __init__(self, served: Served, client: Client, interface: Interface) -> None:
        super().__init__(served, client, interface)
        model_url = served.url.removesuffix("/infer")
        if "/models/" not in model_url:
            raise HarnessError(f"{served.url} names no model. Write model.url like http://HOST/v2/models/NAME.")
        self.url = f"{model_url}/infer"
        self._declared = {tensor.name: tensor for tensor in _declared_inputs(client.get(model_url))}
        self.names = served.inputs or tuple(self._declared)
        self._output = interface.output
        if self.names and (first := self._declared.get(self.names[0])):
            self.input_shape = tuple(side if side >= 0 else None for side in first.shape)
            self.input_type = NUMBER_TYPES.get(first.datatype)

    def request(self, batch: Batch) -> dict[str, Any]:
        if isinstance(batch, np.ndarray) or self._takes_a_matrix(batch):
            require_inputs(self.names, 1)
            body: dict[str, Any] = {"inputs": [self._whole(batch)]}
        else:
            frame = as_columns(batch, self.names)
            is_one_text = isinstance(batch, list) and frame.shape[1] == 1
            body = {
                "inputs": [self._column(str(name), frame[name]) for name in frame.columns],
                "parameters": {"content_type": "str" if is_one_text else "pd"},
            }
        if isinstance(self._output, str):
            # Some servers compute an output only on request, as MLServer does scikit-learn's predict_proba.
            body["outputs"] = [{"name": self._output}]
        return body

    def has_untyped_column(self, rows: pandas.DataFrame) -> bool:
        """BYTES does not say what it holds. A model that declares one row a request can be sent no other."""
        if self._takes_a_matrix(rows) or (self.input_shape and self.input_shape[0]):
            return False
        return any(
            _datatype_of(column) == TEXT and column.isna().all() for _, column in as_columns(rows, self.names).items()
        )

    def outputs(self, reply: Any) -> dict[str, NDArray[Any]]:
        try:
            tensors = _Reply.model_validate(reply).outputs
        except ValidationError:
            raise BadReply("has no 'outputs' with a name, datatype, shape and data each") from None
        return {tensor.name: _array_of(tensor) for tensor in tensors}

    def version(self, reply: Any) -> str | None:
        return reply.get("model_version")

    def _takes_a_matrix(self, batch: Batch) -> bool:
        return isinstance(batch, pandas.DataFrame) and len(self.names) == 1 and self.names[0] not in map(str, batch)

    def _whole(self, batch: Any) -> dict[str, Any]:
        name = self.names[0] if self.names else "input"
        if isinstance(batch, np.ndarray):
            return self._tensor(name, DATATYPES[batch.dtype], list(batch.shape), batch.ravel().tolist())
        if texts := [column for column in batch if _datatype_of(batch[column]) == TEXT]:
            raise HarnessError(
                f"The served model takes one matrix of numbers, and {texts[0]} holds names. Serve it with its encoders "
                "and an input for each column."
            )
        cells = [cell for row in json_values(batch.astype(float)) for cell in row]
        return self._tensor(name, "FP64", list(batch.shape), cells)

    def _column(self, name: str, column: pandas.Series) -> dict[str, Any]:
        declared = self._declared.get(name)
        shape = [len(column), 1] if declared and len(declared.shape) == 2 else [len(column)]
        datatype = _datatype_of(column)
        tensor = self._tensor(
            name, datatype, shape, json_values(column.astype(float) if datatype == "FP64" else column)
        )
        if tensor["datatype"] == TEXT:
            tensor["parameters"] = {"content_type": "datetime" if infer_dtype(column) == "datetime" else "str"}
        return tensor

    def _tensor(self, name: str, datatype: str, shape: list[int], data: list[Any]) -> dict[str, Any]:
        if name in self._declared:
            datatype = self._declared[name].datatype
        if "INT" in datatype:
            if not all(value is not None and not isinstance(value, str) and value % 1 == 0 for value in data):
                raise HarnessError(
                    f"The served model takes {name} as {datatype}, and it has gaps or other values than whole "
                    "numbers. For a table, give that column the type integer in the schema."
                )
            data = list(map(int, data))
        if datatype == "BOOL":
            if not set(data) <= {False, True}:
                raise HarnessError(
                    f"The served model takes {name} as BOOL, and it has gaps or other values than true and false. "
                    "Fill those in, or serve it with another type for that input."
                )
            data = list(map(bool, data))
        return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def _declared_inputs(metadata: Any) -> list[_Tensor]:
    try:
        return _Metadata.model_validate(metadata).inputs or []
    except ValidationError:
        # A gateway may pass on nothing but inference.
        return []


def _datatype_of(column: pandas.Series) -> str:
    """Name the type of texts, or of a column that `TableForm` has typed. Flags with gaps are numbers, not BOOL."""
    if column.dtype != object:
        return DATATYPES[column.dtype]
    return "FP64" if infer_dtype(column) == "boolean" else TEXT


def _array_of(tensor: _Tensor) -> NDArray[Any]:
    """Read an output, whose data may be flat or nested."""
    array = as_array(tensor.data)
    if min(tensor.shape, default=0) < 0 or array.size != math.prod(tensor.shape):
        raise BadReply(f"has {array.size} values for the shape {tensor.shape}")
    if tensor.datatype.startswith("FP") and array.dtype.kind == "i":
        array = array.astype(np.float64)
    return array.reshape(tensor.shape)
