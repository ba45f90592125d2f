"""A user's defence as part of a stored model: its identity, and when its code may run."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import HarnessError
from harness.core.model_spec import ModelSpec, Recipe
from harness.core.specs import ModelRequest
from harness.domains.settings import DefenceSettings, ModelSettings
from harness.runner.models.defences import defence_from_config, defence_from_python
from harness.runner.models.loading import from_object
from harness.runner.models.stored import RequestedModel, classifier_of, ensure_model
from harness.runner.models.user import in_memory
from harness.runner.workspace import Workspace
from harness.store.records.models import model_named
from tests.by_hand import IMAGES, LABELS, mlp
from tests.models.support import dataset_of
from tests.support import aggregate, by_name, run

CODE = """
import pathlib, torch

pathlib.Path("ran").touch()

def quantise(images, bits):
    return (images * (2**bits - 1)).round() / (2**bits - 1)

class Dim(torch.nn.Module):
    def __init__(self, file):
        super().__init__()
        self.factor = torch.nn.Parameter(torch.tensor(float(pathlib.Path(file).read_text())))

    def forward(self, images):
        return images * self.factor

def build(file):
    return Dim(file)

def dim_on_each_call(images):
    return images * float(pathlib.Path("factor.txt").read_text())
"""
QUANTISE = {"_target_": "mine.quantise", "bits": 2, "noise": None}


@pytest.fixture(autouse=True)
def files():
    Path("conf").mkdir()
    Path("conf/mine.py").write_text(CODE)
    Path("factor.txt").write_text("0.9")


@pytest.fixture
def trained(blank, digits):
    """Stores a barely trained model behind a defence, as a new command would."""

    def store(defence):
        recipe = Recipe(epochs=1, batch_size=500, lr=0.01, weight_decay=0, shift=0, flip=False)
        spec = ModelSpec(
            framework="torch", model="lenet1", dataset=digits.name, seed=0, train=recipe, init="shared", defence=defence
        )
        return ensure_model(Workspace(blank), RequestedModel(spec.default_name(recipe), spec, digits))

    return store


def seen_by(model, workspace, digits):
    """What the network of a stored model gets of a grey image."""
    classifier = classifier_of(workspace, model_named(workspace.store, model.name), digits)
    return classifier.preprocess(torch.full((1, 1, 28, 28), 0.4), True).mean().item()


def test_built_in_defences_by_name_or_by_their_settings():
    assert (
        defence_from_python("jpeg") == defence_from_config({"jpeg": 75, "bits": None}, None) == DefenceSettings(jpeg=75)
    )
    assert defence_from_python(None) == defence_from_python("none") == defence_from_python({}) == DefenceSettings()
    assert "user" not in DefenceSettings(jpeg=75).model_dump()


@pytest.mark.parametrize(
    ("value", "phrase"),
    [
        ("jpg", "Did you mean jpeg"),
        ({"bit": 3}, "no setting defence.bit. Did you mean bits"),
        ({"bits": 9}, "defence.bits=9 is not valid"),
        (torch.nn.Identity, "Give an instance"),
        (3, "Give a function"),
        ({"_target_": "quantise"}, "Write MODULE.FUNCTION"),
        ({"_target_": "absent.quantise"}, "No module named 'absent'"),
        ({"_target_": "conf.mine.quantize"}, "Did you mean quantise"),
        ({"_target_": "conf.mine.quantise", "bits": 2, "jpeg": 5}, "unexpected keyword argument 'jpeg'"),
    ],
)
def test_a_mistake_is_refused(value, phrase):
    with pytest.raises(HarnessError, match=phrase):
        defence_from_python(value)


def test_its_identity_holds_its_arguments_code_and_state_but_not_its_place():
    def defences(folder="conf"):
        builders = [{"_target_": f"mine.{name}", "file": "factor.txt"} for name in ("Dim", "build")]
        return [defence_from_config(settings, folder) for settings in (QUANTISE, QUANTISE | {"bits": 3}, *builders)]

    first = defences()
    assert len({defence.label for defence in first}) == 4 and first[0].label.startswith("quantise-")
    assert pickle.loads(pickle.dumps(first)) == [
        DefenceSettings.model_validate_json(one.model_dump_json()) for one in first
    ]
    Path("conf").rename("moved")
    assert [defence.identity for defence in defences("moved")] == [defence.identity for defence in first]
    Path("factor.txt").write_text("0.8")
    assert [old == new for old, new in zip(first, defences("moved"), strict=True)] == [True, True, False, False]
    Path("moved/mine.py").write_text(CODE.replace("round", "floor"))
    assert defences("moved")[0] != first[0]


def test_a_stored_defence_runs_again_only_unchanged_and_with_consent(trained, blank, digits, monkeypatch):
    model, _ = trained(defence_from_config(QUANTISE, "conf"))
    assert "-with-quantise-" in model.name and model.settings["defence.bits"] == "2"
    assert any("BPDA" in note for note in model.behaviour.notes)
    assert trained(defence_from_config(QUANTISE, "conf"))[1]
    assert seen_by(model, Workspace(blank), digits) == pytest.approx(1 / 3)

    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("another_user").absolute()))
    Path("ran").unlink()
    with pytest.raises(HarnessError, match="trust=true"):
        seen_by(model, Workspace(blank), digits)
    Path("conf/mine.py").write_text(CODE.replace("round", "floor"))
    with pytest.raises(HarnessError, match="has changed"):
        seen_by(model, Workspace(blank, trust=True), digits)
    Path("conf/mine.py").unlink()
    with pytest.raises(HarnessError, match="no longer in"):
        seen_by(model, Workspace(blank, trust=True), digits)
    assert not Path("ran").exists()
    Path("conf/mine.py").write_text(CODE)
    assert seen_by(model, Workspace(blank, trust=True), digits) == pytest.approx(1 / 3)


def test_a_file_that_it_reads_is_part_of_a_stored_defence(trained, blank, digits):
    on_each_call = {"_target_": "mine.dim_on_each_call"}
    configs = ({"_target_": "mine.Dim", "file": "factor.txt"}, on_each_call)
    models = [trained(defence_from_config(settings, "conf"))[0] for settings in configs]
    assert [seen_by(model, Workspace(blank), digits) for model in models] == pytest.approx([0.36, 0.36])
    Path("factor.txt").write_text("0.8")
    for model in models:
        with pytest.raises(HarnessError, match="reads has changed"):
            seen_by(model, Workspace(blank), digits)
    with pytest.raises(HarnessError, match="reads a file that has changed"):
        trained(defence_from_config(on_each_call, "conf"))


def test_a_defence_in_memory_shares_results_only_with_itself_and_cannot_be_loaded_later(blank):
    dataset = dataset_of()

    def stored(spread):
        workspace = Workspace(blank)
        own = in_memory(workspace, partial(from_object, mlp(), None, "cpu"), ModelSettings(), dataset)
        defence = defence_from_python(lambda images: (images + spread * torch.randn_like(images)).clamp(0, 1))
        model, reused = ensure_model(workspace, RequestedModel.of_user(own, ModelRequest(defence=defence), dataset))
        classifier = classifier_of(workspace, model, dataset, own)
        assert model.behaviour.random and classifier.random
        assert classifier.preprocess(IMAGES * 0 + 0.5, True).std() == pytest.approx(spread, rel=0.1)
        return model, reused, own

    (first, _, own), (second, _, _), (_, reused, _) = map(stored, (0.05, 0.1, 0.05))
    assert first.hash != second.hash and "-with-lambda-" in first.name and reused
    with pytest.raises(HarnessError, match="defence lambda was handed over in Python"):
        classifier_of(Workspace(blank), first, dataset, own)


def test_a_command_takes_a_defence_from_the_config_folder(blank):
    Path("conf/defence").mkdir()
    Path("conf/defence/squeeze.yaml").write_text("_target_: mine.quantise\nbits: 3")
    np.savez("test.npz", x=IMAGES, y=LABELS)
    torch.export.save(torch.export.export(mlp(), (IMAGES[:4],)), "net.pt2")
    model = ("model.path=net.pt2", "dataset.path=test.npz", "attack=fgsm@0.1", "--config-dir=conf")
    run("evaluate", *model, "defence=squeeze", "defence.bits=2", "name=mine").ok()
    run("evaluate", *model, "defence.bits=2", "name=built-in").ok()
    run("evaluate", "-m", "name=mine,built-in", "attack=fgsm@0.2").ok()
    rates = by_name(aggregate("attacks=[fgsm@0.1,fgsm@0.2]"), "success_rate")
    assert rates["mine"] == rates["built-in"] and 0 < rates["mine"]["fgsm@0.1"] < rates["mine"]["fgsm@0.2"]
