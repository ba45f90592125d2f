"""XGBoost's, LightGBM's and CatBoost's own models, from their files or from Python."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray
from scipy.special import softmax

from harness.core.errors import HarnessError, imported
from harness.domains.table.data.cell_values import meaning
from harness.domains.table.rows.features import Feature

WITHOUT_PROBABILITIES = ("binary:logitraw", "binary:hinge")
XGBOOST_OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax", *WITHOUT_PROBABILITIES)
LIGHTGBM_OBJECTIVES = ("binary", "multiclass", "multiclassova", "cross_entropy")
CATBOOST_LOSSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
SEVERAL_LABELS = (
    "The model predicts several labels for a row. Wrap it in a function from a DataFrame to their probabilities, and "
    "set model.multi_label=true."
)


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
    @abstractmethod
    def objective(self) -> str: ...

    @property
    def has_probabilities(self) -> bool:
        return self.objective not in WITHOUT_PROBABILITIES

    @property
    def notes(self) -> tuple[str, ...]:
        return ()

    @property
    def prefers_arrays(self) -> bool:
        """Whether the model takes an array in place of named columns, and reads it much faster than a DataFrame."""
        return False

    @abstractmethod
    def require_classifier(self) -> None: ...

    @abstractmethod
    def raw_scores(self, rows: Any) -> NDArray[Any]: ...

    @abstractmethod
    def probabilities(self, rows: Any) -> NDArray[Any]: ...

    @property
    def category_lists(self) -> list[list[Any]]:
        """The values of each input that it takes as a category, as far as it keeps them."""
        return []

    def categories(self, features: Sequence[Feature]) -> dict[int, list[Any]]:
        """Return the values of each categorical input, by its position and in the order of their codes."""
        return {}


class XGBoost(Booster):
    @property
    def names(self) -> list[str] | None:
        return self.model.feature_names

    @property
    def feature_count(self) -> int:
        return self.model.num_features()

    @property
    def rounds(self) -> int:
        """The rounds that predict, as XGBClassifier counts them."""
        best = self.model.attr("best_iteration")
        return self.model.num_boosted_rounds() if best is None else int(best) + 1

    @property
    def notes(self) -> tuple[str, ...]:
        if self.rounds == self.model.num_boosted_rounds():
            return ()
        return (f"it was stopped early, so it predicts with its first {self.rounds} rounds, as XGBClassifier does",)

    @property
    def objective(self) -> str:
        return self._learner["objective"]["name"]

    @property
    def prefers_arrays(self) -> bool:
        # XGBClassifier insists on the names if its booster is linear.
        return self._learner["gradient_booster"]["name"] != "gblinear"

    @cached_property
    def _learner(self) -> dict[str, Any]:
        return json.loads(self.model.save_config())["learner"]

    def require_classifier(self) -> None:
        _require_objective(self.objective, XGBOOST_OBJECTIVES)
        if int(self._learner["learner_model_param"]["num_target"]) > 1:
            raise HarnessError(SEVERAL_LABELS)

    def raw_scores(self, rows: Any) -> NDArray[Any]:
        return self._predict(rows, output_margin=True)

    def probabilities(self, rows: Any) -> NDArray[Any]:
        # That objective predicts labels.
        return softmax(self.raw_scores(rows), 1) if self.objective == "multi:softmax" else self._predict(rows)

    def _predict(self, rows: Any, **options: Any) -> NDArray[Any]:
        matrix = imported("xgboost", "tables").DMatrix(rows, enable_categorical=True)
        return self.model.predict(matrix, iteration_range=(0, self.rounds), validate_features=False, **options)

    @property
    def category_lists(self) -> list[list[Any]]:
        if "c" not in (self.model.feature_types or ()):
            return []
        stored = self.model.get_categories(export_to_arrow=True).to_arrow() or []
        return [values.to_pylist() for _, values in stored if values is not None]

    def categories(self, features: Sequence[Feature]) -> dict[int, list[Any]]:
        positions = [position for position, kind in enumerate(self.model.feature_types or ()) if kind == "c"]
        if not positions:
            return {}
        lists = self.category_lists
        if len(lists) != len(positions):
            raise HarnessError(
                "The model has categories but not their names, so their codes are unknown. Train it on a DataFrame "
                "with XGBoost 3.1 or later, or wrap it in a function that sets the codes."
            )
        return dict(zip(positions, lists, strict=True))


class LightGBM(Booster):
    @property
    def names(self) -> list[str] | None:
        names = self.model.feature_name()
        return None if names[0] == "Column_0" else names

    @property
    def feature_count(self) -> int:
        return self.model.num_feature()

    @property
    def objective(self) -> str:
        return self._first_round.get("objective", "custom").partition(" ")[0]

    @property
    def slope(self) -> float:
        """The factor on a raw score within its sigmoid."""
        options = self._first_round.get("objective", "").split()[1:]
        return float(dict(option.split(":") for option in options).get("sigmoid", 1))

    @cached_property
    def _first_round(self) -> dict[str, Any]:
        return self.model.dump_model(num_iteration=1)

    def require_classifier(self) -> None:
        _require_objective(self.objective, LIGHTGBM_OBJECTIVES)

    def raw_scores(self, rows: Any) -> NDArray[Any]:
        return np.asarray(self.model.predict(rows, raw_score=True))

    def probabilities(self, rows: Any) -> NDArray[Any]:
        return np.asarray(self.model.predict(rows))

    @property
    def category_lists(self) -> list[list[Any]]:
        return list(self.model.pandas_categorical or ())

    def categories(self, features: Sequence[Feature]) -> dict[int, list[Any]]:
        """LightGBM keeps the lists in the order of their columns, without the columns' names."""
        lists = self.category_lists
        typed = [at for at, feature in enumerate(features) if isinstance(feature.form.dtype, pandas.CategoricalDtype)]
        if len(typed) == len(lists) or not lists:
            return dict(zip(typed, lists, strict=False))
        fitting = [[at for at, feature in enumerate(features) if self._fits(at, feature, values)] for values in lists]
        for values, positions in zip(lists, fitting, strict=True):
            if not positions:
                raise HarnessError(
                    f"The model takes a category with the values {', '.join(map(str, values[:3]))}, and the data has "
                    "none such. Check that column's cells, and set its type to category in the schema."
                )
        # It marks its categorical columns, but for the ordered ones, whose codes it takes as numbers.
        marked = {at for at, info in enumerate(self._infos) if info.get("values")}
        categories = {at for at, feature in enumerate(features) if feature.is_category}
        for allowed in (marked, marked | categories, set(range(len(features)))):
            choices = [[at for at in positions if at in allowed] for positions in fitting]
            if earliest := _ascending(choices):
                latest = _ascending([[-at for at in positions] for positions in reversed(choices)])
                if earliest == [-at for at in reversed(latest)]:
                    return dict(zip(earliest, lists, strict=True))
                break
        raise HarnessError(
            "LightGBM does not say which columns its categories belong to, and their values leave that open. Give the "
            "data as Parquet or as a DataFrame, with the type category for the columns that had it in training."
        )

    @cached_property
    def _infos(self) -> list[dict[str, Any]]:
        """What it saw of each input in training. It has nothing of one that it could not split."""
        return [self._first_round["feature_infos"].get(name, {}) for name in self.model.feature_name()]

    def _fits(self, position: int, feature: Feature, values: list[Any]) -> bool:
        """Whether the feature has some of these values, and what LightGBM saw there may be their codes."""
        if self._infos[position].get("max_value", 0) >= len(values):
            return False
        meanings = set(map(meaning, values))
        if feature.is_category:
            return not feature.categories or bool(meanings & set(map(meaning, feature.categories)))
        return any(not isinstance(value, str) and feature.low <= value <= feature.high for value in meanings)


