"""Each domain through `mlflow models serve` and MLServer, against the same pipeline in Python."""

import contextlib
import json
import os
import sys
import time
import urllib.request
from pathlib import Path

import joblib
import mlflow
import numpy as np
import pandas
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import harness
from tests.processes import free_port, started, until
from tests.support import ROOT

pytestmark = pytest.mark.integration
MLSERVER = ROOT / ".venv" / "mlserver" / "bin" / "mlserver"
ATTACKS = {
    "image": "square:queries=20@0.1",
    "text": "characters:queries=40@2",
    "pair": "characters:queries=40@2",
    "table": "search:queries=40@0.1",
}


@pytest.fixture(scope="module")
def cases(digits, regression):
    """By domain: a pipeline, samples, their labels, and the samples as the pipeline takes them."""
    generator = np.random.default_rng(0)
    labels = generator.integers(0, 2, 120)
    words = [["dull", "awful", "trite"], ["great", "naïve “fun”", "superb"]]
    texts = [f"{generator.choice(words[label])} film number {index % 7}" for index, label in enumerate(labels)]
    pairs = pandas.DataFrame({"text": texts, "text_pair": texts[::-1]})
    rows = pandas.DataFrame(
        {
            "age": generator.integers(20, 50, 120) + 15 * labels,
            "debt": np.where(generator.random(120) < 0.2, np.nan, generator.normal(labels, 1)),
            "job": generator.choice(np.array(["NA", "cook", "nurse", np.nan], object), 120),
        }
    )
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "debt"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["job"]),
    )
    both = make_column_transformer((TfidfVectorizer(), "text"), (TfidfVectorizer(), "text_pair"))
    images = digits.test.inputs(np.arange(0, 1000, 10))
    return {
        "image": (regression, images, digits.test.labels[:1000:10], images.reshape(100, -1)),
        "text": (make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels), texts, labels, None),
        "pair": (
            make_pipeline(both, LogisticRegression()).fit(pairs, labels),
            list(zip(texts, texts[::-1], strict=True)),
            labels,
            pairs,
        ),
        "table": (make_pipeline(encoder, LogisticRegression()).fit(rows, labels), rows, labels, rows),
    }


def assert_same_as_in_python(url, settings, domain, cases):
    pipeline, x, y, _ = cases[domain]

    def predict(batch):
        if domain == "pair":
            batch = pandas.DataFrame(batch, columns=["text", "text_pair"])
        return pipeline.predict_proba(batch)

    options = {"attack": ATTACKS[domain], "samples": 20, "repeats": 1}
    served = harness.evaluate(url, x, y, model_settings=settings, **options)
    local = harness.evaluate(predict, x, y, **options).outcomes[: len(served.outcomes)]
    assert served.success_rate > 0
    for column in ("sample", "clean_prediction", "status", "prediction"):
        assert served.outcomes[column].tolist() == local[column].tolist()


def answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    time.sleep(0.3)
    return False


@pytest.mark.parametrize("domain", ["image", "text", "table"])
def test_mlflow_models_serve(cases, domain):
    pipeline, _, _, inputs = cases[domain]
    mlflow.sklearn.save_model(
        pipeline,
        "model",
        signature=False if inputs is None else mlflow.models.infer_signature(inputs),
        pyfunc_predict_fn="predict_proba",
        serialization_format="cloudpickle",
        pip_requirements=[],
    )
    port = free_port()
    command = ["-m", "mlflow", "models", "serve", "-m", "model", "--env-manager=local", "--host=127.0.0.1", "-p", port]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with started(sys.executable, *command, env=environment) as process:
        until(lambda: answers(f"http://127.0.0.1:{port}/ping"), process)
        assert_same_as_in_python(f"http://127.0.0.1:{port}", {}, domain, cases)


@pytest.fixture(scope="module")
def mlserver(cases, tmp_path_factory):
    if not MLSERVER.exists():
        pytest.skip("MLServer is not installed; make integration does that")
    folder, port = tmp_path_factory.mktemp("mlserver"), free_port()
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_endpoint": None}
    (folder / "settings.json").write_text(json.dumps({"host": "127.0.0.1", "parallel_workers": 0, **ports}))
    for domain, (pipeline, *_) in cases.items():
        (folder / domain).mkdir()
        joblib.dump(pipeline, folder / domain / "model.joblib")
        settings = {"name": domain, "implementation": "mlserver_sklearn.SKLearnModel"}
        if domain == "image":
            settings["inputs"] = [{"name": "pixels", "datatype": "FP32", "shape": [-1, 784]}]
        (folder / domain / "model-settings.json").write_text(json.dumps(settings | {"parameters": {"uri": "."}}))
    with started(MLSERVER, "start", folder, log=folder / "server.log", cwd=folder) as process:
        for domain in cases:
            until(lambda domain=domain: answers(f"http://127.0.0.1:{port}/v2/models/{domain}/ready"), process)
        yield f"http://127.0.0.1:{port}"


@pytest.mark.parametrize("domain", ATTACKS)
def test_mlserver(mlserver, cases, domain):
    settings = {"protocol": "kserve", "output": "predict_proba"}
    assert_same_as_in_python(f"{mlserver}/v2/models/{domain}", settings, domain, cases)
