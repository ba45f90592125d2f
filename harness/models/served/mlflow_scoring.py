"""The protocol of `mlflow models serve`. https://mlflow.org/docs/latest/ml/deployment/deploy-model-locally/"""

from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas
from numpy.typing import NDArray

from harness.core.origin import Interface
from harness.core.serving import Served
from harness.models.served.client import Client
from harness.models.served.protocol import (
    BadReply,
    Batch,
    ServingProtocol,
    as_array,
    as_columns,
    field,
    json_values,
    require_inputs,
)


class MlflowScoring(ServingProtocol):
    def __init__(self, served: Served, client: Client, interface: Interface) -> None:
        super().__init__(served, client, interface)
        if not urlsplit(self.url).path:
            self.url += "/invocations"

    def request(self, batch: Batch) -> dict[str, Any]:
        if isinstance(batch, np.ndarray):
            require_inputs(self.names, 1)
            return {"inputs": {self.names[0]: batch.tolist()} if self.names else batch.tolist()}
        if isinstance(batch, list) and isinstance(batch[0], str) and not self.names:
            # The server matches a plain list to a signature's only column, whatever that is called.
            return {"inputs": batch}
        frame = as_columns(batch, self.names)
        return {"dataframe_split": {"columns": list(frame.columns), "data": json_values(frame)}}

    def has_untyped_column(self, rows: pandas.DataFrame) -> bool:
        return bool(as_columns(rows, self.names).isna().all().any())

    def outputs(self, reply: Any) -> dict[str, NDArray[Any]]:
        predictions = field(reply, "predictions")
        if isinstance(predictions, list) and predictions and isinstance(predictions[0], dict):
            predictions = _columns_of(predictions)
        named = predictions if isinstance(predictions, dict) else {"predictions": predictions}
        return {name: as_array(values) for name, values in named.items()}


def _columns_of(records: list[Any]) -> dict[str, list[Any]]:
    """A DataFrame arrives as one record for each row."""
    names = list(records[0])
    if not all(isinstance(record, dict) and list(record) == names for record in records):
        raise BadReply("has records with different keys")
    return {name: [record[name] for record in records] for name in names}
