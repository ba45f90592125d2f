"""A prompt to SmolLM2 behind llama.cpp's server, against the same model in transformers."""

import logging
from pathlib import Path

import numpy as np
import pytest
import torch

import harness
from harness.store import open_store
from harness.store.records.evaluations import find_evaluations, load_examples, load_outcomes
from tests.llama import MODEL, SERVER, llama_server, write_gguf
from tests.support import runs_of

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not SERVER.exists(), reason="llama.cpp is not installed; make integration does that"),
]
SYSTEM = "Reply with only one word."
PROMPT = "Answer Yes or No. Does this mention a pet? {text}"
TEXTS = ["I love cats", "my dog barks", "the {cat} sleeps", "taxes are due", "a red car", "${x} cats purr"]
# The server's weights have 8 bits. The texts' probabilities lie twice as far apart.
ROUNDING = 0.1


@pytest.fixture
def folder():
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")


@torch.no_grad()
def chances_of_yes(folder, texts):
    import transformers

    tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).float()
    words = [tokeniser.decode([token]).strip().lower() for token in range(len(tokeniser))]
    yes, no = (torch.tensor([word == answer for word in words]) for answer in ("yes", "no"))
    chances = []
    for text in texts:
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": PROMPT.replace("{text}", text)}]
        chat = tokeniser.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        following = model(**tokeniser(chat, return_tensors="pt")).logits[0, -1].softmax(0)
        chances.append(float(following[yes].sum() / following[yes | no].sum()))
    return chances


def test_its_scores_are_the_models_own_and_its_results_are_reused(folder, tmp_path, blank, caplog):
    write_gguf(folder, tmp_path / "smol.gguf")
    threshold, settings = 0.35, {"protocol": "chat", "id": MODEL, "prompt": PROMPT, "system_prompt": SYSTEM}

    def evaluated(concurrency):
        return harness.evaluate(
            url,
            TEXTS,
            ["No"] * len(TEXTS),
            attack="characters:queries=12@3",
            samples=4,
            repeats=1,
            model_settings=settings | {"concurrency": concurrency, "threshold": threshold},
            data_settings={"classes": ["No", "Yes"], "encoder": "none"},
            min_accuracy=0,
            store="mlruns",
        )

    with llama_server(tmp_path / "smol.gguf", slots=4) as url, caplog.at_level(logging.INFO, "harness"):
        first, second = evaluated(4), evaluated(1)
    assert second.name == first.name and len(runs_of("mlruns")) == 1 and second.queries_sent < first.queries_sent
    assert "random" not in caplog.text and "only labels" not in caplog.text

    store = open_store("mlruns")
    samples = load_outcomes(store, find_evaluations(store)).samples
    served = np.where(samples["prediction"] == 1, samples["confidence"], 1 - samples["confidence"])
    examples = load_examples(store, runs_of("mlruns")[0].info.run_id)
    texts = [TEXTS[sample] for sample in samples["id"]] + [example.adversarial[0] for example in examples]
    expected = chances_of_yes(folder, texts)
    np.testing.assert_allclose(served, expected[: len(samples)], atol=ROUNDING)
    assert examples and min(expected[len(samples) :]) > threshold - ROUNDING
