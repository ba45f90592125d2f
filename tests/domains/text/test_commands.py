"""Texts through the commands: the store, comparisons, the gate, exports, suites and the card."""

import contextlib
import json
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path

import joblib
import numpy as np
import pytest

from harness.domains.image.domain import IMAGES
from harness.domains.text.attacks.batching import Batcher
from harness.domains.text.domain import TEXTS
from tests.domains.text.support import bag_of_words, reviews, write_reviews
from tests.support import aggregate, run, runs_of

HOSTILE = '<script>alert(1)</script> [a](b) \u202e" '


@pytest.fixture(scope="session")
def text_study(built_once, tiny):
    def evaluate(folder):
        texts, labels = reviews(30)
        rows = [{"text": HOSTILE + text, "label": label} for text, label in zip(texts, labels, strict=True)]
        (folder / "hostile.jsonl").write_text("\n".join(map(json.dumps, rows)))
        with contextlib.chdir(folder):
            write_reviews("reviews.csv")
            joblib.dump(bag_of_words(), "words.joblib")
            data = (
                "dataset=text",
                "dataset.path=reviews.csv",
                f"dataset.encoder={tiny}",
                "attack=characters:queries=60",
            )
            run("evaluate", "name=words", "model.path=words.joblib", "trust=true", "attack.eps=1", *data).ok()
            run("evaluate", "name=bert", "model=huggingface", f"model.path={tiny}", "attack.eps=1", *data).ok()

    return built_once("text study", evaluate)


@pytest.fixture
def stored(text_study):
    """A copy of a store with the models `words` and `bert` under characters@1. Returns the folder of its data."""
    shutil.copytree(text_study / "mlruns", "mlruns")
    # Another worker may have built the store, and its consent to the pickle is not this one's.
    run("train", "name=words", f"model.path={text_study / 'words.joblib'}", "trust=true", *data_of(text_study)).ok()
    return text_study


def data_of(folder):
    return "dataset=text", f"dataset.path={folder / 'reviews.csv'}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_plain_pipeline_confirms_every_exported_example(stored, tiny, monkeypatch):
    import transformers

    monkeypatch.setattr(Batcher, "run", lambda *_: pytest.fail("The store has every example."))
    run("export", "name=bert", "out=bert.jsonl").ok()
    rows = [json.loads(line) for line in Path("bert.jsonl").read_text().splitlines()]
    metrics = runs_of("mlruns")[-1].data.metrics
    assert len(rows) == round(40 * (metrics["clean_accuracy"] - metrics["robust_accuracy"])) > 8
    answers = transformers.pipeline("text-classification", str(tiny))([row["adversarial"] for row in rows])
    assert [answer["label"] for answer in answers] == [row["prediction_name"] for row in rows]
    assert all(row["clean"] == reviews(40)[0][row["sample_id"]] and row["label"] != row["prediction"] for row in rows)
    assert metrics["similarity"] == pytest.approx(np.mean([row["similarity"] for row in rows]))
    run("export", "name=bert", "out=bert.npz").refused(".jsonl")


def test_a_comparison_the_gate_and_a_diff(stored):
    compared = aggregate("slices=[shop,length,unknown_words]")
    assert [attack["label"] for attack in compared["attacks"]] == ["characters"]
    assert {row["slice"] for row in compared["slices"]} == {"a", "b", "6 to 10 words", "no"}
    assert {row["measure"] for row in compared["changes"]} == {"characters_changed", "words_changed", "similarity"}
    assert run("gate", "baseline=words", "candidate=bert", "max_drop=0.9").code == 0
    run("diff", "baseline=words", "candidate=bert", "out=diff.html").ok()
    run("diff", "baseline=words", "candidate=bert", "out=diff.png").refused("diff.html")


def test_a_text_stays_text_in_the_report_and_the_card(stored):
    data = ("dataset=text", f"dataset.path={stored / 'hostile.jsonl'}", "dataset.encoder=none")
    run("evaluate", "name=words", "attack=deepwordbug", "protocol.repeats=1", *data).ok()
    run("aggregate", "models=words", "dataset=hostile*", "out=report.html").ok()
    run("card", "name=words", "dataset=hostile*").ok()
    for page in map(Page, ("report.html", "words.card.html")):
        assert "script" not in page.tags and "</script> [a](b) ⟨U+202E⟩" in page.text and "\u202e" not in page.text
    assert {"del", "ins"} <= Page("report.html").tags
    assert "</script>" not in Path("words.card.md").read_text(encoding="utf-8").replace("\\>", "")


