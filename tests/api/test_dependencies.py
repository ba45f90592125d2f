"""Without a store, the Python API needs few packages, and it works inside a Hydra program."""

import json
from pathlib import Path

import pytest

from tests.support import run_process

pytestmark = pytest.mark.integration

MODEL = """
import torch
import harness

torch.manual_seed(0)
x = torch.rand(60, 1, 2, 8)
models = {name: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 2)) for name in "ab"}
for model in models.values():
    model[1].weight.data[:] = torch.tensor([[-1.0], [1.0]])
    model[1].bias.data += torch.tensor([8.0, -8.0])
y = models["a"](x).argmax(1)
"""
# Every other installed package is made to fail on import, as if it were missing.
ONLY_THE_CORE = """
import importlib.metadata, json, sys
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

allowed = set()
waiting = ["torch", "numpy", "scipy", "pandas", "pydantic", "harness"]
waiting += ["charset-normalizer", "filelock", "platformdirs", "pyyaml", "tabulate", "tqdm"]
while waiting:
    name = canonicalize_name(waiting.pop())
    if name not in allowed and name != "harness":
        requirements = map(Requirement, importlib.metadata.requires(name) or [])
        waiting += [need.name for need in requirements if not need.marker or need.marker.evaluate({"extra": ""})]
    allowed.add(name)
for module, owners in importlib.metadata.packages_distributions().items():
    if not allowed & set(map(canonicalize_name, owners)) and module not in sys.modules:
        sys.modules[module] = None
assert all(sys.modules[name] is None for name in ("hydra", "omegaconf", "mlflow", "tensorflow", "PIL", "foolbox"))
"""
CALLS = """
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=16)
result = harness.evaluate(models["a"], loader, attack="pgd", eps=0.05, repeats=1)
compared = harness.sweep(models, x, y, attacks=["fgsm@0.05", "boundary:steps=5@0.3"], repeats=1)
gate = harness.gate(models["a"], models["b"], x, y, attacks="fgsm@0.05", max_drop=0.5)
print(json.dumps([result.success_rate, len(result.examples()), repr(compared), gate.verdict]))
"""
UNDER_HYDRA = """
import hydra

@hydra.main(version_base="1.3")
def main(config):
    print(harness.evaluate(models["a"], x, y, attack="fgsm", eps=config.eps).attack)

main()
"""


def test_it_runs_without_hydra_mlflow_tensorflow_and_other_large_packages():
    ran = run_process("-c", ONLY_THE_CORE + MODEL + CALLS).ok()
    success_rate, examples, table, verdict = json.loads(ran.out)
    assert examples == round(60 * success_rate) > 0 and "Up to 0.05 per pixel" in table and verdict == "pass"
    # No logging was set up, so the status lines go to stderr.
    assert "accuracy" in ran.err and not list(Path().iterdir())


def test_it_runs_inside_a_hydra_program_and_logs_there():
    Path("program.py").write_text(MODEL + UNDER_HYDRA)
    ran = run_process("program.py", "+eps=0.05", "hydra.run.dir=out").ok()
    assert "fgsm@0.05" in ran.out
    assert "[harness." in Path("out/program.log").read_text()
