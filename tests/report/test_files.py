"""Each format of a report, read back by a parser of that format."""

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

from harness.store.memory import MemoryStore
from tests.analysis.helpers import compared
from tests.planted import first, plant_attack, plant_model
from tests.support import by_name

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
def planted():
    store = MemoryStore()
    for seed, name in enumerate(NAMES):
        model = plant_model(store, name, seed=seed, tags={"team": NAMES[seed % 2]})
        plant_attack(store, model, first(100 + 100 * seed))
    return store


def write(store, *paths, **query):
    comparison = compared(store, **query)
    for path in paths:
        comparison.write(path)


def test_names_stay_text_in_every_format(planted):
    write(planted, "r.json", "r.csv", "r.md", "r.tex", "r.html", by="team")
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


def test_the_main_figure_is_a_file_of_its_own(planted):
    def texts(file):
        return [element.text for element in ElementTree.parse(file).iter("{http://www.w3.org/2000/svg}text")]

    def names_in(file):
        """A long name is wrapped over several lines."""
        return {name for name in NAMES if name.replace(" ", "") in "".join(texts(file)).replace(" ", "")}

    write(planted, "r.svg", "r.png", "r.pdf", by="team")
    assert "difference in points" in texts("r.svg") and names_in("r.svg") >= set(NAMES[:2])
    assert np.asarray(Image.open("r.png")).std() > 10 and Path("r.pdf").read_bytes().startswith(b"%PDF")
    write(planted, "ranking.svg", "again.svg")
    assert names_in("ranking.svg") == set(NAMES) and Path("ranking.svg").read_bytes() == Path("again.svg").read_bytes()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
def test_the_latex_compiles(planted):
    write(planted, "r.tex", by="team")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{r}\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-2000:]
