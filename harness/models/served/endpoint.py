"""A served model as a network. A reply becomes a prediction only if it has a row for each sample, in the usual form."""

import json
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas
import torch
from numpy.typing import NDArray

from harness.core.dataset import shape_text
from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.core.serving import PROTOCOLS, Served
from harness.models.failures import ModelChanged, UnreadableAnswer
from harness.models.inputs import Adapter
from harness.models.loaders.functions import from_callable
from harness.models.network import Network, chosen_output
from harness.models.served.client import Client
from harness.models.served.fingerprint import Exchange, record
from harness.models.served.protocol import BadReply, Batch, ServingProtocol
from harness.models.served.rows import SentColumns, TableForm
from harness.models.served.traffic import METERED_BATCH_SIZE


class Endpoint:
    def __init__(self, served: Served, client: Client, interface: Interface) -> None:
        self.served = served
        self.client = client
        self._interface = interface
        protocol: type[ServingProtocol] = pkgutil.resolve_name(PROTOCOLS[served.protocol])
        self._protocol = protocol(served, client, interface.output)
        # Of the first reply, which every other one must match.
        self._form: str | None = None
        self.version: str | None = None
        self._batch_size = served.batch_size or METERED_BATCH_SIZE

    def network(self, adapter: Adapter) -> Network:
        shape, dtype = self._protocol.input_shape, self._protocol.input_type
        if shape and (shape[0] or 1) > 1:
            raise HarnessError(
                f"{self.served.url} declares its input as {shape_text(shape)}, so requests would need padding. "
                "Serve it with a first axis of any length, for the samples."
            )
        input_type = torch.float32 if dtype is None else torch.from_numpy(np.zeros(0, dtype)).dtype
        predict: Callable[[Any], NDArray[Any]] = self._predict
        reader = None
        if (examples := adapter.with_and_without_gaps()) is not None:
            rows, names = adapter.for_python(examples), self._protocol.names
            predict = partial(self._predict_rows, TableForm(rows))
            # One input of another name takes all the features as a matrix.
            reader = SentColumns(names) if names and set(names) <= set(map(str, rows)) else None
        return from_callable(
            predict,
            adapter.for_python,
            None,
            input_shape=shape,
            input_types=(input_type,),
            reader=reader,
            padded=False,
            metered=True,
            batch_size=self._batch_size,
        )

    def answer(self, request: dict[str, Any], rows: int) -> NDArray[Any]:
        """The scores or labels for a request that holds so many samples."""
        reply = self.client.post(self._protocol.url, request, rows)
        try:
            outputs = self._checked(self._protocol.outputs(reply), rows, self._protocol.version(reply))
        except BadReply as problem:
            raise UnreadableAnswer(
                f"The reply of {self.served.url} {problem}: {self.client.quoted(json.dumps(reply))} Check the "
                f"server, and model.protocol, which is {self.served.protocol}. {self.client.traffic.text}"
            ) from None
        record(Exchange(request, outputs))
        return outputs

    def changed(self) -> ModelChanged:
        message = (
            f"The answers of {self.served.url} changed during this evaluation, which is therefore not stored. Check "
            "that the server works. If it has new weights, the same command evaluates those as a new model."
        )
        return ModelChanged(str(self.client.end(message)))

    def _predict(self, batch: Batch) -> NDArray[Any]:
        return self.answer(self._protocol.request(batch), len(batch))

    def _predict_rows(self, form: TableForm, rows: pandas.DataFrame) -> NDArray[Any]:
        typed = form.typed(rows)
        if not self._protocol.has_untyped_column(typed):
            return self._predict(typed)
        size = max(1, self._batch_size - 1)
        parts = (form.with_complete_row(rows.iloc[start : start + size]) for start in range(0, len(rows), size))
        return np.concatenate([self._predict(part)[:-1] for part in parts])

    def _checked(self, named: dict[str, NDArray[Any]], rows: int, version: str | None) -> NDArray[Any]:
        outputs = self._chosen(named, rows)
        if outputs.shape[:1] != (rows,):
            raise BadReply(f"has {shape_text(outputs.shape) or 'one'} values, and no row for each of {rows} samples")
        kind = "texts" if outputs.dtype.kind == "U" else "numbers"
        form = f"rows of {kind} of size {shape_text(outputs.shape[1:]) or 1} in {', '.join(named)}"
        if self._form is None:
            self._form, self.version = form, version
        if version != self.version:
            raise self.changed()
        if form != self._form:
            raise BadReply(f"has {form}, where earlier ones had {self._form}")
        return outputs

    def _chosen(self, named: dict[str, NDArray[Any]], rows: int) -> NDArray[Any]:
        if not named:
            raise BadReply("has no outputs")
        output = self._interface.output
        are_columns = all(array.size == rows and array.dtype.kind in "if" for array in named.values())
        if output is None and len(named) > 1 and are_columns:
            # These may be a score for each class, or else such things as a label and its confidence.
            scores = np.column_stack([array.ravel() for array in named.values()])
            adds_up = not (abs(scores.sum(1) - 1) > 0.02).any()
            if adds_up or self._interface.returns in ("logits", "probabilities"):
                return scores
        return chosen_output(named, output)
