import copy
import shutil

import numpy as np
import pandas
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from harness.core.errors import HarnessError
from harness.domains.text.batches import encode
from harness.domains.text.language.similarity import similarities
from harness.domains.text.models.hugging_face import transformer_network
from harness.domains.text.models.reader import PipelineReader
from tests.domains.text.support import bag_of_words, evaluate, reviews, statuses

UNEVEN = ["great", "the story is dull and xyzzy , é", "awful " * 60, "a sad ending"]


def test_texts_of_any_length_get_the_logits_that_they_get_alone(transformer):
    module, tokeniser = transformer
    alone = torch.cat([module(**tokeniser(text, truncation=True, return_tensors="pt")).logits for text in UNEVEN])
    torch.testing.assert_close(transformer_network(*transformer).function(encode(UNEVEN)), alone)


@pytest.mark.parametrize("copies", [1, 120])
def test_a_characters_gradient_is_the_length_of_its_tokens(transformer, copies):
    module, tokeniser = transformer
    pair = ("the film is great", "dull " * 32)
    inputs = tokeniser(*pair, return_tensors="pt")
    embeddings = module.get_input_embeddings()(inputs.pop("input_ids")).detach().requires_grad_()
    (expected,) = torch.autograd.grad(module(inputs_embeds=embeddings, **inputs).logits[0, 1], embeddings)
    expected = expected.norm(dim=2)[0]

    batch = encode([pair] * copies).requires_grad_()
    (gradient,) = torch.autograd.grad(transformer_network(*transformer).function(batch)[:, 1].sum(), batch)
    torch.testing.assert_close(gradient[-1, 0, [2, 7, 10, 16]], expected[1:5], atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(gradient[-1, 1, 3], expected[6], atol=1e-5, rtol=1e-3)
    assert gradient[-1].count_nonzero() == 36


@pytest.mark.parametrize("attack", ["characters:queries=80@6", "characters:access=labels:queries=80@6", "deepwordbug"])
def test_long_texts_are_counted_and_not_edited_beyond_the_limit(transformer, attack):
    texts, labels = reviews(12)
    tail = " and the ending is great"
    result = evaluate(transformer, [text + tail for text in texts], labels, attack, model_settings={"max_length": 10})
    assert any(note.startswith("12 of 12 texts are longer than the limit") for note in result.notes)
    assert len(result.examples()) and all(example.adversarial.endswith(tail) for example in result.examples())


def test_packed_layers_serve_attacks_alone_and_agree_with_the_model(transformer):
    config = copy.deepcopy(transformer[0].config)
    config.update({"hidden_size": 256, "intermediate_size": 256})
    reader = transformer_network(type(transformer[0])(config), transformer[1]).reader
    batch = encode(UNEVEN)

    def operators_and_logits():
        with torch.profiler.profile() as profile:
            logits = reader(batch)
        return {event.name for event in profile.events()}, logits

    with reader.tuned([(text,) for text in UNEVEN]):
        tuned, tuned_logits = operators_and_logits()
    plain, logits = operators_and_logits()
    assert "mkldnn::_linear_pointwise" in tuned - plain
    torch.testing.assert_close(tuned_logits, logits)


def test_a_folder_a_pipeline_and_a_pair_are_one_model(tiny, transformer):
    import transformers

    module = copy.deepcopy(transformer[0]).train()
    forms = (str(tiny), transformers.pipeline("text-classification", str(tiny)), (module, transformer[1]))
    found = [statuses(evaluate(form, *reviews(12), "characters:queries=40@1")).tolist() for form in forms]
    assert found[0] == found[1] == found[2] and {"broken", "held"} <= set(found[0])
    assert module.training and all(parameter.grad is None for parameter in module.parameters())


def test_a_pipeline_is_one_model_wherever_it_lies_in_memory():
    texts, labels = reviews(20)
    model = bag_of_words().set_params(countvectorizer__stop_words=["the"])
    names = {evaluate(copy.deepcopy(model), texts, labels, "corruption.slang").name for _ in range(2)}
    assert len(names | {evaluate(model, texts, labels, "corruption.slang").name}) == 1


def test_labels_that_are_names_follow_the_models_order(transformer):
    texts, labels = reviews(20)
    names = [("neg", "Positive")[label] for label in labels]
    result = evaluate(transformer, texts, names, "corruption.slang")
    assert result.clean_accuracy > 0.9 and result.class_names == ("neg", "Positive")
    with pytest.raises(HarnessError, match=r"dataset\.classes=\[bad,good\].*calls them NEGATIVE, POSITIVE"):
        evaluate(transformer, texts, [("bad", "good")[label] for label in labels], "characters")
    with pytest.raises(HarnessError, match="label neutral, and the model's classes are only NEGATIVE, POSITIVE"):
        evaluate(transformer, texts, ["neutral", *names[1:]], "characters")
    # Sorted, these names are in the other order than the numbers.
    names = [("sad", "glad")[label] for label in labels]
    assert evaluate(bag_of_words(("sad", "glad")), texts, names, "corruption.slang").clean_accuracy > 0.9


def test_a_pipeline_that_was_fitted_on_a_frame_gets_one():
    texts, labels = reviews(40)
    frame = pandas.DataFrame({"body": texts})
    model = make_pipeline(make_column_transformer((TfidfVectorizer(), "body")), LinearSVC()).fit(frame, labels)
    result = evaluate(model, texts, labels, "characters:queries=40@1")
    examples = result.examples()
    assert result.clean_accuracy == model.score(frame, labels)
    assert (model.predict(pandas.DataFrame({"body": examples.adversarial})) != examples.label).all()
    with pytest.raises(HarnessError, match="columns body, stars, and gets only texts"):
        evaluate(model.fit(frame.assign(stars=1), labels), texts, labels, "characters")


def test_unknown_words_are_those_outside_the_models_vocabulary(transformer, pipeline):
    texts = [("The film is GREAT!",), ("the film is greatish",)]
    for reader in (transformer_network(*transformer).reader, PipelineReader(pipeline)):
        assert reader.with_unknown_words(texts) == [False, True]


def test_similarity_is_the_cosine_of_mean_token_vectors(tiny, transformer):
    module, tokeniser = transformer
    first, second = (module.bert(**tokeniser(text, return_tensors="pt"))[0][0].mean(0) for text in UNEVEN[:2])
    expected = (first @ second / first.norm() / second.norm()).item()
    found = similarities(str(tiny), [(UNEVEN[0],)] * 2, [(UNEVEN[1],), (UNEVEN[0],)])
    assert found == pytest.approx([expected, 1], abs=1e-5)


def test_no_encoder_is_fetched_unless_one_is_named(pipeline, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **options: asked.append(name))
    result = evaluate(pipeline, *reviews(10), "characters")
    assert result.success_rate and not asked and "similarity" not in result.measures
    evaluate(pipeline, *reviews(10), "characters", data_settings={"encoder": "some/encoder"})
    assert asked == ["some/encoder"]


def test_results_outlast_an_encoder_that_does_not_load(pipeline, tiny, tmp_path):
    assert "similarity" in evaluate(pipeline, *reviews(10), "characters", data_settings={"encoder": tiny}).measures
    result = evaluate(pipeline, *reviews(10), "characters", data_settings={"encoder": tmp_path})
    assert result.success_rate and "similarity" not in result.measures
    assert any("Similarity is not measured" in note for note in result.notes)


def test_models_that_do_not_fit_are_refused(tiny, transformer, pipeline):
    texts, labels = reviews(10)
    shutil.copytree(tiny, "bare", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    refusals = [
        (transformer[0], labels, {}, "needs its tokeniser"),
        ("bare", labels, {}, "has no tokeniser"),
        (transformer, np.arange(10), {}, "label 9, which is out of range: .* has 2 outputs"),
        (transformer, labels, {"model_settings": {"mean": 0.5}}, "model.mean does not apply"),
        (transformer, labels, {"model_settings": {"max_length": 99}}, "limit of 40 tokens"),
        (pipeline, labels, {"model_settings": {"max_length": 9}}, "tokens of a transformers model"),
        (pipeline, labels, {"defence": "jpeg"}, "defence.jpeg is for images"),
        (lambda batch: batch.upper(), labels, {}, r"fails on a batch of \d+ strings in a list: AttributeError"),
    ]
    for model, classes, settings, message in refusals:
        with pytest.raises(HarnessError, match=message):
            evaluate(model, texts, classes, "characters", **settings)
