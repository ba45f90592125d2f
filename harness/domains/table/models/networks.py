"""Networks of the models whose insides can be read: scikit-learn's classifiers and the boosters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas
from torch import Tensor

from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.core.source import DataSource
from harness.domains.table.data.datasets import Table
from harness.domains.table.models.boosters import Booster, CatBoost, XGBoost, booster_in
from harness.domains.table.models.known_categories import Known, Step, dropped_columns, known_to_encoders, steps_in
from harness.domains.table.models.reader import TableReader
from harness.domains.table.models.spellings import as_hashed, as_known, checked_categories
from harness.domains.table.models.user_call import answers
from harness.domains.table.rows.features import Feature
from harness.domains.table.rows.feed import Feed
from harness.domains.table.rows.forms import Categories, Form
from harness.domains.tabular.records import find_column
from harness.models.loaders.estimators import from_estimator, label_names, require_a_probability
from harness.models.loaders.functions import as_tensor, from_callable
from harness.models.network import Network, Samples
from harness.protocol.opening import ModelAtHand

ROWS_TRIED = 8


def estimator_network(estimator: Any, table: Table, output: int | str | None) -> Network:
    class_names = label_names(estimator)
    inner = getattr(estimator, "best_estimator_", estimator)
    if hasattr(inner.steps[0][1] if hasattr(inner, "steps") else inner, "build_analyzer"):
        raise HarnessError("The model takes texts, and the data is read as a table. Name their column in dataset.text.")
    booster = booster_in(inner)
    names = booster.names if booster else getattr(inner, "feature_names_in_", None)
    count = getattr(inner, "n_features_in_", None)
    # CatBoost tells neither to what wraps it.
    if catboost := _catboost_on_raw_rows(inner):
        names, count = catboost.names if names is None else names, catboost.feature_count
    dropped = dropped_columns(inner)
    feed = _feed(table, None if names is None else [name for name in names if name not in dropped], count)
    if names is None:
        feed = replace(feed, headings=table.headings, as_array=_takes_array(inner, feed, table))
    if catboost and (positions := catboost.model.get_cat_feature_indices()):
        _require_names_or_whole_numbers([feed.schema.features[feed.columns[position]] for position in positions])
        # An array would make floats of its whole numbers.
        feed = replace(feed, headings=catboost.model.feature_names_, as_array=False)
    steps = list(steps_in(inner, list(feed.headings if names is None else names)))
    feed, notes = _as_it_knows_them(feed, steps)
    if any(isinstance(booster_in(step.estimator), CatBoost) for step in steps) and hasattr(estimator, "predict_proba"):
        feed = as_hashed(feed, table.rows, estimator.predict_proba)
    reader = TableReader(estimator, feed, table.rows, estimator.predict)
    reader.class_names = class_names
    reader.has_users_code = any(step.is_users_code for step in steps)
    # LightGBM makes up names for an array's columns, and warns unless it gets them.
    is_prepared = names is not None
    return from_estimator(estimator, feed, output, is_prepared=is_prepared, reader=reader, padded=False, notes=notes)


def booster_network(model: Any, booster: Booster, table: Table, output: int | str | None) -> Network:
    booster.require_classifier()
    feed = _feed(table, booster.names, booster.feature_count)
    feed, notes = _as_it_knows_them(feed, [Step(model, list(feed.headings))])
    reader = TableReader(model, feed, table.rows, booster.raw_scores)
    network = from_callable(booster.raw_scores, feed, output, reader=reader)
    network = replace(network, model=model, notes=booster.notes + notes)
    return replace(network, for_data=partial(_with_scores, network, booster, feed))


def with_codes(source: DataSource, model: ModelAtHand, dataset: Dataset) -> DataSource:
    """The source with the columns of cells such as 007 that are codes, where the model shows which those are."""
    assert isinstance(dataset, Table)
    doubtful = Feed.of(dataset.schema, None).doubtful
    if not (doubtful and model.network):
        return source
    network = model.network()
    reader = network.reader
    if network.framework != "python":
        return source.model_copy(update={"codes": ()})
    if not isinstance(reader, TableReader) or reader.has_users_code or not reader.feed.doubtful:
        return source
    return source.model_copy(
        update={"codes": tuple(feature.name for feature in doubtful if feature not in reader.feed.doubtful)}
    )


def _feed(table: Table, names: list[str] | None, count: int | None) -> Feed:
    if table.guessed_label and find_column(names or (), table.guessed_label):
        raise HarnessError(
            f"The last column, {table.guessed_label}, was taken for the labels, but the model takes it as a feature. "
            "Name the labels' column in dataset.labels."
        )
    return Feed.of(table.schema, names, count)


def _catboost_on_raw_rows(estimator: Any) -> CatBoost | None:
    parts = (step.estimator for step in steps_in(estimator, None))
    first = next((part for part in parts if hasattr(part, "transform") or booster_in(part)), None)
    booster = booster_in(first)
    return booster if isinstance(booster, CatBoost) else None


def _require_names_or_whole_numbers(features: Sequence[Feature]) -> None:
    """CatBoost takes nothing else as a category."""
    for feature in features:
        if feature.has_gaps:
            raise HarnessError(f"CatBoost takes no gap in the category {feature.name}. Fill the gaps as in training.")
        if not (feature.is_category or feature.form.dtype.kind in "iu"):
            raise HarnessError(f"The model takes {feature.name} as a category. Set its type to that in the schema.")


def _with_scores(
    network: Network, booster: Booster, feed: Feed, batches: Sequence[Tensor], samples: Samples, interface: Interface
) -> Network:
    """Attacks climb a booster's margins. What the user says of its output is said of what `predict` gives."""

    def probabilities(batch: Tensor) -> Any:
        return as_tensor(booster.probabilities(feed(batch)))

    threshold = interface.threshold
    if interface.returns == "labels":
        raise HarnessError("model.returns=labels does not apply to a booster, which gives scores. Leave it out.")
    if interface.returns == "probabilities" and not booster.has_probabilities:
        raise HarnessError(f"The objective {booster.objective} gives no probabilities. Leave model.returns out.")
    if not booster.has_probabilities:
        return replace(network, has_probabilities=False, interface=Interface(returns="logits"))
    # XGBoost's margins are the very log-odds, and its float32 probabilities tie at 1.
    own = None if isinstance(booster, XGBoost) else probabilities
    if interface.returns == "logits" or (interface.returns is None and threshold is None):
        return replace(network, probabilities=own, interface=Interface(returns="logits"))
    require_a_probability(threshold)
    return replace(
        network,
        function=probabilities,
        probabilities=own,
        with_logits=lambda: lambda batch: (probabilities(batch), network.function(batch)),
        interface=Interface(returns="probabilities"),
    )


