"""Which image files make up a dataset, and their labels: from a folder per class, or from a CSV file."""

import logging
import os
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from harness.core.dataset import MAX_SAMPLES
from harness.core.errors import HarnessError, suggest
from harness.core.names import plain_word, tidy_cell
from harness.domains.image.data.image_files import is_image
from harness.domains.image.settings import ImageSource
from harness.domains.tabular.layout import DELIMITERS, Layout
from harness.domains.tabular.limits import MAX_BYTES
from harness.domains.tabular.lines import Line, named_lines
from harness.domains.tabular.sheet import Sheet, read_sheet
from harness.domains.tabular.text_files import file_text

logger = logging.getLogger(__name__)

IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgpn]m|heic)$", re.IGNORECASE)
SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
# Kaggle's ImageNet gives each object's synset and box. All objects of an image are of its class.
BOXES = "predictionstring"
# The first of these headings that a list has is taken.
LABEL_HEADINGS = (
    *("label", "labels", "class", "class id", "classid", "label id", "target", "y", "class name", "category"),
    BOXES,
)


@dataclass(frozen=True)
class Entry:
    # The path as reports show it, with forward slashes.
    name: str
    file: str
    label: str
    slices: dict[str, str] = field(default_factory=dict)


def list_folder(folder: Path) -> list[Entry]:
    entries, skipped = [], []
    for parent, folders, files in os.walk(folder, followlinks=True):
        # A link back up would be walked for ever.
        real = Path(parent).resolve()
        folders[:] = [name for name in _visible(folders) if not real.is_relative_to(Path(parent, name).resolve())]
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
            "and labels in a CSV file and set dataset.labels to that."
        )
    if skipped:
        logger.warning(
            f"Left out {len(skipped)} files of {folder} that are not images in class folders, such as {min(skipped)}."
        )
    return sorted(entries, key=lambda entry: entry.name)


def list_csv(path: Path, source: ImageSource, label_heading: str | None, folder: Path | None = None) -> list[Entry]:
    """Read a list of images, in which further headed columns are slices.

    Its paths are relative to the file, or to `folder`, where they need no suffix.
    """
    locate = _Locator(folder or path.parent, by_stem=folder is not None)
    layout = _ListLayout(locate, label_heading)
    try:
        sheet = read_sheet(file_text(path, source.encoding, "dataset.encoding", MAX_BYTES), layout)
        if len(sheet.rows) > MAX_SAMPLES:
            raise ValueError(f"it lists over {MAX_SAMPLES:,} images. List fewer.")
        entries = _entries(sheet, layout, source)
        file, count = Counter(entry.file for entry in entries).most_common(1)[0]
        if count > 1:
            raise ValueError(f"it lists {file} {count} times, which would count as separate evidence. Keep one.")
    except ValueError as error:
        raise HarnessError(f"Cannot read {path}: {error}") from error
    if sheet.remarks:
        logger.warning(f"Not read as images of {path}: {named_lines(sheet.remarks)}.")
    if marked := [row for row in sheet.rows if row.is_comment]:
        logger.warning(
            f"Read as images of {path}, not as comments: {named_lines(marked)}. Delete a line to leave it out."
        )
    return sorted(entries, key=lambda entry: entry.name)


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith(".") and name.lower() not in SYSTEM_FILES]


@dataclass(frozen=True)
class _ListLayout(Layout):
    """A row names an image. The header is the last line above the rows, unless another heads the labels."""

    locate: "_Locator"
    label_heading: str | None
    # ImageNet's val.txt has a space between a file and its label.
    delimiters = DELIMITERS + " "

    def is_row(self, line: Line) -> bool:
        return len(line.tidy) > 1 and bool(self.locate.images_in(line.tidy))

    def header(self, head: list[Line]) -> Line:
        lines = [line for line in head if line.tidy and not self._is_comment(line)]
        first = next(filter(self.is_row, lines), None)
        if first is None:
            other_domains = "If it holds texts or a table, add dataset=text or dataset=table."
            raise ValueError(f"{self._why_no_rows(lines)} {other_domains}")
        above = [line for line in lines if line.number < first.number and len(line.tidy) > 1]
        headings = {*LABEL_HEADINGS, plain_word(self.label_heading or "y")}
        labelled = [line for line in above if headings & set(_words(line))]
        return (labelled or above)[-1] if above else Line(0, [""] * len(first.tidy))

    def remarks(self, header: Line, body: list[Line]) -> list[Line]:
        last = next((line.number for line in reversed(body) if self.is_row(line) and not self._is_comment(line)), 0)

        def is_footnote(line: Line) -> bool:
            return (line.number > last or len(line.tidy) == 1) and not self.locate.images_in(line.tidy)

        return [line for line in body if self._is_comment(line) or is_footnote(line)]

    def _is_comment(self, line: Line) -> bool:
        return line.is_comment and not any(map(self.locate, line.tidy))

    def _why_no_rows(self, lines: list[Line]) -> str:
        # Without a row to go by, a line may not have been split into its cells.
        text = ",".join(lines[-1].tidy) if lines else ""
        if re.search(r"[,;\s]", text):
            return (
                f"no line has an image's path and a label: nothing in {self.locate.folder} has a name from line "
                f"{lines[-1].number} ({text[:80]}). Write each name as its file has it, with any "
                "leading zeros, as in cats/001.png,cat."
            )
        return (
            "no line has an image's path and a label. Write lines such as cats/1.png,cat. (ImageNet's devkit has "
            "labels alone, numbered unlike models' outputs: use val.txt or LOC_val_solution.csv.)"
        )


