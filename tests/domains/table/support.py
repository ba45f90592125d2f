"""Made-up loans: few enough values for brute force, with a category, gaps and constraints."""

import itertools

import numpy as np
import pandas
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import harness

JOBS = ["NA", "clerk", "farmer"]
NUMBERS = ["age", "income", "debt", "sex"]
RANGES = {"age": range(6), "income": range(11), "debt": range(11), "sex": range(2), "job": JOBS}
FEATURES = {
    "age": {"type": "integer", "min": 0, "max": 5, "direction": "up"},
    "income": {"type": "integer", "min": 0, "max": 10},
    "debt": {"type": "integer", "min": 0, "max": 10},
    "sex": {"type": "integer", "min": 0, "max": 1, "mutable": False},
    "job": {"type": "category"},
}
CONSTRAINTS = ["debt <= income + 1", "age >= 2 or not debt > 3", "job != 'farmer' or 2 < income"]
SCHEMA = {"label": "approved", "features": FEATURES, "constraints": CONSTRAINTS}


def could_exist(rows):
    """The constraints again, in pandas."""
    return (
        ((rows.debt <= rows.income + 1) | rows.income.isna())
        & ((rows.age >= 2) | (rows.debt <= 3))
        & ((rows.job != "farmer") | (rows.income > 2) | rows.income.isna())
    )


def loans(count, seed=0, classes=2, gaps=False):
    generator = np.random.default_rng(seed)
    rows = pandas.DataFrame({name: generator.choice(values, 4 * count) for name, values in RANGES.items()})
    rows = rows[could_exist(rows)].head(count).reset_index(drop=True)
    score = rows.income - 1.3 * rows.debt + 0.5 * rows.age + (rows.job == "clerk") + generator.normal(0, 0.5, count)
    labels = np.digitize(score, [4] if classes == 2 else [2, 6])
    if gaps:
        rows["income"] = rows.income.mask(generator.random(count) < 0.1)
    return rows, labels


def encoded(classifier, **options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer((numbers, NUMBERS), (OneHotEncoder(), ["job"]), **options)
    return make_pipeline(columns, classifier)


def with_categories(rows):
    return rows.astype({"job": pandas.CategoricalDtype(JOBS[::-1])})


def by_brute_force(predict, rows, labels, norm, budget, constrained=True):
    """Each row's status, from the model's answers on every row that there is."""
    values = RANGES | {"income": [*RANGES["income"], np.nan]} if rows.income.isna().any() else RANGES
    everything = pandas.DataFrame(itertools.product(*values.values()), columns=list(values))
    if constrained:
        everything = everything[could_exist(everything)]
    answers = predict(everything)
    numbers, jobs = everything[NUMBERS].to_numpy(float), everything.job.to_numpy()
    statuses = []
    for row, job, label, answer in zip(rows[NUMBERS].to_numpy(float), rows.job, labels, predict(rows), strict=True):
        changes = np.column_stack([np.nan_to_num(numbers - row) / [5, 10, 10, 1], jobs != job])
        size = np.linalg.norm(changes, {"linf": np.inf, "l2": 2, "l0": 0}[norm], axis=1)
        allowed = (changes[:, 0] >= 0) & (changes[:, 3] == 0) & (np.isnan(numbers) == np.isnan(row)).all(1)
        is_broken = (answers[allowed & (size <= budget + 1e-9)] != label).any()
        statuses.append("clean_error" if answer != label else "broken" if is_broken else "held")
    return statuses


def evaluate(model, rows, labels, attack, schema=SCHEMA, **settings):
    options = {"repeats": 1, "min_accuracy": 0, "data_settings": {"schema": schema}}
    return harness.evaluate(model, rows, labels, attack=attack, **options | settings)


def statuses(result):
    return result.outcomes.sort_values("sample")["status"].tolist()


def check_against_brute_force(model, shown, count, attack, norm, budget):
    """An attack that sees the outputs of `shown` finds what brute force does, within its limit and on valid rows."""
    rows, labels = loans(count, gaps=True)
    asked = []

    def noting(frame):
        asked.append(frame)
        return shown(frame)

    result = evaluate(noting, rows, labels, f"{attack}:norm={norm}:queries=400@{budget}", model_settings={"version": 1})
    assert statuses(result) == by_brute_force(model.predict, rows, labels, norm, budget)
    sent = pandas.concat(asked)
    assert could_exist(sent).all() and (sent[NUMBERS].fillna(0) % 1 == 0).all(axis=None)
    # The rest are the checks on a new model, the clean predictions and the verification.
    assert result.outcomes["queries"].max() <= 400 and len(sent) <= result.outcomes["queries"].sum() + 450


def predictions(result):
    return result.outcomes.sort_values("sample")["clean_prediction"].tolist()
