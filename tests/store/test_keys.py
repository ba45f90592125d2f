"""The keys under which models, data and runs are stored. If one moves, users' stored runs are no longer found.

An attack's key may change only with its version, which is raised when its outcomes change.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import harness
from harness.core.hashing import digest
from harness.core.paths import CONF
from harness.core.seeds import keyed_seeds
from harness.core.specs import AttackSpec
from harness.domains.catalogue import build_attack
from harness.domains.image.data.user_images import open_images
from harness.domains.registry import DOMAINS
from harness.domains.settings import DataSettings
from harness.protocol.order import sample_order
from harness.runner.request import describe_attack, key_of
from harness.store.records.models import model_hash
from harness.training.architectures import describe
from harness.training.weights import initial_weights
from tests import support
from tests.domains.other_domains import DOMAIN_OF, WORDS, write_files
from tests.planted import plant_model
from tests.support import ROOT

KEYS = json.loads((ROOT / "tests/stores/keys.json").read_text())
# Attacks that came after that file was written.
KEYS["attacks"]["attack=cascade attack.stages=[fgsm,pgd]"] = ["cascade", "1(1,1)+5aa1ea6cd0bc0061", "5d336792d8a891aa"]
KEYS["attacks"]["attack=patch"] = ["patch", "1", "738fca5d1b30c523"]
KEYS["attacks"]["attack=spatial"] = ["spatial", "1", "42432093078e6751"]
KEYS["attacks"]["attack=spatial attack.shift=2"] = ["spatial", "1", "3927acfd20df50d9"]
KEYS["attacks"]["attack=colour"] = ["colour", "1", "29322a4dcb1ae66d"]
PIXELS = (np.arange(12 * 3 * 8 * 8) * 37 % 256).astype(np.uint8).reshape(12, 3, 8, 8)
LABELS = np.arange(12) % 3
WEIGHTS = {"1.weight": (torch.arange(3 * 192).view(3, 192) % 7 - 3) / 16, "1.bias": torch.tensor([0.5, 0.25, 0.0])}
FACTORY = "from torch import nn\ndef build(bias=True): return nn.Sequential(nn.Flatten(), nn.Linear(192, 3, bias))\n"


def planned(command, words):
    (job,) = support.planned(command, words)
    return job


@pytest.fixture
def files():
    np.savez("bytes.npz", x=PIXELS, y=LABELS)
    np.savez("floats.npz", x=PIXELS.transpose(0, 2, 3, 1) / 256, y=np.eye(3)[LABELS])
    np.savez("alpha.npz", x=np.concatenate([PIXELS, np.full_like(PIXELS[:, :1], 255)], 1), y=LABELS)
    rows = ["path,label,site"]
    for row, (image, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
        # Unlike PNG, this format has the same bytes in every version of Pillow.
        Image.fromarray(image.transpose(1, 2, 0)).save(f"images/{label}/{row}.ppm")
        rows.append(f"images/{label}/{row}.ppm,{label},site {row % 2}")
    Path("list.csv").write_text("\n".join(rows))
    Path("net.py").write_bytes(FACTORY.encode())
    save_file(WEIGHTS, "net.safetensors")
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/nothing.yaml").write_text("_target_: nothing.attack\nnorm: linf\n")
    Path("mine/nothing.py").write_bytes(b"def attack(model, inputs, labels, eps): return inputs\n")
    # A file's key needs only its first bytes and its hash, so these need not load.
    Path("net.h5").write_bytes(b"\x89HDF and weights")
    for name in ("exported/saved_model.pb", "exported/variables/variables.index", "hub/model.safetensors"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    for name in ("config.json", "preprocessor_config.json"):
        Path("hub", name).write_text("{}")


def test_every_attack_is_pinned():
    pinned = {words.split()[0].partition("@")[0] for words in KEYS["attacks"]} | {
        f"attack={kind}" for kind in KEYS["kinds"]
    }
    assert {f"attack={path.stem}" for path in CONF.glob("attack/*.yaml")} <= pinned


def attack_keys(words, model):
    request = planned("evaluate", words).request
    attack = describe_attack(request, model)
    return [attack.label, attack.version, key_of(request, model, attack)[:16]]


def test_attacks(blank, files):
    """The label is pinned too, because it seeds the attack's noise."""
    model = plant_model(blank, "source")
    assert {words: attack_keys(words, model) for words in KEYS["attacks"]} == KEYS["attacks"]


def keys_beyond_images():
    write_files()
    keys = {"kinds": {}, "tables and texts": {}}
    for kind, name in sorted(DOMAIN_OF.items()):
        settings = {"path": "texts.csv"} if kind == "paraphrases" else {}
        attack = build_attack(AttackSpec(name=kind, settings=settings), DOMAINS[name])
        keys["kinds"][kind] = [attack.label, attack.version, digest(attack.model_dump(exclude={"path"}))[:16]]
        keys["tables and texts"][name] = planned("train", WORDS[name]).dataset.name
    return keys


def test_the_attacks_and_data_of_other_domains(blank):
    keys = keys_beyond_images()
    assert keys == {key: KEYS[key] for key in keys}


def trained_model_keys(words):
    model = planned("train", words).model
    weights = initial_weights(describe(model.spec.model, (1, 28, 28), 10), model.spec.seed)
    return [model.name, model.spec.training_key[:16], model_hash(model.spec, weights)[:16]]


@pytest.mark.parametrize("words", KEYS["trained models"])
def test_trained_models(words):
    assert trained_model_keys(words) == KEYS["trained models"][words]


def own_model_keys(words):
    model = planned("train", f"{words} dataset.path=bytes.npz").model
    return [model.name, model_hash(model.spec)[:16]]


@pytest.mark.parametrize("words", KEYS["own models"])
def test_own_models(files, words):
    assert own_model_keys(words) == KEYS["own models"][words]


def name_in_memory():
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
    module.load_state_dict(WEIGHTS)
    return harness.evaluate(module, PIXELS, LABELS, attack="fgsm", eps=0.1, min_accuracy=0).name


def test_a_model_in_memory():
    assert name_in_memory() == KEYS["model in memory"]


def dataset_keys(settings):
    dataset = open_images(DataSettings(name="file", **json.loads(settings)))
    return [dataset.name, dataset.test.hash[:16]]


@pytest.mark.parametrize("settings", KEYS["datasets"])
def test_datasets(files, settings):
    """The named datasets are checked against their hashes whenever they are read."""
    assert dataset_keys(settings) == KEYS["datasets"][settings]


def test_the_order_of_samples_and_the_seeds():
    assert sample_order(1000, 0)[:8].tolist() == KEYS["order"]
    assert keyed_seeds(0, "pgd", 1, np.arange(2)).tolist() == KEYS["seeds"]
