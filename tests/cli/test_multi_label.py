"""Multi-label models of texts, from the command line to a card, an export and a diff."""

import json
import re
from pathlib import Path

import joblib
import numpy as np
import pandas
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer

from tests.support import run

pytestmark = pytest.mark.integration

COMMENTS = {
    "You are an idiot.": "toxic obscene insult",
    "What a stupid idea.": "toxic",
    "Shut up, moron.": "toxic obscene insult",
    "This is garbage.": "toxic",
    "Thanks for the help.": "",
    "See you on Monday.": "",
}
JIGSAW = ["insult", "identity_hate", "obscene", "severe_toxic", "threat", "toxic"]


def exported(*words):
    run("export", *words, "out=examples.jsonl").ok()
    return [json.loads(line) for line in Path("examples.jsonl").read_text().splitlines()]


def names_in(text):
    return set() if text == "no label" else set(text.split(", "))


def test_toxic_bert_works_by_name_and_its_pipeline_confirms_each_example():
    import transformers

    try:
        pipeline = transformers.pipeline("text-classification", "unitary/toxic-bert", top_k=None)
    except OSError:
        pytest.skip("The hub cannot be reached")
    columns = {label: [int(label in labels.split()) for labels in COMMENTS.values()] for label in JIGSAW}
    pandas.DataFrame({"text": list(COMMENTS), **columns}).to_csv("comments.csv", index=False)
    common = ("store=runs", "name=bert", "attack=characters:queries=25@2", "protocol.repeats=1")
    data = ("dataset=text", "dataset.path=comments.csv", f"dataset.labels=[{','.join(JIGSAW)}]", "dataset.encoder=none")
    run("evaluate", *common, *data, "model=huggingface", "model.path=unitary/toxic-bert").ok()
    assert "recall of toxic and insult" in run("evaluate", *common, "evade=[toxic,insult]").ok().out
    for evade in ((), ("evade=[toxic,insult]",)):
        examples = exported("store=runs", "name=bert", *evade)
        assert examples
        for example in examples:
            clean, given = (
                {answer["label"] for answer in answers if answer["score"] > 0.5}
                for answers in pipeline([example["clean"], example["adversarial"]])
            )
            assert names_in(example["prediction_name"]) == given
            assert names_in(example["label_name"]) == set(COMMENTS[example["clean"]].split())
            assert not given & {"toxic", "insult"} if evade else given != clean == names_in(example["label_name"])


def test_emotions_go_from_the_raw_file_to_a_card(real_data):
    file = real_data / "text/emotions.tsv"
    if not file.is_file():
        pytest.skip("HARNESS_DATA_DIR has no text/emotions.tsv")
    rows, binariser = pandas.read_csv(file, sep="\t", quoting=3), MultiLabelBinarizer()
    y = binariser.fit_transform(rows["labels"].str.split(","))
    model = make_pipeline(TfidfVectorizer(min_df=5), OneVsRestClassifier(LogisticRegression(C=10, solver="liblinear")))
    joblib.dump(model.fit(rows["text"][::2], y[::2]), "emotions.joblib")
    common = ("store=runs", "attack=characters@1", "protocol.samples=30", "protocol.repeats=1")
    files = ("model.path=emotions.joblib", "trust=true", "dataset=text", f"dataset.path={file}", "dataset.encoder=none")
    run("evaluate", *common, *files).refused("Set model.multi_label=true")
    files += ("model.multi_label=true",)
    run("evaluate", *common, *files).refused("dataset.classes=sorted")
    files += ("dataset.classes=sorted",)
    run("evaluate", *common, *files, "name=plain").ok()
    run("evaluate", *common, *files, "name=eager", "model.threshold={anger:0.2,love:0.3}").ok()
    run("evaluate", "-m", *common, "name=plain", "evade=anger,love").ok()

    run("card", "store=runs", "name=plain", "out=card.md").ok()
    card = Path("card.md").read_text(encoding="utf-8")
    assert re.search(r"\| anger +\|.*at most", card) and re.search(r"\| joy +\|.*not tested", card)
    assert "multi_label" not in card.partition("Reproduce")[2]
    run("card", "store=runs", "name=plain", "evade=anger", "out=anger.md").ok()
    assert "recall of anger" in Path("anger.md").read_text(encoding="utf-8")

    examples = exported("store=runs", "name=plain")
    given = binariser.inverse_transform(model.predict([example["adversarial"] for example in examples]))
    assert [names_in(example["prediction_name"]) for example in examples] == list(map(set, given))
    run(
        "diff", "store=runs", "baseline=plain", "candidate=eager", "protocol.samples=100", "fill=true", "out=diff.csv"
    ).ok()
    differing = pandas.read_csv("diff.csv")
    truth = binariser.inverse_transform(y[np.array(differing["sample_id"])])
    assert len(differing) and list(map(names_in, differing["label_name"])) == list(map(set, truth))
