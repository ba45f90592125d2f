"""CSV files that list images. The oracle is the same images in a folder per class."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest

from harness.domains.labels import class_indices
from tests.domains.image.support import opened, refused

CSV_FORMS = {
    "plain": lambda rows: "path,label,site\n" + "".join(f"{path},{label},{site}\n" for path, label, site in rows),
    "excel": lambda rows: (
        "\ufeffsep=;\r\nTest set;;\r\n;;\r\nsite;File Name;Label;\r\n"
        + "".join(f'{site};"{path}";{label},0;\r\n' for path, label, site in rows).replace("/", "\\")
        + ";;\r\nChecked in May\r\n"
    ),
    "pandas, shuffled": lambda rows: (
        ",path,label,site\n"
        + "".join(f"{index},./{path}, {label} ,{site}\n" for index, (path, label, site) in enumerate(rows[::-1]))
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("form", CSV_FORMS)
def test_a_csv_as_spreadsheets_save_it(folder, few, form, encoding):
    clean = opened(folder).test
    sites = ["Zürich" if row % 3 else "Oslo" for row in range(len(few))]
    (folder / "list.csv").write_text(CSV_FORMS[form](list(zip(clean.paths, few.labels, sites, strict=True))), encoding)
    split = opened(folder / "list.csv").test
    assert (split.content_hash, split.paths, split.slices) == (clean.hash, clean.paths, {"site": sites})


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("path,label\n0/00.png,0\n0/99.png,0\n", "line 3 names 0/99.png"),
        ("path,label\n0/00.png,0\n0/01.png,\n", "line 3 lacks its label"),
        ("path,label\n0/00.png,0\n,1\n0/01.png,0\n", "line 3 lacks its path"),
        ("path,label\n0/00.png,0\n0/00.png,1\n", "2 times"),
        ("path,a,b\n0/00.png,0,1\n", "dataset.labels"),
        ("just text", "no line has"),
        ('path,label,note\n0/00.png,0,"a\n0/01.png,0,b\n', "line 2 has a stray quote"),
        ('path,label,note\n0/00.png,0,"a\n0/01.png,0,b"\n', "line 2 has a stray quote"),
        ('path,note,label\n0/00.png,"a,0\n0/01.png,b",1\n', "line 2 has a stray quote"),
    ],
)
def test_a_csv_that_would_mislead_is_refused(folder, content, phrase):
    (folder / "list.csv").write_text(content)
    refused(folder / "list.csv", phrase)


def test_every_row_of_a_csv_is_read_or_named(folder, caplog):
    (folder / "1" / "04.png").rename(folder / "1" / "04.jpe")
    (folder / "1" / "05.png").rename(folder / "1" / "05")
    rows = ["camera,path,label", '"a\nb",1/05,1', "# 1,0/00.png,0", "# checked", "main,1/04.jpe,1", "main,gone.dcm,1"]
    (folder / "list.csv").write_text("\n".join(["Saved as,list.csv", *rows]))
    split = opened(folder / "list.csv").test
    assert split.labels.tolist() == [0, 1, 1] and split.slices == {"camera": ["# 1", "main", "a b"]}
    said = caplog.text
    assert all(text in said for text in ("line 1 (Saved", "line 5 (# 1", "line 6 (# checked)", "gone.dcm"))


def test_lists_in_a_named_encoding(folder):
    (folder / "list.csv").write_text("0/00.png,кот\n1/04.png,пёс\n", "cp1251")
    Path("classes.txt").write_text("\n".join(["пёс", "кот"]), "cp1251")
    dataset = opened(folder / "list.csv", classes="classes.txt", encoding="windows-1251")
    assert (dataset.test.labels.tolist(), dataset.class_names) == ([1, 0], ("пёс", "кот"))
    assert class_indices(np.array(["é".encode("cp1252"), b"a"]), ("a", "é"), "")[0].tolist() == [1, 0]


def test_a_csv_finds_names_that_another_system_spelt(folder):
    (folder / "0" / "00.png").rename(folder / "0" / unicodedata.normalize("NFD", "Größe  1.PNG"))
    (folder / "list.csv").write_text("0/größe  1.png,0\n1/04.png,1\n", "cp1252")
    assert opened(folder / "list.csv").test.labels.tolist() == [0, 1]


def test_ids_that_lost_their_leading_zeros_are_named_as_the_cause(folder):
    Path("ids.csv").write_text("id,label\n0,0\n1,0\n")
    refused(folder / "0", "line 3 (1,0)", "leading zeros", labels="ids.csv")
