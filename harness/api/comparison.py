"""Comparisons from Python. The aggregate command prints and writes through the same object."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from harness.analysis.document import Document
from harness.analysis.query import Query
from harness.analysis.selection import Catalogue
from harness.core.budgets import UNBUDGETED
from harness.core.console import default_logging
from harness.core.errors import HarnessError, invalid_setting, is_full_disk
from harness.core.examples import examples_at
from harness.core.fields import spell
from harness.core.writing import replacing
from harness.domains.image.pictures import examples_picture
from harness.report import text
from harness.report.tables import attack_title
from harness.store import open_store
from harness.store.base import Store
from harness.store.evaluations import load_examples

if TYPE_CHECKING:
    from pandas import DataFrame

TEXT_FORMATS = {".json": text.as_json, ".csv": text.spreadsheet, ".md": text.markdown, ".tex": text.latex}
SUFFIXES = (*TEXT_FORMATS, ".html", ".svg", ".png", ".pdf")
Names = str | Sequence[str]


class Comparison:
    """The result of `compare`. In its DataFrames, an interval is a pair of `_low` and `_high` columns."""

    def __init__(self, document: Document, store: Store | None = None) -> None:
        self._document = document
        self._store = store

    def __repr__(self) -> str:
        return text.terminal(self._document)

    @property
    def verdict(self) -> str:
        return self._document["verdict"]

    @property
    def group_verdict(self) -> str | None:
        """With `by`: whether the groups differ by more than their seeds do."""
        return self._document["group_verdict"]

    @property
    def notes(self) -> list[str]:
        return list(self._document["notes"])

    @property
    def ranking(self) -> "DataFrame":
        """One row per model, the most robust first."""
        keys = ("R", "R_interval", "rank", "rank_interval", "clean_accuracy", "clean_accuracy_interval")
        rows = [{"model": each["name"]} | {key: each.get(key) for key in keys} for each in self._document["models"]]
        return _frame(rows).set_index("model")

    @property
    def rates(self) -> "DataFrame":
        """The success rates behind R, one row per model and attack."""
        keys = ("success_rate", "success_rate_interval", "attack_failed_rate", "P")
        return _frame(
            [
                {"model": model["name"], "attack": attack["label"]}
                | {key: model[key][attack["label"]] for key in keys}
                | {"flags": attack["flags"], "doubts": model.get("doubts", {}).get(attack["label"], [])}
                for model in self._document["models"]
                for attack in self._document["attacks"]
            ]
        )

    @property
    def differences(self) -> "DataFrame":
        return _frame(self._document["differences"])

    @property
    def groups(self) -> "DataFrame":
        return _frame(self._document["groups"])

    @property
    def effects(self) -> "DataFrame":
        return _frame(self._document["effects"])

    @property
    def metrics(self) -> "DataFrame":
        return _frame(self._document["metrics"])

    @property
    def worst_case(self) -> "DataFrame":
        return _frame(self._document["worst_case"])

    @property
    def curves(self) -> "DataFrame":
        return _frame(self._document["curves"])

    @property
    def classes(self) -> "DataFrame":
        return _frame(self._document["classes"])

    @property
    def queries(self) -> "DataFrame":
        return _frame(self._document["queries"])

    @property
    def transfer(self) -> "DataFrame":
        return _frame(self._document["transfer"])

    @property
    def costs(self) -> "DataFrame":
        return _frame(self._document["costs"])

    @property
    def warnings(self) -> "DataFrame":
        return _frame(self._document["warnings"])

    @property
    def corruptions(self) -> "DataFrame":
        return _frame(self._document["corruptions"])

    @property
    def corruption_summary(self) -> "DataFrame":
        return _frame(self._document["corruption_summary"])

    @property
    def shift(self) -> "DataFrame":
        return _frame(self._document["shift"])

    @property
    def detection(self) -> "DataFrame":
        return _frame(self._document["detection"])

    @property
    def slices(self) -> "DataFrame":
        return _frame(self._document["slices"])

    @property
    def calibration(self) -> "DataFrame":
        return _frame(self._document["calibration"])

    @property
    def certificates(self) -> "DataFrame":
        return _frame(self._document["certificates"])

    def to_dict(self) -> dict[str, Any]:
        """What a `.json` report holds."""
        return deepcopy(self._document)

    def write(self, path: str | os.PathLike[str]) -> None:
        """The suffix chooses the format: `.json`, `.csv`, `.md`, `.tex`, `.html`, or `.svg`, `.png`, `.pdf`."""
        target = checked_report_path(path)
        write_report(target, self._rendered(target.suffix.lower()))

    def _rendered(self, suffix: str) -> str | bytes:
        if suffix in TEXT_FORMATS:
            return TEXT_FORMATS[suffix](self._document)
        from harness.report import page, plots

        if suffix == ".html":
            return page.html(self._document, self._pictures(self._store) if self._store else {})
        return plots.picture(self._document, suffix)

    def _pictures(self, store: Store) -> dict[str, bytes]:
        """Per attack, the examples of the most robust model that has any."""
        pictures = {}
        for attack in self._document["attacks"]:
            budget = UNBUDGETED if attack["budget"] is None else attack["budget"]
            runs = ((each["name"], run) for each in self._document["models"] for run in each["runs"][attack["label"]])
            for name, run_id in runs:
                if shown := examples_at(load_examples(store, run_id), budget, minimises=attack["attack"]["minimises"]):
                    picture = examples_picture(shown, attack["norm"], self._document["class_names"])
                    pictures[f"{attack_title(attack)} on {name}"] = picture
                    break
        return pictures


@default_logging()
def compare(
    models: Names = (),
    *,
    exclude: Names = (),
    where: Mapping[str, object] | None = None,
    attacks: Names = (),
    dataset: str | None = None,
    slices: Names = (),
    baseline: str | None = None,
    by: str | None = None,
    samples: int | Literal["all"] | None = None,
    repeats: int | None = None,
    protocol_seed: int | None = None,
    rate_limit: float | None = None,
    store: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Compare stored models as `harness aggregate` does, without writing to the store.

    >>> compare("torch-*", attacks=["fgsm@0.1"], by="model").ranking  # doctest: +SKIP
    """
    try:
        query = Query.model_validate(
            {
                "models": _texts(models),
                "exclude": _texts(exclude),
                "where": {key: _texts(value) for key, value in (where or {}).items()},
                "attacks": _texts(attacks),
                "dataset": dataset,
                "slices": _texts(slices),
                "baseline": baseline,
                "by": by,
                "rate_limit": rate_limit,
                "protocol": {"samples": samples, "repeats": repeats, "seed": protocol_seed},
            }
        )
    except ValidationError as error:
        raise invalid_setting(error) from error
    catalogue = Catalogue.of(open_store(store))
    return Comparison(query.document(query.evidence(catalogue)), catalogue.store)


