"""Follows each page of the guide in an empty folder, and checks what its prose claims.

`make guide` also puts the output and the pictures of that run into the pages.
"""

import base64
import io
import json
import math
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas
import pytest
import requests
import yaml
from PIL import Image

import harness
from tests.cli.browsing import wait
from tests.models.served.chat_server import ChatServer, in_spellings
from tests.processes import serving_ui
from tests.support import ROOT, Ran, aggregate, by_name, composed, run

BIN = Path(sys.executable).parent
GUIDE, FIGURES = ROOT / "docs" / "guide", ROOT / "docs" / "figures"
# A block whose first line names a file is that file.
FILE = re.compile(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", re.DOTALL)
# One command, and its output if the page shows it.
STEP = re.compile(r"```sh\n(?P<command>[^`]*)```(?:\n\n```(?:text|latex)\n(?P<output>.*?)```)?", re.DOTALL)
CUT = "...\n"
UI = "harness ui"
KINDS = "[data-label=lookalike]"
# Each picture's page, and the elements at its top and at its bottom.
PICTURES = {
    "audit.png": ("audit.html", "h1", ".panels > div"),
    "digits.png": ("methods.html", ".examples", ".examples"),
    "gate.png": ("gate.html", "h1", ".scroll"),
    "disguises.png": ("first.card.html", ".examples", ".examples"),
    "kinds.png": ("filters.html", f"h2:has(+ .scroll {KINDS})", f".scroll:has({KINDS}) + .caption"),
    "card.png": ("trees.html", "h1", ".answer"),
    "applications.png": ("trees.html", ".examples", ".examples"),
    "ranking.png": ("report.html", "figure:has(.dot)", "figure:has(.dot)"),
    "mlflow.png": (UI, "body", ".ag-row[row-index='11']"),
}
MEASURE = """
document.querySelectorAll("details").forEach(details => details.open = true);
const [top, bottom] = [...arguments].map(selector => document.querySelector(selector)?.getBoundingClientRect());
return top && bottom && [Math.max(0, top.top - 8), bottom.bottom + 8];
"""


@pytest.fixture
def follow(request):
    """Given a page's name: write its files, run its commands in order, and return what each did."""

    def followed(name, addresses=None):
        path = GUIDE / name
        page = path.read_text(encoding="utf-8")
        for file, content in FILE.findall(page):
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(content, encoding="utf-8")
        with ExitStack() as servers:
            steps = [typed(step["command"], addresses or {}, servers) for step in STEP.finditer(page)]
            if request.config.getoption("rewrite_guide"):
                outputs = iter(steps)
                path.write_text(STEP.sub(lambda step: with_output(step, next(outputs).out), page), encoding="utf-8")
                for picture in sorted(PICTURES.keys() & re.findall(r"\(\.\./figures/(.*?)\)", page)):
                    source, *edges = PICTURES[picture]
                    address = steps[-1].out if source == UI else Path(source).absolute().as_uri()
                    photograph(request.getfixturevalue("browser"), address, edges, FIGURES / picture)
        return steps

    return followed


def typed(command, addresses, servers):
    """The harness runs in this process, since importing its frameworks takes longer than most of these commands."""
    program, *words = shlex.split(command.replace("\\\n", ""))
    for written, real in addresses.items():
        words = [word.replace(written, real) for word in words]
    if command.strip() == UI:
        address = servers.enter_context(serving_ui("ui.log"))
        requests.get(address, timeout=60).raise_for_status()
        return Ran(0, address, "")
    if program == "harness":
        ran = run(*words)
        # The pages show gates that do not pass.
        return ran if words[0] == "gate" else ran.ok()
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, capture_output=True, text=True, env=environment)
    return Ran(done.returncode, done.stdout, done.stderr).ok()


def with_output(step, output):
    """A block that begins with `...` leaves out a sweep's jobs."""
    if step["output"] is None:
        return step[0]
    if step["output"].startswith(CUT):
        output = CUT + after_the_jobs(output).lstrip("\n")
    return f"{step.string[step.start() : step.start('output')]}{output.strip(chr(10))}\n```"


