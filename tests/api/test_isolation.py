"""A call from Python leaves its caller's process as it was."""

import logging
import os
import random
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.api.isolation import isolated
from harness.models.devices import use_exact_kernels
from harness.store.mlflow.environment import DEFAULTS
from harness.training.frameworks import load_framework
from tests.planted import first, plant_attack, plant_model
from tests.support import client_of, run_process


def snapshot():
    cudnn = torch.backends.cudnn
    return {
        "environment": dict(os.environ),
        "python": random.getstate(),
        "numpy": repr(np.random.get_state()),
        "torch": torch.get_rng_state().tolist(),
        "threads": torch.get_num_threads(),
        "new tensors": (torch.zeros(1).dtype, torch.zeros(1).device),
        "modes": (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")),
        "cudnn": (cudnn.enabled, cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32, cudnn.conv.fp32_precision),
        "products": (torch.get_float32_matmul_precision(), torch.backends.cuda.matmul.allow_tf32),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "path": list(sys.path),
        "warnings": list(warnings.filters),
        "folder": Path.cwd(),
        "levels": (logging.root.level, logging.getLogger("a library").level),
    }


def change_everything():
    os.environ |= {"ADDED": "1", "CHANGED": "new"}
    del os.environ["REMOVED"]
    random.seed(1)
    np.random.seed(1)
    torch.rand(1)
    torch.set_num_threads(torch.get_num_threads() + 1)
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")
    torch.set_grad_enabled(False)
    torch.set_autocast_enabled("cpu", True)
    use_exact_kernels()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.enabled = False
    torch.set_float32_matmul_precision("medium")
    torch.use_deterministic_algorithms(True)
    sys.path.insert(0, "elsewhere")
    warnings.simplefilter("error")
    os.chdir("..")
    logging.root.setLevel(1)
    logging.getLogger("a library").setLevel(2)


@pytest.mark.parametrize("fails", [False, True])
def test_everything_comes_back(fails, monkeypatch):
    @isolated()
    def call():
        change_everything()
        if fails:
            raise KeyboardInterrupt

    monkeypatch.setenv("CHANGED", "old")
    monkeypatch.setenv("REMOVED", "old")
    before = snapshot()
    with pytest.raises(KeyboardInterrupt) if fails else nullcontext():
        call()
    assert snapshot() == before


def test_the_callers_modes_do_not_reach_the_block(request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        before = snapshot()
        with isolated():
            product = torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)
        assert snapshot() == before
    assert (product.requires_grad, product.dtype, product.device.type) == (True, torch.float32, "cpu")


def test_precisions_set_per_operation_come_back():
    """With these set, torch refuses to read its older flags."""
    cudnn = torch.backends.cudnn
    before = snapshot()
    with isolated():
        cudnn.conv.fp32_precision = "ieee"
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        with isolated():
            use_exact_kernels()
            torch.set_float32_matmul_precision("highest")
        owners = (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul)
        assert [owner.fp32_precision for owner in owners] == ["ieee", "tf32", "tf32"]
    assert snapshot() == before


def test_tensorflow_and_keras_draw_what_they_would_have_drawn():
    framework = load_framework("tensorflow")
    tf, keras = framework.tf, framework.keras

    def draws(interruption):
        with isolated():
            keras.utils.set_random_seed(5)
            keras.random.normal([1])
            with isolated():
                interruption()
            return float(keras.random.normal([1])[0]), float(tf.random.normal([1])[0])

    expected = draws(lambda: None)
    assert draws(lambda: keras.utils.set_random_seed(6)) == expected
    assert draws(lambda: keras.random.normal([3])) == expected


def test_tensorflow_is_exact_in_every_call_and_only_there():
    framework = load_framework("tensorflow")
    options = framework.tf.config.experimental
    with isolated():
        options.enable_tensor_float_32_execution(True)
        framework.tf.get_logger().setLevel(logging.INFO)
        for _ in range(2):
            with isolated(), framework.placed_on("cpu"):
                assert not options.tensor_float_32_execution_enabled()
            assert options.tensor_float_32_execution_enabled() and framework.tf.get_logger().level == logging.INFO


# In a process of its own, because importing MLflow and starting a run change the process.
INSIDE_A_RUN = """
import logging, os, sys
from harness.store import open_store
from harness.store.records.curves import log_point
from harness.store.mlflow.logged_models import resolved

environment = dict(os.environ)
store = open_store("mlruns")
assert os.environ == environment and logging.getLogger("mlflow").level == logging.INFO

import mlflow, torch, harness

assert mlflow.telemetry.get_telemetry_client() is None
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
mlflow.set_tracking_uri(sys.argv[1])
mlflow.set_experiment("mine")
logging.getLogger("mlflow").setLevel(logging.WARNING)

def state():
    return (
        dict(os.environ), mlflow.get_tracking_uri(), mlflow.active_run().info.run_id, mlflow.get_active_model_id(),
        logging.getLogger("mlflow").level, torch.get_rng_state().tolist(),
    )

torch.manual_seed(0)
net, x = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 3)), torch.rand(20, 1, 6, 6)
with mlflow.start_run():
    model_id = mlflow.set_active_model(name="mine").model_id
    before = state()
    point = {"store": "mlruns", "name": "net", "step": 0}
    harness.evaluate(net, x, net(x).argmax(1), attack="fgsm", eps=0.1, min_accuracy=0, **point)
    harness.compare("planted", store="mlruns")
    assert state() == before
    # The store needs no help from `isolated`.
    log_point(store, "net", 1, "fgsm@0.1", {"robust_accuracy": 0.5}, {})
    try:
        resolved("runs:/absent/model", store)
    except harness.HarnessError:
        assert state() == before
        print(model_id)
"""


@pytest.mark.integration
def test_the_callers_mlflow_is_neither_changed_nor_written_to(blank, blank_database):
    plant_attack(blank, plant_model(blank, "planted"), first(10))
    Path("theirs").mkdir()
    Path("theirs/mlflow.db").write_bytes((blank_database / "mlflow.db").read_bytes())
    theirs, ours = client_of("theirs"), client_of("mlruns")
    environment = {name: value for name, value in os.environ.items() if name not in DEFAULTS}
    model_id = run_process("-c", INSIDE_A_RUN, theirs.tracking_uri, env=environment).ok().out.strip()

    assert {experiment.name for experiment in theirs.search_experiments()} == {"Default", "mine"}
    (their_run,) = theirs.search_runs([theirs.get_experiment_by_name("mine").experiment_id])
    assert not (their_run.data.metrics or their_run.data.params or theirs.get_logged_model(model_id).metrics)
    assert len(ours.search_runs([blank.experiment_id()])) == 5
    assert model_id.encode() not in Path("mlruns/mlflow.db").read_bytes()
