"""Control characters and bidirectional overrides in users' text are shown by their codes, in every format."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.core.visible import visible, visible_line
from harness.report.blocks import Report, Table
from harness.report.formats.latex import latex_escaped
from harness.report.formats.markdown import as_markdown
from harness.report.formats.text import as_text
from tests.support import run, runs_of

UNSEEN = "\x1b\x07\x9b\r\u202e\u2066"


@given(st.text(st.characters()))
def test_the_codes_are_printable_and_give_the_text_back(text):
    shown = visible_line(text)
    assert len(f"{shown}.".splitlines()) == 1
    assert not set(shown) & set(UNSEEN) and visible_line(shown) == shown and shown.encode().decode() == shown
    assert re.sub(r"⟨U\+(\w+)⟩", lambda code: chr(int(code[1], 16)), shown) == text


@pytest.mark.parametrize("text", ["Müller", "می\u200cشود", "שלום", "中文", "👩\u200d🔬"])
def test_ordinary_text_of_any_script_stays(text):
    assert visible(text) == text


@pytest.mark.parametrize("layout", [as_text, as_markdown])
def test_a_cell_stays_in_its_row(layout):
    assert len(layout(Report("", "", [Table("", ["class", "n"], [["a\nb\rc\u2028d", "1"]])])).splitlines()) == 3


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_the_codes():
    caption = latex_escaped(f"a{UNSEEN}\n\nb")
    body = rf"\begin{{table}}\caption{{{caption}}}\end{{table}}"
    Path("a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", encoding="utf-8")
    assert subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], capture_output=True, input=b"").returncode == 0


def test_no_command_report_or_result_has_them_raw():
    classes = [f"bad{UNSEEN}ly", "good"]
    weak, firm = "weak\x9b\u202e", "firm"
    models = {weak: lambda texts: [int("great" in text) for text in texts]}
    models[firm] = lambda texts: [int("gr" in text or "at" in text) for text in texts]
    settings = {"data_settings": {"encoder": "none", "classes": classes}, "store": "mlruns", "repeats": 1}
    texts = ["a dull film", "a great film"] * 3
    shown = [
        repr(harness.evaluate(model, texts, [0, 1] * 3, attack="characters@1", name=name, **settings))
        for name, model in models.items()
    ]
    commands = [
        ["diff", f"baseline={weak}", f"candidate={firm}"],
        ["aggregate", "out=[report.md,report.html,report.tex,report.svg]"],
        ["table", "out=[table.md,table.tex]"],
        ["card", f"name={weak}", "out=[card.md,card.html]"],
        ["list"],
    ]
    shown += [ran.out + ran.err for ran in (run(*words).ok() for words in commands)]
    shown.append(run("card", f"name=other{UNSEEN}").refused().err)
    shown += map(repr, [harness.compare(), harness.card(weak)])
    files = [*Path().glob("*.*"), *Path("mlruns").rglob("*.txt")]
    shown += [file.read_bytes().decode() for file in files]
    shown.append(runs_of("mlruns", "comparison")[0].data.tags["mlflow.note.content"])
    assert [text for text in shown if set(text) & set(UNSEEN)] == []
    assert all("U+202E" in file.read_text(encoding="utf-8") for file in files)
