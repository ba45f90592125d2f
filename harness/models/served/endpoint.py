"""A served model as a network. A reply becomes a prediction only if it has a row for each sample, in the usual form."""

import json
import pkgutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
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
from harness.models.served.fingerprint import Exchange, recorded
from harness.models.served.memory import Answers, Memory
from harness.models.served.protocol import BadReply, Batch, ServingProtocol, as_columns
from harness.models.served.rows import SentColumns, TableForm
from harness.models.served.traffic import METERED_BATCH_SIZE


class Endpoint:
    def __init__(self, served: Served, client: Client, interface: Interface, answers: Answers) -> None:
        self.served = served
        self.client = client
        self._interface = interface
        protocol: type[ServingProtocol] = pkgutil.resolve_name(PROTOCOLS[served.protocol])
        self.protocol = protocol(served, client, interface)
        self._memory = Memory(answers)
        # Of the first reply, which every other one must match.
        self._form: str | None = None
        self.version: str | None = None
        # The names of its outputs, where it replies with a column for each.
        self._columns: tuple[str, ...] = ()
        self._batch_size = served.batch_size or METERED_BATCH_SIZE
        # Whether each sample needs a request of its own.
        self._is_asked_alone = not self.protocol.has_batches

    def network(self, adapter: Adapter) -> Network:
        shape, dtype = self.protocol.input_shape, self.protocol.input_type
        if shape and (shape[0] or 1) > 1:
            raise HarnessError(
                f"{self.served.url} declares its input as {shape_text(shape)}, so requests would need padding. "
                "Serve it with a first axis of any length, for the samples."
            )
        self._is_asked_alone |= bool(shape and shape[0])
        input_type = torch.float32 if dtype is None else torch.from_numpy(np.zeros(0, dtype)).dtype
        form = reader = None
        if (examples := adapter.with_and_without_gaps()) is not None:
            rows, names = adapter.for_python(examples), self.protocol.names
            form = TableForm(rows)
            # One input of another name takes all the features as a matrix.
            reader = SentColumns(names) if names and set(names) <= set(map(str, rows)) else None
        network = from_callable(
            partial(self._predict, form, reader),
            adapter.for_python,
            None,
            input_shape=shape and (None, *shape[1:]),
            input_types=(input_type,),
            reader=reader,
            padded=False,
            metered=True,
            batch_size=self._batch_size,
            concurrency=self.served.concurrency,
            when_deterministic=self._remember,
        )
        if self._interface.multi_label:
            # Only a reply tells the names of its labels.
            unnamed = network
            network = replace(unnamed, for_data=lambda *_: replace(unnamed, class_names=self._columns))
        return self.protocol.completed(network, self._memory)

    def answers(self, requests: Iterable[dict[str, Any]], rows: Sequence[int]) -> list[NDArray[Any]]:
        """Send each request, whatever was sent before, and return the scores or labels for its `rows` samples."""
        asked = zip(requests, rows, strict=True)
        # The first request goes alone, since a wrong address, token or input would fail them all.
        first = [self._answer(one) for one in islice(asked, 0 if self._form else 1)]
        return first + self.client.each(self._answer, asked, len(rows) - len(first))

    def changed(self) -> ModelChanged:
        message = (
            f"The answers of {self.served.url} changed during this evaluation, which is therefore not stored. Check "
            "that the server works. If it has new weights, the same command evaluates those as a new model."
        )
        return ModelChanged(str(self.client.end(message)))

    def _remember(self, depends_on_batch: bool) -> None:
        self._memory.is_on = True
        self._is_asked_alone |= depends_on_batch

    def _predict(self, form: TableForm | None, columns: SentColumns | None, batch: Batch) -> NDArray[Any]:
        exchanges = recorded()
        if exchanges is not None and self.protocol.has_batches:
            # An answer that came in a batch may be rounded otherwise than the fingerprint's request would be.
            return self._sent(form, batch, exchanges)
        outputs = self._memory.outputs(_spelt(batch, columns), lambda rows: self._sent(form, _rows(batch, rows)))
        if exchanges is not None:
            exchanges += [
                Exchange(self.protocol.request(_rows(batch, [row])), outputs[[row]]) for row in range(len(batch))
            ]
        return outputs

    def _sent(self, form: TableForm | None, batch: Batch, exchanges: list[Exchange] | None = None) -> NDArray[Any]:
        """Send the samples in as many requests as they need. For `exchanges`, that is one for each."""
        size = 1 if self._is_asked_alone or exchanges is not None else self._batch_size
        # The samples of each request, and how many of them are the batch's.
        parts: list[tuple[Batch, int]] = []
        for start in range(0, len(batch), size):
            part = _rows(batch, range(start, min(start + size, len(batch))))
            parts += self._typed(form, part, size) if form else [(part, len(part))]
        # As JSON, images take much memory, so each request is made only when its turn comes.
        requests: Iterable[dict[str, Any]] = (self.protocol.request(part) for part, _ in parts)
        requests = requests if exchanges is None else list(requests)
        answers = self.answers(requests, [len(part) for part, _ in parts])
        if exchanges is not None:
            exchanges += map(Exchange, requests, answers)
        return np.concatenate([answer[:rows] for answer, (_, rows) in zip(answers, parts, strict=True)])

    def _typed(self, form: TableForm, rows: pandas.DataFrame, size: int) -> list[tuple[Batch, int]]:
        typed = form.typed(rows)
        if not self.protocol.has_untyped_column(typed):
            return [(typed, len(typed))]
        room = max(1, size - 1)
        parts = (rows.iloc[start : start + room] for start in range(0, len(rows), room))
        return [(form.with_complete_row(part), len(part)) for part in parts]

    def _answer(self, asked: tuple[dict[str, Any], int]) -> NDArray[Any]:
        request, rows = asked
        reply = self.protocol.reply(request, rows)
        try:
            return self._checked(self.protocol.outputs(reply), rows, self.protocol.version(reply))
        except BadReply as problem:
            raise UnreadableAnswer(
                f"The reply of {self.served.url} {problem}: {self.client.quoted(json.dumps(reply))} Check the "
                f"server, and model.protocol, which is {self.served.protocol}. {self.client.traffic.text}"
            ) from None

    def _checked(self, named: dict[str, NDArray[Any]], rows: int, version: str | None) -> NDArray[Any]:
        outputs = self._chosen(named, rows)
        if outputs.shape[:1] != (rows,):
            raise BadReply(f"has {shape_text(outputs.shape) or 'one'} values, and no row for each of {rows} samples")
        kind = "texts" if outputs.dtype.kind == "U" else "numbers"
        form = f"rows of {kind} of size {shape_text(outputs.shape[1:]) or 1} in {', '.join(named)}"
        # A filter in front of a chat model answers without naming a version.
        self._form, self.version = self._form or form, self.version or version
        if version not in (None, self.version):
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
            self._columns = tuple(named)
            if adds_up or self._interface.multi_label or self._interface.returns in ("logits", "probabilities"):
                return scores
        return chosen_output(named, output)


def _rows(batch: Batch, rows: Sequence[int]) -> Any:
    if isinstance(batch, list):
        return [batch[row] for row in rows]
    return batch.iloc[list(rows)] if isinstance(batch, pandas.DataFrame) else batch[list(rows)]


def _spelt(batch: Batch, columns: SentColumns | None) -> Iterable[bytes]:
    """Return, for each sample, bytes that stand for all that the server gets of it."""
    if isinstance(batch, np.ndarray):
        return (repr((sample.shape, sample.dtype.str)).encode() + sample.tobytes() for sample in batch)
    if isinstance(batch, list):
        return (repr(sample).encode() for sample in batch)
    sent = as_columns(batch, columns.names if columns else ())
    names = repr(list(sent))
    return (f"{names}{cells!r}".encode() for cells in sent.itertuples(index=False, name=None))
