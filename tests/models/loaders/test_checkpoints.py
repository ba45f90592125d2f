"""Finding a module's weights among whatever else a checkpoint holds."""

from pathlib import Path

import pytest
import torch
from torch import nn

from harness import HarnessError
from harness.models.loaders.checkpoints import load_weights


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))


def weights(seed, prefix=""):
    return {prefix + key: value for key, value in network(seed).state_dict().items()}


def load(checkpoint, state=None):
    """The seed of the weights that were loaded, and the notes."""
    torch.save(checkpoint, "weights.pt")
    target = network(99)
    notes = load_weights(target, Path("weights.pt"), trusted=False, state_name=state)
    return next(seed for seed in range(100) if torch.equal(network(seed)[0].weight, target[0].weight)), " ".join(notes)


@pytest.mark.parametrize("nest", [None, "state_dict", "model", "student"])
@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "_orig_mod.module.", "model.", "model.backbone."])
def test_checkpoints_load_whatever_wrapped_them(prefix, nest):
    optimiser = {"state": {0: {"step": torch.tensor(1.0), "exp_avg": torch.zeros(3, 2)}}}
    checkpoint = {nest: weights(1, prefix), "epoch": 1, "loss": torch.tensor(0.1), "optimizer": optimiser}
    # DataParallel and torch.compile compute nothing of their own, but any other wrapper may.
    note = (
        f"its weights were saved from a wrapper, under the prefix {prefix[:-1]}; if that wrapper preprocesses its "
        "inputs, name it in model.factory, or set model.mean and model.std"
    )
    assert load(checkpoint if nest else weights(1, prefix)) == (1, note if prefix.startswith("model.") else "")


def test_other_tensors_beside_the_network_are_left_and_named():
    seed, notes = load({"state_dict": weights(1, "model.") | {"criterion.weight": torch.ones(3)}})
    assert seed == 1 and "1 unused (criterion.weight)" in notes


@pytest.mark.parametrize("key", ["mean", "normalize.std", "pixel_mean"])
def test_a_wrappers_normalisation_is_not_dropped(key):
    with pytest.raises(HarnessError, match=rf"holds {key} beside.*model\.mean"):
        load(weights(1, "model.") | {key: torch.ones(3)})
    assert "1 unused" in load_weights(network(0), Path("weights.pt"), trusted=False, normalised=True)[0]
    assert load(weights(1, "model.") | {"teacher.running_mean": torch.ones(3)})[0] == 1


def test_among_several_states_the_usual_one_is_named_and_a_key_chooses():
    checkpoint = {"state_dict_ema": weights(2), "state_dict": weights(1)}
    assert load(checkpoint) == (1, "its weights are those under state_dict; model.state chooses state_dict_ema instead")
    assert load(checkpoint, "state_dict_ema")[0] == 2
    with pytest.raises(HarnessError, match="Did you mean state_dict_ema"):
        load(checkpoint, "state_dict_emma")


@pytest.mark.parametrize(
    "checkpoint",
    [{"teacher": weights(2), "student": weights(1)}, {"state_dict": weights(1, "student.") | weights(2, "teacher.")}],
    ids=["dictionaries", "prefixes"],
)
def test_without_a_usual_state_the_user_is_asked(checkpoint):
    with pytest.raises(HarnessError, match=r"Set model\.state to .*student"):
        load(checkpoint)
    assert (load(checkpoint, "student")[0], load(checkpoint, "teacher")[0]) == (1, 2)


@pytest.mark.parametrize(
    ("other", "phrase"),
    [
        ([nn.Linear(2, 3)] * 2, "2 unexpected"),
        ([nn.Linear(2, 3, bias=False)], "1 missing"),
        ([nn.Linear(2, 4)], "shape"),
    ],
)
def test_any_key_that_does_not_fit_is_an_error(other, phrase):
    torch.save(nn.Sequential(*other).state_dict(), "weights.pt")
    with pytest.raises(HarnessError, match=phrase):
        load_weights(nn.Sequential(nn.Linear(2, 3)), Path("weights.pt"), trusted=False)