def photograph(browser, address, edges, file):
    width = 1000 if address.startswith("file:") else 1280
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
    browser.get(address)
    top, bottom = wait(browser, lambda: browser.execute_script(MEASURE, *edges))
    clip = {"x": 0, "y": top, "width": width, "height": bottom - top, "scale": 1}
    shot = browser.execute_cdp_cmd("Page.captureScreenshot", {"captureBeyondViewport": True, "clip": clip})
    # A palette makes the file a third as large.
    image = Image.open(io.BytesIO(base64.b64decode(shot["data"]))).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(file, optimize=True)


def after_the_jobs(output):
    return re.split(r"^Jobs: .*\n", output, flags=re.MULTILINE)[1]


def said(ran):
    return " ".join(ran.out.split())


def row(ran, start):
    """Return the figures of the table's row that begins so, without their intervals and spreads."""
    (cells,) = re.findall(rf"(?m)^{start}\S*  (.*)", ran.out)
    return [float(figure) for figure in re.findall(r"-?\d+\.\d+", re.sub(r"\[.*?\]|± \S+", "", cells))]


def recalls(ran):
    """Return the recall before and under attack, from a lone job's line."""
    return map(float, re.search(r"recall of \w+ ([\d.]+)%, under attack (?:at most )?([\d.]+)%", ran.out).groups())


def test_the_readme_shows_the_command_that_made_its_picture():
    readme, paper = (path.read_text(encoding="utf-8") for path in (ROOT / "README.md", GUIDE / "paper.md"))
    (command,) = re.findall(r"(?m)^harness audit .*\n", readme)
    assert command in [step["command"] for step in STEP.finditer(paper)]
    assert "(docs/figures/audit.png)" in readme and "(../figures/audit.png)" in paper


def test_every_picture_is_small_and_on_a_page():
    pages = "".join(path.read_text(encoding="utf-8") for path in GUIDE.parent.rglob("*.md"))
    sizes = {path.name: path.stat().st_size for path in FIGURES.iterdir()}
    assert PICTURES.keys() <= sizes.keys() == set(re.findall(r"figures/(\S+)\)", pages))
    assert max(sizes.values()) < 100_000


@pytest.mark.integration
def test_the_paper(follow):
    _, audit, sweep, methods, table, latex = follow("paper.md")
    report = Path("audit.html").read_text(encoding="utf-8")
    assert re.search(r"trade-off: hardened\S+ beats plain\S+ with .* \(Linf\), but loses with colours", report)
    assert audit.out.startswith("No clear winner: there is a trade-off between")
    assert max(row(audit, "A turn of .* pixels")) < 20 and "Up to 8/255 per pixel (Linf)" in audit.out

    ranked = re.findall(r"(?m)^([a-z]+)_seed\d-\w+  ", sweep.out)
    assert ranked == ["hardened"] * 3 + ["plain"] * 3 and "Possible ranks" in sweep.out
    assert methods.out.startswith("hardened is the most robust")
    assert "beyond noise and the spread of seeds" in said(methods)
    assert "data:image/png" in Path("methods.html").read_text(encoding="utf-8")
    for method in ("plain", "hardened"):
        _, fgsm, strongest, worst_case = row(table, method)
        assert worst_case <= strongest < fgsm - 3
        assert re.search(rf"(?m)^{method} & .*{worst_case}", latex.out)


@pytest.mark.integration
def test_the_gate(follow):
    _, tuned, too_few, longer = follow("gate.md")
    assert [ran.code for ran in (tuned, too_few, longer)] == [1, 2, 0]
    assert re.findall(r"(?m)  (pass|fail)$", tuned.out) == ["pass", "fail"] and "FAIL" in tuned.out
    assert "INCONCLUSIVE" in too_few.out and "2,500 samples are in use. Add settle=true" in said(too_few)
    assert "max_drop=" not in too_few.out and len(re.findall(r"(?m)  pass$", longer.out)) == 2
    assert "PASS" in longer.out and "allows for a look at each of" in said(longer)

    *_, gate, _ = yaml.safe_load(Path(".github/workflows/robustness.yaml").read_text())["jobs"]["gate"]["steps"]
    run(*shlex.split(gate["run"])[1:]).ok()
    assert "PASS" in Path("gate.md").read_text(encoding="utf-8")


