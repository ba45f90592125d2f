"""What models need to know of tables."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.domains.table.boosters import Booster, XGBoost, booster_in
from harness.domains.table.feeding import Feed
from harness.domains.table.known_categories import Known, checked_categories, known_to_encoders
from harness.domains.table.reader import TableReader
from harness.domains.table.schema import Schema
from harness.models.failures import ModelFailure
from harness.models.inputs import Adapter, Inputs
from harness.models.loaders.estimators import from_estimator, is_estimator, label_names
from harness.models.loaders.functions import from_callable
from harness.models.network import Network


@dataclass(frozen=True)
class FrameInputs(Inputs):
    """For a model in Python, whose function makes the DataFrame."""

    def prepare(self, batch: Tensor, /) -> Tensor:
        return batch.clone()

    def notes(self, shape: Shape) -> list[str]:
        return []

    def describe(self, prepared: Tensor, /) -> str:
        gaps = ", some with gaps" if prepared.isnan().any() else ""
        return f"{len(prepared)} rows of {prepared.shape[1]} features{gaps}"


@dataclass(frozen=True)
class TensorInputs(FrameInputs):
    """For a network, which gets the raw numbers in the order of the data's columns."""

    schema: Schema

    def prepare(self, batch: Tensor, /) -> Tensor:
        columns = list(batch.unbind(1))
        for index, feature in enumerate(self.schema.features):
            if feature.categories and not isinstance(feature.categories[0], str):
                values = batch.new_tensor([*feature.categories, torch.nan])
                columns[index] = values[columns[index].detach().nan_to_num(-1).long()]
        return torch.stack(columns, 1).to(self.dtype)


class TableAdapter(Adapter):
    usual_settings = ()
    input_advice = "it must take the raw rows, so include its scalers and encoders in it, and check the columns' order"
    keys = ()
    has_fixed_noise = False
    batch_size = 4096

    def __init__(self, schema: Schema, rows: NDArray[Any]) -> None:
        self._schema = schema
        self._rows = rows

    def for_python(self, prepared: Tensor) -> Any:
        return Feed.of(self._schema, None)(prepared)

    def network_of(self, model: Any, output: int | str | None) -> Network | None:
        if is_estimator(model):
            return self._from_estimator(model, output)
        booster = booster_in(model)
        if booster is None:
            return None
        booster.require_classifier()
        feed, notes = self._feed(booster.names, booster.feature_count, booster, [])
        network = from_callable(booster.raw_scores, feed, output, reader=TableReader(model, feed, self._rows))
        return replace(network, model=model, notes=booster.notes + notes, interface=Interface(returns="logits"))

    def find_inputs(self, network: Network, interface: Interface, batch: Tensor) -> Inputs:
        if isinstance(network.reader, TableReader):
            changes_answers = interface.threshold is not None or bool(interface.classes)
            network.reader.has_own_answers = not changes_answers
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

    def fixed_noise(self, count: int, shape: Shape) -> Tensor:
        return self.noise(count, shape)

    def unlike(self, batch: Tensor) -> Tensor:
        return self.noise(2 * len(batch) + 1, ())[1::2].to(batch)

    def load_hugging_face(self, folder: Path, device: str) -> Network:
        raise HarnessError("model=huggingface is for images and texts. For a table, set model.path to a model's file.")

    def _from_estimator(self, estimator: Any, output: int | str | None) -> Network:
        class_names = label_names(estimator)
        inner = getattr(estimator, "best_estimator_", estimator)
        if hasattr(inner.steps[0][1] if hasattr(inner, "steps") else inner, "build_analyzer"):
            raise HarnessError(
                "The model takes texts, and the data is read as a table. Name their column in dataset.text."
            )
        booster = booster_in(inner)
        names = booster.names if booster else getattr(inner, "feature_names_in_", None)
        count = getattr(inner, "n_features_in_", len(self._schema.features))
        feed, notes = self._feed(names, count, booster, list(known_to_encoders(inner)))
        reader = TableReader(inner, feed, self._rows)
        reader.class_names = class_names
        return from_estimator(estimator, feed, output, reader=reader, padded=False, notes=notes)

    def _feed(
        self, names: Any, count: int, booster: Booster | None, known: list[Known]
    ) -> tuple[Feed, tuple[str, ...]]:
        feed = Feed.of(self._schema, None if names is None else list(names), count)
        features = [self._schema.features[index] for index in feed.columns]
        categories = booster.categories(features) if booster else {}
        for position, values in categories.items():
            if not features[position].is_category:
                raise HarnessError(
                    f"The model takes {features[position].name} as a category. Set its type to that in the schema."
                )
            known.append(Known(features[position].name, values, tolerates_others=not isinstance(booster, XGBoost)))
        categoricals = [feed.columns[position] for position in categories]
        # XGBoost reads an array many times faster than a DataFrame, and takes one in place of named columns.
        takes_array = feed.as_array or isinstance(booster, XGBoost)
        feed = replace(feed, categoricals=categoricals, as_array=takes_array and not categoricals)
        return feed, checked_categories(known, features)

    def _require_numbers(self, network: Network) -> None:
        features = self._schema.features
        width = network.input_shape[-1] if network.input_shape else None
        Feed.of(self._schema, None, width)
        for feature in features:
            if feature.categories and isinstance(feature.categories[0], str) and not feature.is_listed:
                raise HarnessError(
                    f"A network takes numbers, and {feature.name} holds names. List them in the schema in the order of "
                    "their codes, as in `values: [a, b]`, or wrap the model in a function of a DataFrame."
                )
