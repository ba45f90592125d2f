"""Users' attacks on texts and tables. The user's own model, asked directly, is the oracle."""

from pathlib import Path

import joblib
import numpy as np
import pandas
import pytest
from sklearn.linear_model import LogisticRegression

import harness
from harness.core.errors import HarnessError
from tests.domains.other_domains import WORDS, write_files
from tests.domains.table import support as tables
from tests.domains.text import support as texts
from tests.support import aggregate, planned, run

REVIEWS, OPINIONS = texts.reviews(30)
FILTER = texts.bag_of_words()
LOANS, APPROVED = tables.loans(40)
LENDER = tables.encoded(LogisticRegression()).fit(LOANS, APPROVED)


def on_texts(attack, eps=1, **options):
    return texts.evaluate(FILTER, REVIEWS, OPINIONS, attack, eps=eps, **options)


def on_rows(attack, eps=0.1, **options):
    return tables.evaluate(LENDER, LOANS, APPROVED, attack, eps=eps, **options)


def expected(model, clean, changed, labels):
    attacked = np.where(model.predict(changed) != labels, "broken", "held")
    return np.where(model.predict(clean) != labels, "clean_error", attacked).tolist()


def causes(result):
    return set(result.outcomes.query("status == 'failed'")["cause"])


def spoil(model, inputs, labels, eps):
    assert isinstance(inputs, list) and all(isinstance(text, str) for text in inputs)
    return [text + "x" * int(eps) for text in inputs]


def spoil_where_it_works(model, inputs, labels, eps):
    """It asks about one text at a time, and returns the clean one where that fails."""
    tries = zip(inputs, spoil(model, inputs, labels, eps), labels, strict=True)
    return [new if model([new]).argmax(1) != label else old for old, new, label in tries]


@pytest.mark.parametrize("attack", [spoil, spoil_where_it_works, ["deepwordbug:queries=1", spoil]])
def test_an_attack_on_texts_gets_strings_and_a_budget_of_character_edits(attack):
    result = on_texts(attack)
    wanted = expected(FILTER, REVIEWS, [f"{text}x" for text in REVIEWS], OPINIONS)
    assert tables.statuses(result) == wanted and {"broken", "held"} <= set(wanted)
    assert all(one.adversarial == f"{one.clean}x" and one.distance == 1 for one in result.examples())


def less_income(rows):
    return rows.assign(
        income=(rows.income - 1).clip(lower=3).clip(upper=rows.income).where(rows.debt < rows.income, rows.income)
    )


class LessIncome(harness.Attack):
    access = "labels"

    def run(self, model, inputs, labels, eps):
        assert isinstance(inputs, pandas.DataFrame) and set(model(inputs).flatten().tolist()) == {0, 1}
        assert (model(inputs.iloc[::-1]).argmax(1) == labels.flip(0)).all()
        return less_income(inputs)


def test_an_attack_on_a_table_gets_a_data_frame_and_a_budget_in_linf():
    result = on_rows(LessIncome)
    changed = less_income(LOANS)
    is_changed = (changed.income != LOANS.income).to_numpy()
    found, wanted = np.array(tables.statuses(result)), np.array(expected(LENDER, LOANS, changed, APPROVED))
    assert (found == wanted)[is_changed].all() and {"broken", "held"} <= set(wanted[is_changed])
    assert result.samples_left_out == (~is_changed & (wanted != "clean_error")).sum() > 0
    assert result.examples().distance == pytest.approx(0.1)


def test_what_the_threat_forbids_is_a_failed_try():
    forbidden = [
        on_texts(lambda model, inputs, labels, eps: [text[:-3] for text in inputs]),
        on_texts(lambda model, inputs, labels, eps: [f"{text}!" for text in inputs], attack_settings={"norm": "words"}),
        on_rows(lambda model, inputs, labels, eps: inputs.assign(income=10, debt=0, age=5), 0.05),
    ]
    for result in forbidden:
        assert causes(result) == {"over_budget"} and set(tables.statuses(result)) <= {"failed", "clean_error"}


@pytest.mark.parametrize(
    "changed",
    [
        {"sex": lambda rows: 1 - rows.sex},
        {"income": lambda rows: rows.income + 0.5},
        {"debt": -1},
        {"debt": 10, "income": 3},
    ],
)
def test_a_row_that_breaks_the_schema_fails_for_that_cause_and_the_attack_is_blamed(changed):
    result = on_rows(lambda model, inputs, labels, eps: inputs.assign(**changed), 2, attack_settings={"norm": "l0"})
    assert causes(result) == {"breaks_schema"} and set(tables.statuses(result)) <= {"failed", "clean_error"}
    assert any("it returned a row that breaks the schema on 100.0%" in warning for warning in result.warnings)