@pytest.mark.integration
def test_the_text_filter(follow, real_data):
    # As its publisher writes it: no header, and the label first.
    messages = (real_data / "text" / "sms_spam.tsv").read_text(encoding="utf-8").partition("\n")[2]
    Path("SMSSpamCollection").write_text(re.sub(r"(.*)\t(.*)", r"\2\t\1", messages), encoding="utf-8")
    with ChatServer() as server:
        # It stands in for a language model, and takes a message with many digits for spam.
        server.predict = lambda message: in_spellings(1 / (1 + math.exp(4 - sum(map(str.isdigit, message)) / 2)))
        _, first, _, both, _, defended, _, prompt = follow("text-filter.md", {"http://127.0.0.1:8080/v1": server.url})
    clean, attacked = recalls(first)
    assert attacked < clean - 20 and "at most" in first.out and "this attack is weak" in first.out

    assert re.search(r"letters-\w+ is the most robust .* beyond noise", said(both))
    words, letters = row(both, "words-"), row(both, "letters-")
    assert abs(words[0] - letters[0]) <= 3 and words[1] > attacked + 10

    assert defended.out.startswith("No clear winner")
    kinds = harness.compare("words-*").kinds
    rates = kinds.set_index([kinds["model"].str.endswith("normalise"), "kind"])["success_rate"]
    assert rates[True, "lookalike"] < 0.05 < rates[False, "lookalike"]
    assert rates[True, "leet"] == pytest.approx(rates[False, "leet"], abs=0.03)
    assert "Which disguises work" in Path("filters.html").read_text(encoding="utf-8")

    assert "2 models on" in prompt.out and said(prompt).count("(for 2%)") == 2


@pytest.mark.integration
def test_the_credit_model(follow, real_data):
    loans = pandas.read_csv(real_data / "tables" / "german_credit.csv")
    loans.to_csv("german.data", sep=" ", header=False, index=False)
    _, free, both, card, export = follow("credit.md")
    _, unlimited = recalls(free)
    assert unlimited < 15 and "There is no schema" in free.out and Path("test.schema.yaml").exists()

    trees, linear = row(both, "trees-"), row(both, "linear-")
    assert unlimited < trees[1] < trees[0] / 2 and linear[1] < linear[0] / 2 and linear[2] > trees[2]
    assert all(words in said(both) for words in ("One changed field, proved", "within noise", "Proofs put linear-"))
    assert "That is proved" in said(card)

    examples = [json.loads(line) for line in Path("examples.jsonl").read_text(encoding="utf-8").splitlines()]
    assert f"{len(examples)} verified examples" in export.out
    changed = [
        [field for field, value in example["clean"].items() if example["adversarial"][field] != value]
        for example in examples
    ]
    assert {field for (field,) in changed} == {"purpose", "amount", "months"}


@pytest.mark.integration
def test_the_study_and_make_study(follow):
    """One test, since the page does half of the jobs of `make study`."""
    _, sweep, ranking, frameworks, _ = follow("study.md")
    assert "18 done" in sweep.out and ranking.out.startswith("No clear winner") and "at most" in ranking.out
    lows, highs = zip(*by_name(aggregate("attacks=[fgsm,single_pixel,boundary]"), "R_interval").values(), strict=True)
    assert max(lows) < min(highs)
    assert frameworks.out.startswith("No clear winner")
    assert row(frameworks, "torch")[1] < 5 and row(frameworks, "tensorflow")[1] < 5

    # These take hours.
    _, *full_study = re.split(r"(?m)^\$ harness ", (GUIDE / "study.md").read_text(encoding="utf-8"))
    assert full_study
    for text in full_study:
        command, *words = shlex.split(text.partition("\n")[0])
        assert composed(command, words)

    assert_that_make_study_ends_on_an_answer_that_other_runs_do_not_change()


def make_study():
    """With the tests' own environment in place of .venv. Returns the whole output and its last screen."""
    command = ["make", "--silent", "-f", ROOT / "Makefile", "-o", ".venv/.core", f"BIN={BIN}", "study"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment)
    assert done.returncode == 0, done.stdout
    return done.stdout, after_the_jobs(done.stdout)


def assert_that_make_study_ends_on_an_answer_that_other_runs_do_not_change():
    first, screen = make_study()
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

    diff, ui = map(shlex.split, screen.partition("\nNext, see")[2].replace("\\\n", "").splitlines()[1:])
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
    assert "24 done, 24 reused" in first and "0 done, 48 reused" in output
    assert again.partition("The full report")[0] == answer
    run(*diff[1:]).ok()
    assert "data:image/png" in Path("diff.html").read_text(encoding="utf-8")
