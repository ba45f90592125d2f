"""A server reads a column as one type, whatever rows share the request."""

import datetime
from decimal import Decimal

import numpy as np
import pandas
import pytest
from mlflow.models import infer_signature
from mlflow.utils.proto_json_utils import dataframe_from_parsed_json
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import harness
from harness.core.errors import HarnessError
from harness.models.served.protocol import json_values
from harness.models.served.rows import TableForm
from harness.runner.query_limits import MOST_FOR_CHECKS
from tests.models.served.servers import Server
from tests.support import matrix

OPTIONS = {"attack": "search:queries=12@0.3", "repeats": 1}


def loans(gaps):
    generator = np.random.default_rng(0)
    rows = pandas.DataFrame(
        {
            "income": generator.random(200),
            "debt": generator.random(200),
            "job": generator.choice(["clerk", "clerk", "cook"], 200),
        }
    )
    labels = (rows["income"] + 0.6 * (rows["job"] == "clerk") > 0.9).astype(int)
    numbers, names = ["passthrough"], [OneHotEncoder(handle_unknown="ignore")]
    if gaps:
        rows.loc[(rows["job"] == "clerk") & (generator.random(200) < 0.4), "job"] = np.nan
        rows.loc[::3, "debt"] = np.nan
        numbers, names = [SimpleImputer()], [SimpleImputer(strategy="most_frequent"), *names]
    encoder = make_column_transformer((*numbers, ["income", "debt"]), (make_pipeline(*names), ["job"]))
    return make_pipeline(encoder, LogisticRegression(C=100)).fit(rows, labels), rows[:10], labels[:10]


def address(server, protocol):
    return server.url if protocol == "mlflow" else f"{server.root}/v2/models/loans"


@pytest.mark.parametrize(
    ("protocol", "batch_size"), matrix([("mlflow", 1), ("mlflow", 4), ("kserve", 4)], quick=[("kserve", 4)])
)
def test_rows_with_gaps_have_the_outcomes_that_they_have_in_python(protocol, batch_size):
    model, rows, labels = loans(gaps=True)
    local = harness.evaluate(model.predict_proba, rows, labels, **OPTIONS).outcomes
    with Server(model.predict_proba) as server:
        url, settings = address(server, protocol), {"protocol": protocol}
        served = harness.evaluate(url, rows, labels, model_settings=settings, batch_size=batch_size, **OPTIONS)
    for column in ("sample", "clean_prediction", "status", "prediction"):
        assert served.outcomes[column].tolist() == local[column].tolist()
    assert all(batch.dtypes.equals(rows.dtypes) for batch in server.batches)
    assert max(map(len, server.batches)) == max(batch_size, 2)
    assert served.queries_sent == server.queries


def test_a_model_that_refuses_gaps_with_status_500_is_no_outage():
    model, rows, labels = loans(gaps=False)
    with Server(model.predict_proba) as server:
        server.fault = lambda number: (500, "Internal Server Error") if server.batches[-1].isna().any().any() else None
        url, settings = address(server, "kserve"), {"protocol": "kserve", "patience": 0}
        with pytest.raises(HarnessError, match="needs a model that takes gaps"):
            harness.evaluate(url, rows, labels, attack="corruption.missing_fields@5", model_settings=settings)
    assert server.queries < MOST_FOR_CHECKS


@pytest.mark.parametrize("has_signature", [False, True])
def test_mlflow_reads_any_rows_as_it_reads_the_whole_table(has_signature):
    table = pandas.DataFrame(
        {
            "whole": [1, 2, 3],
            "nullable": pandas.array([None, 2, 3], "Int64"),
            "real": np.array([np.nan, 2, 3], np.float32),
            "money": [None, Decimal("2.50"), Decimal(3)],
            "flag": [True, False, True],
            "name": pandas.Categorical([None, "NA", "01067"]),
            "code": pandas.Categorical([None, 7, 8]),
            "day": [None, datetime.date(2020, 1, 2), datetime.date(2020, 1, 3)],
            "time": pandas.to_datetime([None, "2020-01-02 03:04", "2020-01-03 00:00"]),
        }
    )
    expected = pandas.DataFrame(
        {
            "whole": [1, 2, 3],
            "nullable": [np.nan, 2, 3],
            "real": [np.nan, 2, 3],
            "money": [np.nan, 2.5, 3],
            "flag": [True, False, True],
            "name": [np.nan, "NA", "01067"],
            "code": [np.nan, 7, 8],
            "day": [np.nan, "2020-01-02", "2020-01-03"],
            "time": [np.nan, "2020-01-02T03:04:00", "2020-01-03T00:00:00"],
        }
    )
    schema = infer_signature(expected).inputs if has_signature else None
    form = TableForm(table[:2])
    for rows in ([0], [0, 0], [1], [2, 0], [1, 2]):
        sent = form.typed(table.iloc[rows]) if any(rows) else form.with_complete_row(table.iloc[rows])
        read = dataframe_from_parsed_json({"columns": list(sent), "data": json_values(sent)}, "split", schema)
        pandas.testing.assert_frame_equal(read[: len(rows)], expected.iloc[rows].reset_index(drop=True))