class CatBoost(Booster):
    """It keeps only hashes of its categories, and takes any that it does not know."""

    @property
    def names(self) -> list[str] | None:
        names = self.model.feature_names_
        return None if names == list(map(str, range(len(names)))) else names

    @property
    def feature_count(self) -> int:
        return len(self.model.feature_names_)

    @property
    def objective(self) -> str:
        return self.model.get_all_params().get("loss_function", "unknown").partition(":")[0]

    def require_classifier(self) -> None:
        if not self.model.is_fitted():
            raise HarnessError(f"This {type(self.model).__name__} is not fitted. Call its fit method first.")
        if self.objective in ("MultiLogloss", "MultiCrossEntropy"):
            raise HarnessError(SEVERAL_LABELS)
        if not hasattr(self.model, "predict_proba"):
            _require_objective(self.objective, CATBOOST_LOSSES)

    def as_classifier(self) -> Any:
        self.require_classifier()
        if hasattr(self.model, "predict_proba"):
            return self.model
        # The conversion changes its argument.
        return sys.modules["catboost"].to_classifier(self.model.copy())

    def raw_scores(self, rows: Any) -> NDArray[Any]:
        return self.model.predict(rows, prediction_type="RawFormulaVal")

    def probabilities(self, rows: Any) -> NDArray[Any]:
        return self.model.predict(rows, prediction_type="Probability")


def _ascending(choices: Sequence[Sequence[int]]) -> list[int]:
    """The least of each that lies above the one before. Empty if there is none."""
    chosen: list[int] = []
    for options in choices:
        later = [option for option in options if not chosen or option > chosen[-1]]
        if not later:
            return []
        chosen.append(min(later))
    return chosen


def booster_in(model: Any) -> Booster | None:
    """The model itself, or the one inside the library's scikit-learn classifier."""
    library = type(model).__module__.partition(".")[0]
    if library == "xgboost":
        return XGBoost(model.get_booster() if hasattr(model, "get_booster") else model)
    if library == "lightgbm":
        return LightGBM(getattr(model, "booster_", model))
    return (
        CatBoost(model) if "catboost" in sys.modules and isinstance(model, sys.modules["catboost"].CatBoost) else None
    )


def _require_objective(objective: str, allowed: Sequence[str]) -> None:
    if objective not in allowed:
        raise HarnessError(
            f"The model's objective is {objective}, so it is no classifier. Wrap it in a function that gives classes."
        )
