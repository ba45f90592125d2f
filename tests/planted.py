"""Models with chosen outcomes in a store, so that a comparison's right answer is known."""

import time

import numpy as np

from harness.core.behaviour import Behaviour
from harness.core.hashing import digest
from harness.core.model_spec import ModelSpec, Recipe
from harness.core.origin import Origin
from harness.core.outcomes import NO_PREDICTION, SAMPLE, TRIAL, Cause, Outcomes, Status
from harness.core.specs import Protocol
from harness.domains.settings import DataSettings
from harness.store.records.attacks import AttackRecord
from harness.store.records.evaluations import Evaluation, save_evaluation
from harness.store.records.models import ModelRecord, model_hash, save_model, weights_file

RECIPE = Recipe(epochs=1, batch_size=64, lr=0.001, weight_decay=0, shift=0, flip=False)
CLASSES = 4


def plant_model(
    store,
    name,
    *,
    framework="torch",
    seed=0,
    tags=None,
    dataset="mnist_5k",
    recipe=RECIPE,
    facts=None,
    own=False,
    twin_of=None,
):
    spec = ModelSpec(
        framework=framework, model="lenet1", dataset=dataset, seed=seed, recipe="standard", train=recipe, init="shared"
    )
    if own:
        origin = Origin(format="memory", files_hash=digest(name))
        spec = ModelSpec(framework=framework, model="python", dataset=dataset, origin=origin)
    weights = {"name": np.frombuffer((twin_of or name).encode(), np.uint8).astype(np.float32)}
    usual = {"test_accuracy": 0.9, "train_seconds": 1, "latency_ms": 1, "saturated_share": 0, "unbounded_survival": 0}
    record = ModelRecord(
        name=name,
        spec=spec,
        data=DataSettings(name=dataset),
        behaviour=Behaviour(shape=(1, 28, 28), outputs=CLASSES + 1),
        hash=model_hash(spec, weights),
        initial_hash=digest(name if own else seed),
        facts=usual | (facts or {}),
    )
    return save_model(
        store,
        record,
        files=weights_file(weights),
        tags=tags or {},
        params={"device": "cpu"},
        curves={},
        started=time.time(),
    )


def plant_attack(
    store, model, broken=None, *, distances=None, correct=True, failed=False, label="fgsm", eps=0.1, norm="linf", **run
):
    """`broken` is shaped (sample,) or (repeat, sample). `distances` instead plants a minimising attack."""
    minimises = distances is not None
    device = run.pop("device", "cpu")
    distances = np.atleast_2d(distances if minimises else np.where(broken, eps, np.inf))
    repeats, size = distances.shape
    samples = np.zeros(size, SAMPLE)
    samples["id"] = np.arange(size)[::-1]
    samples["label"] = np.arange(size) % CLASSES
    samples["prediction"] = np.where(correct, samples["label"], CLASSES)
    samples["confidence"] = run.pop("confidence", 0)
    unanswered = run.pop("unanswered", np.zeros(size, bool))
    samples["prediction"][unanswered] = NO_PREDICTION
    samples["confidence"][unanswered] = np.nan
    correct = correct & ~unanswered
    stored_budget = run.pop("stop", 0.0) if minimises else eps
    trials = np.zeros(distances.shape, TRIAL)
    trials["distance"] = np.where(failed, np.inf, distances)
    trials["queries"] = run.pop("queries", 1)
    trials["status"] = np.where(distances <= stored_budget, Status.BROKEN, Status.HELD)
    trials["status"] = np.where(correct, np.where(failed, Status.FAILED, trials["status"]), Status.CLEAN_ERROR)
    trials["cause"] = np.where(failed, run.pop("cause", Cause.NO_GRADIENT), Cause.NONE)
    attack = AttackRecord(
        label=label,
        kind=label.partition(".")[0],
        target="planted",
        version=run.pop("version", "1"),
        settings=run.pop("settings", {}),
        changed={},
        norm=norm,
        access=run.pop("access", "gradients"),
        targeted=run.pop("targeted", False),
        minimises=minimises,
        deterministic=False,
        role=run.pop("role", "attack"),
        recorded_method=run.pop("method", None),
    )
    described = {
        "model_name": model.name,
        "model_hash": model.hash,
        "dataset": model.spec.dataset,
        "data": model.data,
        "data_hash": f"planted {model.spec.dataset}",
        "test_size": size,
        "attack": attack,
        "protocol": Protocol(samples=size, repeats=repeats),
        "eps": eps,
        "eps_is_default": eps == 0.1,
        "curve": (),
        "stored_budgets": (stored_budget,),
        "positions": size,
    }
    return save_evaluation(
        store,
        Evaluation(**described | run),
        outcomes=Outcomes(samples, minimises, False, {stored_budget: trials}),
        examples=[],
        files={},
        tags={},
        params=model.spec.flat() | {"device": device},
        metrics={"success_rate": (trials["status"] == Status.BROKEN).mean(1)},
        started=time.time(),
    )


def first(count, size=1000):
    return np.arange(size) < count
