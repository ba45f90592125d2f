"""DistilBERT on SST-2 and AdvGLUE, against the counts that the plain transformers pipeline gives."""

import json
from pathlib import Path

import pytest

from tests.support import run, runs_of

pytestmark = pytest.mark.integration
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def test_distilbert(real_data, wordnet, blank):
    import transformers

    folder = real_data / "text"
    if not folder.is_dir():
        pytest.skip("HARNESS_DATA_DIR has no folder text")
    data = ("dataset=text", f"dataset.path={folder / 'sst2_dev.tsv'}")
    ran = run("train", "name=bert", "model=huggingface", f"model.path={DISTILBERT}", *data)
    if "Cannot fetch" in ran.err:
        pytest.skip("the Hugging Face hub cannot be reached")
    ran.ok()
    assert runs_of("mlruns", "model")[0].data.metrics["test_accuracy"] == 794 / 872
    run("evaluate", "name=bert", "experiment=advglue", f"dataset.path={folder / 'advglue_dev.json'}").ok()
    assert [stored.data.metrics["clean_accuracy"] for stored in runs_of("mlruns")] == [40 / 148]

    # The protocol attacks at least 25 texts of a file that has as many.
    lines = (folder / "sst2_dev.tsv").read_text(encoding="utf-8").splitlines()
    Path("short.tsv").write_text("\n".join([line for line in lines if len(line) < 70][:16]), encoding="utf-8")
    small = ("dataset=text", "dataset.path=short.tsv", "protocol.repeats=1", "attack.queries=40")
    small += ("dataset.encoder=sentence-transformers/all-MiniLM-L6-v2",)
    run("evaluate", "-m", "name=bert", "attack=characters,deepwordbug,synonyms", *small).ok()
    plain = transformers.pipeline("text-classification", DISTILBERT)
    for attack in ("characters", "deepwordbug", "synonyms"):
        run("export", "name=bert", f"attacks={attack}", f"out={attack}.jsonl").ok()
        rows = [json.loads(line) for line in Path(f"{attack}.jsonl").read_text().splitlines()]
        # One edit can leave little of a text of two words, so only the mean is sure to be high.
        similarities = [row["similarity"] for row in rows]
        assert max(similarities) < 1 and sum(similarities) / len(similarities) > 0.5
        for key, name in (("clean", "label_name"), ("adversarial", "prediction_name")):
            assert [answer["label"] for answer in plain([row[key] for row in rows])] == [row[name] for row in rows]