def test_a_cascade_that_is_pasted_with_a_users_stage_says_how_to_give_that():
    printed = on_rows([LessIncome, "search:queries=5"], samples=5).attack
    with pytest.raises(HarnessError, match=r"your own attack LessIncome.*attack=\[LessIncome, "):
        on_rows(printed, None)


@pytest.mark.parametrize("evaluate", [on_texts, on_rows])
def test_an_attack_that_tries_no_change_shows_no_robustness(evaluate):
    def idle(model, inputs, labels, eps):
        model(inputs)
        return inputs

    with pytest.raises(HarnessError, match="Make it return the changed inputs"):
        evaluate(idle, 1)


@pytest.mark.parametrize(
    ("evaluate", "attack", "settings", "message"),
    [
        (on_texts, spoil, {"norm": "linf"}, "characters or words"),
        (on_rows, spoil, {"norm": "l1"}, "linf or l2 or l0 or cost"),
        (on_texts, spoil, {"access": "gradients"}, "attack.access=gradients is not valid"),
        (on_texts, spoil, {"eot": 3}, "eot"),
        (on_texts, lambda model, inputs, labels, eps: inputs[1:], {}, "one text per input"),
        (on_texts, lambda model, inputs, labels, eps: model([1, 2]), {}, "A query of the attack lambda gave"),
        (on_rows, lambda model, inputs, labels, eps: inputs.drop(columns="age"), {}, "The attack lambda gave"),
    ],
)
def test_what_cannot_be_verified_is_refused(evaluate, attack, settings, message):
    with pytest.raises(HarnessError, match=message):
        evaluate(attack, attack_settings=settings)


def write_attack():
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/longer.yaml").write_text("_target_: longer.attack\nletter: x\n")
    Path("mine/longer.py").write_text(
        "def attack(model, inputs, labels, eps, letter):\n    return [text + letter * int(eps) for text in inputs]\n"
    )


@pytest.mark.parametrize(("domain", "norm"), [("text", "characters"), ("table", "linf")])
def test_a_config_file_needs_no_norm(domain, norm):
    write_files()
    write_attack()
    (job,) = planned("evaluate", f"{WORDS[domain]} --config-dir mine attack=longer")
    assert (job.request.attack.label, job.request.attack.traits.norm) == ("longer", norm)


@pytest.mark.integration
def test_a_config_files_attack_on_texts_is_stored_and_reported():
    write_attack()
    reviews, _ = texts.write_reviews("reviews.csv")
    Path("lengths.py").write_text("def predict(texts):\n    return [[len(text), 41.5] for text in texts]\n")
    data = ("dataset=text", "dataset.path=reviews.csv", "model.factory=lengths.py:predict", "min_accuracy=0")
    run("evaluate", *data, "--config-dir", "mine", "attack=longer@2", "protocol.repeats=1", "name=lengths").ok()
    labels = np.array(texts.reviews(40)[1])
    lengths = np.array([len(text) for text in reviews])
    holds = ((lengths < 41.5) == labels) & ((lengths + 2 < 41.5) == labels)
    (worst,) = aggregate()["worst_case"]
    assert (
        worst["robust_accuracy"] == pytest.approx(holds.mean()) and holds.mean() < ((lengths < 41.5) == labels).mean()
    )


def test_samples_that_were_left_out_still_count_as_classified_correctly(blank):
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/few.yaml").write_text("_target_: few.spoil")
    Path("mine/few.py").write_text("def spoil(model, inputs, labels, eps): return [inputs[0] + 'x', *inputs[1:]]")
    joblib.dump(FILTER, "filter.joblib")
    labels = np.array(OPINIONS)
    labels[0] = next(label for label in labels if label != FILTER.predict(REVIEWS[:1])[0])
    pandas.DataFrame({"text": REVIEWS, "label": labels}).to_csv("few.csv", index=False)
    words = ("model.path=filter.joblib", "dataset=text", "dataset.path=few.csv", "trust=true", "protocol.repeats=1")
    out = run("evaluate", "--config-dir=mine", *words, "attack=few@1").ok().out
    assert "could not change" in out
    assert aggregate()["models"][0]["clean_accuracy"] == pytest.approx((FILTER.predict(REVIEWS) == labels).mean())