def write_report(target: Path, content: str | bytes) -> None:
    # Without a byte order mark, Excel misreads names beyond ASCII.
    encoding = "utf-8-sig" if target.suffix.lower() == ".csv" and not content.isascii() else "utf-8"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as file:
            file.write(content.encode(encoding) if isinstance(content, str) else content)
    except OSError as error:
        fix = "Free some space, or choose another path." if is_full_disk(error) else "Choose another path."
        raise HarnessError(f"Cannot write {target} ({error.strerror}). {fix}") from error


def checked_report_path(path: str | os.PathLike[str], suffixes: Sequence[str] = SUFFIXES) -> Path:
    target = Path(path).expanduser()
    if target.suffix.lower() not in suffixes or target.is_dir():
        raise HarnessError(f"Cannot write a report as {target}. Name a file that ends in {', '.join(suffixes)}.")
    if target.exists() and not os.access(target, os.W_OK):
        raise HarnessError(f"Cannot write {target}: it is read-only. Choose another path.")
    if target.exists() and not target.is_file():
        return target
    # The new file is made beside the old one, so the folder must be writable too.
    folder = next(folder for folder in Path(os.path.realpath(target)).parents if folder.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise HarnessError(f"Cannot write {target}: {folder} is not a writable folder. Choose another path.")
    return target


def _texts(value: Any) -> list[str]:
    return [spell(each) for each in ([value] if isinstance(value, str | int | float) else value)]


def _frame(rows: list[dict[str, Any]]) -> "DataFrame":
    import pandas

    def flat(row: dict[str, Any]) -> dict[str, Any]:
        cells = {}
        for key, value in row.items():
            if key.endswith("interval"):
                stem = key.removesuffix("interval")
                cells[f"{stem}low"], cells[f"{stem}high"] = value or (None, None)
            elif isinstance(value, dict):
                cells |= {f"{key}.{inner}": each for inner, each in value.items()}
            else:
                cells[key] = deepcopy(value)
        return cells

    return pandas.DataFrame([flat(row) for row in rows])
