"""`harness.evaluate`: its arguments, its examples and its curves. The oracle is plain torch."""

import copy
import gc
import logging
import pickle
import weakref
from dataclasses import asdict

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness import HarnessError
from harness.runner import examples as spooling
from harness.training.frameworks.torch import build
from tests.by_hand import EPS, IMAGES, LABELS, assert_matches, evaluate, fgsm, mlp, trained
from tests.support import client_of, runs_of


@pytest.mark.parametrize(
    "arguments",
    [
        {"attack": "pgd:steps=3@0.08", "eps": None},
        {"attack": "pgd", "eps": np.float64(0.08), "attack_settings": {"steps": np.int64(3)}, "name": ""},
        {"attack": "pgd", "attack_settings": {"steps": 3, "eps": 0.2, "curve": "[8/255,0.2]", "targeted": "False"}},
        {"attack": "pgd", "eps": None, "attack_settings": {"steps": "3", "eps": "8/100"}},
        {"attack": "pgd", "attack_settings": {"steps": 3, "curve": np.array([0.04, 0.08])}, "samples": np.int64(100)},
    ],
)
def test_every_spelling_of_a_request_is_the_same_attack(arguments):
    expected = evaluate(mlp(), attack="pgd", attack_settings={"steps": 3})
    result = evaluate(mlp(), **arguments)
    assert result.attack == "pgd:steps=3@0.08" and result.outcomes.equals(expected.outcomes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attack": "pdg"}, "There is no attack pdg"),
        ({"attack": "pgd", "attack_settings": {"step": 3}}, "Did you mean steps"),
        ({"attack": "fgsm@0.1"}, "given twice"),
        ({"attack_settings": {"norm": "l2"}}, "does not work in l2"),
        ({"attack": "corruption", "eps": 3}, "15 evaluations"),
        ({"attack": "clean", "eps": None}, "harness.sweep"),
        ({"eps": None}, "no default budget"),
        ({"repeats": 0}, "protocol.repeats=0"),
        ({"step": 1}, "Pass name and store"),
        ({"tags": {"harness.kind": "x"}}, "a tag's key"),
        ({"images": "mnsit", "labels": None}, "Did you mean mnist"),
        ({"images": None, "labels": None}, "no data"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(HarnessError, match=message):
        evaluate(mlp(), **arguments)


def test_a_named_dataset_brings_its_budget(lenet, digits):
    model, options = build(*lenet).eval(), {"attack": "fgsm", "samples": 40}
    named = harness.evaluate(model, "mnist_5k", **options)
    as_arrays = harness.evaluate(model, digits.test.inputs(slice(None)), digits.test.labels, eps=0.1, **options)
    assert named.attack == "fgsm@0.1" and named.outcomes.equals(as_arrays.outcomes)


def test_files_stand_for_the_model_and_the_data():
    torch.export.save(torch.export.export(mlp(), (IMAGES[:4],)), "net.pt2")
    np.savez("digits.npz", x=IMAGES.numpy(), y=LABELS.numpy())
    assert_matches(evaluate("net.pt2", "digits.npz", None), fgsm(mlp()))


def assert_verified(result, model, eps, order=np.inf):
    examples = result.examples()
    broken = sorted(set(result.outcomes.query("status == 'broken'")["sample"]))
    assert examples.sample_id.tolist() == broken == [example.sample_id for example in examples] and broken
    np.testing.assert_array_equal(examples.clean, IMAGES[broken])
    np.testing.assert_array_equal(examples.label, LABELS[broken])
    np.testing.assert_array_equal(examples.prediction, model(torch.from_numpy(examples.adversarial)).argmax(1))
    assert (examples.prediction != examples.label).all()
    assert (
        np.linalg.norm((examples.adversarial - examples.clean).reshape(len(broken), -1), order, 1).max() <= eps + 1e-5
    )
    assert examples.adversarial.min() >= 0 and examples.adversarial.max() <= 1


@pytest.mark.parametrize(
    ("attack", "eps", "order", "curve"),
    [("pgd:steps=3", EPS, np.inf, [0.02, 0.2]), ("fmn:steps=20", EPS, np.inf, []), ("boundary:steps=60", 1, 2, [0.5])],
)
def test_there_is_a_verified_example_for_every_broken_sample(attack, eps, order, curve, monkeypatch):
    monkeypatch.setattr(spooling, "BYTES_IN_MEMORY", 5000)
    assert_verified(
        evaluate(mlp(), attack=attack, eps=eps, repeats=2, attack_settings={"curve": curve}), mlp(), eps, order
    )


def test_a_result_keeps_its_examples_but_not_the_model():
    model = mlp()
    result, reference = evaluate(model), weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
    assert_verified(result, mlp(), EPS)
    assert asdict(result)["robust_accuracy"] == pickle.loads(pickle.dumps(result)).robust_accuracy


def test_the_examples_of_a_reused_result_are_those_of_the_first_run(blank):
    model, options = mlp(), {"attack": "pgd:steps=3", "store": "mlruns", "defence": lambda batch: batch * 0.9}
    first, reused, stale = (evaluate(model, **options) for _ in range(3))
    assert len(runs_of("mlruns")) == 1
    np.testing.assert_array_equal(reused.examples().adversarial, first.examples().adversarial)
    trained(model, steps=1)
    with pytest.raises(HarnessError, match="has changed"):
        stale.examples()


def test_steps_of_training_make_a_curve(blank):
    torch.manual_seed(0)
    model, expected, checkpoints = nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), [], []
    for epoch in range(3):
        result = evaluate(model, store="mlruns", name="net", step=epoch, tags={"method": "ours"})
        expected.append((epoch, fgsm(model)[1].double().mean().item()))
        assert result.name == f"net-step{epoch}"
        checkpoints.append(copy.deepcopy(model))
        trained(model, steps=20, lr=0.05)
    # Training that resumed from a checkpoint comes by a step again.
    assert evaluate(model, store="mlruns", name="net", step=2).name.startswith("net-step2-")
    (curve,) = runs_of("mlruns", "curve")
    history = client_of("mlruns").get_metric_history(curve.info.run_id, "robust_accuracy/fgsm_0.08")
    assert [(point.step, pytest.approx(point.value)) for point in history] == expected
    compared = harness.compare(["net-step1", "net-step2"], where={"method": "ours"}, store="mlruns")
    assert set(compared.ranking.index) == {"net-step1", "net-step2"}


def test_a_caller_can_silence_it(caplog, capsys):
    with caplog.at_level(logging.INFO, "harness"):
        evaluate(mlp())
    assert "accuracy" in caplog.text
    caplog.clear()
    logging.getLogger("harness").setLevel(logging.ERROR)
    try:
        evaluate(mlp())
    finally:
        logging.getLogger("harness").setLevel(logging.NOTSET)
    assert not caplog.text and capsys.readouterr() == ("", "")


def test_labels_are_positions_in_the_class_names():
    names = [f"digit {9 - label}" for label in range(10)]
    result = evaluate(mlp(), labels=[names[label] for label in LABELS], data_settings={"classes": names})
    example = result.examples()[0]
    assert result.class_names[example.label] == f"digit {9 - LABELS[example.sample_id]}"
