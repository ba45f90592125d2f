"""A model of tables whose insides can be read."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from harness.domains.table.rows.feed import Feed
from harness.models.classifier import Reader


class TableReader(Reader):
    """The reader of a scikit-learn classifier, or of a model of XGBoost, LightGBM or CatBoost."""

    # False where model.classes changes its answers.
    has_own_classes = True
    # Whether it has a step that may do anything with a column.
    has_users_code = False

    def __init__(self, model: Any, feed: Feed, rows: NDArray[Any], predict: Callable[[Any], Any]) -> None:
        """`rows` are those of the data, on which what is read can be checked. `predict` is the user's own call."""
        self.feed = feed
        self.predict = predict
        self.model = model
        self.rows = rows

    @cached_property
    def names(self) -> list[str]:
        """The names of the features that the model takes."""
        return [self.feed.schema.features[index].name for index in self.feed.columns]
