"""The names of a model's outputs, from `dataset.classes`."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.names import tidy_cell
from harness.domains.tabular.text_files import file_text

# The order that torchvision's ImageFolder and Keras's image_dataset_from_directory give.
SORTED = "sorted"
SYNSET = re.compile(r"(n\d{8})[ ,:;]+(.+)")
NUMBERED = re.compile(r"(\d+)[ ,:;]+(.+)")
NUMBERED_HEADER = re.compile(r"(class.?|label.?)?(id|index)[ ,;]+(class.?|label.?)?(name|class|label)", re.IGNORECASE)


@dataclass(frozen=True)
class ClassName:
    name: str
    # Other spellings that a label may use for this class.
    aliases: tuple[str, ...] = ()


def listed_classes(classes: tuple[str, ...], present: list[str], encoding: str | None) -> list[ClassName]:
    """List the class of each output. `present` are the labels that the data has."""
    if classes == (SORTED,):
        return [ClassName(name) for name in sorted(present)]
    is_file = len(classes) == 1
    lines = _read(Path(classes[0]), encoding) if is_file else classes
    entries = [tidy_cell(line) for line in lines]
    numbered = _numbered(entries) if is_file else []
    if numbered:
        return numbered
    synsets = {match[0]: match for match in map(SYNSET.fullmatch, entries) if match}
    if synsets and all(re.match(r"\d+ ", synset[2]) for synset in synsets.values()):
        raise HarnessError(
            "dataset.classes numbers its synsets as ImageNet's devkit does, which is not the order of models' "
            "outputs. Use imagenet_class_index.json or LOC_synset_mapping.txt."
        )
    counts = Counter(synset[2] for synset in synsets.values())
    return [_with_aliases(synsets[entry], counts) if entry in synsets else ClassName(entry) for entry in entries]


def whole_number(text: str) -> int | None:
    """Parse a whole number, also as a spreadsheet or np.savetxt writes it: 3,0 or 3.0e+00."""
    if not re.fullmatch(r"[-+]?\d{1,9}([.,]0*|(\.\d*)?[eE]\+0\d)?", text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() else None


def _numbered(entries: list[str]) -> list[ClassName]:
    """Read lines such as `0 cat` or `0,cat`, if they count from 0. A label may be the whole line or the name."""
    if entries and NUMBERED_HEADER.fullmatch(entries[0]):
        entries = entries[1:]
    lines = [match for match in map(NUMBERED.fullmatch, entries) if match]
    if [int(line[1]) for line in lines] != list(range(len(entries))):
        return []
    # A name that is a number would take over the label that counts to it.
    return [ClassName(line[0], (line[2],) if whole_number(line[2]) is None else ()) for line in lines]


def _with_aliases(synset: re.Match[str], counts: Counter[str]) -> ClassName:
    """Name a synset. A label may be the whole entry, the id, the names, or its first name, also with underscores."""
    identifier, names = synset.groups()
    first = names.partition(",")[0]
    aliases = (synset[0], identifier, names, first.replace("_", " "), first.replace(" ", "_"))
    # ImageNet has two cranes, which reports must keep apart.
    return ClassName(names if counts[names] == 1 else f"{names} ({identifier})", aliases)


def _read(path: Path, encoding: str | None) -> list[str]:
    """Read one name per line, or JSON: a list, name to index, index to name, or a Hugging Face config."""
    try:
        text = file_text(path, encoding, "dataset.encoding").strip()
        if path.suffix.lower() == ".json" or text.startswith(("[", "{")):
            listed = json.loads(text)
            return list(map(_entry, listed)) if isinstance(listed, list) else _in_order(listed)
        lines = text.splitlines()
        if not lines or not all(map(str.strip, lines)):
            raise ValueError("it has an empty line, which would shift the classes after it")
        return lines
    except (OSError, ValueError, AttributeError) as error:
        cause = str(getattr(error, "strerror", error)).rstrip(".")
        raise HarnessError(
            f"Cannot read the classes in {path} ({cause}). Set dataset.classes to a list, to {SORTED}, or to a file "
            "with one name per line."
        ) from error


def _entry(value: object) -> str:
    """Return a JSON entry as text. Keras gives a class as [synset id, name]."""
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _in_order(mapping: dict[str, Any]) -> list[str]:
    mapping = mapping.get("id2label", mapping)
    pairs = [(str(key), _entry(value)) for key, value in mapping.items()]
    swapped = [(value, key) for key, value in pairs]
    # JSON's keys are always text, so a number among the values marks those as the indices.
    has_numbers = any(isinstance(value, int | float) for value in mapping.values())
    readings = [swapped] if has_numbers else [pairs, swapped]
    for reading in readings:
        by_index = {whole_number(index): name for index, name in reading}
        if by_index.keys() == set(range(len(pairs))):
            return [by_index[index] for index in range(len(pairs))]
    raise ValueError(f"its indices are not 0 to {len(pairs) - 1}, each once")
