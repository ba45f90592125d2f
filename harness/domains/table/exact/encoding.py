"""A model in terms of the raw features. Its own preprocessing computes the inputs, so that its rounding is kept."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from harness.attacks.proofs.network.graph import Network
from harness.attacks.proofs.network.prover import quick_bounds
from harness.attacks.proofs.network.reduction import TooLarge
from harness.core.behaviour import OperatingPoint
from harness.domains.table.exact import classifiers
from harness.domains.table.exact.cells import Arrays, cells_of, ends_of, pieces_of
from harness.domains.table.exact.monotone import Curve
from harness.domains.table.exact.pipelines import Source, parts_of, through
from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.exact.thresholds import Cut, Sample, cut_of
from harness.domains.table.exact.trees import Forest
from harness.domains.table.models.boosters import booster_in
from harness.domains.table.models.known_categories import dropped_columns
from harness.domains.table.rows.feed import Feed
from harness.domains.table.rows.forms import Decimals, Form

# What was read must give the model's own scores and classes on this many rows of the data, and on three times as many
# whose features lie at the ends of their cells.
ROWS_CHECKED = 50
# A sigmoid or a softmax in float32 may tie scores that differ by less.
TIED = 1e-6
# A bound on the operations by which the steps compute an input, each of which rounds.
OPERATIONS = 16
# Up to here float64 holds every whole number.
LARGEST_EXACT = 2**53


class Encoding:
    def __init__(
        self, model: Any, feed: Feed, rows: NDArray[Any], point: OperatingPoint | None, compared: Curve
    ) -> None:
        """`point` is the harness's own threshold, and `compared` gives the score of each row that it applies to."""
        self.schema = feed.schema
        self._feed = feed
        parts = parts_of(model)
        self._steps, self._classifier = parts.steps, parts.classifier
        self._base_row = rows[0]
        features = self.schema.features
        sources = through(self._steps, [Source(index) for index in self._fitted_columns()])
        booster = booster_in(self._classifier)
        self._codes = booster.categories([features[index] for index in feed.columns]) if booster else {}
        if self._codes and self._steps:
            raise cannot_encode("a booster's own categories behind other steps")

        rows = rows[np.linspace(0, len(rows) - 1, ROWS_CHECKED, dtype=int)]
        transformed = self._transformed(rows)
        read = classifiers.read(self._classifier, transformed)
        cut = cut_of(parts, Sample(feed.rows(rows), transformed, point, compared(rows) if point else None))
        self._cut = cut or Cut()
        if cut and isinstance(read, Forest):
            # At a threshold, a tie of votes does not go to the first class.
            read = replace(read, votes=False)
        # Only one of these three is set. The weights are shaped (input, class).
        self.forest = read if isinstance(read, Forest) else None
        self.network = read if isinstance(read, Network) else None
        self.weights = read if isinstance(read, np.ndarray) else None
        if len(sources) != transformed.shape[1]:
            raise self._differs("inputs")
        # By the position of an input: the feature that moves it, where one can.
        self.owners = {
            column: source.feature for column, source in enumerate(sources) if features[source.feature].mutable
        }
        self.cells = cells_of(features, self._pieces(sources), self.owners, self.forest, self._inputs_at)
        # The share of a number that a linear model and its steps lose at each operation.
        weights = [] if self.weights is None else [self.weights]
        self._precision = 0 if self.forest else _precision(feed.rows(rows), transformed, *weights)
        # A network allows for the rounding of its own sums.
        self._rounding = self._precision * (OPERATIONS + (0 if self.network else len(sources)))
        self._input_errors = self._errors(len(sources))
        # `_check` moves the features of all but the first copy to the ends of their cells.
        self.checked_rows = np.tile(rows, (4, 1))
        self._check(self.checked_rows)

    def inputs(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return what the classifier compares or weighs."""
        inputs = self._transformed(rows)
        for position, categories in self._codes.items():
            codes = {category: code for code, category in enumerate(categories)}
            inputs.isetitem(position, [codes.get(value, np.nan) for value in inputs.iloc[:, position]])
        if sparse.issparse(inputs):
            inputs = inputs.toarray()
        floats = _as_floats(inputs, np.float64)
        if self.forest is None:
            return floats
        # The libraries round such a whole number once. By way of float64 it may end in the next float32.
        if (is_wide := np.abs(floats) > LARGEST_EXACT).any():
            floats = np.where(is_wide, _as_floats(inputs, self.forest.dtype), floats)
        return self.forest.as_seen(floats)

    def scores(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return the library's own scores, shaped (row, class).

        The highest is the answer, so a threshold is taken off.
        """
        return self._less_the_cut(classifiers.raw_scores(self._classifier, self._transformed(rows)))

    def tolerance(self, inputs: NDArray[Any]) -> float:
        """Return by how much the model's margin and ours can differ, near the row that has these inputs."""
        if self.forest:
            return self._forest_tolerance + self._cut.tolerance
        if self.network:
            point, errors = torch.from_numpy(inputs), torch.from_numpy(self.input_errors(inputs))
            try:
                least = quick_bounds(self.network, point - errors, point + errors, math.inf)
            except TooLarge as error:
                raise cannot_encode("a network whose values overflow on rows which the schema allows") from error
            return 2 * float((self.network(point[None]) - least).max()) + self.tie
        assert self.weights is not None
        errors = self.input_errors(inputs) @ np.abs(self.weights)
        return 2 * float((errors + self._rounding * np.abs(self.offsets)).max()) + self._cut.tolerance

    @property
    def tie(self) -> float:
        """Return the least lead of a network's score that its last activation and its threshold cannot undo."""
        return TIED + self._cut.tolerance

    def input_errors(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """Return how far each input may lie from that of this row, or from the line that its cells describe."""
        return np.maximum(self._rounding * np.abs(inputs), self._input_errors)

    def positions(self, predict: Callable[[NDArray[Any]], Any]) -> dict[int, int]:
        """Return, for each label that the model gives clearly, the score that stands for it.

        They must agree everywhere.
        """
        if not len(self._clear_rows):
            return {}
        pairs = set(zip(predict(self._clear_rows).tolist(), self._clear_winners.tolist(), strict=True))
        positions = dict(pairs)
        if not len(pairs) == len(positions) == len(set(positions.values())):
            raise self._differs("classes")
        return positions

    def _less_the_cut(self, scores: NDArray[Any]) -> NDArray[Any]:
        return scores - [0, self._cut.value] if self._cut.value else scores

    def _fitted_columns(self) -> Sequence[int]:
        """Return the feature in each column that the first step was fitted on.

        One that it drops is not fed, and is -1.
        """
        if not (self._steps and dropped_columns(self._steps[0])):
            return self._feed.columns
        fed = dict(zip(self._feed.headings, self._feed.columns, strict=True))
        return [fed.get(name, -1) for name in self._steps[0].feature_names_in_]

    def _transformed(self, rows: NDArray[Any]) -> Any:
        inputs = self._feed.rows(rows)
        try:
            # An encoder warns of each probe that it does not know.
            with warnings.catch_warnings(action="ignore"):
                for step in self._steps:
                    inputs = step.transform(inputs)
        except ValueError as error:
            raise cannot_encode(
                f"a pipeline that fails on rows which the schema allows ({str(error).splitlines()[0][:100]})",
                "If an encoder takes a number, set its type to category in the schema.",
            ) from error
        return inputs

    def _rows_at(self, values: Arrays) -> NDArray[Any]:
        """Return rows in which these features take these values. A shorter list is repeated."""
        count = max(map(len, values.values()), default=1)
        rows = np.tile(self._base_row, (count, 1))
        for index, column in values.items():
            rows[:, index] = np.resize(column, count)
        return rows

    def _inputs_at(self, values: Arrays) -> NDArray[Any]:
        return self.inputs(self._rows_at(values))

    def _pieces(self, sources: Sequence[Source]) -> Arrays:
        """Return, for each feature that may change, the starts of the stretches on which its inputs have no jump."""
        features = self.schema.features
        special: dict[int, set[float]] = {index: set() for index, feature in enumerate(features) if feature.mutable}
        for source in sources:
            feature = features[source.feature]
            if feature.is_category or not feature.can_change:
                continue
            if not _keeps_order(feature.form):
                raise cannot_encode(
                    f"the cells of {feature.name}", "Give the model floats, or make that feature immutable."
                )
            if source.is_encoded and not feature.is_whole:
                raise cannot_encode(
                    f"an encoder of the number {feature.name}", "Set its type to category in the schema."
                )
            if source.is_clipped and not self.forest:
                raise cannot_encode(f"a scaler that clips {feature.name} before anything but trees", "Set clip=False.")
            if source.special is None or not self._tells_apart(source):
                raise cannot_encode(f"a step that looks up a scaled or rounded value of {feature.name}")
            special[source.feature] |= source.special
        return {index: pieces_of(features[index], sorted(values)) for index, values in special.items()}

    def _tells_apart(self, source: Source) -> bool:
        """Return whether the values beside a special one reach the steps as they are.

        In float32 they would become it.
        """
        if not source.special:
            return True
        if self.schema.features[source.feature].form.identity:
            return False
        starts = pieces_of(self.schema.features[source.feature], sorted(source.special))
        if len(starts) == 1:
            return True
        values = np.union1d(starts, ends_of(self.schema.features[source.feature], starts))
        fed = np.asarray(self._feed.rows(self._rows_at({source.feature: values})))
        column = fed[:, list(self._feed.columns).index(source.feature)].astype(np.float64)
        special = list(source.special)
        return np.array_equal(np.isin(column, special), np.isin(values, special))

    def _errors(self, count: int) -> NDArray[Any]:
        """Return, for each input that can move, how far it may lie from the line that its cells describe."""
        errors = np.zeros(count)
        for column, index in self.owners.items():
            feature, cells = self.schema.features[index], self.cells[index]
            slope = abs(cells.slopes[column])
            largest = max(abs(feature.low), abs(feature.high)) + abs(feature.form.origin)
            size = np.abs(cells.levels[column]).max() + 2 * slope * largest
            errors[column] = self._rounding * size + 2 * slope * _last_place(feature.form)
        return errors

    def _check(self, rows: NDArray[Any]) -> None:
        """Find what the model adds to each score, and require that the cells give its scores."""
        inputs = self.inputs(rows)
        generator = np.random.default_rng(0)
        for index, cells in self.cells.items():
            feature, values = self.schema.features[index], rows[:, index]
            edges = generator.choice([*cells.starts, *ends_of(feature, cells.starts)], len(rows))
            is_kept = (np.arange(len(rows)) < ROWS_CHECKED) & (values >= feature.low) & (values <= feature.high)
            is_kept &= (values % 1 == 0) | (not feature.is_whole)
            is_present = ~np.isnan(values)
            rows[:, index] = np.where(is_kept | ~is_present, values, edges)
            for column in cells.levels:
                inputs[is_present, column] = cells.input_at(column, rows[is_present, index])
        scores = self.scores(rows)
        if self.forest:
            sums = self.forest.scores(inputs)
            self.offsets = np.median(scores - sums, 0) * (not self.forest.votes)
            # Each of two scores is rounded, and so are those that their offsets were measured on.
            self._forest_tolerance = 4 * self.forest.rounding(float(np.abs(self.offsets).max())) + TIED
        elif self.network:
            sums = self.network(torch.from_numpy(inputs)).numpy()
            self.offsets = self._less_the_cut(np.zeros(sums.shape[1]))
        else:
            sums = inputs @ self.weights
            self.offsets = self._less_the_cut(classifiers.intercepts(self._classifier))
        tolerances = np.array([self.tolerance(row) for row in inputs])
        if not (np.abs(scores - sums - self.offsets).max(1) <= (tolerances - self._cut.tolerance) / 2).all():
            raise self._differs("scores")
        is_clear = np.diff(np.sort(scores)[:, -2:])[:, 0] > tolerances
        self._clear_rows, self._clear_winners = rows[is_clear], scores[is_clear].argmax(1)

    def _differs(self, what: str) -> Exception:
        return cannot_encode(f"this {type(self._classifier).__name__}, whose {what} differ from those of its parts")


def _as_floats(inputs: Any, dtype: type) -> NDArray[Any]:
    """Return a copy of an array or a DataFrame."""
    return inputs.to_numpy(dtype, copy=True, na_value=np.nan) if hasattr(inputs, "iloc") else inputs.astype(dtype)


def _precision(*arrays: Any) -> float:
    """Return the precision of the least precise type of float among these arrays and DataFrames."""
    dtypes = {dtype for array in arrays for dtype in (array.dtypes if hasattr(array, "iloc") else [array.dtype])}
    floats = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes if dtype.kind == "f"]
    return max(float(np.finfo(dtype).eps) for dtype in (np.float64, *floats))


def _keeps_order(form: Form) -> bool:
    """Return whether the model gets a feature's numbers, at most rounded or counted from an origin."""
    originals = form.originals.items()
    return type(form) in (Form, Decimals) and all(float(cell) == number + form.origin for number, cell in originals)


def _last_place(form: Form) -> float:
    """Return what a column of decimals with fixed places is rounded to."""
    places = getattr(getattr(form.dtype, "pyarrow_dtype", None), "scale", None)
    return 0 if places is None else 10.0**-places
