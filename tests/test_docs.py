import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from harness.training.frameworks.torch import build
from tests.support import ROOT, SMALL, aggregate, by_name, composed, run, run_process

# tests/test_guide.py follows the guide. The page on extending edits the source, so it has a test of its own.
FILES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/reference/*.md"))]
PAGES = "\n".join(path.read_text(encoding="utf-8") for path in FILES if path.name != "extending.md")
LINKING = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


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
    assert (
        "random_signs:norm=linf:access=labels:tries=20@0.3: clean accuracy"
        in run(*shlex.split(line)[1:], *SMALL).ok().out
    )


def test_the_gate_of_the_ci_job_passes_on_an_empty_runner(lenet, digits):
    np.savez("test.npz", x=digits.test.pixels[::4], y=digits.test.labels[::4])
    for file, batch in (("released.pt2", 2), ("longer.pt2", 4)):
        torch.export.save(torch.export.export(build(*lenet), (torch.rand(batch, 1, 28, 28),)), file)
    (workflow,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/guide/gate.md").read_text(encoding="utf-8"), re.DOTALL)
    *_, gate, _ = yaml.safe_load(workflow)["jobs"]["gate"]["steps"]
    run(*shlex.split(gate["run"])[1:]).ok()
    assert "PASS" in Path("gate.md").read_text(encoding="utf-8")


# The page's threat, in all that reads a stored run. Its examples are verified again from their stored parameters.
BRIGHTNESS_IN_A_STORE = """
from harness.store.memory import MemoryStore

store = MemoryStore()
np.savez("data.npz", x=x, y=y)
harness.evaluate("first.affine", "data.npz", attack="brighten@0.1", name="first", store=store)
harness.compare(store=store).write("report.html")
harness.card("first", store=store).write("card.md")
harness.export("first", out="examples.npz", store=store)
"""


def test_the_examples_of_extending_run_in_a_copy_of_the_source():
    for folder in ("harness", "conf"):
        shutil.copytree(ROOT / folder, folder)
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    checks = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        named = re.match(r"# (\S+\.(?:py|yaml))(?:, above (\w+))?\n(.*)", block, re.DOTALL)
        if not named:
            checks.append(block)
            continue
        file, above, text = Path(named[1]), named[2], named[3]
        if language == "diff" or above:
            old, new = f"\n{above}:", f"\n{text}\n\n{above}:"
            if language == "diff":
                old, new = re.sub(r"(?m)^(\+.*\n| )", "", text), re.sub(r"(?m)^[+ ]", "", text)
            source = file.read_text(encoding="utf-8")
            assert source.count(old) == 1, block
            text = source.replace(old, new)
        file.write_text(text, encoding="utf-8")
    assert sum("assert" in check for check in checks) == 4
    run_process(
        "-c", "\n".join([*checks, BRIGHTNESS_IN_A_STORE]), env=os.environ | {"PYTHONPATH": str(Path.cwd())}
    ).ok()
    assert "A shift of brightness up to 0.1" in Path("report.html").read_text(encoding="utf-8")
    assert "With a shift of brightness up to 0.1, it gets" in Path("card.md").read_text(encoding="utf-8")
    with np.load("examples.npz") as examples:
        shifts = np.abs(examples["adversarial"] - examples["clean"])
        assert len(shifts) == 20 and np.allclose(shifts, examples["distance"][:, None, None, None], atol=1e-6)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize("page", LINKING, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / (file or page.name)
        headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor and target.is_file() else []
        anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
        if not target.exists() or anchor not in {"", *anchors}:
            broken.append(f"{file}#{anchor}")
    assert broken == []
