"""`harness.gate` and `harness.card`, against plain torch and against their commands."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

import harness
from harness import HarnessError
from harness.core.keywords import in_shell
from tests.by_hand import EPS, IMAGES, LABELS, fgsm, mlp
from tests.support import TORCH_0, TORCH_1, run, runs_of

FGSM = f"fgsm@{EPS}"


def test_the_gate_compares_the_accuracies_of_models_in_memory():
    result = harness.gate(mlp(0), mlp(1), IMAGES, LABELS, attacks=FGSM, max_drop=0.5)
    for column, seed in (("baseline", 0), ("candidate", 1)):
        expected = [mask.double().mean().item() for mask in fgsm(mlp(seed))]
        assert result.checks[column].tolist() == pytest.approx(expected)
    assert result.passed and not list(Path().iterdir())


def test_a_worse_candidate_fails_and_is_false():
    half_blind = nn.Sequential(mlp(), nn.Linear(10, 10, bias=False))
    half_blind[1].weight.data = torch.diag((torch.arange(10) < 5).float())
    result = harness.gate(mlp(), half_blind, IMAGES, LABELS, attacks=FGSM, max_drop=0.05)
    assert result.verdict == "fail" and not result


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "the same model"), ({"max_drop": 2}, "max_drop=2"), ({"sample": 5}, "Did you mean samples")],
)
def test_a_gate_that_proves_nothing_is_refused(options, message):
    with pytest.raises(HarnessError, match=message):
        harness.gate(mlp(), mlp(), IMAGES, LABELS, **{"attacks": FGSM, "max_drop": 0.1} | options)


def test_stored_models_get_what_the_commands_give(store):
    run("gate", f"baseline={TORCH_0}", f"candidate={TORCH_1}", "max_drop=0.3", "out=gate.json")
    assert harness.gate(TORCH_0, TORCH_1, max_drop=0.3).to_dict() == json.loads(Path("gate.json").read_text())
    run("card", f"name={TORCH_0}", "out=card.md", "save=false").ok()
    with in_shell():
        assert harness.card(TORCH_0, save=True).markdown == Path("card.md").read_text(encoding="utf-8")
    assert len(runs_of(store, "card")) == 1

    with pytest.raises(HarnessError, match="To compute what is missing"):
        harness.gate(TORCH_0, TORCH_1, max_drop=0.3, attacks="fgsm@0.02")
    assert "0.02" in repr(harness.gate(TORCH_0, TORCH_1, max_drop=0.3, attacks="fgsm@0.02", fill=True))


def test_a_model_in_memory_gets_a_card():
    attacks = [FGSM, "corruption.contrast", "certify:draws=50"]
    card = harness.card(mlp(), IMAGES, LABELS, attacks=attacks, name="net", repeats=1)
    held = fgsm(mlp())[1].double().mean()
    assert card.name == "net" and f"{100 * held:.1f}" in card.markdown
    assert "contrast" in card.markdown and "ertified" in card.markdown
    card.write("card.html")
    assert [path.name for path in Path().iterdir()] == ["card.html"]
