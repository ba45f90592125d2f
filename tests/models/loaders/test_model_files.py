"""Saved models, through the commands. One LeNet is saved in every format."""

import contextlib
import io
import os
import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from harness.core.outcomes import Status
from harness.store import open_store
from harness.store.records.evaluations import find_evaluations, load_examples, load_outcomes
from harness.store.records.models import all_models
from harness.training.frameworks import load_framework
from harness.training.frameworks.torch import build
from tests.support import aggregate, by_name, matrix, run, runs_of

NET = """
from torch import nn
from parts import block

class Net(nn.Sequential):
    def __init__(self, classes=10):
        head = [nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Dropout(0.3), nn.Linear(84, classes)]
        super().__init__(*block(1, 6, 2), *block(6, 16, 0), nn.Flatten(), *head)
"""
PARTS = """
from torch import nn

def block(inputs, outputs, padding):
    return nn.Conv2d(inputs, outputs, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()
"""
PYFUNC = """
import mlflow
import torch

class Served(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.network = torch.jit.load({file!r}).eval()

    def predict(self, context, model_input, params=None):
        return self.network(torch.tensor(model_input)).detach().numpy()

mlflow.models.set_model(Served())
"""
SMALL = ("protocol.samples=60", "protocol.repeats=1")


class Tripwire:
    """Unpickling this makes a folder, which shows whether a file was unpickled."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.fixture(scope="module")
def saved(tmp_path_factory, lenet, digits):
    folder = tmp_path_factory.mktemp("saved (1)")
    (folder / "net.py").write_text(NET)
    (folder / "parts.py").write_text(PARTS)
    np.savez(folder / "test.npz", x=digits.test.pixels[::8, 0], y=digits.test.labels[::8])
    scope = {}
    exec(PARTS + NET.replace("from parts import block", ""), scope)
    layers = nn.Sequential(*scope["Net"]())
    layers.load_state_dict(dict(zip(layers.state_dict(), build(*lenet).state_dict().values(), strict=True)))
    torch.save({"epoch": 3, "state_dict": nn.DataParallel(layers).state_dict()}, folder / "epoch=3.ckpt")
    save_file(layers.state_dict(), folder / "net.safetensors")
    # As people save them: with a softmax, and still in training mode.
    model, example = nn.Sequential(*layers, nn.Softmax(1)), (torch.rand(2, 1, 28, 28),)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        free = torch.export.export(model, example, dynamic_shapes=({0: torch.export.Dim("batch")},))
        torch.export.save(free, folder / "free.pt2")
        torch.jit.script(model).save(folder / "script.pt")
        torch.save(model, folder / "whole.pt")
        torch.onnx.export(model.eval(), example, folder / "net.onnx")
        tensorflow = load_framework("tensorflow")
        keras, logits = tensorflow.keras, tensorflow.build(*lenet)
        probabilities = keras.Sequential([keras.Input((28, 28, 1)), logits, keras.layers.Softmax()])
        probabilities.save(folder / "net.keras")
        keras.Model(logits.input, keras.layers.Activation("softmax")(logits.output)).save(folder / "net.h5")
    return folder


@pytest.fixture
def here(saved, blank, tmp_path):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def slow_formats(here):
    """Those that take seconds to write, and that only the tests of every format need."""
    model = torch.load("whole.pt", weights_only=False)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.export.save(torch.export.export(model, (torch.rand(2, 1, 28, 28),)), "fixed.pt2")
        load_framework("tensorflow").keras.models.load_model("net.keras").export("exported", verbose=False)


def evaluate(*words):
    return run("evaluate", "attack=fgsm", "dataset.path=test.npz", *SMALL, *words)


def statuses(attack, budget):
    store = open_store()
    found = (stored for stored in find_evaluations(store) if stored.attack.kind == attack)
    return {stored.model_name: load_outcomes(store, [stored]).status(budget, 1)[0].tolist() for stored in found}


def test_one_model_gives_the_same_outcomes_in_a_format_of_each_framework(here):
    evaluate("-m", "attack=boundary@5", "attack.steps=20", "model=file", "model.path=free.pt2,net.keras,net.onnx").ok()
    first, *others = statuses("boundary", 5).values()
    assert others == [first] * 2 and {Status.HELD, Status.BROKEN} <= set(first)


@pytest.mark.integration
def test_one_model_gives_the_same_outcomes_in_every_format(slow_formats):
    import mlflow

    mlflow.set_tracking_uri(open_store().location.uri)
    with warnings.catch_warnings(action="ignore"), mlflow.start_run():
        logged = mlflow.pytorch.log_model(
            torch.load("whole.pt", weights_only=False).eval(),
            name="net",
            serialization_format="pt2",
            input_example=np.zeros((2, 1, 28, 28), np.float32),
            pip_requirements=[],
        )
    mlflow.set_tracking_uri(None)
    attacks = ("-m", "attack=fgsm@0.1,boundary@5", "attack.steps=20")
    files = f"fixed.pt2,free.pt2,script.pt,net.keras,net.h5,exported,net.onnx,{logged.model_uri}"
    ran = evaluate(*attacks, "model=file", f"model.path={files}").ok()
    assert (
        "Jobs: 15 done, 0 reused, 1 skipped, 0 failed" in ran.out and "These attacks work on it: strongest" in ran.out
    )
    evaluate(*attacks, "model=python", "model.factory=net.py:Net", "model.weights=epoch=3.ckpt,net.safetensors").ok()
    evaluate(*attacks, "model.path=whole.pt", "trust=true").ok()
    for attack, budget, count in (("fgsm", 0.1, 10), ("boundary", 5, 11)):
        first, *others = statuses(attack, budget).values()
        assert others == [first] * (count - 1) and {Status.HELD, Status.BROKEN} <= set(first)
    models = all_models(open_store())
    assert [model.spec.framework for model in models[:7]] == ["torch"] * 3 + ["tensorflow"] * 3 + ["onnx"]
    assert all("stripped" in model.behaviour.notes[0] and not model.behaviour.random for model in models[:8])
    assert set(by_name(aggregate("attacks=boundary"), "R").values()) == {0}


@pytest.mark.integration
def test_mlflows_other_flavours_and_keras_weights_give_the_same_outcomes(slow_formats):
    import mlflow
    import onnx

    keras = load_framework("tensorflow").keras
    model, example = keras.models.load_model("net.keras"), np.zeros((2, 28, 28, 1), np.float32)
    model.save_weights("net.weights.h5")
    Path("blank.py").write_text(f"import keras\ndef build(): return keras.models.model_from_json({model.to_json()!r})")
    Path("served.py").write_text(PYFUNC.format(file=str(Path("script.pt").absolute())))
    mlflow.set_tracking_uri(open_store().location.uri)
    with warnings.catch_warnings(action="ignore"), mlflow.start_run() as logging:
        mlflow.keras.log_model(model, name="keras", pip_requirements=[])
        mlflow.tensorflow.log_model(model, name="tensorflow", input_example=example, pip_requirements=[])
        mlflow.onnx.log_model(onnx.load("net.onnx"), name="onnx", pip_requirements=[])
        mlflow.pyfunc.log_model(
            name="pyfunc", python_model="served.py", input_example=example.reshape(2, 1, 28, 28), pip_requirements=[]
        )
    mlflow.set_tracking_uri(None)
    attack, uri = ("attack=boundary@5", "attack.steps=20"), f"model.path=runs:/{logging.info.run_id}"
    evaluate(*attack, "model.path=fixed.pt2").ok()
    evaluate(*attack, "model.factory=blank.py:build", "model.weights=net.weights.h5").ok()
    for flavour in ("keras", "tensorflow", "onnx"):
        evaluate(*attack, f"{uri}/{flavour}", f"name={flavour}").ok()
    evaluate(*attack, f"{uri}/pyfunc").refused("trust=true")
    evaluate(*attack, f"{uri}/pyfunc", "trust=true").ok()
    first, *others = statuses("boundary", 5).values()
    assert others == [first] * 5
    assert [model.behaviour.access for model in all_models(open_store())] == ["gradients"] * 4 + ["scores"] * 2


def test_the_store_keeps_its_own_copy(here):
    evaluate("model.factory=net.py:Net", "model.weights=net.safetensors", "attack.eps=0.1").ok()
    evaluate("model.path=free.pt2", "attack.eps=0.1", "name=mine").ok()
    assert "(reused)" in evaluate("model.path=free.pt2", "attack.eps=0.1").ok().out
    evaluate("model.path=script.pt", "attack.eps=0.1", "name=mine").refused("stands for a model with other files")
    for file in ("net.py", "parts.py", "net.safetensors", "free.pt2"):
        Path(file).write_text("overwritten")
    rates = by_name(aggregate("attacks=fgsm@0.2", "fill=true"), "success_rate")
    assert len(rates) == 3 and len({rate["fgsm@0.2"] for rate in rates.values()}) == 1
    run("aggregate", "attacks=fgsm@0.3").refused().follow_advice()

    np.savez("test.npz", **{key: values[1:] for key, values in np.load("test.npz").items()})
    run("aggregate", "attacks=fgsm@0.05", "fill=true").refused("is no longer test-")


def test_a_factory_that_builds_something_else_now_is_another_model(here):
    np.save("scale.npy", 1.0)
    Path("box.py").write_text(
        "import numpy\ndef predict(batch): return batch.mean((1, 2))[:, 9:19] * numpy.load('scale.npy')"
    )
    words = ("model.factory=box.py:predict", "attack=clean", "min_accuracy=0")
    name = evaluate(*words).ok().out.split()[0]
    np.save("scale.npy", -1.0)
    assert evaluate(*words).ok().out.split()[0] != name
    run("evaluate", f"name={name}", "attack=single_pixel").refused("no longer builds")


def test_another_users_stored_code_runs_only_when_trusted(here, monkeypatch):
    evaluate("model.factory=net.py:Net", "model.weights=net.safetensors", "attack.eps=0.1", "name=theirs").ok()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("other home").absolute()))
    run("evaluate", "attack=fgsm", "name=theirs", "attack.eps=0.2").refused("trust=true")
    run("evaluate", "attack=fgsm", "name=theirs", "attack.eps=0.2", "trust=true").ok()


def test_nothing_is_unpickled_or_run_unasked(here):
    torch.save({"state_dict": torch.load("epoch=3.ckpt")["state_dict"], "config": Tripwire()}, "extra.ckpt")
    torch.save({"model": torch.load("whole.pt", weights_only=False), "config": Tripwire()}, "whole.pt")
    pickled = io.BytesIO()
    torch.save(Tripwire(), pickled)
    changes = {
        "inputs.pt2": lambda name, content: pickled.getvalue() if "sample_inputs" in name else content,
        "sizes.pt2": lambda name, content: content.replace(b"Symbol(", b"print("),
    }
    for file, change in changes.items():
        with zipfile.ZipFile("free.pt2") as source, zipfile.ZipFile(file, "w") as target:
            for name in source.namelist():
                target.writestr(name, change(name, source.read(name)))
    keras = load_framework("tensorflow").keras
    for suffix in ("keras", "h5"):
        keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Lambda(lambda x: x[:, 0, :10, 0])]).save(
            f"lambda.{suffix}"
        )
    for file in ("whole.pt", *changes, "lambda.keras", "lambda.h5"):
        evaluate(f"model.path={file}", "attack.eps=0.1").refused("trust=true")
    weights = ("model.factory=net.py:Net", "model.weights=extra.ckpt", "attack.eps=0.1")
    evaluate(*weights).refused("trust=true")
    assert not Path("unpickled").exists() and not all_models(open_store())
    evaluate(*weights, "trust=true").ok()
    assert Path("unpickled").exists()


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        ("model=file", ["model.path"]),
        ("model.path=absent.pt2", ["absent.pt2"]),
        ("model.path=net.safetensors", ["model.factory"]),
        ("model.path=epoch=3.ckpt", ["model.factory"]),
        ("model.path=parts.py", ["no model"]),
        ("model.path=models:/nothing/1", ["Cannot fetch"]),
        ("model.path=free.pt2 model.resize=32", ["N×1×28×28", "model.resize"]),
        ("model.path=free.pt2 model.std=0", ["model.std"]),
        ("model.path=free.pt2 model.mean=[1,2]", ["2 values"]),
        ("model.path=free.pt2 recipe=pgd", ["trained already"]),
        ("model.path=free.pt2 framework=jax", ["is a torch model"]),
        ("model.path=net.onnx", ["gives only scores", "boundary"]),
        ("model.factory=net.py:Nett", ["Did you mean Net?"]),
        ("model.factory=net.py", ["FILE.py:NAME"]),
        ("model.factory=net.py:Net", ["near chance", "untrained", "model.weights"]),
        ("model.factory=net.py:Net model.weights=net.safetensors model.options.classes=7", ["another shape"]),
        ("model=lenet5", ["no training split"]),
    ],
)
def test_a_mistake_gets_a_short_error_and_no_attack_runs(here, words, phrases):
    evaluate("attack.eps=0.1", *words.split()).refused(*phrases)
    assert not find_evaluations(open_store())


def test_the_batch_size_changes_nothing_and_examples_stay_adversarial(here):
    for size in (7, 256):
        evaluate("model.path=script.pt", "attack=pgd@0.1", f"batch_size={size}", "force=true").ok()
    store = open_store()
    small, large = (load_outcomes(store, [stored]).trials[0.1] for stored in find_evaluations(store))
    assert (small[["status", "queries"]] == large[["status", "queries"]]).all()
    model = torch.load("whole.pt", weights_only=False).eval()
    examples = load_examples(store, find_evaluations(store)[0].run_id)
    assert examples and all(
        model(torch.tensor(example.adversarial[None])).argmax() != example.label for example in examples
    )


def test_the_gate_takes_files_and_an_empty_store(here):
    weights = torch.load("epoch=3.ckpt")["state_dict"]
    weights["module.0.weight"][:4] = 0
    torch.save(weights, "worse.pt")
    common = ("dataset.path=test.npz", "attacks=fgsm@0.1", "max_drop=0.05")
    assert "PASS" in run("gate", "baseline=free.pt2", "candidate=net.keras", *common).ok().out
    assert run("gate", "baseline=net.safetensors", "candidate=worse.pt", "model.factory=net.py:Net", *common).code == 1
    shutil.copy("free.pt2", "copy.pt2")
    run("gate", "baseline=free.pt2", "candidate=copy.pt2", *common).refused("same model")
    run("gate", "baseline=free.pt2", "candidate=absent.pt2", *common).refused("no file")
    run("gate", "baseline=free.pt2", "candidate=script.pt", "max_drop=0.05").refused("dataset")
    run("gate", "baseline=free.pt2", "candidate=script.pt", "max_drop=0.05", common[0]).refused("strongest@8/255")


ATTACK = """
import torch

