"""Every kind of transformers model answers here as it does in the plain library, one text at a time."""

import copy
import random

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from harness.core.errors import HarnessError
from harness.domains.text.batches import encode
from harness.domains.text.models.hugging_face import from_transformers, transformer_network
from tests.domains.text.support import evaluate, reviews
from tests.support import matrix

WORDS = ("the", "film", "plot", "was", "very", "a", "cast", "and", "story", "it")
VOCABULARY = ("<s>", "<pad>", "</s>", "<unk>", *WORDS)
SMALL = {
    **dict.fromkeys(["hidden_size", "intermediate_size", "embedding_size", "pooler_hidden_size", "hidden_dim"], 16),
    **dict.fromkeys(["d_model", "d_inner", "d_ff", "encoder_ffn_dim", "decoder_ffn_dim"], 16),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "n_head"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["num_hidden_layers", "encoder_layers", "decoder_layers", "num_decoder_layers"], 1),
    **dict.fromkeys(["head_dim", "d_head", "d_kv"], 8),
    **dict.fromkeys(["initializer_range", "init_std"], 0.3),
    **{"vocab_size": len(VOCABULARY), "max_position_embeddings": 40, "attention_window": 4},
}
QUICK = "characters:queries=8@1"
TOKEN_IDS = {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
# Those that need padding on the right, on the left, on either side and on none; and some with quirks of their own.
ARCHITECTURES = ("bert", "roberta", "gpt2", "xlnet", "llama", "fnet", "convbert", "bart", "t5", "longformer")


def tokeniser_for(side="right", **settings):
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(VOCABULARY)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    settings = {"pad_token": "<pad>", "model_input_names": ["input_ids", "attention_mask"]} | settings
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, unk_token="<unk>", eos_token="</s>", padding_side=side, **settings
    )


def random_model(architecture, **settings):
    kind = transformers.CONFIG_MAPPING[architecture]
    usual = kind()
    sizes = {
        name: value
        for name, value in SMALL.items()
        if hasattr(usual, name) and not isinstance(getattr(kind, name, None), property)
    }
    torch.manual_seed(0)
    return transformers.AutoModelForSequenceClassification.from_config(kind(**sizes | TOKEN_IDS | settings)).eval()


def random_texts(count, longest=14, seed=0):
    generator = random.Random(seed)
    return [" ".join(generator.choices(WORDS, k=generator.randint(2, longest))) for _ in range(count)]


@torch.no_grad()
def alone(module, tokeniser, texts):
    return torch.cat([module(**tokeniser(text, return_tensors="pt")).logits for text in texts])


def require_same_answers(pipeline, texts, answers):
    result = evaluate(pipeline, texts, [int(answer["label"][-1]) for answer in answers], QUICK)
    assert result.clean_accuracy == 1
    scores = from_transformers(pipeline).function(encode(texts)).softmax(1).amax(1)
    np.testing.assert_allclose(scores, [answer["score"] for answer in answers], atol=1e-5)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("architecture", matrix(ARCHITECTURES, quick=list(ARCHITECTURES)[:2]))
def test_a_text_gets_the_logits_and_the_gradient_that_it_gets_alone(architecture, side):
    module, tokeniser = random_model(architecture), tokeniser_for(side)
    texts = [*random_texts(20), "the </s> film", "a <pad> plot <pad>"]
    function = transformer_network(module, tokeniser).function
    batch = encode(texts).requires_grad_()
    torch.testing.assert_close(function(batch.detach()), alone(module, tokeniser, texts), atol=1e-4, rtol=1e-4)

    (gradient,) = torch.autograd.grad(function(batch)[:, 0].sum(), batch)
    embeddings = []
    reading = module.get_encoder() if module.config.is_encoder_decoder else module
    reading.get_input_embeddings().register_forward_hook(lambda layer, ids, output: embeddings.append(output))
    for row, text in enumerate(texts[:4]):
        embeddings.clear()
        logits = module(**tokeniser(text, return_tensors="pt")).logits
        lengths = torch.autograd.grad(logits[0, 0], embeddings[0])[0].norm(dim=2).flatten()
        ends = np.cumsum([len(word) + 1 for word in text.split()]) - 2
        assert lengths.any()
        torch.testing.assert_close(gradient[row, 0, ends], lengths[1 : 1 + len(ends)], atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize(("in_tokeniser", "in_model"), [(None, None), ("</s>", None), ("</s>", 2), ("<pad>", 3)])
def test_a_decoder_needs_no_padding_token_that_fits(in_tokeniser, in_model):
    module, tokeniser = random_model("gpt2", pad_token_id=in_model), tokeniser_for(pad_token=in_tokeniser)
    texts = random_texts(20)
    found = transformer_network(module, tokeniser).function(encode(texts))
    torch.testing.assert_close(found, alone(module, tokeniser, texts), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("bert", {"truncation": True, "max_length": 6}),
        ("bert", {"max_length": 6, "add_special_tokens": False}),
        ("fnet", {"truncation": True, "max_length": 12, "padding": "max_length"}),
        ("fnet", {"max_length": 12, "padding": "max_length"}),
        # It reads beyond its tokeniser's limit, since nothing tells it to cut.
        ("llama", {}),
    ],
)
def test_a_pipeline_is_measured_with_its_own_settings(architecture, settings):
    module, texts = random_model(architecture), random_texts(30, longest=20)
    tokeniser = tokeniser_for(model_max_length=14)
    pipeline = transformers.pipeline("text-classification", module, tokenizer=tokeniser, device="cpu", **settings)
    require_same_answers(pipeline, texts, pipeline(texts))


