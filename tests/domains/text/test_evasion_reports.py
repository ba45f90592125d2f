"""What reports say of disguises. Each filter falls to known kinds, since it undoes the others."""

import json
from pathlib import Path

import joblib
import numpy as np

import harness
from harness.domains.text.language.disguises import BLANKS
from harness.domains.text.language.normalising import normalised
from harness.store.memory import MemoryStore
from tests.domains.text.support import write_reviews
from tests.support import run

TEXTS = [f"you won cash number {number}" for number in range(12)]
KINDS = ["lookalike", "invisible", "leet", "spacing"]
LEET = str.maketrans("4@5$", "aass", BLANKS)


def plain(texts):
    return np.array(["cash" in text for text in texts], int)


def without_leet_and_spaces(texts):
    return plain([text.translate(LEET) for text in texts])


def attacked(*attacks):
    store = MemoryStore()
    for attack in attacks:
        for name, model, defence in [("unicode", plain, "normalise"), ("ascii", without_leet_and_spaces, None)]:
            harness.evaluate(model, TEXTS, [1] * len(TEXTS), attack=attack, name=name, defence=defence, store=store)
    return store


def bounds(comparison):
    return {(row.model, row.kind): tuple(row.success_rate_bounds) for row in comparison.kinds.itertuples()}


WORKING = {("unicode", "leet"), ("unicode", "spacing"), ("ascii", "lookalike"), ("ascii", "invisible")}


def test_one_search_gives_bounds_and_a_run_of_each_kind_settles_them(tmp_path):
    store = attacked("disguise@1", *(f"disguise:kinds={kind}:queries=150@1" for kind in KINDS))
    mixed = harness.compare(store=store, attacks=["disguise@1"])
    assert len(bounds(mixed)) == 8 and {high for _, high in bounds(mixed).values()} == {1}
    assert {key for key, (low, _) in bounds(mixed).items() if low} == WORKING
    mixed.write(tmp_path / "mixed.md")
    assert "lookalike, invisible, leet and spacing one at a time" in (tmp_path / "mixed.md").read_text(encoding="utf-8")

    settled = harness.compare(store=store)
    assert bounds(settled) == {key: (key in WORKING,) * 2 for key in bounds(mixed)}
    full = settled.text(details=True)
    assert "Which disguises work" in full and "one at a time" not in full
    one = harness.compare(store=store, attacks=["disguise:kinds=leet@1"])
    assert bounds(one) == {("unicode", "leet"): (1, 1), ("ascii", "leet"): (0, 0)}


def test_a_disguise_lowers_the_worst_case_under_character_edits_but_not_the_reverse():
    def only_seeing(texts):
        return np.array([normalised(text) == text for text in texts], int)

    def worst_cases(model):
        store = MemoryStore()
        for attack in ("characters:queries=60@1", "disguise:kinds=invisible:queries=60@1"):
            harness.evaluate(model, TEXTS, [1] * len(TEXTS), attack=attack, name="filter", store=store)
        rows = harness.compare(store=store).worst_case
        return dict(zip(rows["norm"], rows["robust_accuracy"], strict=True))

    assert worst_cases(only_seeing) == {"characters": 0, "disguise": 0}
    assert worst_cases(lambda texts: plain(map(normalised, texts))) == {"characters": 0, "disguise": 1}


def test_the_card_shows_codes_and_an_export_keeps_the_real_text(blank, pipeline):
    joblib.dump(pipeline, "model.joblib")
    write_reviews("reviews.csv", 12)
    model = ("name=words", "model.path=model.joblib", "trust=true", "dataset=text", "dataset.path=reviews.csv")
    run("evaluate", "-m", *model, "attack=disguise:kinds=lookalike,append", "attack.queries=50").ok()
    run("card", "name=words").ok()
    card = Path("words.card.md").read_text(encoding="utf-8")
    assert " U+04" in card and "Which disguises work" in card and "With up to 8 added words" in card
    run("export", "name=words", "attacks=[disguise,append]", "out=all.jsonl").ok()
    rows = [json.loads(line) for line in Path("all.jsonl").read_text().splitlines()]
    assert all(pipeline.predict([row["adversarial"]])[0] != row["label"] for row in rows)
    padded = [row for row in rows if row["attack"].startswith("append")]
    assert padded and all(row["words_changed"] == row["distance"] for row in padded)
    assert {normalised(row["adversarial"]) == row["clean"] for row in rows if row not in padded} == {True}
