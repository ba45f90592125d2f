"""Problems drawn from a seed: scales from 1e-12 to 1e18, types, steps, models, thresholds, constraints and budgets."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import pandas
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn import ensemble, impute, linear_model, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

NUMBERS = ["a", "b", "c"]
KINDS = ["x", "y", "z"]
TRAINED, TESTED = 150, 12
XGBOOST = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}
LIGHTGBM = {
    "n_estimators": 4,
    "num_leaves": 5,
    "learning_rate": 0.5,
    "min_child_samples": 5,
    "verbose": -1,
    "n_jobs": 1,
}
CATBOOST = {"iterations": 5, "depth": 3, "learning_rate": 0.7, "thread_count": 1, "verbose": 0}
CATBOOST |= {"allow_writing_files": False}
MODELS = [
    lambda: DecisionTreeClassifier(max_depth=4, random_state=0),
    lambda: ensemble.RandomForestClassifier(4, random_state=0),
    lambda: ensemble.ExtraTreesClassifier(2, max_depth=4, random_state=0),
    lambda: ensemble.GradientBoostingClassifier(n_estimators=2, learning_rate=1, max_depth=2, random_state=0),
    lambda: ensemble.HistGradientBoostingClassifier(max_iter=3, max_depth=3, learning_rate=0.7),
    lambda: XGBClassifier(**XGBOOST),
    lambda: XGBClassifier(**XGBOOST, base_score=0.2),
    lambda: LGBMClassifier(**LIGHTGBM),
    lambda: LGBMClassifier(**LIGHTGBM, zero_as_missing=True),
    lambda: CatBoostClassifier(**CATBOOST),
    lambda: CatBoostClassifier(**CATBOOST, grow_policy="Depthwise", nan_mode="Max"),
    lambda: linear_model.LogisticRegression(C=100),
    lambda: linear_model.LogisticRegression(),
    lambda: linear_model.RidgeClassifier(),
    lambda: linear_model.Perceptron(random_state=0),
    lambda: LinearSVC(random_state=0),
]
# Each is given a value of the data, which may stand for a gap.
STEPS = [
    lambda marker: "passthrough",
    lambda marker: preprocessing.StandardScaler(),
    lambda marker: preprocessing.MinMaxScaler(),
    lambda marker: preprocessing.MinMaxScaler(clip=True),
    lambda marker: preprocessing.MaxAbsScaler(),
    lambda marker: make_pipeline(impute.SimpleImputer(add_indicator=True), preprocessing.RobustScaler()),
    lambda marker: make_pipeline(impute.SimpleImputer(missing_values=marker), preprocessing.StandardScaler()),
    lambda marker: make_union(
        preprocessing.StandardScaler(), impute.MissingIndicator(missing_values=marker, error_on_new=False)
    ),
    lambda marker: make_pipeline(preprocessing.StandardScaler(), SelectKBest(k=2)),
]


@dataclass
class Problem:
    model: object
    rows: pandas.DataFrame
    schema: dict
    norm: str
    budget: float
    # The values that brute force tries where they are in reach, besides the ends of that reach.
    values: dict
    # The keywords for a threshold of the harness's own: `evade` and `model_settings`.
    settings: dict = field(default_factory=dict)

    def predict(self, rows):
        if not self.settings:
            return self.model.predict(rows).ravel()
        flagged, threshold = self.settings["evade"], self.settings["model_settings"]["threshold"]
        if not hasattr(self.model, "predict_proba"):
            return 1 * (self.model.decision_function(rows) > threshold)
        return np.where(self.model.predict_proba(rows)[:, flagged] > threshold, flagged, 1 - flagged)

    def could_exist(self, rows):
        valid = np.ones(len(rows), bool)
        for constraint in self.schema["constraints"]:
            valid &= rows.astype(dict.fromkeys(NUMBERS, float)).eval(constraint, engine="python").to_numpy()
        return valid

    def least_sizes(self):
        """For each row, the size of the smallest change on a grid within the budget that gets another class."""
        grids = [self._grid(row) for row in self.rows.to_dict("records")]
        owners = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
        tried = pandas.DataFrame(itertools.chain(*grids), columns=self.rows.columns).astype(self.rows.dtypes)
        sizes = self._sizes(tried, self.rows.iloc[owners])
        tried, owners, sizes = (each[sizes <= self.budget] for each in (tried, owners, sizes))
        fools = (self.predict(tried) != self.predict(self.rows)[owners]) & self.could_exist(tried)
        return np.array([sizes[fools & (owners == row)].min(initial=np.inf) for row in range(len(grids))])

    def _grid(self, row):
        options = [self._options(name, row[name]) for name in NUMBERS]
        return list(itertools.product(*options, KINDS if self.budget >= 1 else [row["kind"]]))

    def _sizes(self, tried, clean):
        """In L∞ the options alone keep to the budget."""
        steps = np.abs(tried[NUMBERS].to_numpy(float) - clean[NUMBERS].to_numpy(float))
        steps = np.column_stack([steps, tried.kind.to_numpy() != clean.kind.to_numpy()])
        if self.norm == "cost":
            return steps @ [feature["cost"] for feature in self.schema["features"].values()]
        return (steps > 0).sum(1) * float(self.norm == "l0")

    def _options(self, name, value):
        rules = self.schema["features"][name]
        reach = (rules["max"] - rules["min"]) * (self.budget if self.norm == "linf" else 1)
        reach = (min(reach, self.budget / rules["cost"]) if rules.get("cost") else reach) * (1 - 1e-9)
        low = value if rules.get("direction") == "up" else max(rules["min"], value - reach)
        high = min(rules["max"], value + reach)
        if rules["type"] == "integer":
            low, high = np.ceil(low), np.floor(high)
        values = np.array([low, high, (low + value) / 2, (high + value) / 2, *self.values[name]], float)
        values = values.round() if rules["type"] == "integer" else values
        values = values.astype(np.float32).astype(float) if self.rows[name].dtype == np.float32 else values
        return {value, *values[(values >= low) & (values <= high)].tolist()}


def _column(generator, shares, scale, start):
    """Its values, and its type in a schema."""
    values = start + shares * scale
    kind = generator.choice(["real", "real", "float32", "Float64", *["integer", "int64", "Int64"] * bool(scale >= 5)])
    if kind == "integer":
        return pandas.Series(values.round()), "integer"
    if kind.lower() == "int64":
        # Even float64 holds these, so that the grid of brute force is exact.
        return pandas.Series(values.round().astype(np.int64), dtype=kind), "integer"
    return pandas.Series(values, dtype=kind.replace("real", "float64")), "real"


def _deployed(one_of, model, rows, labels):
    """Return a fitted model of two classes behind a calibration and a threshold, and the settings for our own."""
    if method := one_of([None, None, "sigmoid", "isotonic", "temperature"]):
        model = CalibratedClassifierCV(FrozenEstimator(model), method=method, cv=2).fit(rows, labels)
    flagged = one_of([0, 1])
    has_probabilities = hasattr(model, "predict_proba")
    scores = model.predict_proba(rows)[:, flagged] if has_probabilities else model.decision_function(rows)
    # A threshold that a row's score equals makes ties.
    threshold = float(one_of([one_of(scores), scores.mean()]))
    match one_of(["none", "theirs", "ours"]):
        case "theirs":
            positive = flagged if has_probabilities else None
            return FixedThresholdClassifier(FrozenEstimator(model), threshold=threshold, pos_label=positive), {}
        case "ours" if not has_probabilities or 0 < threshold < 1:
            return model, {"evade": flagged, "model_settings": {"threshold": threshold}}
    return model, {}


def draw(seed, models=MODELS):
    generator = np.random.default_rng(seed)

    def one_of(options):
        return options[generator.integers(len(options))]

    shares = generator.random((TRAINED, 3))
    scales = 10.0 ** generator.choice([generator.uniform(-12, 18, 3), generator.uniform(0.7, 2, 3)], p=[0.75, 0.25])
    # A constraint relates a and b, so they are often alike.
    scales[1] = one_of([scales[0], scales[0], scales[1]])
    starts = np.minimum(scales * one_of([0, 0, -0.5, 100]), 2e18)
    columns = [_column(generator, *parts) for parts in zip(shares.T, scales, starts, strict=True)]
    rows = pandas.DataFrame({name: values for name, (values, _) in zip(NUMBERS, columns, strict=True)})
    rows["kind"] = generator.choice(KINDS, TRAINED)
    score = shares @ generator.normal(size=3) + 0.3 * (rows.kind == "x") + generator.normal(0, 0.1, TRAINED)
    labels = np.digitize(score, np.quantile(score, one_of([[0.5], [0.5], [0.3, 0.6]])))

    marker = rows[one_of(NUMBERS)].tolist()[-1]
    encoder = one_of([preprocessing.OneHotEncoder(), preprocessing.OrdinalEncoder()])
    parts = [(one_of(STEPS)(marker), NUMBERS), (encoder, ["kind"])]
    steps = make_column_transformer(*parts[: one_of([1, 2, 2])], sparse_threshold=one_of([0, 0, 1]))
    model = one_of(models)()
    if isinstance(model, ensemble.HistGradientBoostingClassifier):
        steps.set_params(sparse_threshold=0)
    if isinstance(model, XGBClassifier | LGBMClassifier) and generator.random() < 0.3:
        rows["kind"] = rows.kind.astype("category")
        model.set_params(**{"enable_categorical": True} if isinstance(model, XGBClassifier) else {"cat_smooth": 0})
    else:
        model = make_pipeline(steps, model)
    model.fit(rows, labels)
    model, settings = _deployed(one_of, model, rows, labels) if labels.max() == 1 else (model, {})

    features = {
        name: {"type": kind, "min": min(values.tolist()), "max": max(values.tolist())}
        for name, (values, kind) in zip(NUMBERS, columns, strict=True)
    }
    features["c"] |= one_of([{}, {"direction": "up"}])
    features["kind"] = {"type": "category", "values": KINDS}
    a, b, c = (rows[name].astype(float) for name in NUMBERS)
    ratio = float(scales[0] / scales[1])
    constraints = [
        f"a - {ratio!r} * b <= {float((a - ratio * b).quantile(0.7))!r}",
        f"a + b > {float((a + b).quantile(0.3))!r}",
        f"c < {float(c.median())!r} or a / 3 >= {float(a.quantile(0.4) / 3)!r}",
        f"kind != 'x' or b >= {float(b.median())!r}",
    ]
    schema = {"features": features, "constraints": [text for text in constraints if generator.random() < 0.35]}
    values = {name: [0, marker, *rows[name].iloc[-6:]] for name in NUMBERS}
    threat = one_of([("linf", 0.02), ("linf", 0.1), ("linf", 0.25), ("l0", 1), ("l0", 2), *[("cost", 1)] * 3])
    if threat[0] == "cost":
        # The budget buys a share of each range, and one feature may be free.
        for name in NUMBERS:
            features[name]["cost"] = one_of([2, 5, 5, 30]) / ((features[name]["max"] - features[name]["min"]) or 1)
        features["c"]["cost"] *= one_of([0, 1, 1, 1])
        features["kind"]["cost"] = one_of([0, 0.5, 1, 3])
    problem = Problem(model, rows, schema, *threat, values, settings)
    problem.rows = rows[problem.could_exist(rows)].head(TESTED).reset_index(drop=True)
    return problem
