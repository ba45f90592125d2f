"""The same awkward files through every use of the reader: a list of images, texts, a table and rates.

Each file is written by hand to hold ROWS. A, B and C stand for the headings that each use expects.
"""

import gzip
import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from harness import HarnessError, compare
from harness.analysis.rates.success_rates import read_rates
from harness.domains.registry import DOMAINS
from harness.domains.settings import DataSettings

ROWS = [("café.png", 3, 44.5), ("d e.png", 5, 29), ("f.png", 7, 12.25)]
HEADER = "A,B,C\n"
BODY = "café.png,3,44.5\nd e.png,5,29\nf.png,7,12.25\n"
PLAIN = HEADER + BODY
GERMAN = PLAIN.replace(",", ";").replace("44.5", "44,5").replace("12.25", "12,25")
FILES = {
    "plain": PLAIN,
    "byte-order mark": "\ufeff" + PLAIN,
    "utf-16": PLAIN.replace(",", "\t"),
    "cp1252": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line break": PLAIN.rstrip(),
    "ctrl-z": PLAIN + "\x1a",
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": PLAIN.replace("44.5", '"44,5"').replace("12.25", '"12,25"'),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN),
    "all quoted, with tabs": re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN).replace(",", "\t"),
    "spaces after delimiters": PLAIN.replace(",", ", ").replace("44.5", '"44.5"'),
    "spaces after quotes": PLAIN.replace("A", '"A"  ').replace("d e.png", '"d e.png" ').replace("29", '"29" '),
    "spaces in headings": " A ,B\xa0,  C\n" + BODY,
    "line break in the first heading": '"A\n(full)",B,C\n' + BODY,
    "line break in the last heading": 'A,B,"C\r\n(mean, sd)"\n' + BODY,
    "line break in a cell": PLAIN.replace("29", '"29\n"'),
    "blank lines": "\n\n" + PLAIN.replace("\n", "\n\n"),
    "rows of empty cells": ",,\n" + PLAIN.replace("29\n", "29\n,,\n \u200b, ,\n") + ",,\n",
    "delimiter after each line": PLAIN.replace("\n", ",\n"),
    "delimiter after each row": HEADER + BODY.replace("\n", ",\n"),
    "notes under no heading": PLAIN.replace("\n", ",\n").replace("29,", "29,checked"),
    "sep line": "sep=;\r\n" + GERMAN,
    "sep line with a rare delimiter": "sep=^\n" + PLAIN.replace(",", "^"),
    "sep line that is out of date": "sep=;\n" + PLAIN,
    "rule under the header": HEADER + "---,---,---\n" + BODY,
    "files joined": PLAIN.replace("29\n", "29\n\ufeffA,B,C,\n"),
    "pandas index": ",A,B,C\n" + "".join(f"{row},{line}\n" for row, line in enumerate(BODY.splitlines())),
}
# The user must be told of each line that is left out.
WITH_REMARKS = {
    "title": ("Spring results\n\n" + PLAIN, 1),
    "padded title": ("Spring results,,\n,,\n" + PLAIN, 1),
    "title with a comma": ("Spring results, 2026\n\n" + PLAIN, 1),
    "title with a line break": ('"Spring results\nGuo et al., 2018",,\n' + PLAIN, 1),
    "title with stray quotes": ('"Spring results" of "ours\n' + PLAIN, 1),
    "comment": (PLAIN.replace("29\n", "29\n# Spring results\n"), 4),
    "padded comment": (PLAIN.replace("29\n", "29\n # Spring results,,\n"), 4),
}
REFUSED = {
    "empty": (" \n,,\n", "it is empty"),
    "long row": (PLAIN.replace("44.5", "44,5"), "line 2 has 4 cells and the header has 3"),
    "long row among delimiters at the end": (
        PLAIN.replace("\n", ",\n").replace("44.5", "44,5"),
        "line 2 has 4 cells and the header has 3",
    ),
    "short row": (PLAIN.replace(",5,29", ""), "line 3 (has no label|lacks its label|has an empty cell)"),
    "open quote": (PLAIN.replace("d e", '"d e'), "line 3 has a stray quote"),
    "text after a quote": (PLAIN.replace("d e", '"d" e'), "line 3 has a stray quote"),
    # Free text is told from rows by a value that a whole row has too.
    "quotes around rows": (
        PLAIN.replace("café", '"café').replace("d e.png", 'd e.png"').replace("7", "3"),
        "line 2 has a stray quote, which seems to enclose the rows",
    ),
    "no text": ("A,B,C\n\0\0", "Save it as CSV"),
}