def test_a_pipeline_with_settings_does_not_get_the_results_of_its_parts(transformer):
    module, tokeniser = transformer
    pipeline = transformers.pipeline("text-classification", module, tokenizer=tokeniser, device="cpu", max_length=39)
    names = {evaluate(model, *reviews(4), QUICK, store="store").name for model in (transformer, pipeline)}
    assert len(names) == 2


def test_a_pipeline_of_pairs_cuts_the_text_that_it_was_told_to():
    pairs = list(zip(random_texts(20, longest=18), random_texts(20, longest=30, seed=1), strict=True))
    settings = {"tokenizer": tokeniser_for(), "device": "cpu", "truncation": "only_second", "max_length": 26}
    pipeline = transformers.pipeline("text-classification", random_model("bert"), **settings)
    answers = pipeline([{"text": first, "text_pair": second} for first, second in pairs])
    require_same_answers(pipeline, pairs, answers)


def test_a_text_beyond_the_positions_is_cut_where_the_pipeline_would_fail(tiny):
    texts, labels = reviews(10)
    pipeline = transformers.pipeline("text-classification", str(tiny))
    result = evaluate(pipeline, [texts[0] * 9, *texts[1:]], labels, QUICK)
    assert any(note.startswith("1 of 10 texts are longer") for note in result.notes)


def test_a_pipeline_that_reads_texts_in_a_way_of_its_own_is_refused(tiny):
    pipeline = transformers.pipeline("text-classification", str(tiny))
    plain = pipeline.preprocess
    pipeline.preprocess = lambda text: plain(text[:60])
    texts, labels = reviews(30)
    texts[-1] += " , awful , dull and sad , awful , dull and sad"
    with pytest.raises(HarnessError, match=r"pipeline scores .* otherwise than its model"):
        evaluate(pipeline, texts, labels, QUICK)


def test_a_threshold_refers_to_the_score_that_the_pipeline_gives():
    module, texts = random_model("bert", num_labels=1), random_texts(30)
    for function in ("sigmoid", "none"):
        settings = {"tokenizer": tokeniser_for(), "device": "cpu", "function_to_apply": function}
        pipeline = transformers.pipeline("text-classification", module, **settings)
        scores = np.array([answer["score"] for answer in pipeline(texts)])
        threshold = float(np.median(scores))
        result = evaluate(pipeline, texts, scores > threshold, QUICK, model_settings={"threshold": threshold})
        assert result.clean_accuracy == 1


def test_one_logit_that_happens_to_lie_between_0_and_1_is_no_probability():
    module = random_model("bert", num_labels=1)
    with torch.no_grad():
        module.classifier.weight *= 0.01
        module.classifier.bias.fill_(0.25)
    assert evaluate((module, tokeniser_for()), random_texts(10), [1] * 10, QUICK).clean_accuracy == 1


def test_outputs_with_two_readings_are_refused(transformer):
    texts, labels = reviews(10)
    regression = random_model("bert", num_labels=1, problem_type="regression")
    with pytest.raises(HarnessError, match=r"regression.*model\.threshold"):
        evaluate((regression, tokeniser_for()), texts, labels, QUICK)
    module, tokeniser = copy.deepcopy(transformer)
    sigmoids = transformers.pipeline("text-classification", module, tokenizer=tokeniser, function_to_apply="sigmoid")
    with pytest.raises(HarnessError, match="several labels"):
        evaluate(sigmoids, texts, labels, QUICK)
    right = np.mean([answer["label"] == "POSITIVE" for answer in sigmoids(texts)] == np.array(labels))
    assert evaluate(sigmoids, texts, labels, QUICK, model_settings={"multi_label": False}).clean_accuracy == right
