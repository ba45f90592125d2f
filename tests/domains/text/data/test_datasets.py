import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.core.errors import HarnessError
from harness.domains.settings import DataSettings
from harness.domains.text.domain import TEXTS

TRICKY = [" two  spaces ", '"Quoted" at the start', "zero\u200bwidth, é", "=1+1;<b>", "NA", "# no comment", "a\u2028b"]
LABELS = [0, 1, 0, 1, 0, 1, 0]


def opened(name, content=None, **settings):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return TEXTS.data.open(DataSettings(name="text", domain="text", path=name, **settings), None)


def texts_of(dataset):
    return dataset.test.samples[:, 0].tolist()


def written(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


ROWS = [("text", "label"), *zip(TRICKY, LABELS, strict=True)]
OBJECTS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
FILES = {
    "plain.csv": written(ROWS),
    "excel.csv": "\ufeffsep=;\r\n" + written(ROWS, delimiter=";") + ";\r\n",
    "titled.csv": "Reviews, by hand\n\n" + written([("Text ", "LABEL"), *ROWS[1:]], quoting=csv.QUOTE_ALL),
    "totalled.csv": written([*ROWS, ("Total", 3)]),
    "indexed.csv": pandas.DataFrame(OBJECTS).to_csv(),
    "bare.tsv": "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "quoted.tsv": written(ROWS, delimiter="\t"),
    "unicode.txt": written(ROWS, delimiter="\t").encode("utf-16"),
    "lines.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in OBJECTS),
    "columns.json": pandas.DataFrame(OBJECTS).to_json(),
    "hub.parquet": pandas.DataFrame(OBJECTS, index=list("abcdefg")).to_parquet(),
    "list.json": json.dumps(OBJECTS, indent=1),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_exact_texts(name):
    dataset = opened(name, FILES[name])
    assert texts_of(dataset) == TRICKY and dataset.test.labels.tolist() == LABELS
    from_python = TEXTS.data.from_python(TRICKY, LABELS, DataSettings(name="memory", domain="text"))
    assert dataset.test.hash == from_python.test.hash


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('ab ,;\t"\n', min_size=1).filter(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(texts, delimiter):
    rows = [("text", "label"), *((text, 1) for text in texts)]
    assert texts_of(opened("any.csv", written(rows, delimiter=delimiter))) == texts


@pytest.mark.parametrize("texts", [['"Great"', "fine"], ['"Open', "between", 'shut"'], ['"One, two"', "three, four"]])
def test_the_quotes_of_a_bare_tsv_file_are_part_of_its_texts(texts):
    assert texts_of(opened("bare.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))) == texts


def test_pairs_and_slices():
    dataset = opened("pairs.csv", f"genre,premise,hypothesis,label\nnews,a b,c,0\nfiction,{'a ' * 9},b c,1\n")
    assert dataset.shape == (2,) and dataset.test.samples[0].tolist() == ["a b", "c"]
    assert dataset.test.slices == {"genre": ["news", "fiction"], "length": ["1 to 5 words", "11 to 20 words"]}
    assert texts_of(opened("pairs.csv", text="hypothesis")) == ["c", "b c"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "words,label\nfine,1\n", "no text column.*'words', 'label'.*dataset.text"),
        ("a.csv", "text,review,label\na,b,1\n", "Set dataset.text to text or review"),
        ("a.csv", "text,stars\nfine,1\n", "no label column.*dataset.labels"),
        ("a.csv", "text,label\nfine,1\n  ,0\n", "line 3 has an empty text"),
        ("a.csv", "text,label\nfine,1\nbad,\n", "line 3 has no label"),
        ("a.csv", "text,label\nfine, really,1\n", "line 2 has 3 cells"),
        ("a.csv", 'text,label\n"fine,1\nbad,0\ngood",1\nsad,0\n', "line 2 has a stray quote, .* enclose the rows"),
        ("a.csv", 'text,label\n"fine" film,1\n', "line 2 has a stray quote.*dataset.quoting=false"),
        ("a.csv", "text,label\nfine,-1\n", "label -1, which is out of range"),
        ("a.csv", "text,label\n", "0 rows"),
        ("a.csv", 'fine,1\n"a; b, c",0\n', "no text column"),
        ("a.zip", "", "an archive or another kind of workbook"),
        ("a.parquet", "PAR1 and no more", "damaged Parquet file"),
        ("a.csv", "", "it is empty"),
        ("a.jsonl", "\n", "it is empty"),
        ("a.csv", f"text,label\n{'a' * 20_001},1\n", "line 2 has a text of 20,001 characters"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"label": 1}\n', "line 2 has an empty text"),
        ("a.jsonl", '{"text": "\\ud83d", "label": 1}\n', r"U\+D83D"),
        ("a.json", '["a", "b"]', "entry 1 is no object"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_data_gets_its_place_and_a_fix(name, content, message):
    with pytest.raises(HarnessError, match=message):
        opened(name, content)


def test_texts_in_python_are_told_from_images():
    frame = pandas.DataFrame(OBJECTS)
    for texts in (TRICKY, np.array(TRICKY), frame, frame["text"], OBJECTS, [("a", "b")]):
        assert TEXTS.data.recognises(texts, {})
    for images in (np.zeros((2, 4, 4)), [(np.zeros((4, 4)), "cat")], [{"image": np.zeros(4), "text": "a"}], "list.csv"):
        assert not TEXTS.data.recognises(images, {})
    assert texts_of(TEXTS.data.from_python(frame, None, DataSettings(name="memory", domain="text"))) == TRICKY
