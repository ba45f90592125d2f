"""A model in terms of the raw features. Its own preprocessing is run on probes, so that even its rounding is kept."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from harness.domains.table.boosters import LightGBM, XGBoost, booster_in
from harness.domains.table.exact import trees
from harness.domains.table.exact.cells import Cells, cells_of
from harness.domains.table.exact.pipelines import sklearn_name, split_pipeline
from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.exact.trees import Forest, score_of
from harness.domains.table.feeding import Feed

# On this many rows, what was read must give the model's own scores.
ROWS_CHECKED = 50
PROBES = 200
# Of the scores, as a share of their size. XGBoost adds its leaves in float32.
TOLERANCE = 1e-5


class Encoding:
    def __init__(self, model: Any, feed: Feed, rows: NDArray[Any]) -> None:
        self.schema = feed.schema
        self._feed = feed
        self._steps, self._classifier = split_pipeline(model)
        self._booster = booster_in(self._classifier)
        self._base_row = rows[0]
        checked = rows[np.linspace(0, len(rows) - 1, ROWS_CHECKED, dtype=int)]
        features = [self.schema.features[index] for index in feed.columns]
        self._codes = self._booster.categories(features) if self._booster else {}
        if self._codes and self._steps:
            raise cannot_encode("a booster's own categories behind other steps")
        # One of these two is None. The weights are shaped (input, class).
        self.forest, self.weights = self._read(is_sparse=sparse.issparse(self._transformed(checked)))
        # By the position of an input: the feature that moves it, where one can.
        self.owners: dict[int, int] = {}
        for index, feature in enumerate(self.schema.features):
            if feature.can_change:
                self.owners |= dict.fromkeys(self._inputs_moved_by(index, rows[:, index]), index)
        self.offsets, self.tolerance = self._checked_offsets(checked)
        self.cells: dict[int, Cells] = cells_of(self.schema.features, self.owners, self.forest, self.inputs_at)

    def inputs(self, rows: NDArray[Any]) -> NDArray[Any]:
        """What the classifier compares or weighs."""
        inputs = self._transformed(rows)
        for position, categories in self._codes.items():
            codes = {category: code for code, category in enumerate(categories)}
            inputs.isetitem(position, [codes.get(value, np.nan) for value in inputs.iloc[:, position]])
        inputs = np.asarray(inputs.toarray() if sparse.issparse(inputs) else inputs, np.float64)
        return self.forest.as_seen(inputs) if self.forest else inputs

    def inputs_at(self, values: dict[int, NDArray[Any]]) -> NDArray[Any]:
        """For rows in which these features take these values. A shorter list is repeated."""
        count = max(map(len, values.values()))
        rows = np.tile(self._base_row, (count, 1))
        for index, column in values.items():
            rows[:, index] = np.resize(column, count)
        return self.inputs(rows)

    def scores(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The library's own, shaped (row, class)."""
        inputs = self._transformed(rows)
        score: Callable[[Any], Any]
        if self._booster:
            score = self._booster.raw_scores
        elif hasattr(self._classifier, "decision_function"):
            score = self._classifier.decision_function
        else:
            score = partial(_votes, self._classifier)
        scores = np.asarray(score(inputs), np.float64).reshape(len(rows), -1)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

    def _transformed(self, rows: NDArray[Any]) -> Any:
        inputs = self._feed.rows(rows)
        for step in self._steps:
            inputs = step.transform(inputs)
        return inputs

    def _read(self, *, is_sparse: bool) -> tuple[Forest | None, NDArray[Any] | None]:
        model = self._classifier
        if isinstance(self._booster, XGBoost):
            if not math.isnan(getattr(model, "missing", math.nan)):
                raise cannot_encode("XGBoost with a number for `missing`")
            if getattr(model, "objective", None) == "binary:logitraw":
                raise cannot_encode("XGBClassifier with binary:logitraw")
            return trees.from_xgboost(self._booster, is_sparse=is_sparse), None
        if isinstance(self._booster, LightGBM):
            return trees.from_lightgbm(self._booster), None
        match sklearn_name(model):
            case "DecisionTreeClassifier" | "ExtraTreeClassifier":
                return trees.from_sklearn_forest([model]), None
            case "RandomForestClassifier" | "ExtraTreesClassifier":
                return trees.from_sklearn_forest(model.estimators_), None
            case "GradientBoostingClassifier":
                return trees.from_gradient_boosting(model), None
            case "HistGradientBoostingClassifier":
                return trees.from_histogram_boosting(model), None
            case str() if any(base.__name__ == "LinearClassifierMixin" for base in type(model).__mro__):
                weights = np.atleast_2d(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_).T
                return None, np.hstack([np.zeros_like(weights), weights]) if weights.shape[1] == 1 else weights
        raise cannot_encode(f"a {type(model).__name__}")

    def _inputs_moved_by(self, index: int, present: NDArray[Any]) -> list[int]:
        feature = self.schema.features[index]
        if feature.is_category:
            values = np.arange(feature.high + 1)
        else:
            values = np.concatenate([np.linspace(feature.low, feature.high, PROBES), present[:PROBES]])
            values = values.round() if feature.is_whole else values
            values = np.unique(values[(values >= feature.low) & (values <= feature.high)])
        inputs = self.inputs_at({index: values})
        moved = np.flatnonzero(((inputs != inputs[0]) & ~(np.isnan(inputs) & np.isnan(inputs[0]))).any(0))
        if not feature.is_category:
            inputs = inputs[:, moved]
            line = inputs[0] + np.outer((values - feature.low) / (feature.high - feature.low), inputs[-1] - inputs[0])
            if not (np.abs(inputs - line) <= 1e-6 * np.abs(inputs).max(0, initial=0)).all():
                raise cannot_encode(
                    f"what the pipeline does to the number {feature.name}",
                    "If an encoder takes it, set its type to category in the schema.",
                )
        return moved.tolist()

    def _checked_offsets(self, rows: NDArray[Any]) -> tuple[NDArray[Any], float]:
        """What the model adds to each class's score, and the size of its rounding errors."""
        inputs, scores = self.inputs(rows), self.scores(rows)
        if self.forest:
            sums = np.array([sum(score_of(tree, row) for tree in self.forest.trees) for row in inputs])
        else:
            sums = inputs @ self.weights
        offsets = np.median(scores - sums, 0)
        tolerance = TOLERANCE * (1 + float(np.abs(scores).max()))
        if not np.abs(scores - sums - offsets).max() <= tolerance / 2:
            raise cannot_encode(f"this {type(self._classifier).__name__}, whose scores differ from those of its parts")
        return offsets.round(12), tolerance


def _votes(forest: Any, inputs: Any) -> NDArray[Any]:
    return forest.predict_proba(inputs) * len(getattr(forest, "estimators_", [forest]))
