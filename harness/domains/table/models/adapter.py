"""What models need to know of tables."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.domains.table.data.datasets import Table
from harness.domains.table.models.boosters import CatBoost, booster_in
from harness.domains.table.models.networks import booster_network, estimator_network
from harness.domains.table.models.reader import TableReader
from harness.domains.table.models.user_call import require_users_answers
from harness.domains.table.rows.feed import Feed
from harness.domains.table.rows.forms import Categories
from harness.domains.table.rows.schema import Schema
from harness.domains.table.rows.times import Times
from harness.models.failures import ModelFailure
from harness.models.inputs import Adapter, Inputs
from harness.models.loaders.estimators import is_estimator
from harness.models.network import Network


@dataclass(frozen=True)
class FrameInputs(Inputs):
    """For a model in Python, whose function makes the DataFrame."""

    def describe(self, prepared: Tensor, /) -> str:
        gaps = ", some with gaps" if prepared.isnan().any() else ""
        return f"{len(prepared)} rows of {prepared.shape[1]} features{gaps}"


@dataclass(frozen=True)
class TensorInputs(FrameInputs):
    """For a network, which gets the raw numbers in the order of the data's columns."""

    schema: Schema

    def prepare(self, batch: Tensor, /) -> Tensor:
        return as_numbers(self.schema, batch).to(self.dtype)

    @property
    def for_prover(self) -> Inputs:
        """A prover cannot follow a category to its number, so it reads the network from the numbers on."""
        return _NumberInputs(self.network, self.interface, self.dtype)


class _NumberInputs(FrameInputs):
    def prepare(self, batch: Tensor, /) -> Tensor:
        return batch.to(self.dtype, copy=True)


def as_numbers(schema: Schema, batch: Tensor) -> Tensor:
    """Return the numbers that the cells hold. A category of names stays its position."""
    columns = list(batch.unbind(1))
    for index, feature in enumerate(schema.features):
        form = feature.form
        if isinstance(form, Categories) and form.as_numbers is not None:
            columns[index] = batch.new_tensor(form.as_numbers)[columns[index].detach().nan_to_num(-1).long()]
        elif form.origin:
            columns[index] = columns[index] + float(form.origin)
    return torch.stack(columns, 1)


class TableAdapter(Adapter):
    usual_settings = ()
    input_advice = "it must take the raw rows, so include its scalers and encoders in it, and check the columns' order"
    has_fixed_noise = False
    batch_size = 4096

    def __init__(self, table: Table) -> None:
        self._table = table
        self._schema = table.schema
        self._rows = table.rows

    @property
    def key(self) -> str:
        return self._table.test.hash

    def for_python(self, prepared: Tensor) -> Any:
        return self._table.feed(prepared)

    def network_of(self, model: Any, output: int | str | None) -> Network | None:
        if is_estimator(model):
            return estimator_network(model, self._table, output)
        booster = booster_in(model)
        if isinstance(booster, CatBoost):
            # Its classifier knows the names of its classes, and may have a threshold of its own.
            return estimator_network(booster.as_classifier(), self._table, output)
        return booster_network(model, booster, self._table, output) if booster else None

    def find_inputs(self, network: Network, interface: Interface, batch: Tensor) -> Inputs:
        if isinstance(network.reader, TableReader):
            network.reader.has_own_classes = not interface.classes
        self._require_the_users_values(network)
        network = replace(network, padded=False)
        interface = interface.over(network.interface)
        if network.framework == "python":
            inputs: Inputs = FrameInputs(network, interface, torch.float64)
            inputs.raw_outputs(batch)
            return inputs
        self._require_numbers(network)
        errors = []
        for dtype in network.input_types:
            inputs = TensorInputs(network, interface, dtype, self._schema)
            try:
                inputs.raw_outputs(inputs.one_batch(batch))
                return inputs
            except ModelFailure as error:
                errors.append(error)
        raise errors[0]

    def noise(self, count: int, shape: Shape) -> Tensor:
        """Real rows, since a pipeline may fail on any others."""
        return torch.from_numpy(self._rows[np.linspace(0, len(self._rows) - 1, count, dtype=int)])

    def with_and_without_gaps(self) -> Tensor:
        rows = torch.from_numpy(self._rows)
        complete = rows.nanmedian(0).values.nan_to_num(0)
        return torch.stack([complete.masked_fill(rows.isnan().any(0), torch.nan), complete])

    def fixed_noise(self, count: int, shape: Shape) -> Tensor:
        return self.noise(count, shape)

    def load_hugging_face(self, folder: Path, device: str) -> Network:
        raise HarnessError("model=huggingface is for images and texts. For a table, set model.path to a model's file.")

    def _require_the_users_values(self, network: Network) -> None:
        reader = network.reader if isinstance(network.reader, TableReader) else None
        feed = reader.feed if reader else self._table.feed
        if doubtful := feed.doubtful:
            names = [feature.name for feature in doubtful]
            example = min(map(str, doubtful[0].categories))
            raise HarnessError(
                f"{names[0]} has cells such as {example}, which the model may take as codes or as numbers. Name the "
                f"columns of codes, as in 'dataset.codes=[{','.join(names)}]', or add 'dataset.codes=[]' for none."
            )
        original = self._table.original
        predict = reader.predict if reader else network.model
        if original is not None and network.framework == "python" and not network.metered and callable(predict):
            require_users_answers(predict, feed, self._rows, original, is_function=reader is None)

    def _require_numbers(self, network: Network) -> None:
        width = network.input_shape[-1] if network.input_shape else None
        Feed.of(self._schema, None, width)
        for feature in self._schema.features:
            form = feature.form
            if isinstance(form, Times):
                raise HarnessError(
                    f"A network takes numbers, and {feature.name} holds times. Wrap the model in a function of a "
                    "DataFrame, or list the column under ignore in the schema."
                )
            if isinstance(form, Categories) and form.as_numbers is None and not feature.is_listed:
                raise HarnessError(
                    f"A network takes numbers, and {feature.name} holds names. List them in the schema in the order of "
                    "their codes, as in `values: [a, b]`, or wrap the model in a function of a DataFrame."
                )