def one_step(model, inputs, labels, eps, share):
    inputs.requires_grad_()
    loss = torch.nn.functional.cross_entropy(model(inputs).double(), labels, reduction="sum")
    return (inputs + share * eps * torch.autograd.grad(loss, inputs)[0].sign()).clamp(0, 1)

class OneStep:
    def __init__(self, share):
        self.share = share

    def __call__(self, model, inputs, labels, eps):
        return one_step(model, inputs, labels, eps, self.share)
"""


def test_a_users_own_attack_and_configs(here):
    files = {
        "mine/steps.py": ATTACK,
        "mine/attack/one_step.yaml": "_target_: steps.one_step\nnorm: linf\nshare: 1\n",
        "mine/attack/as_class.yaml": "_target_: steps.OneStep\nnorm: linf\nshare: 1\n",
        "mine/attack/long_pgd.yaml": "defaults: [pgd, _self_]\nsteps: 3\n",
        "mine/model/released.yaml": "defaults: [file, _self_]\npath: free.pt2\n",
    }
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    own = ("--config-dir", "mine", "model=released", "attack.eps=0.1")
    assert "pgd:steps=3@0.1" in evaluate("-m", *own, "attack=fgsm,one_step,as_class,long_pgd").ok().out
    assert statuses("one_step", 0.1) == statuses("as_class", 0.1) == statuses("fgsm", 0.1)
    assert "(reused)" in evaluate(*own, "attack=one_step").ok().out
    assert "could not run on 100.0%" in evaluate(*own, "attack=one_step", "attack.share=2").ok().out
    run("aggregate", "attacks=one_step:share=1@0.2").refused("--config-dir").follow_advice()
    run("aggregate", "attacks=one_step:share=1@0.3", "fill=true").refused("--config-dir")
    run("aggregate", "attacks=one_step:share=1@0.3", "fill=true", "--config-dir=mine").ok()

    Path("mine/steps.py").write_text(ATTACK.replace("inputs + share", "inputs - share"))
    assert "success 0.0%" in evaluate(*own, "attack=one_step").ok().out


@pytest.mark.parametrize("path", matrix(["all.npz", "all"], quick=["all.npz"]))
def test_a_built_in_model_trains_on_a_users_data(blank, digits, path):
    train, test = digits.train, digits.test
    np.savez("all.npz", x_train=train.pixels[::2], y_train=train.labels[::2], x_test=test.pixels, y_test=test.labels)
    folders = {"train": train, "val": test} if path == "all" else {}
    for name, split in folders.items():
        for row in range(0, len(split), 2):
            folder = Path("all", name, str(split.labels[row]))
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(split.pixels[row, 0]).save(folder / f"{row}.png")
    run(
        "evaluate", "attack=fgsm", f"dataset.path={path}", "model=lenet1", "train.epochs=3", "attack.eps=0.1", *SMALL
    ).ok()
    assert runs_of("mlruns", "model")[0].data.metrics["test_accuracy"] > 0.7


@pytest.mark.integration
def test_the_published_checkpoints_load_with_their_published_accuracy(real_data, blank):
    if not (real_data / "models").is_dir():
        pytest.skip("HARNESS_DATA_DIR has no models/")
    layers = "nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(), nn.Flatten()"
    layers += ", nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10)"
    Path("convex.py").write_text(f"from torch import nn\ndef build(): return nn.Sequential({layers})")
    weights = f"model.weights={real_data}/models/convex_mnist.pth"
    assert "98.20%" in run("train", "dataset=mnist", "model.factory=convex.py:build", weights).ok().out
