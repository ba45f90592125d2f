"""XGBoost's and LightGBM's own models, from their files or from Python."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import HarnessError, imported
from harness.domains.table.features import Feature

XGBOOST_OBJECTIVES = ("binary:logistic", "binary:logitraw", "binary:hinge", "multi:softprob", "multi:softmax")
LIGHTGBM_OBJECTIVES = ("binary", "multiclass", "multiclassova", "cross_entropy")


class Booster(ABC):
    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    @abstractmethod
    def names(self) -> list[str] | None: ...

    @property
    @abstractmethod
    def feature_count(self) -> int: ...

    @property
    def notes(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def require_classifier(self) -> None: ...

    @abstractmethod
    def raw_scores(self, rows: Any) -> NDArray[Any]: ...

    @abstractmethod
    def categories(self, features: Sequence[Feature]) -> dict[int, list[Any]]:
        """By the position of each input that it takes as a category: its values, in the order of their codes."""


class XGBoost(Booster):
    @property
    def names(self) -> list[str] | None:
        return self.model.feature_names

    @property
    def feature_count(self) -> int:
        return self.model.num_features()

    @property
    def rounds(self) -> int:
        """As XGBClassifier counts them."""
        best = self.model.attr("best_iteration")
        return self.model.num_boosted_rounds() if best is None else int(best) + 1

    @property
    def notes(self) -> tuple[str, ...]:
        if self.rounds == self.model.num_boosted_rounds():
            return ()
        return (f"it was stopped early, so it predicts with its first {self.rounds} rounds, as XGBClassifier does",)

    def require_classifier(self) -> None:
        _require_objective(json.loads(self.model.save_config())["learner"]["objective"]["name"], XGBOOST_OBJECTIVES)

    def raw_scores(self, rows: Any) -> NDArray[Any]:
        matrix = imported("xgboost", "tables").DMatrix(rows, enable_categorical=True)
        return self.model.predict(matrix, output_margin=True, iteration_range=(0, self.rounds), validate_features=False)

    def categories(self, features: Sequence[Feature]) -> dict[int, list[Any]]:
        positions = [position for position, kind in enumerate(self.model.feature_types or ()) if kind == "c"]
        if not positions:
            return {}
        stored = self.model.get_categories(export_to_arrow=True).to_arrow() or []
        if len(stored) != self.feature_count:
            raise HarnessError(
                "The model has categories but not their names, so their codes are unknown. Train it on a DataFrame "
                "with XGBoost 3.1 or later, or wrap it in a function that sets the codes."
            )
        return {position: stored[position][1].to_pylist() for position in positions}


class LightGBM(Booster):
    @property
    def names(self) -> list[str] | None:
        names = self.model.feature_name()
        return None if names[0] == "Column_0" else names

    @property
    def feature_count(self) -> int:
        return self.model.num_feature()

    def require_classifier(self) -> None:
        objective = self.model.dump_model(num_iteration=1).get("objective", "custom")
        _require_objective(objective.partition(" ")[0], LIGHTGBM_OBJECTIVES)

    def raw_scores(self, rows: Any) -> NDArray[Any]:
        return np.asarray(self.model.predict(rows, raw_score=True))

    def categories(self, features: Sequence[Feature]) -> dict[int, list[Any]]:
        """LightGBM keeps the lists in the order of their columns, without the columns' names."""
        lists = list(self.model.pandas_categorical or ())
        found = {}
        for position, feature in enumerate(features):
            if lists and set(feature.categories) & set(lists[0]):
                found[position] = lists.pop(0)
        if lists:
            raise HarnessError(
                f"The model takes a category with the values {', '.join(map(str, lists[0][:3]))}, and the data has "
                "none such. Set that column's type to category in the schema."
            )
        return found


def booster_in(model: Any) -> Booster | None:
    """The model itself, or the one inside the library's scikit-learn classifier."""
    library = type(model).__module__.partition(".")[0]
    if library == "xgboost":
        return XGBoost(model.get_booster() if hasattr(model, "get_booster") else model)
    if library == "lightgbm":
        return LightGBM(getattr(model, "booster_", model))
    return None


def _require_objective(objective: str, allowed: Sequence[str]) -> None:
    if objective not in allowed:
        raise HarnessError(
            f"The model's objective is {objective}, so it is no classifier. Wrap it in a function that gives classes."
        )
