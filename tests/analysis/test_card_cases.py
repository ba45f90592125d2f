"""A card's opening and advice, where the right figures are known from planted outcomes."""

import re

import numpy as np
import pandas
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline

import harness
from harness.core.roles import Role
from tests.analysis.sections.test_proofs import EXACT, LAST_100, STRONGEST
from tests.by_hand import IMAGES, LABELS, mlp
from tests.planted import RECIPE, first, plant_attack, plant_model

LINF = "With up to 0.1 per pixel (Linf), it gets"
# The first 20 hold more than their share of the clean errors.
CORRECT = ~np.isin(np.arange(1000), [17, 18, 19, *range(973, 1000)])


def planted(store, *attacks, **model):
    """Make the card of a model from each attack's broken samples and its options."""
    stored = plant_model(store, "m", **model)
    for broken, options in attacks:
        plant_attack(store, stored, broken, test_size=1000, **options)
    return harness.card("m", store=store).markdown


def opening(card):
    return card.partition("\n## ")[0]


def section(card, title):
    return card.partition(f"## {title}\n")[2].partition("\n## ")[0]


def share(right):
    low, high = binomtest(right.sum(), len(right)).proportion_ci()
    return f"{right.mean():.1%} [{100 * low:.1f}, {100 * high:.1f}] of {len(right):,} images"


@pytest.mark.parametrize("trial", [{"label": "square"}, {"label": "pgd", "norm": "l2"}, STRONGEST])
def test_a_trial_on_few_samples_shrinks_no_other_figure(memory, trial):
    broken = np.arange(1000) % 3 == 0
    card = planted(memory, (broken, {"correct": CORRECT}), (broken[:20], {"correct": CORRECT[:20], **trial}))
    assert f"Without an attack, it gets {share(CORRECT)}" in card
    assert f"{LINF} at most {share(CORRECT & ~broken)}" in card and "is vulnerable" in opening(card)
    assert re.findall(r"^\| (\w+).*?\| +([\d,]+) \|", section(card, "Results under attack"), re.MULTILINE) == [
        ("fgsm", "1,000"),
        (trial["label"], "20"),
    ]
    assert ("20 images" in opening(card)) == (trial["label"] != "square")


def test_the_clean_accuracy_keeps_its_samples_beside_a_trial(memory):
    clean = {"label": "clean", "role": Role.CLEAN, "correct": CORRECT}
    card = planted(memory, (first(0), clean), (first(15, 20), {"correct": CORRECT[:20]}))
    assert share(CORRECT) in card and f"{LINF} at most {share(CORRECT[:20] & ~first(15, 20))}" in card
    assert f"Without an attack, these 20 give {CORRECT[:20].mean():.1%}." in card


@pytest.mark.parametrize("samples", [200, 1000])
def test_the_opening_gives_the_lowest_figure_and_counts_every_broken_sample(memory, samples):
    draws = np.random.default_rng(0).random(1000)
    by_fgsm, by_pgd = draws < 0.285, draws[:samples] < 0.45
    card = opening(planted(memory, (by_fgsm, {}), (by_pgd, {"label": "pgd"})))
    assert f"{LINF} at most {share(~by_pgd)}" in card and "weak attacks: fgsm and pgd" in card
    by_either = by_fgsm | np.pad(by_pgd, (0, 1000 - samples))
    assert f"{1 - by_either.mean():.1%}" in card and f"{1 - by_fgsm.mean():.1%}" not in card


def test_a_trial_that_breaks_what_the_longer_attack_missed_decides_the_headline(memory):
    card = opening(planted(memory, (first(0), {}), (first(20, 20), STRONGEST)))
    assert "is highly vulnerable" in card and f"{LINF} {share(first(0, 20))}" in card


