"""A model answers our rows as it answers the user's own data, whatever the types of its columns."""

import datetime
from decimal import Decimal

import lightgbm
import numpy as np
import pandas
import pyarrow
import pytest
import xgboost
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import harness
from harness.core.errors import HarnessError
from harness.domains.settings import DataSettings
from harness.domains.table.domain import TABLES
from harness.domains.table.rows.feed import Feed
from tests.domains.table.support import evaluate, predictions, statuses
from tests.support import matrix

ROWS = 40
NAMES = np.array(["low", " mid", "NA", "007", "high"])


def columns(seed):
    """One of each type, by its kind: numbers, what else the boosters take, other amounts, and other categories."""
    generator = np.random.default_rng(seed)

    def whole(high=100):
        return pandas.Series(generator.integers(0, high, ROWS))

    def real():
        return pandas.Series(generator.normal(0, 30, ROWS))

    def names():
        return pandas.Series(generator.choice(NAMES, ROWS))

    def moments(unit, span):
        return pandas.Timestamp("2024-03-30") + pandas.to_timedelta(whole(span), unit)

    def gapped(column, gap=None):
        is_gap = generator.random(ROWS) < 0.15
        if column.dtype != object:
            return column.mask(is_gap)
        return pandas.Series([gap if flag else cell for flag, cell in zip(is_gap, column, strict=True)], dtype=object)

    def arrow(column, kind):
        return gapped(column.astype(pandas.ArrowDtype(kind)))

    money = pandas.Series([Decimal(int(cents)).scaleb(-2) for cents in whole(10**6)])
    numbers = {
        **{dtype: whole().astype(dtype) for dtype in ("int8", "uint16", "int32", "int64", "float64")},
        **{dtype: gapped(whole().astype(dtype)) for dtype in ("Int16", "UInt64")},
        **{dtype: gapped(real().astype(dtype)) for dtype in ("float32", "Float32", "Float64")},
        "close": 2**60 + whole(),
        "far": pandas.concat([whole(2**62)[2:], pandas.Series([2**61, 2**61 + 1])], ignore_index=True),
        "bool": whole(2).astype(bool),
        "boolean": gapped(whole(2).astype("boolean")),
    }
    categoricals = {
        "category": gapped(names().astype(pandas.CategoricalDtype([*NAMES[::-1], "unused"]))),
        "ordered": names().astype(pandas.CategoricalDtype(NAMES, ordered=True)),
        "numbered": (10 * whole(4)).astype("category"),
    }
    amounts = {
        "float16": real().astype("float16"),
        "unsigned": whole().astype("uint64") + np.uint64(2**64 - 200),
        "large with gaps": gapped((2**60 + whole(2**55)).astype("Int64")),
        "decimal": gapped(money),
        "long decimal": money + Decimal("1000.000000000000000000001"),
        "day": gapped(moments("D", 400)),
        "zoned": gapped(moments("h", 100).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")),
        "nanoseconds": moments("ns", 2**56),
        "close nanoseconds": moments("ns", 1000),
        "date": gapped(pandas.Series([*moments("D", 400).dt.date[1:], datetime.date(9999, 12, 31)])),
        "time": moments("s", 86_400).dt.time,
        "duration": gapped(pandas.to_timedelta(whole(10**6) - 500, "ms")),
        "month": moments("D", 900).dt.to_period("M"),
        "arrow integer": arrow(whole(), pyarrow.int32()),
        "arrow float": arrow(real().astype("float32"), pyarrow.float32()),
        "arrow decimal": arrow(money, pyarrow.decimal128(12, 2)),
        "arrow moment": arrow(moments("s", 10**6), pyarrow.timestamp("us", "UTC")),
        "arrow date": arrow(moments("D", 400).dt.date, pyarrow.date32()),
        "arrow duration": arrow(pandas.to_timedelta(whole(), "s"), pyarrow.duration("ms")),
    }
    others = {
        "str": gapped(names()),
        "string": gapped(names().astype("string")),
        "None": gapped(names().astype(object)),
        "NaN": gapped(names().astype(object), np.nan),
        "truth with gaps": gapped(whole(2).astype(bool).astype(object)),
        "bytes": names().map(str.encode),
        "arrow text": arrow(names(), pyarrow.string()),
        "arrow truth": arrow(whole(2).astype(bool), pyarrow.bool_()),
    }
    return [pandas.DataFrame(kind) for kind in (numbers, categoricals, amounts, others)]


def everything(seed):
    return pandas.concat(columns(seed), axis=1)


def opened(frame, **settings):
    return TABLES.data.from_python(
        frame, np.arange(len(frame)) % 2, DataSettings(name="memory", domain="table", **settings)
    )


def require_the_same(ours, own):
    assert_frame_equal(ours, own, check_exact=True)
    assert ours.map(repr).equals(own.map(repr))


@pytest.mark.parametrize("seed", range(3))
def test_each_column_comes_back_as_it_was_in_any_batch(seed):
    frame = everything(seed).assign(
        bins=pandas.cut(np.arange(ROWS), 3),
        lists=[[row % 3, 1] for row in range(ROWS)],
        mixed=["a", 1, 2.5, None] * 10,
        sparse=pandas.arrays.SparseArray([0, 0, 3, 1] * 10),
        empty=np.nan,
    )
    table = opened(frame)
    feed = Feed.of(table.schema, None)
    require_the_same(feed.rows(table.rows), frame)
    for row in range(0, ROWS, 7):
        assert feed.rows(table.rows[row : row + 1]).dtypes.equals(frame.dtypes)
    # As an example is stored and read again.
    again = [table.schema.as_numbers(table.schema.as_row(row)) for row in table.rows.tolist()]
    np.testing.assert_array_equal(again, table.rows)


def test_a_parquet_file_gives_what_pandas_reads_also_under_its_inferred_schema(tmp_path):
    everything(0).assign(label=[0, 1] * (ROWS // 2)).to_parquet(tmp_path / "a.parquet")
    source = DataSettings(name="table", domain="table", path=str(tmp_path / "a.parquet"))
    table = TABLES.data.open(source, None)
    own = pandas.read_parquet(source.path).drop(columns="label")
    require_the_same(Feed.of(table.schema, None).rows(table.rows), own)
    (tmp_path / "a.yaml").write_text(table.draft, encoding="utf-8")
    again = TABLES.data.open(source.model_copy(update={"schema": str(tmp_path / "a.yaml")}), None)
    assert again.test.hash == table.test.hash


def test_amounts_can_be_attacked_and_keep_their_types():
    numbers, _, amounts, _ = columns(0)
    frame = pandas.concat([numbers.drop(columns=["bool", "boolean"]), amounts], axis=1)
    changed = set()

    def model(rows):
        assert rows.dtypes.equals(frame.dtypes)
        changed.update(name for name in rows if not set(rows[name].dropna()) <= set(frame[name].dropna()))
        return np.zeros(len(rows), int)

    evaluate(model, frame, [0] * ROWS, "search:queries=50@0.3", None, model_settings={"version": 1}, samples=8)
    assert changed == set(frame)


def by_position(rows):
    """A step that tells every cell from every other, as only the very same cells can pass."""
    return rows.map(repr).astype(object)


LIBRARIES = {
    "scikit-learn": lambda: make_pipeline(
        FunctionTransformer(by_position), OneHotEncoder(handle_unknown="ignore"), DecisionTreeClassifier(random_state=0)
    ),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, min_child_weight=0, n_jobs=1),
    "lightgbm": lambda: lightgbm.LGBMClassifier(
        n_estimators=8, min_child_samples=2, min_data_per_group=1, min_data_in_bin=1, verbose=-1, n_jobs=1
    ),
}


@pytest.mark.parametrize(
    ("library", "seed"),
    matrix(
        [(name, seed) for name in LIBRARIES for seed in range(2 if name == "scikit-learn" else 4)],
        quick=[("scikit-learn", 0), ("xgboost", 2), ("lightgbm", 3)],
    ),
)
def test_predictions_are_those_of_the_librarys_own_call(library, seed):
    generator = np.random.default_rng(seed)
    kinds = columns(seed)[: None if library == "scikit-learn" else 2 if seed > 1 else 1]
    frame = pandas.concat(kinds, axis=1)
    frame = frame[generator.permutation(frame.columns)[: 2 * frame.shape[1] // 3]].set_axis(range(500, 500 + ROWS))
    labels = generator.integers(0, 2, ROWS)
    if seed % 2:
        frame.assign(label=labels).to_parquet("a.parquet")
        frame = pandas.read_parquet("a.parquet").drop(columns="label")
    model = LIBRARIES[library]().fit(frame[10:], labels[10:])
    data = ("a.parquet", None) if seed % 2 else (frame, labels)
    assert predictions(evaluate(model, *data, "search:queries=2@0.3", None)) == model.predict(frame).tolist()


def test_money_is_as_easy_to_attack_in_decimals_as_in_floats():
    floats = pandas.DataFrame({"amount": np.arange(ROWS) + 0.25})
    labels = (floats.amount > 20).astype(int)
    model = LogisticRegression().fit(floats, labels)
    boundary = -model.intercept_[0] / model.coef_[0, 0]
    expected = np.where((floats.amount - boundary).abs() < 0.2 * 39, "broken", "held").tolist()
    for attack in ("exact@0.2", "search:queries=50@0.2"):
        assert statuses(evaluate(model, floats.map(Decimal), labels, attack, None)) == expected


def test_times_have_bounds_and_constraints_in_days():
    opened_on = pandas.date_range("2024-01-01", periods=20)
    frame = pandas.DataFrame({"opened": opened_on, "closed": opened_on + pandas.Timedelta("60h"), "label": 0})
    frame.to_csv("a.csv", index=False)
    features = {"opened": {"type": "time", "min": "2023-12-27", "max": opened_on[-1].date(), "direction": "down"}}
    features["closed"] = {"type": "time", "mutable": False}

    def is_slow(rows):
        return (rows.closed - rows.opened > pandas.Timedelta(days=8)).astype(int)

    # Six days earlier is allowed by the budget, and for the first row not by the bound.
    for data in ("a.csv", frame):
        result = evaluate(is_slow, data, None, "search:queries=50@0.25", {"features": features})
        assert statuses(result) == ["held"] + ["broken"] * 19
    assert result.examples()[0].adversarial == {"opened": "2023-12-27 00:00:00", "closed": "2024-01-04 12:00:00"}
    limited = {"features": features, "constraints": ["closed - opened <= 8"]}
    assert statuses(evaluate(is_slow, frame, None, "search:queries=50@0.25", limited)) == ["held"] * 20


def test_a_type_is_widened_where_the_schema_allows_more_than_it_holds():
    frame = pandas.DataFrame(
        {"a": np.arange(4, dtype="int8"), "b": np.arange(4), "c": pandas.Categorical(list("yxyx"))}
    )
    features = {"a": {"type": "integer", "max": 300}, "b": {"type": "real"}}
    features["c"] = {"type": "category", "values": ["w", "x", "y"]}
    rows = Feed.of(opened(frame, schema={"features": features}).schema, None).rows(np.array([[300, 0.5, 0]]))
    assert rows.iloc[0].tolist() == [300, 0.5, "w"] and list(rows.c.cat.categories) == ["x", "y", "w"]


def test_a_model_that_would_answer_otherwise_is_refused():
    kinds = pandas.Series(["a", None, np.nan, "b"] * 10, dtype=object)
    frame = pandas.DataFrame({"size": np.arange(ROWS), "kind": kinds})
    labels = np.array([0, 1, 0, 0] * 10)
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]))
    with pytest.raises(HarnessError, match=r"On 10 of 40 rows, first on row 2.*other cells in kind"):
        evaluate(make_pipeline(encoder, DecisionTreeClassifier()).fit(frame, labels), frame, labels, "search", None)
    with pytest.raises(HarnessError, match="may read the index"):
        evaluate(lambda rows: rows.index % 2, frame[["size"]][1:], labels[1:], "search", None)


def test_a_dataframes_numbered_columns_stay_numbers():
    frame = pandas.DataFrame(np.arange(20).reshape(10, 2) + 0.5)
    labels = (frame[1] > 10).astype(int)
    assert (
        harness.evaluate(
            lambda rows: (rows[1] > 10).astype(int), frame, labels, attack="search", repeats=1
        ).clean_accuracy
        == 1
    )
