"""Running commands and attacks, and reading a store back through MLflow's own client."""

import contextlib
import hashlib
import io
import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.cli.hydra.arguments import parse_arguments
from harness.cli.hydra.sweep import Sweep
from harness.cli.main import main
from harness.cli.specs import specs_of
from harness.core.outcomes import Status
from harness.core.specs import Protocol
from harness.domains.image.domain import IMAGES
from harness.protocol.batch import AttackBatch
from harness.protocol.goal import Misclassify
from harness.protocol.run import run_protocol
from harness.protocol.verify import verify
from harness.runner.plan import plan
from harness.runner.session import Session
from harness.store.mlflow.connection import MlflowClient

ROOT = Path(__file__).parent.parent
TINY_MODEL = ("model=lenet1", "train.epochs=2")
SMALL = (*TINY_MODEL, "protocol.samples=40", "protocol.repeats=2")
TORCH_0, TORCH_1, TENSORFLOW_0, TENSORFLOW_1 = (
    f"{framework}-lenet1-mnist_5k-s{seed}-epochs2" for framework in ("torch", "tensorflow") for seed in (0, 1)
)


def matrix(cases, quick):
    """Return the cases for `parametrize`. `make test` runs those in `quick`, and `make integration` the others."""
    cases = list(cases)
    assert all(case in cases for case in quick), quick
    values = ((case, case if isinstance(case, tuple) else (case,)) for case in cases)
    return [pytest.param(*each, marks=() if case in quick else pytest.mark.integration) for case, each in values]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    def ok(self):
        assert self.code == 0, self.out + self.err
        return self

    def refused(self, *phrases):
        assert self.code == 2, self.out + self.err
        # Only lines about a model that was checked on the way may come first.
        assert re.match(r"(\S+-[0-9a-f]{8}: .*\n)*Error: ", self.err) and "Traceback" not in self.err, self.err
        assert len(self.err.splitlines()) <= 12, self.err
        for phrase in phrases:
            assert phrase in self.err
        return self

    def follow_advice(self):
        """Run each command that the output suggests."""
        commands = re.findall(r"^ +harness (.*)$", self.out + self.err, re.MULTILINE)
        assert commands, self.out + self.err
        return [run(*shlex.split(command)).ok() for command in commands]


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return Ran(code, out.getvalue(), err.getvalue())


def composed(command, words):
    """The jobs of a command line, as Hydra composes them."""
    return Sweep(command, parse_arguments(shlex.split(words) if isinstance(words, str) else words)).jobs


def planned(command, words):
    """The checked jobs of a command line. Nothing is written."""
    words = shlex.split(words) if isinstance(words, str) else words
    return plan(specs_of(composed(command, [*words, "dry_run=true"]), Session())).jobs


def run_process(*arguments, python=sys.executable, **options):
    done = subprocess.run([python, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options)
    return Ran(done.returncode, done.stdout, done.stderr)


def aggregate(*arguments):
    run("aggregate", *arguments, "out=result.json").ok()
    return json.loads(Path("result.json").read_text(encoding="utf-8"))


def by_name(document, key):
    return {model["name"]: model[key] for model in document["models"]}


def client_of(store):
    return MlflowClient(f"sqlite:///{Path(store).absolute()}/mlflow.db")


def runs_of(store, kind="evaluation"):
    client = client_of(store)
    experiment = client.get_experiment_by_name("harness").experiment_id
    found = client.search_runs([experiment], f"tags.`harness.kind` = '{kind}'")
    return sorted(found, key=lambda stored: stored.info.end_time or 0)


def fingerprint(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def attacked(model, attack, split, budgets, *, samples=20, repeats=1, seed=0, **options):
    protocol = Protocol(samples=samples, repeats=repeats, seed=seed)
    return run_protocol(IMAGES, lambda: model, attack, split, protocol, budgets, **options).outcomes


def broken(outcomes, budget, repeats=1):
    return (outcomes.status(budget, repeats) == Status.BROKEN)[:, outcomes.correct]


def tensors(split, sample_ids):
    return torch.from_numpy(split.inputs(sample_ids)), torch.from_numpy(split.labels[sample_ids])


def mistaken(model, inputs, labels):
    """Per row, without the harness's goals."""
    logits = model.logits(inputs)
    return (logits.argmax(1) != labels) & logits.isfinite().all(1)


def targets_of(inputs, labels, pool, *, label="test", repeat=0, sample_ids=None, norm="linf"):
    return AttackBatch(
        inputs=inputs,
        labels=labels,
        goal=Misclassify(labels),
        sample_ids=np.arange(len(labels)) if sample_ids is None else np.array(sample_ids),
        repeats=np.full(len(labels), repeat),
        protocol_seed=0,
        attack_label=label,
        domain=IMAGES,
        threat=IMAGES.threat(norm),
        pool=pool,
        report=lambda share: None,
        verify=verify,
    )


def proposal_of(attack, model, batch, budget):
    """At one budget, under the threat that the attack declares."""
    (proposal,) = attack.propose(model, replace(batch, threat=IMAGES.threat(attack.traits.norm)), [budget])
    return proposal


def assert_same_trials(first, second):
    assert first.trials.keys() == second.trials.keys()
    for budget, trials in first.trials.items():
        for field in ("status", "distance", "prediction", "queries"):
            np.testing.assert_array_equal(trials[field], second.trials[budget][field])