@pytest.mark.parametrize(
    ("trial", "counts"),
    [
        ({"eps": 0.05}, True),
        ({"eps": 0.2}, False),
        ({"norm": "l2"}, False),
        ({"targeted": True}, True),
        ({"distances": np.full(20, 0.08), "eps": np.inf}, True),
        ({"distances": np.full(20, 0.12), "eps": np.inf}, False),
    ],
)
def test_what_a_trial_broke_counts_only_within_the_threat_and_the_budget(memory, trial, counts):
    broken = first(500)[::-1]
    card = planted(memory, (broken, {}), (first(20, 20), {"label": "other", **trial}))
    assert f"at most {(~broken & ~first(20 * counts)).mean():.1%} [" in opening(card)


def test_a_trial_is_not_enough_to_say_that_a_strong_attack_was_withstood(memory):
    card = opening(planted(memory, (first(0), {}), (first(0, 20), STRONGEST)))
    assert "held up against weak attacks only" in card and "first 20 images, strongest broke no more" in card


def test_a_proved_loss_is_stated_and_not_called_unknown(memory):
    card = opening(planted(memory, (first(7, 120), EXACT)))
    most = binomtest(7, 120).proportion_ci().high
    assert "loses 5.8 points of its accuracy on 120 images, and provably no more" in card
    assert f"up to {100 * most:.0f} points" in card and "cannot" not in card and "not tried" not in card


def test_the_card_gives_both_ends_of_the_bracket(memory):
    # The solver leaves the last 100 open, and the attack breaks half of those.
    card = planted(memory, (first(200), {"failed": LAST_100, **EXACT}), (first(200) | first(50)[::-1], STRONGEST))
    assert f"{LINF} 70.0 to 75.0%" in card and "The lower figure is proved" in opening(card)
    assert re.search(r"\| +75\.0 \[.*\| +70\.0 \[", section(card, "Accuracy against the budget"))
    assert "dashed steps are proved" in harness.card("m", store=memory).html


def test_proofs_of_a_few_samples_at_a_larger_budget_count_at_the_smaller_one(memory):
    card = opening(planted(memory, (first(100), STRONGEST), (first(100, 200), {**EXACT, "eps": 0.2})))
    assert f"{LINF} {share(~first(100))}" in card
    assert "On the first 200 images, that is 50.0% [" in card and card.count("That is proved.") == 2


def test_the_union_can_make_a_model_vulnerable_that_each_threat_leaves_alone(memory):
    broken = {norm: np.arange(1000) % 15 == index for index, norm in enumerate(("linf", "l2", "l1"))}
    card = planted(memory, *((mask, {**STRONGEST, "norm": norm, "label": norm}) for norm, mask in broken.items()))
    assert f"With the union of all these threats, it gets {share(~np.any(list(broken.values()), axis=0))}" in card
    assert "vulnerable: with the union of the tested threats" in card


@pytest.mark.parametrize(
    ("model", "attack", "advice"),
    [
        ({}, {}, "trained without attacks. Train adversarially, with recipe=pgd train.pgd_eps=0.1."),
        ({"pgd_eps": 0.05}, {}, "with up to 0.05 per pixel (Linf), which is less. Set train.pgd_eps=0.1."),
        ({"pgd_eps": 0.1}, {}, "and that was not enough"),
        ({"pgd_eps": 0.3}, {"norm": "l2"}, "which does not cover that"),
        (None, {}, "does not know how this model was trained"),
    ],
)
def test_the_advice_knows_how_the_model_was_trained(memory, model, attack, advice):
    made = {"own": True} if model is None else {"recipe": RECIPE.model_copy(update=model)}
    safeguards = section(planted(memory, (first(400), attack), **made), "Recommended safeguards")
    assert advice in safeguards and ("Train adversarially" in safeguards) == (model == {})


def test_a_union_on_few_samples_does_not_pass_for_more_than_a_threat_leaves(memory):
    card = planted(memory, (first(500)[::-1], {}), (first(2, 20), {"label": "pgd", "norm": "l2"}))
    assert f"these threats, it gets at most {share(~first(2, 20))} right. On more samples one threat" in card
    assert "on 1,000 images falls from 100% to 50% or less" in card


