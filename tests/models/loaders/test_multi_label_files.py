"""One multi-label model in every format gives the closed form, and Hugging Face's need no key."""

import warnings

import numpy as np
import pandas
import pytest
import torch
from torch import nn

import harness
from tests.support import matrix
from tests.tagger import BIASES, NAMES, WEIGHTS, X, assert_held, evaluated, holds_against_any_flip, named, network


def as_keras():
    import keras

    model = keras.Sequential([keras.Input((2, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(4, "sigmoid")])
    model.set_weights([WEIGHTS.T, BIASES])
    model.save("tagger.keras")
    return "tagger.keras"


def as_onnx():
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(network(nn.Sigmoid()), (torch.tensor(X[:2]),), "tagger.onnx", dynamo=False, **axes)
    return "tagger.onnx"


def as_torchscript():
    torch.jit.script(network(nn.Sigmoid())).save("tagger.pt")
    return "tagger.pt"


@pytest.mark.parametrize("save", matrix([as_keras, as_onnx, as_torchscript], [as_onnx]))
def test_a_sigmoid_head_is_stripped_in_every_format(save):
    with warnings.catch_warnings(action="ignore"):
        file = save()
    result = evaluated(file, attack="strongest:queries=300", samples=15, model_settings={"threshold": 0.3})
    assert_held(result, holds_against_any_flip(thresholds=0.3))
    assert "its final sigmoid is stripped, so attacks see its logits" in result.notes


@pytest.mark.integration
def test_an_image_model_whose_config_says_so_gets_the_labels_in_its_own_order():
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.ViTConfig(
        image_size=8, patch_size=4, initializer_range=0.5, id2label=dict(enumerate(NAMES)), **sizes,
        problem_type="multi_label_classification",
    )  # fmt: skip
    module = transformers.ViTForImageClassification(config).eval()
    module.save_pretrained("tagger")
    images = torch.rand(20, 3, 8, 8)
    y = pandas.DataFrame((module(images).logits > 0).numpy(), columns=NAMES)
    result = harness.evaluate("tagger", images, y[NAMES[::-1]], attack="pgd@0.1", repeats=1)
    examples = result.examples()
    assert result.clean_accuracy == 1 and examples.labels == named(y.to_numpy()[examples.sample_id])
    given = named(module(torch.tensor(np.array(examples.adversarial))).logits > 0)
    assert examples.predicted_labels == given and not any(map(tuple.__eq__, given, examples.labels))
