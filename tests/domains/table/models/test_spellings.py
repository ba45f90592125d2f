"""A file's cells reach a model as the schema or the model knows them."""

from pathlib import Path

import lightgbm
import numpy as np
import pandas
import pytest
import xgboost
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from harness.core.errors import HarnessError
from tests.domains.table.support import evaluate, predictions
from tests.support import matrix

POSTCODES = ["01067", "04109", "10115", "20095"]
JOBS = ["clerk", "None", "nurse", "pilot"]


class WithRatio(TransformerMixin, BaseEstimator):
    def fit(self, rows, labels=None):
        return self

    def transform(self, rows):
        return rows.assign(ratio=rows["size"] / 2)


def save(groups, separator=",", header="size,group,label"):
    """A file whose label follows from its group."""
    generator = np.random.default_rng(0)
    rows = [(generator.random(), groups[row % 4], int(row % 4 in (0, 3))) for row in range(80)]
    Path("a.csv").write_text("\n".join([header, *(separator.join(map(str, row)) for row in rows)]))


def read(**options):
    frame = pandas.read_csv("a.csv", **options)
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def encoded(column="group"):
    steps = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    return make_pipeline(make_column_transformer((steps, [column]), remainder="passthrough"), LogisticRegression())


def answers(model, schema=None, **settings):
    settings = {"domain": "table", "schema": schema, **settings}
    return predictions(evaluate(model, "a.csv", None, "search:queries=5@0.3", data_settings=settings))


MODELS = {
    "encoder": encoded,
    "calibrated": lambda: CalibratedClassifierCV(encoded(), cv=2),
    "own step": lambda: make_pipeline(WithRatio(), encoded()),
    "passed through": lambda: make_pipeline(
        make_column_transformer((SimpleImputer(), ["size"]), remainder="passthrough").set_output(transform="pandas"),
        MODELS["xgboost"](),
    ),
    "histograms": lambda: HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=2),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=3, enable_categorical=True, n_jobs=1),
    "lightgbm": lambda: lightgbm.LGBMClassifier(
        n_estimators=5, min_child_samples=2, min_data_per_group=2, verbose=-1, n_jobs=1
    ),
}


@pytest.mark.parametrize("name", matrix(MODELS, quick=["encoder", "xgboost", "lightgbm"]))
@pytest.mark.parametrize(("groups", "separator", "dtype"), [(POSTCODES, ",", str), (JOBS, ", ", None)])
def test_a_model_gets_a_files_categories_as_it_knows_them(name, groups, separator, dtype):
    save(groups, separator)
    rows, labels = read(dtype={"group": dtype} if dtype else None)
    if name in ("passed through", "histograms", "xgboost", "lightgbm"):
        rows = rows.astype({"group": "category"})
    model = MODELS[name]().fit(rows, labels)
    assert answers(model) == model.predict(rows).tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("groups", "separator", "header"),
    [(POSTCODES, ",", "size,group,label"), (JOBS, ",", "size,group,label"), (JOBS, ", ", "size, group, label")],
    ids=["codes as numbers", "None as a gap", "spaced headings"],
)
def test_a_model_gets_what_pandas_made_of_the_file(groups, separator, header):
    save(groups, separator, header)
    rows, labels = read()
    model = encoded(rows.columns[1]).fit(rows, labels)
    assert answers(model) == model.predict(rows).tolist()


def test_padded_numbers_stay_numbers_for_a_model_that_takes_numbers():
    save(["01", "02", "11", "12"])
    rows = read()[0]
    model = LogisticRegression().fit(rows, rows.group > 5)
    result = evaluate(model, "a.csv", None, "exact@0.6", data_settings={"domain": "table"})
    assert predictions(result) == model.predict(rows).tolist() and result.robust_accuracy == 0 < result.clean_accuracy


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (POSTCODES, {"values": POSTCODES}, POSTCODES),
        (POSTCODES, {}, POSTCODES),
        (POSTCODES, {"values": [1067, 4109, 10115, 20095]}, [1067, 4109, 10115, 20095]),
        ([1067, 4109, 10115, 20095], {"values": POSTCODES}, POSTCODES),
        ([1, 2, 3, 4], {"values": ["1", "2", "3", "4"]}, ["1", "2", "3", "4"]),
        (["2.1", "2.10", "2.2", "3"], {"values": ["2.1", "2.10", "2.2", "3"]}, ["2.1", "2.10", "2.2", "3"]),
        ([" a", " b", " c", " d"], {"values": [" a", " b", " c", " d"]}, [" a", " b", " c", " d"]),
        (POSTCODES, {"codes": ["group"]}, POSTCODES),
        (POSTCODES, {"codes": []}, [1067, 4109, 10115, 20095]),
    ],
)
def test_a_function_gets_them_as_the_user_says(cells, settings, expected):
    save(cells)
    if "codes" not in settings:
        settings = {"schema": {"features": {"size": {"type": "real"}, "group": {"type": "category", **settings}}}}

    def model(rows):
        return np.eye(4)[[expected.index(cell) for cell in rows.group]]

    assert answers(model, **settings) == [0, 1, 2, 3] * 20


def test_cells_that_cannot_be_reconciled_are_refused():
    save(POSTCODES)
    with pytest.raises(HarnessError, match=r"group has cells such as 01067.*dataset.codes=\[group\]"):
        answers(lambda rows: rows["size"] > 0.5)
    for trained, given, message in [
        (JOBS, ["Clerk", *JOBS[1:]], "has 'Clerk' in group, which the model would treat as unknown"),
        (JOBS, list("abcd"), "has 'a' in group"),
        (["1", "2", "3", "4"], [1, 2, 3, 4], "with names such as '1', and the data has numbers"),
        (["a", "a ", "b", "c"], ["a", "a ", "b", "c"], "tells 'a' from 'a '"),
    ]:
        save(trained)
        model = encoded().fit(*read(dtype={"group": str}))
        save(given)
        with pytest.raises(HarnessError, match=message):
            answers(model)


@pytest.mark.parametrize("ordered", [False, True])
def test_lightgbms_categories_go_to_the_columns_that_had_them(ordered):
    generator = np.random.default_rng(0)
    rows = pandas.DataFrame({"member": generator.random(200) < 0.5, "visits": generator.integers(1, 9, 200)})
    rows["plan"] = pandas.Categorical(generator.integers(1, 5, 200), [4, 1, 3, 2], ordered)
    labels = rows.plan.isin([2, 4]) ^ rows.member
    model = lightgbm.LGBMClassifier(n_estimators=20, min_child_samples=2, verbose=-1, n_jobs=1).fit(rows, labels)
    rows.assign(label=labels).to_csv("a.csv", index=False)
    with pytest.raises(HarnessError, match="takes plan as a category"):
        answers(model)
    features = {"member": {"type": "category"}, "visits": {"type": "integer"}, "plan": {"type": "category"}}
    assert answers(model, {"features": features}) == model.predict(rows).tolist()