@pytest.mark.parametrize(
    ("attack", "words"),
    [
        ("patch@2", r"A 2×2 patch from row \d and column \d"),
        ("spatial:shift=2@10", r"Turned by .*°, and shifted [\d.]+ (left|right) and"),
        ("colour@0.5", r"(Brightness|Contrast) [-+]\d+%"),
    ],
)
def test_an_example_from_in_front_of_a_camera_has_its_parameters(attack, words):
    card = harness.card(mlp(), IMAGES, LABELS, attacks=[attack], samples=20)
    assert re.search(words, section(card.markdown, "Examples")) and card.html.count("<img ") in (3, 6, 9)


def cash(texts):
    return np.array(["cash" in text for text in texts], int)


@pytest.mark.parametrize(
    ("kinds", "defence", "is_advised"),
    [("lookalike", None, True), ("leet", None, False), ("[lookalike,leet]", "normalise", False)],
)
def test_normalising_is_advised_where_it_would_undo_a_disguise_that_works(kinds, defence, is_advised):
    texts = [f"you won cash {number}" for number in range(8)]
    card = harness.card(cash, texts, [1] * 8, attacks=[f"disguise:kinds={kinds}@1"], defence=defence).markdown
    assert "is highly vulnerable" in card
    assert ("defence=normalise" in section(card, "Recommended safeguards")) == is_advised


@pytest.fixture(scope="module")
def loans():
    generator = np.random.default_rng(0)
    rows = pandas.DataFrame({"amount": generator.integers(1000, 5000, 70), "kind": generator.integers(0, 5, 70)})
    return rows, np.where(rows["amount"] + generator.normal(0, 400, 70) > 3000, "bad", "good")


def table_card(model, rows, labels, **data):
    options = {"data_settings": {"domain": "table", **data}, "repeats": 1}
    return harness.card(model, rows, labels, attacks=["search:queries=20@0.2"], **options).markdown


def test_a_table_card_claims_no_schema_that_it_lacks_and_can_be_read(loans):
    model = LogisticRegression().fit(*loans)
    card = table_card(model, *loans)
    assert "Without a schema" in opening(card) and "to the schema" not in card
    before, after = map(int, re.search(r"amount: (\d+) → (\d+)", section(card, "Examples")).groups())
    assert before in set(loans[0]["amount"]) and 0 < abs(after - before) <= 800
    slices = section(card, "Worst slices")
    assert slices.count("too few to judge") == 1 and "kind" not in slices
    schema = {"features": {"amount": {"type": "integer", "min": 0, "max": 5000}, "kind": {"type": "integer"}}}
    assert "keeps to the schema" in opening(table_card(model, *loans, schema=schema))


@pytest.mark.parametrize("is_tuned", [False, True])
def test_the_card_gives_a_threshold_that_is_built_into_the_model(loans, is_tuned):
    rows, labels = loans
    last = FixedThresholdClassifier(LogisticRegression(), threshold=0.35, pos_label="bad")
    model = make_pipeline(TunedThresholdClassifierCV(LogisticRegression(), cv=2) if is_tuned else last).fit(*loans)
    pattern = r"threshold of its own: it answers (\w+) where the probability of that is at least ([\d.]*\d)"
    name, threshold = re.search(pattern, opening(table_card(model, rows, labels))).groups()
    probabilities = model.predict_proba(rows)[:, list(model.classes_).index(name)]
    assert ((probabilities >= float(threshold)) == (model.predict(rows) == name)).all()
    assert float(threshold) == pytest.approx(model[-1].best_threshold_ if is_tuned else 0.35, rel=1e-5)


def test_a_success_rate_names_its_own_samples(memory):
    broken = np.arange(1000) % 3 == 0
    card = planted(memory, (broken, {"correct": CORRECT}))
    assert re.search(rf"1,000 \| +{100 * broken[CORRECT].mean():.1f} \[.*?\] of {CORRECT.sum()} \|", card)
    report = harness.compare(store=memory).text(details=True)
    assert f"on the first {CORRECT.sum()} samples that every model gets right" in " ".join(report.split())