def _takes_array(estimator: Any, feed: Feed, table: Table) -> bool:
    """Whether an estimator without names takes an array. A user's first step does not say, so it is tried."""
    if table.original is not None and not any(isinstance(heading, str) for heading in table.headings):
        # scikit-learn keeps no names of a DataFrame whose columns are numbered.
        return False
    if feed.as_array:
        return True
    likelier = table.came_as_array
    rows = table.rows[:ROWS_TRIED]
    forms = (replace(feed, as_array=as_array) for as_array in (likelier, not likelier))
    return next((form.as_array for form in forms if answers(estimator.predict, form.rows(rows)) is not None), likelier)


def _as_it_knows_them(feed: Feed, steps: Sequence[Step]) -> tuple[Feed, tuple[str, ...]]:
    """The feed with the categories in the model's spelling and type, and notes on those that it lacks."""
    features = {index: feed.schema.features[index] for index in feed.columns}
    names = {heading: features[index].name for heading, index in zip(feed.headings, feed.columns, strict=True)}
    known = [replace(entry, column=names.get(entry.column)) for entry in known_to_encoders(steps)]
    boosters = (booster_in(step.estimator) for step in steps if step.names == list(names))
    booster = next(filter(None, boosters), None)
    categoricals = []
    for position, values in (booster.categories(list(features.values())) if booster else {}).items():
        feature = features[feed.columns[position]]
        if not feature.is_category:
            raise HarnessError(f"The model takes {feature.name} as a category. Set its type to that in the schema.")
        known.append(Known(feature.name, values, tolerates_others=not isinstance(booster, XGBoost)))
        categoricals.append(feed.columns[position])
    behind_steps = filter(None, (booster_in(step.estimator) for step in steps if step.names is None))
    passed_on = [Known(None, values, True) for inner in behind_steps for values in inner.category_lists]
    known += passed_on
    if not any(step.is_users_code for step in steps):
        # No step of scikit-learn makes a categorical, so the booster's were passed through.
        categoricals += [index for index, feature in features.items() if as_known(feature, passed_on)]
    forms: dict[int, Form] = {index: form for index in features if (form := as_known(features[index], known))}
    feed = replace(feed, forms=forms)
    indices = {feature.name: index for index, feature in features.items()}
    traced = [(entry, indices[entry.column]) for entry in known if entry.column in indices]
    notes = [checked_categories(entry, features[index], feed.form(index)) for entry, index in traced]
    forms = forms | {index: _categorical(feed.form(index)) for index in categoricals}
    first = booster_in(steps[0].estimator)
    is_faster = first is not None and first.prefers_arrays and all(feed.form(index).is_numpy for index in features)
    feed = replace(feed, forms=forms, as_array=(feed.as_array or is_faster) and not categoricals)
    return feed, tuple(dict.fromkeys(filter(None, notes)))


def _categorical(form: Form) -> Form:
    assert isinstance(form, Categories)
    if isinstance(form.dtype, pandas.CategoricalDtype):
        return form
    names = pandas.Index([*form.cells, form.gap][: len(form.cells) + isinstance(form.gap, str)]).dropna().unique()
    return replace(form, dtype=pandas.CategoricalDtype(names))
