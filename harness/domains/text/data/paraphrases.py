"""A file of paraphrases, and which text of the data each one rewords."""

from collections import Counter
from pathlib import Path

from harness.core.dataset import Dataset, Split, class_name
from harness.domains.class_names import whole_number
from harness.domains.model_classes import same_name
from harness.domains.tabular.records import Records, cell_text, explained, find_column, read_records
from harness.domains.text.batches import Text, as_text
from harness.domains.text.data.columns import texts_in, usual_text_columns

# The column that holds the text's row in the data, counted from 0, or else the one that holds the text itself.
ID = "id"
ORIGINAL = "original"
PARAPHRASE = "paraphrase"


class ParaphraseFile:
    def __init__(self, path: Path) -> None:
        self._title = str(path)
        with explained(self._title):
            records = read_records(path, _header_fit)
            columns = list(records.columns) if isinstance(records, Records) else []
            self._original = find_column(columns, ORIGINAL)
            key = self._original or find_column(columns, ID)
            texts = _text_columns(columns)
            if not (isinstance(records, Records) and key and texts and records.places):
                raise ValueError(
                    f"it needs rows under two headings: {PARAPHRASE}, and either {ORIGINAL} for the text that it "
                    f"rewords or {ID} for that text's row in the data, counted from 0."
                )
            self._texts = texts_in(records, texts)
        self._records = records
        self._keys = [cell_text(value) for value in records.columns[key]]
        # The most paraphrases that one text has.
        self.most = max(Counter(self._keys).values())

    def by_sample(self, split: Split) -> dict[int, list[Text]]:
        by_sample: dict[int, list[Text]] = {}
        for sample_ids, text in zip(self._samples(split), self._texts, strict=True):
            for sample_id in sample_ids:
                by_sample.setdefault(sample_id, []).append(text)
        return by_sample

    def require_labels_of(self, dataset: Dataset) -> None:
        """Check by the file's labels, if it has any, that its ids are those of this dataset."""
        column = find_column(list(self._records.columns), "label")
        if column is None or self._original:
            return
        rows = zip(self._samples(dataset.test), self._records.columns[column], self._records.places, strict=True)
        for (sample_id,), value, place in rows:
            label = int(dataset.test.labels[sample_id])
            name = class_name(dataset.class_names, label)
            if whole_number(cell_text(value)) != label and not same_name(cell_text(value), name):
                with explained(self._title):
                    raise ValueError(
                        f"{place} has the label {value}, and row {sample_id} of {dataset.name} has {name}. "
                        f"{ID} must count that data's rows from 0."
                    )

    def _samples(self, split: Split) -> list[list[int]]:
        """List the samples that each paraphrase rewords. The data may hold an original more than once."""
        with explained(self._title):
            if len(self._texts[0]) != len(as_text(split.inputs(slice(1))[0])):
                raise ValueError("it and the data must both have single texts, or both have pairs.")
            rows: dict[str, list[int]] = {}
            if self._original:
                for row, text in enumerate(split.inputs(slice(None))):
                    rows.setdefault(cell_text(" ".join(text)), []).append(row)
            samples = []
            for key, place in zip(self._keys, self._records.places, strict=True):
                number = None if self._original else whole_number(key)
                found = [number] if number is not None and 0 <= number < len(split) else rows.get(key)
                if not found:
                    wanted = "text" if self._original else f"row (0 to {len(split) - 1})"
                    raise ValueError(f"{place} rewords '{key[:60]}', which is no {wanted} of the data. Remove it.")
                samples.append(found)
        return samples


def _text_columns(columns: list[str]) -> tuple[str, ...] | None:
    if column := find_column(columns, PARAPHRASE):
        return (column,)
    choices = usual_text_columns(columns)
    return choices[0] if len(choices) == 1 else None


def _header_fit(headings: list[str]) -> int:
    return bool(_text_columns(headings)) + any(find_column(headings, name) for name in (ID, ORIGINAL))
