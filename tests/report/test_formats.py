import csv
import json
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from tests.planted import first, plant_attack, plant_model
from tests.support import by_name, run

NAMES = [
    "<script>alert(1)</script>",
    "=1+1",
    "a|b *c* _d_ [e](f) `g` &amp;",
    "50% $x^2$ #1 \\input{y} ~",
    "' OR tags.a != '",
    "[Müller]",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def reports(blank):
    for seed, name in enumerate(NAMES):
        model = plant_model(blank, name, seed=seed, tags={"team": NAMES[seed % 2]})
        plant_attack(blank, model, first(100 + 100 * seed))
    run("aggregate", "by=team", "out=[r.json,r.csv,r.md,r.tex,r.html,r.svg,r.png,r.pdf]").ok()


def test_names_stay_text_in_every_format(reports):
    result = json.loads(Path("r.json").read_text(encoding="utf-8"))
    assert list(by_name(result, "R")) == NAMES

    page = Page(Path("r.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags and all(page.texts.count(name) >= 4 for name in NAMES)
    assert all(address.startswith(("#", "data:")) for address in page.addresses)

    rendered = Page(MarkdownIt("js-default", {"html": True}).render(Path("r.md").read_text(encoding="utf-8")))
    assert not rendered.tags & {"script", "a", "em", "code"} and set(NAMES) <= set(rendered.texts)

    with Path("r.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["model"] for row in rows] == [name.replace("=1", "'=1") for name in NAMES]
    assert [float(row["R"]) for row in rows] == list(by_name(result, "R").values())

    assert r"50\% \$x\textasciicircum{}2\$ \#1 \textbackslash{}input\{y\} \textasciitilde{}" in Path("r.tex").read_text(
        "utf-8"
    )
    for name in NAMES:
        assert name in run("aggregate", f'models="{name}"', "save=false").ok().out


def test_the_main_figure_is_a_file_of_its_own(reports):
    def texts(file):
        return {each.text for each in ElementTree.parse(file).iter("{http://www.w3.org/2000/svg}text")}

    assert {*NAMES[:2], "difference in points (95%)"} <= texts("r.svg")
    assert np.asarray(Image.open("r.png")).std() > 10 and Path("r.pdf").read_bytes().startswith(b"%PDF")
    run("aggregate", "out=[ranking.svg,again.svg]").ok()
    assert set(NAMES) <= texts("ranking.svg") and Path("ranking.svg").read_bytes() == Path("again.svg").read_bytes()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
def test_the_latex_compiles(reports):
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{r}\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-2000:]