def _entries(sheet: Sheet, layout: _ListLayout, source: ImageSource) -> list[Entry]:
    header, locate, label_heading, path_heading = sheet.header, layout.locate, layout.label_heading, source.images
    first = next(filter(layout.is_row, sheet.rows), None)
    if first is None:
        raise ValueError("its rows have stray quotes. Remove them.")
    path_column = _column(header, path_heading) if path_heading else locate.path_column(first.tidy)
    label_column = _column(header, label_heading) if label_heading else _label_column(header, path_column)
    slices = {
        name: index for index, name in enumerate(header.cells) if name and index not in (path_column, label_column)
    }
    has_boxes = _words(header)[label_column] == BOXES
    entries = []
    for row in sheet.rows:
        name = row.cells[path_column].replace("\\", "/").removeprefix("./")
        label = row.cells[label_column]
        if not name or not (label or source.multi_label):
            raise ValueError(f"line {row.number} lacks its {'label' if name else 'path'}. Fill it in or remove it.")
        file = locate(name)
        if file is None:
            raise ValueError(
                f"line {row.number} names {name}, which is not in {locate.folder}. If the images are elsewhere, set "
                "dataset.path to their folder and dataset.labels to this file."
            )
        name = name if IMAGE_SUFFIX.search(name) else str(PurePosixPath(name).with_name(file.name))
        label = label.split()[0] if has_boxes and label else label
        entries.append(Entry(name, str(file), label, {heading: row.cells[index] for heading, index in slices.items()}))
    return entries


def _words(line: Line) -> list[str]:
    return [plain_word(tidy_cell(cell)) for cell in line.cells]


def _column(header: Line, heading: str) -> int:
    words = _words(header)
    if plain_word(heading) not in words:
        raise ValueError(f"it has no column {heading}. {suggest(heading, filter(None, header.cells))}")
    if words.count(plain_word(heading)) > 1:
        raise ValueError(f"it has several columns {heading}. Rename or remove all but one.")
    return words.index(plain_word(heading))


def _label_column(header: Line, path_column: int) -> int:
    for heading in LABEL_HEADINGS:
        if heading in _words(header):
            return _column(header, heading)
    if len(header.tidy or header.cells) == 2 and path_column < 2:
        return 1 - path_column
    raise ValueError("it does not say which column holds the labels. Head it label, or set dataset.labels=HEADING.")


class _Locator:
    """Finds a listed file, even if its name differs in case, spacing or Unicode form, as Windows and macOS allow."""

    def __init__(self, folder: Path, by_stem: bool) -> None:
        self.folder = folder
        self._by_stem = by_stem
        self._children = cache(self._list)

    def __call__(self, name: str) -> Path | None:
        name = name.replace("\\", "/")
        # A remark can be too long for a file's name, which is an OSError.
        with suppress(OSError):
            if (self.folder / name).is_file():
                return self.folder / name
            found = self.folder
            for part in Path(name).parts:
                alike = [found / part] if (found / part).exists() else self._children(found).get(part.casefold(), [])
                if len(alike) != 1:
                    return None
                found = alike[0]
            return found if found.is_file() else None
        return None

    def images_in(self, cells: list[str]) -> list[int]:
        """Return the index of the first cell with an image's suffix, or else of all cells that name an image."""
        by_suffix = [index for index, cell in enumerate(cells) if IMAGE_SUFFIX.search(cell)]
        return by_suffix[:1] or [index for index, file in enumerate(map(self, cells)) if file and is_image(file)]

    def path_column(self, cells: list[str]) -> int:
        columns = self.images_in(cells)
        if len(columns) > 1:
            raise ValueError("several columns could name the images. Set dataset.images to the heading of theirs.")
        return columns[0]

    def _list(self, folder: Path) -> dict[str, list[Path]]:
        children: dict[str, list[Path]] = {}
        for child in folder.iterdir() if folder.is_dir() else ():
            name = tidy_cell(child.name).casefold()
            spellings = {name, IMAGE_SUFFIX.sub("", name)} if self._by_stem else {name}
            for spelling in spellings:
                children.setdefault(spelling, []).append(child)
        return children
