import re
import shlex
from pathlib import Path

import pytest

from harness.commands.arguments import parse_arguments
from harness.commands.composing import CONF, compose_sweep
from tests.support import ROOT, aggregate, by_name

PAGES = "\n".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES, re.DOTALL)


@pytest.mark.parametrize(
    "line", [line for block in blocks("sh") for line in block.splitlines() if line.startswith("harness ")]
)
def test_every_command_composes(line):
    _, command, *words = shlex.split(line, comments=True)
    assert compose_sweep(command, parse_arguments(words))


def test_the_python_and_csv_examples_run(store):
    for block in blocks("python"):
        exec(block, {})
    assert Path("report.html").exists()
    Path("rates.csv").write_text(blocks("csv")[0], encoding="utf-8")
    assert by_name(aggregate("table=rates.csv"), "R") == {"PyTorch": 0, "TensorFlow": 2}


def test_every_option_is_documented():
    assert [path.stem for path in CONF.glob("*/*.yaml") if f"`{path.stem}`" not in PAGES and path.stem != "none"] == []
