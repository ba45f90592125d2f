import contextlib
import gc
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from selenium import webdriver
from threadpoolctl import threadpool_limits

from harness.core.model_spec import Recipe
from harness.domains.image.data.named import open_dataset
from harness.models.classifier import Classifier
from harness.store import open_store
from harness.store.memory import MemoryStore
from harness.training.architectures import describe
from harness.training.frameworks import FRAMEWORKS, load_framework
from harness.training.loop import fit
from harness.training.weights import initial_weights
from tests.support import SMALL, client_of, run, targets_of

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core; threads that wait for each other across workers are many times slower.
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1")
    torch.set_num_threads(1)
    threadpool_limits(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

REAL_DATA = os.environ.get("HARNESS_DATA_DIR")
os.environ.pop("MLFLOW_TRACKING_URI", None)
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
DRIVER = shutil.which("chromedriver")


def pytest_addoption(parser):
    parser.addoption("--rewrite-guide", action="store_true", help="put this run's output and pictures into the guide")


def pytest_collection_modifyitems(items):
    # These take minutes. At the end of a run they would leave the other worker idle.
    items.sort(key=lambda item: item.path.name != "test_guide.py")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """The frameworks leave millions of objects, which every garbage collection would walk through again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """For corrupted images and the record of trusted code. Hugging Face's downloads stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("HARNESS_DATA_DIR does not point at MNIST and CIFAR-10")
    return Path(REAL_DATA)


@pytest.fixture(scope="module")
def browser():
    if not (CHROMIUM and DRIVER):
        pytest.skip("no chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    flags = ["headless", "disable-gpu", "disable-quic", "disable-background-networking", "disable-component-update"]
    flags += ["window-size=1900,1300", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.fixture(scope="session")
def digits():
    return open_dataset("mnist_5k")


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Given a name and a function that fills a folder: that folder, which all xdist workers share. Do not change it."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def build(name, fill):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                # MLflow puts the files of its default experiment under the working folder.
                with contextlib.chdir(root):
                    fill(folder)
                done.touch()
        return folder

    return build


@pytest.fixture(scope="session")
def lenet(digits, built_once):
    """The architecture and weights of a briefly trained LeNet-5."""
    architecture = describe("lenet5", digits.shape, digits.classes)

    def train(folder):
        recipe = Recipe(epochs=4, batch_size=64, lr=0.003, weight_decay=0, shift=0, flip=False)
        trainer = load_framework("torch").trainer(architecture, initial_weights(architecture, 0), recipe, "cpu")
        fit(trainer, digits.train, recipe, 0, "LeNet-5")
        np.savez(folder / "weights.npz", **trainer.weights())

    with np.load(built_once("lenet", train) / "weights.npz") as weights:
        return architecture, dict(weights)


@pytest.fixture(scope="session")
def model(lenet):
    return load_framework("torch").classifier(*lenet, "cpu")


@pytest.fixture(scope="session")
def models(lenet):
    return {framework: load_framework(framework).classifier(*lenet, "cpu") for framework in FRAMEWORKS}


@pytest.fixture(scope="session", params=FRAMEWORKS)
def any_framework_model(request, models):
    return models[request.param]


@pytest.fixture(scope="session")
def study(built_once):
    """A store of both frameworks, two seeds and three attacks. Tests that write take `store`, a copy."""

    def evaluate(folder):
        store = folder / "mlruns"
        sweep = ("framework=torch,tensorflow", "seed=0,1", "attack=fgsm,single_pixel,boundary@3")
        run("evaluate", "-m", *sweep, "attack.steps=60", "attack.positions=200", *SMALL, f"store={store}").ok()

    return built_once("study", evaluate) / "mlruns"


@pytest.fixture
def store(study, tmp_path):
    """A copy of the study in the default place."""
    return Path(shutil.copytree(study, tmp_path / "mlruns"))


def create_schema(folder):
    client_of(folder).search_experiments()


@pytest.fixture(scope="session")
def blank_database(built_once):
    """MLflow takes seconds to create its schema, so tests copy one."""
    return built_once("blank", create_schema)


@pytest.fixture(autouse=True, scope="session")
def new_stores_copy_the_schema(built_once):
    """Saves a second for each new store. A command in a process of its own still has MLflow create the schema."""

    def copy_schema(database):
        shutil.copyfile(built_once("blank", create_schema) / "mlflow.db", database)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.store.mlflow.connection.create_database", copy_schema)
        yield


@pytest.fixture
def memory():
    return MemoryStore()


@pytest.fixture
def blank(blank_database, tmp_path):
    """A store without runs, in the default place."""
    return open_store(shutil.copytree(blank_database, tmp_path / "mlruns"))


@pytest.fixture(scope="session")
def linear():
    """Given the order of a dual norm: a two-class linear model, samples, and their exact distances to its boundary.

    The samples lie so far inside [0, 1] that clipping plays no part.
    """
    generator = torch.Generator().manual_seed(0)
    normal = torch.randn(64, generator=generator)

    def score(inputs):
        return (inputs.flatten(1) - 0.5) @ normal

    classifier = Classifier(lambda inputs: torch.stack([-score(inputs), score(inputs)], 1))
    inputs = 0.4 + 0.2 * torch.rand(60, 1, 8, 8, generator=generator)
    inputs = inputs[score(inputs).abs() > 0.1]
    targets = targets_of(inputs, (score(inputs) > 0).long(), inputs)
    return lambda dual: (classifier, targets, score(inputs).abs() / normal.norm(dual))
