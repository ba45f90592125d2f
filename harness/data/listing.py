"""Which image files make up a dataset, and their labels: from a folder per class, or from a CSV file."""

import csv
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from harness.console import say
from harness.data.dataset import MAX_SAMPLES
from harness.data.sheet import DELIMITERS, Line, file_text, plain_word, split_lines, tidy_cell
from harness.errors import HarnessError, suggest

MAX_CSV_BYTES = 200_000_000
LINES_SNIFFED = 50
IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgpn]m|heic)$", re.IGNORECASE)
LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
# In order of preference.
LABEL_HEADINGS = (
    "label",
    "labels",
    "class",
    "class id",
    "classid",
    "label id",
    "target",
    "y",
    "class name",
    "category",
)


@dataclass(frozen=True)
class Entry:
    # With forward slashes, as it appears in reports.
    name: str
    file: str
    label: str
    slices: dict[str, str] = field(default_factory=dict)


def list_folder(folder: Path) -> list[Entry]:
    entries, skipped = [], []
    for parent, folders, files in os.walk(folder, followlinks=True):
        # A link back up would be walked for ever.
        real = Path(parent).resolve()
        folders[:] = [each for each in _visible(folders) if not real.is_relative_to(Path(parent, each).resolve())]
        for file in _visible(files):
            name = unicodedata.normalize("NFC", Path(parent, file).relative_to(folder).as_posix())
            if "/" in name and IMAGE_SUFFIX.search(file):
                entries.append(Entry(name, str(Path(parent, file)), name.partition("/")[0]))
            else:
                skipped.append(name)
        if len(entries) > MAX_SAMPLES:
            raise HarnessError(f"{folder} holds over {MAX_SAMPLES:,} images. Choose a folder with fewer.")
    if not entries:
        raise HarnessError(
            f"{folder} has no folders with images. Put each class's images in a folder of its own, or list paths "
            "and labels in a CSV file and set dataset.path to that."
        )
    if skipped:
        say(f"Left out {len(skipped)} files of {folder} that are no image in a class's folder, such as {min(skipped)}.")
    return sorted(entries, key=lambda entry: entry.name)


def list_csv(path: Path, path_heading: str | None, label_heading: str | None) -> list[Entry]:
    """Paths are relative to the file. Every other column with a heading is a slice."""
    try:
        entries = list(_entries(path, _lines(file_text(path, MAX_CSV_BYTES)), path_heading, label_heading))
        if len(entries) > MAX_SAMPLES:
            raise ValueError(f"it lists over {MAX_SAMPLES:,} images. List fewer.")
        file, count = Counter(entry.file for entry in entries).most_common(1)[0]
        if count > 1:
            raise ValueError(f"it lists {file} {count} times, which would count as separate evidence. Keep one.")
    except (ValueError, csv.Error) as error:
        raise HarnessError(f"Cannot read {path}: {error}") from error
    return sorted(entries, key=lambda entry: entry.name)


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith(".") and name.lower() not in LITTER]


def _names_an_image(line: Line) -> bool:
    return len(line.cells) > 1 and any(map(IMAGE_SUFFIX.search, line.cells))


def _lines(text: str) -> list[Line]:
    head = "\n".join(text[:100_000].splitlines()[:LINES_SNIFFED])
    delimiter = max(DELIMITERS + " ", key=lambda each: sum(map(_names_an_image, split_lines(head, each))))
    return split_lines(text, delimiter)


def _entries(path: Path, lines: list[Line], path_heading: str | None, label_heading: str | None) -> Iterator[Entry]:
    rows = [index for index, line in enumerate(lines) if _names_an_image(line)]
    if not rows:
        raise ValueError("no line has an image's path and a label. Write lines such as cats/1.png,cat.")
    first = lines[rows[0]]
    above = [line for line in lines[: rows[0]] if len(line.cells) > 1]
    titled = [line for line in above if {*LABEL_HEADINGS, plain_word(label_heading or "y")} & _words(line)]
    header = (titled or above)[-1] if above else Line(0, [""] * len(first.cells))
    path_column = next(index for index, cell in enumerate(first.cells) if IMAGE_SUFFIX.search(cell))
    path_column = _column(header, path_heading) if path_heading else path_column
    label_column = _column(header, label_heading) if label_heading else _label_column(header, path_column)
    slices = {
        index: name for index, name in enumerate(header.cells) if name and index not in (path_column, label_column)
    }
    locate = _Locator(path.parent)
    for index, line in enumerate(lines):
        is_row = any(map(IMAGE_SUFFIX.search, line.cells))
        remark = index > rows[-1] or len(line.cells) == 1 or line.cells == header.cells
        if line.number <= header.number or (not is_row and remark):
            continue
        if len(line.cells) > len(header.cells):
            raise ValueError(
                f"line {line.number} has {len(line.cells)} cells, and the header has {len(header.cells)}. "
                "Give each column a heading, and put quotes around a cell that holds the separator."
            )
        cells = line.cells + [""] * len(header.cells)
        name = cells[path_column].replace("\\", "/").removeprefix("./")
        if not name or not cells[label_column]:
            raise ValueError(f"line {line.number} lacks its {'label' if name else 'path'}. Fill it in or remove it.")
        if (file := locate(name)) is None:
            raise ValueError(
                f"line {line.number} names {name}, which is not there. Paths are absolute, or relative to the "
                "CSV file's folder."
            )
        yield Entry(name, str(file), cells[label_column], {slices[index]: cells[index] for index in slices})


def _words(line: Line) -> set[str]:
    return set(map(plain_word, line.cells))


def _column(header: Line, heading: str) -> int:
    words = [plain_word(cell) for cell in header.cells]
    if plain_word(heading) not in words:
        raise ValueError(f"it has no column {heading}. {suggest(heading, filter(None, header.cells))}")
    if words.count(plain_word(heading)) > 1:
        raise ValueError(f"it has several columns {heading}. Rename or remove all but one.")
    return words.index(plain_word(heading))


def _label_column(header: Line, path_column: int) -> int:
    if known := next((heading for heading in LABEL_HEADINGS if heading in _words(header)), None):
        return _column(header, known)
    if len(header.cells) == 2:
        return 1 - path_column
    raise ValueError("it does not say which column holds the labels. Head it label, or set dataset.labels=HEADING.")


class _Locator:
    """Also finds a file whose name differs in case, spacing or Unicode form, as it would on Windows or macOS."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._children = cache(self._list)

    def __call__(self, name: str) -> Path | None:
        if (direct := self._folder / name).is_file():
            return direct
        found = self._folder
        for part in Path(name).parts:
            alike = [found / part] if (found / part).exists() else self._children(found).get(part.casefold(), [])
            if len(alike) != 1:
                return None
            found = alike[0]
        return found if found.is_file() else None

    @staticmethod
    def _list(folder: Path) -> dict[str, list[Path]]:
        children: dict[str, list[Path]] = {}
        for child in folder.iterdir() if folder.is_dir() else ():
            children.setdefault(tidy_cell(child.name).casefold(), []).append(child)
        return children
