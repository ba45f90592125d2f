"""What a server's replies are taken for."""

import numpy as np
import pytest

import harness
from harness.core.errors import HarnessError
from tests.models.served.test_limits import evaluated
from tests.support import matrix


@pytest.mark.parametrize(
    "reply",
    [
        lambda rows: "<html>Please sign in</html>",
        lambda rows: {"error": "quota"},
        lambda rows: {"predictions": []},
        lambda rows: {"predictions": None},
        lambda rows: {"predictions": [[0.1] * 10] * (rows + 1)},
        lambda rows: {"predictions": [[0.5, 0.5]] * rows},
        lambda rows: {"predictions": [[0.1] * 10] * (rows - 1) + [[0.1] * 9]},
        lambda rows: {"predictions": [["0.1"] * 10] * rows},
        lambda rows: {"predictions": [3] * rows},
        lambda rows: {"predictions": [{"error": "busy"}] * rows},
    ],
)
def test_a_reply_of_another_shape_amid_an_attack_is_an_error(server, reply):
    server.fault = lambda number: (200, reply(len(server.batches[-1]))) if number == 31 else None
    with pytest.raises(HarnessError, match=r"The reply of|no JSON"):
        evaluated(server.url)
    assert len(server.batches) == 31


FORMS = [
    (lambda scores: [dict(zip("abcdefghij", row, strict=True)) for row in scores.tolist()], {}),
    (lambda scores: [{"label": 3, "scores": row} for row in scores.tolist()], {}),
    (lambda scores: {"a": (scores[:, :2] * 0).tolist(), "b": scores.tolist()}, {"output": "b"}),
]


@pytest.mark.parametrize(
    ("form", "settings"),
    matrix(FORMS, quick=FORMS[:1]),
)
def test_records_and_named_outputs_give_the_outcomes_of_plain_scores(server, scores, form, settings):
    expected = evaluated(server.url).outcomes
    server.predict = lambda images: form(scores(images))
    assert evaluated(server.url, model_settings=settings).outcomes.equals(expected)


def test_a_label_with_its_confidence_is_not_taken_for_two_scores(server, scores):
    server.predict = lambda images: [{"label": int(row.argmax()), "score": row.max()} for row in scores(images)]
    with pytest.raises(HarnessError, match=r"outputs label, score\. Set model\.output"):
        evaluated(server.url)
    assert evaluated(server.url, "boundary:steps=1@9", model_settings={"output": "label"}).clean_accuracy > 0.6


def test_requests_of_the_open_inference_protocol_follow_the_metadata(server, scores):
    expected = evaluated(server.url, "single_pixel:positions=5").outcomes
    server.metadata = {"name": "digits", "inputs": [{"name": "pixels", "datatype": "UINT8", "shape": [-1, 28, 28, 1]}]}
    server.predict = lambda images: scores(images / 255)
    url, settings = f"{server.root}/v2/models/digits", {"protocol": "kserve"}
    result = evaluated(url, "single_pixel:positions=5", model_settings=settings)
    assert result.outcomes.equals(expected) and result.name.startswith("digits-")
    (tensor,) = server.request["inputs"]
    assert (tensor["name"], tensor["datatype"], tensor["shape"][1:]) == ("pixels", "UINT8", [28, 28, 1])
    assert {type(value) for value in tensor["data"]} == {int} and len(tensor["data"]) == np.prod(tensor["shape"])

    server.metadata["inputs"][0]["shape"][0] = 8
    with pytest.raises(HarnessError, match="would need padding"):
        evaluated(url, model_settings=settings)


def test_the_order_of_the_classes_that_fits_is_named(server, scores, digits):
    ids = np.flatnonzero(digits.test.labels < 3)
    images = digits.test.inputs(ids)
    labels = np.array(["zero", "one", "two"])[digits.test.labels[ids]]
    server.predict = lambda images: scores(images)[:, [2, 0, 1]]
    with pytest.raises(HarnessError, match=r"dataset\.classes=\[two,zero,one\]"):
        harness.evaluate(server.url, images, labels, eps=0.1, data_settings={"classes": "sorted"}, max_queries=300)


def test_a_tensor_whose_data_does_not_fill_its_shape_is_an_error(server):
    output = {"name": "scores", "datatype": "FP32", "shape": [1, 10], "data": [0.1] * 9}
    server.fault = lambda number: (200, {"outputs": [output]})
    with pytest.raises(HarnessError, match=r"9 values for the shape \[1, 10\]"):
        evaluated(f"{server.root}/v2/models/digits/infer", model_settings={"protocol": "kserve"})


@pytest.mark.parametrize(
    ("reply", "cause"), [((200, {"outputs": [[0.5, 0.5]]}), "has no 'predictions'"), ((400, "No GPU"), "No GPU")]
)
def test_the_error_is_that_of_the_layout_that_the_server_takes(server, reply, cause):
    server.fault = lambda number: reply if np.shape(server.batches[-1])[1:] == (28, 28, 1) else (400, "wrong shape")
    with pytest.raises(HarnessError, match=cause):
        evaluated(server.url)
