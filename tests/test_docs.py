import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from harness.core.paths import CONF
from harness.training.frameworks.torch import build
from tests.support import ROOT, SMALL, aggregate, by_name, composed, run

# tests/test_first_run.py runs the tutorial, whose steps build on one another.
FILES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if path.name != "tutorial.md"]
PAGES = "\n".join(path.read_text(encoding="utf-8") for path in FILES)


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES, re.DOTALL)


@pytest.fixture
def files_of_the_docs():
    """A block whose first line names a file is that file."""
    for block in blocks("python") + blocks("yaml"):
        if named := re.match(r"# (\S+\.(py|yaml))\n", block):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(block, encoding="utf-8")


COMMANDS = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("harness ")]


@pytest.mark.parametrize("line", COMMANDS)
def test_every_command_composes(line, files_of_the_docs):
    _, command, *words = shlex.split(line, comments=True)
    assert composed(command, words)


def test_the_python_and_csv_examples_run(store, capsys):
    for block in blocks("python"):
        exec(block, {})
    assert Path("report.html").exists() and re.search(r"^0\.[5-9]\d* \(0\.", capsys.readouterr().out, re.MULTILINE)
    Path("rates.csv").write_text(blocks("csv")[0], encoding="utf-8")
    assert by_name(aggregate("table=rates.csv"), "R") == {"PyTorch": 0, "TensorFlow": 2}


def test_the_example_of_an_own_attack_runs(store, files_of_the_docs):
    (line,) = (each for each in COMMANDS if "random_signs" in each)
    assert "random_signs:norm=linf:access=labels:tries=20@0.3: success" in run(*shlex.split(line)[1:], *SMALL).ok().out


def test_the_gate_of_the_ci_job_passes_on_an_empty_runner(files_of_the_docs, lenet, digits):
    np.savez("test.npz", x=digits.test.pixels[::4], y=digits.test.labels[::4])
    for file, batch in (("released.pt2", 2), ("new.pt2", 4)):
        torch.export.save(torch.export.export(build(*lenet), (torch.rand(batch, 1, 28, 28),)), file)
    job = yaml.safe_load(Path(".github/workflows/robustness.yaml").read_text())["jobs"]["gate"]
    run(*shlex.split(job["steps"][-1]["run"])[1:]).ok()
    assert json.loads(Path("gate.json").read_text())["verdict"] == "pass"


@pytest.mark.parametrize("page", ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))])
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text(encoding="utf-8"))
    for file, anchor in links:
        target = (ROOT / page).parent / (file or Path(page).name)
        assert target.is_file(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_option_is_documented():
    assert [path.stem for path in CONF.glob("*/*.yaml") if f"`{path.stem}`" not in PAGES and path.stem != "none"] == []