def test_the_card_speaks_of_text_and_its_commands_run(stored):
    run("evaluate", "name=words", "attack=corruption", "protocol.samples=20").ok()
    run("card", "name=words").ok()
    card = Path("words.card.md").read_text(encoding="utf-8")
    assert "With one character edit, it gets" in card and "5 generated corruptions" in card
    assert not [word for word in ("image", "pixel", "Linf", "Patch", "pgd", "fog") if word in card]
    assert TEXTS.display.out_of_scope in card and IMAGES.display.out_of_scope not in card
    commands = [shlex.split(line)[1:] for line in card.splitlines() if line.startswith("harness evaluate")]
    assert commands and all("(reused)" in run(*command).ok().out for command in commands)


def test_a_stored_text_model_gets_the_default_attack_and_no_images(stored):
    assert "words strongest@3: clean accuracy" in run("evaluate", "name=words", "protocol.samples=5").ok().out
    run("evaluate", "name=words", "attack=fgsm").refused("fgsm does not work on text data")
    run("evaluate", "name=words", f"dataset.path={stored / 'reviews.csv'}").refused("add dataset=text")
    run("evaluate", *data_of(stored)).refused("trains no models on texts")


def test_invariance_equals_a_count_by_hand(stored):
    texts, _ = reviews(40)
    others, _ = reviews(60, seed=5)
    paraphrases = [(row // 2, text) for row, text in enumerate(others)]
    Path("by id.tsv").write_text("id\tsentence\n" + "".join(f"{row}\t{text}\n" for row, text in paraphrases))
    rows = [{"original": texts[row], "paraphrase": text} for row, text in paraphrases]
    Path("by text.json").write_text(json.dumps(rows))
    model = bag_of_words()
    same = (model.predict(others).reshape(30, 2) == model.predict(texts[:30])[:, None]).all(1)
    run("evaluate", "-m", "name=words", "attack=paraphrases", "attack.path=by id.tsv,by text.json").ok()
    found = [(row["samples"], row["invariance"]) for row in aggregate("models=words")["invariance"]]
    assert found == [(30, pytest.approx(same.mean()))] * 2

    Path("shifted.csv").write_text(f"id,text,label\n0,fine,{1 - reviews(1)[1][0]}\n")
    run("evaluate", "name=words", "attack=paraphrases", "attack.path=shifted.csv").refused("line 2", "from 0")


def test_advglue_runs_the_tasks_that_fit_however_low_the_accuracy(stored, tiny):
    texts, labels = reviews(20)
    tasks = {
        "sst2": [{"sentence": text, "label": 1 - label} for text, label in zip(texts, labels, strict=True)],
        "rte": [{"sentence1": text, "sentence2": text, "label": 0} for text in texts],
    }
    Path("dev.json").write_text(json.dumps(tasks))
    suite = ("evaluate", "experiment=advglue", "dataset.path=dev.json")
    for model in (["name=words"], ["model=huggingface", f"model.path={tiny}", "model.version=2"]):
        (line,) = run(*suite, *model).ok().out.splitlines()[:1]
        assert "clean accuracy 0.0% (20 samples)" in line
    Path("lengths.py").write_text("def predict(texts):\n    return [[len(text), 40.5] for text in texts]\n")
    run(*suite, "model.factory=lengths.py:predict").refused("dataset.task to one of sst2, rte")
    run(*suite, "model.factory=lengths.py:predict", "dataset.task=rte").ok()


def test_glue_x_gives_the_accuracy_and_its_drop_on_each_set(stored):
    texts, labels = reviews(40, seed=7)
    rows = [
        {"text": text, "label": label if row < 30 else 1 - label, "domain": "near" if row < 20 else "far"}
        for row, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    Path("others.json").write_text(json.dumps(rows))
    ran = run("evaluate", "name=words", "experiment=glue_x", "dataset.path=others.json", "dataset.split_by=domain").ok()
    assert "50.0 points below its accuracy on reviews" in ran.out
    shift = {row["dataset"].split("-")[1]: (row["accuracy"], row["gap"]) for row in aggregate("models=words")["shift"]}
    assert shift == {"near": (1, 0), "far": (0.5, 0.5)}
