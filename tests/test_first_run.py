import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models.served.chat_server import ChatServer, in_spellings
from tests.support import ROOT, aggregate, run

BIN = Path(sys.executable).parent


def make_study():
    """With the tests' own environment in place of .venv. Returns the whole output and its last screen."""
    command = ["make", "--silent", "-f", ROOT / "Makefile", "-o", ".venv/.core", f"BIN={BIN}", "study"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment)
    assert done.returncode == 0, done.stdout
    return done.stdout, re.split(r"^Jobs: .*\n", done.stdout, flags=re.MULTILINE)[1]


@pytest.mark.integration
def test_make_study_ends_on_an_answer_that_other_runs_do_not_change(store):
    _, screen = make_study()
    answer = screen.partition("The full report")[0]
    lines = answer.strip().splitlines()
    assert len(lines) <= 21 and max(map(len, lines)) <= 120
    assert lines[0] == "Adversarial training wins: recipe pgd_fast is more robust than standard"
    words = " ".join(answer.split())
    assert "12 models on mnist_5k" in words and "clean accuracy (" in words and "worst" not in words
    assert "cannot tell which framework is more robust" in words
    assert lines[0] in Path("report.html").read_text(encoding="utf-8")
    attacks = aggregate("reproduce=last")["attacks"]
    labels = ["strongest@0.2", "fgsm@0.2", "single_pixel:positions=50", "boundary:steps=150@4"]
    assert [attack["label"] for attack in attacks] == labels

    diff, ui = map(shlex.split, screen.partition("\nNext,")[2].replace("\\\n", "").splitlines()[1:])
    assert diff[0] == ui[0] == str(BIN / "harness")
    # tests/cli/commands/test_ui.py starts the server.
    assert ui[1:] == ["ui"]

    others = (
        "attack=fgsm@0.2,fgsm@0.1,single_pixel",
        "attack.positions=20",
        "protocol.samples=220",
        "protocol.repeats=2",
    )
    run("evaluate", "-m", "seed=0,3", *others).ok()
    output, again = make_study()
    assert "0 done, 48 reused" in output
    assert again.partition("The full report")[0] == answer
    run(*diff[1:]).ok()
    assert "data:image/png" in Path("diff.html").read_text(encoding="utf-8")


def followed(page):
    """Write a page's files, run its commands, and return what each printed."""
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(code, encoding="utf-8")
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    outputs = []
    for command in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        done = subprocess.run(command, shell=True, capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stderr
        outputs.append(" ".join(done.stdout.split()))
    return outputs


@pytest.mark.integration
def test_the_guide_to_filters_compares_all_six_at_one_rate(real_data):
    shutil.copy(real_data / "text" / "sms_spam.tsv", ".")
    page = (ROOT / "docs" / "filters.md").read_text(encoding="utf-8").replace("samples=100", "samples=10")
    with ChatServer() as server:
        # It stands in for a language model, and takes a message with many digits for spam.
        server.predict = lambda message: in_spellings(1 / (1 + math.exp(4 - sum(map(str.isdigit, message)) / 2)))
        *_, answer = followed(page.replace("http://127.0.0.1:8080/v1", server.url))
    assert "6 models on" in answer and answer.count("(for 2%)") == 6
    assert "Which disguises work" in Path("filters.html").read_text(encoding="utf-8")


@pytest.mark.integration
def test_the_tutorial_runs_as_written_and_gives_the_answers_that_it_describes():
    _, _, verdict, settled, table = followed((ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"))
    assert "strong is the most robust" in verdict and "3 of 3 pairs" in verdict
    assert "3 models" in settled and "allows for a look at each of 150" in Path("report.html").read_text("utf-8")
    assert all(method in table for method in ("plain", "mild", "strong"))
    assert all(Path(name).stat().st_size for name in ("report.html", "table.tex", "table.csv"))