def opened(domain, path):
    return DOMAINS[domain].data.open(DataSettings(name=domain.replace("image", "file"), domain=domain, path=path), None)


def amounts_in(split):
    (cells,) = (cells for heading, cells in split.slices.items() if heading != "length")
    return [float(cell.replace(",", ".")) for cell in cells]


def as_images(path):
    for name, _, _ in ROWS:
        Image.new("L", (2, 2)).save(name)
    split = opened("image", path).test
    return split.paths, split.labels, amounts_in(split)


def as_texts(path):
    split = opened("text", path).test
    return split.samples[:, 0], split.labels, amounts_in(split)


def as_table(path):
    table = opened("table", path)
    names, amounts = zip(*(table.schema.as_row(row).values() for row in table.rows.tolist()), strict=True)
    return names, table.test.labels, amounts


def as_rates(path):
    rates = read_rates(Path(path))
    # The other uses log the lines that they leave out. A comparison names them in its notes.
    logging.getLogger(__name__).warning(" ".join(compare(table=path).notes) if rates.reading.remarks else "")
    return rates.models, *((100 * attack.success).round(9) for attack in rates.attacks)


USES = {
    as_images: ("path", "label", "size"),
    as_texts: ("text", "label", "size"),
    as_table: ("item", "label", "size"),
    as_rates: ("model", "fgsm", "pgd"),
}
every_use = pytest.mark.parametrize("use", USES)


def read(use, content, encoding="utf-8", name="data.csv"):
    data = content.translate(str.maketrans(dict(zip("ABC", USES[use], strict=True)))).encode(encoding)
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return list(zip(*use(name), strict=True))


@every_use
@pytest.mark.parametrize("form", FILES)
def test_an_awkward_file_gives_the_plain_files_rows(use, form):
    assert read(use, FILES[form], form if form in ("utf-16", "cp1252") else "utf-8") == ROWS


@every_use
def test_a_packed_file_gives_the_plain_files_rows(use):
    assert read(use, PLAIN, name="data.csv.gz") == ROWS


@every_use
@pytest.mark.parametrize("form", WITH_REMARKS)
def test_a_remark_is_left_out_and_named(use, form, caplog):
    content, number = WITH_REMARKS[form]
    assert read(use, content) == ROWS
    assert re.search(rf"line {number} \((# )?Spring results", caplog.text)


@every_use
@pytest.mark.parametrize("form", REFUSED)
def test_a_file_that_could_mislead_is_refused(use, form):
    content, message = REFUSED[form]
    with pytest.raises(HarnessError, match=message):
        read(use, content)


@every_use
def test_a_footnote_is_left_out_only_where_it_cannot_be_a_sample_without_its_label(use):
    content = PLAIN + "Measured in May\n"
    if use in (as_images, as_rates):
        assert read(use, content) == ROWS
    else:
        with pytest.raises(HarnessError, match="line 5 has no label"):
            read(use, content)


@every_use
def test_needless_quotes_between_tabs_belong_only_to_free_text(use):
    names = [row[0] for row in read(use, FILES["tabs"].replace("f.png", '"f.png"'))]
    assert names[-1] == ("f.png" if use in (as_images, as_rates) else '"f.png"')


@pytest.mark.parametrize("use", [as_texts, as_table])
def test_an_open_quote_in_the_header_takes_in_no_rows(use):
    rows = read(use, 'B,C,"A\n3,44.5,a\n5,29,b"\n7,12.25,c\n')
    assert [row[1] for row in rows] == [3, 5, 7]


def test_spaces_inside_quotes_stay_where_others_are_padding():
    rows = read(as_texts, 'A,B,C\n"a"" ,b" ,3,1\n" ,c",5,1\n "d" ,7,1\n')
    assert [row[0] for row in rows] == ['a" ,b', " ,c", ' "d" ']


def test_a_split_decimal_comma_under_no_heading_is_no_note():
    with pytest.raises(HarnessError, match="line 2 has a number under no heading"):
        read(as_rates, "model,attack,rate,\na,pgd,0,5\nb,pgd,1,\n")


def test_the_reader_imports_without_torch():
    code = "import sys, harness.domains.tabular.records; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
