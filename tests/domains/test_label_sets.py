"""Each form of multi-label data gives the same matrix, in every domain."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from scipy import sparse
from torch.utils.data import DataLoader, TensorDataset

from harness.core.errors import HarnessError
from harness.domains.registry import DOMAINS
from harness.domains.settings import DataSettings

NAMES = ["toxic", "severe toxic", "insult"]
Y = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]])
LISTS = [[name for name, has in zip(NAMES, row, strict=True) if has] for row in Y]
NUMBERS = [np.flatnonzero(row).tolist() for row in Y]
SAMPLES = {
    "image": np.linspace(0, 1, 64, dtype=np.float32).reshape(4, 1, 2, 8),
    "text": ["you fool", "good day", "go away", "no way"],
    "table": pandas.DataFrame({"age": [20.5, 30, 40, 50], "debt": [1, 2, 3, 4]}),
}
CELLS = {
    "commas": [", ".join(names) for names in LISTS],
    "semicolons": [";".join(names).upper() for names in LISTS],
    "bars": ["|".join(names) for names in LISTS],
    "Python's lists": list(map(str, LISTS)),
    "NumPy's arrays": [str(np.array(names)) for names in LISTS],
    "JSON": list(map(json.dumps, LISTS)),
    "numbers": [",".join(map(str, numbers)) for numbers in NUMBERS],
    "rows": list(map(str, Y)),
}
IN_PYTHON = CELLS | {
    "matrix": Y,
    "floats": Y.astype(np.float32),
    "booleans": Y.astype(bool).tolist(),
    "tensor": torch.tensor(Y),
    "sparse": sparse.csr_matrix(Y),
    "frame": pandas.DataFrame(Y, columns=NAMES)[NAMES[::-1]],
    "lists": LISTS,
    "sets": pandas.Series(list(map(set, LISTS))),
    "lists of numbers": NUMBERS,
}


def source(domain, **settings):
    return DataSettings(**{"name": "memory", "domain": domain, "multi_label": True, "classes": NAMES} | settings)


def from_python(domain, y, **settings):
    return DOMAINS[domain].data.from_python(SAMPLES[domain], y, source(domain, **settings))


def from_file(domain, columns, **settings):
    if domain == "image":
        for row in range(4):
            Image.new("L", (4, 4), 60 * row).save(f"{row}.png")
    samples = {"image": {"path": [f"{row}.png" for row in range(4)]}, "text": {"text": SAMPLES["text"]}}
    pandas.DataFrame(samples.get(domain, SAMPLES["table"])).assign(**columns).to_csv("data.csv", index=False)
    name = "file" if domain == "image" else domain
    return DOMAINS[domain].data.open(source(domain, name=name, path="data.csv", **settings), None)


def assert_read(dataset):
    assert dataset.test.label_names == tuple(NAMES)
    np.testing.assert_array_equal(dataset.test.label_sets.members, Y)


@pytest.mark.parametrize("domain", SAMPLES)
def test_every_form_in_python_gives_one_dataset(domain):
    datasets = [from_python(domain, y) for y in IN_PYTHON.values()]
    for dataset in datasets:
        assert_read(dataset)
    assert len({dataset.name for dataset in datasets}) == 1
    assert from_python(domain, 1 - Y).test.hash != datasets[0].test.hash


@pytest.mark.parametrize("domain", SAMPLES)
def test_a_file_lists_labels_in_cells_or_has_a_column_for_each(domain):
    for cells in CELLS.values():
        assert_read(from_file(domain, {"labels": cells}))
    columns = dict(zip(NAMES, Y.T, strict=True)) | {"insult": ["yes", "no", "No", "TRUE"]}
    dataset = from_file(domain, columns, labels=NAMES[::-1])
    assert_read(dataset)
    assert not set(NAMES) & set(dataset.test.slices)


def test_arrays_loaders_and_json_lines_hold_label_sets():
    np.savez("data.npz", x=SAMPLES["image"], y=Y)
    assert_read(DOMAINS["image"].data.open(source("image", name="file", path="data.npz"), None))
    loader = DataLoader(TensorDataset(torch.tensor(SAMPLES["image"]), torch.tensor(Y)), 3)
    assert_read(DOMAINS["image"].data.from_python(loader, None, source("image")))
    rows = [json.dumps({"text": text, "labels": names}) for text, names in zip(SAMPLES["text"], LISTS, strict=True)]
    Path("data.jsonl").write_text("\n".join(rows))
    assert_read(DOMAINS["text"].data.open(source("text", name="text", path="data.jsonl"), None))


def test_the_end_of_a_code_block_is_no_text_without_labels():
    Path("data.csv").write_text("```csv\ntext,labels\nyou fool,insult\n```,toxic\nhello,\n```\n")
    dataset = DOMAINS["text"].data.open(source("text", name="text", path="data.csv"), None)
    assert dataset.test.label_sets.members.sum(1).tolist() == [1, 1, 0]


def test_known_names_may_be_separated_by_spaces():
    dataset = from_python("text", ["haze water", "clear", "", "water"], classes=["clear", "haze", "water"])
    assert dataset.test.label_sets.members.astype(int).tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("y", "phrase"),
    [
        (Y[:3], "4 samples and labels for 3"),
        (Y.T, "4 samples and labels for 3"),
        (Y[:, :2], "has 2 columns of labels.*has 3 labels"),
        (Y[:, 0], "one number per sample"),
        (Y * 0.8, "0 has 0.8 for the label 0"),
        (Y - 1, "0 has -1 for the label 1"),
        (Y[:, :, None], "Write 0 or 1"),
        (pandas.DataFrame(Y, columns=NAMES).where(Y > 0), "0 has nothing for the label severe toxic"),
        (pandas.DataFrame(Y, columns=NAMES)[["insult"]], r"no column for the label toxic.*model.classes=\[insult\]"),
        (pandas.DataFrame(Y, columns=NAMES).assign(rude=1), "the label 'rude', which the model"),
        (["toxic,insolt", "", "", ""], "'insolt'.*Did you mean insult"),
        ([[0, 7], [], [], []], "the label '7'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_labels_of_the_wrong_shape_are_refused(y, phrase):
    for domain in SAMPLES:
        with pytest.raises(HarnessError, match=phrase):
            from_python(domain, y)
