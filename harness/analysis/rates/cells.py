"""Which cells of a rates table are models, attacks and rates. Problems raise ValueError."""

import re
import unicodedata
from dataclasses import dataclass

from harness.core.sheets import Line, plain_word, read_lines

NUMBER = re.compile(r"\+?(-?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?) ?(%?)", re.IGNORECASE)
ATTACK_HEADING = re.compile(r"attacks?( name)?")
MODEL_HEADING = re.compile(r"models?|names?|model name|frameworks?|networks?|architectures?|defen[cs]es?")
SUCCESS_HEADING = re.compile(r"(attack )?(success( rates?)?|rates?|asr|sr|s|values?|percent)( mean)?")
# In order of preference: beside the first, the second is the clean accuracy.
ACCURACY_HEADINGS = (re.compile(r"(robust|adversarial|adv) acc(uracy)?"), re.compile(r"acc(uracy)?"))
# A heading that only the harness's own CSV report has.
FAILED_RATE = "attack_failed_rate"
# What that report puts before a name that a spreadsheet would run as a formula.
ESCAPE = re.compile(r"^' ?(?=['\s]*[-=+@])")


@dataclass(frozen=True, eq=False)
class Cell:
    line: int
    model: str
    attack: str
    text: str
    heading: str
    # In a long table, the cells of its row by heading.
    row: dict[str, str]


@dataclass(frozen=True)
class Sheet:
    cells: list[Cell]
    # Titles, comments and footnotes.
    remarks: list[Line]
    lines: list[Line]


def read_table(text: str, of_accuracies: bool) -> Sheet:
    """Wide (a row a model, a column an attack, or the other way round) or long (model, attack, rate)."""
    lines = read_lines(text, _has_rates)
    header = _header([line for line in lines if not line.is_comment])
    last = max(line.number for line in lines if _has_rates(line.cells) and not line.is_comment)
    rows, remarks = [], []
    for line in lines:
        is_footnote = line.number > last and len(line.cells) != len(header.cells)
        is_comment = line.is_comment and FAILED_RATE not in header.cells
        if line.cells == header.cells:
            continue
        if line.number < header.number or is_footnote or is_comment:
            remarks.append(line)
        else:
            rows.append(line.widened(header))
    attack = _headed(header.cells, ATTACK_HEADING)
    headings = (*ACCURACY_HEADINGS, SUCCESS_HEADING) if of_accuracies else (SUCCESS_HEADING, *ACCURACY_HEADINGS)
    rate = [index for heading in headings for index in _headed(header.cells, heading)]
    cells = _long(header.cells, rows, attack[0], rate[0]) if attack and rate else _wide(header.cells, rows)
    return Sheet(cells, remarks, lines)


def fractions(cells: list[Cell]) -> dict[Cell, float]:
    """Plain numbers are percentages if a heading says so or any is above 1, and fractions otherwise."""
    numbers = {}
    for cell in cells:
        number = _number_in(cell.text)
        if number is None:
            text = f"'{cell.text}'" if cell.text else "an empty cell"
            raise ValueError(
                f"line {cell.line} has {text} for {cell.model} under {cell.attack}. Write a rate such as 12.5%."
            )
        numbers[cell] = number
    plain = {cell: value for cell, (value, signed) in numbers.items() if not signed and "%" not in cell.heading}
    in_percent = any(value > 1 for value in plain.values())
    signed_attacks = {cell.attack for cell, (_, signed) in numbers.items() if signed}
    shares = {}
    for cell, (value, _) in numbers.items():
        is_fraction = cell in plain and not in_percent
        if is_fraction and value > 0 and cell.attack in signed_attacks:
            raise ValueError(
                f"line {cell.line} has {cell.text} among percentages, which could mean {value:g}% or "
                f"{100 * value:g}%. Add its percent sign."
            )
        shares[cell] = value if is_fraction else round(value / 100, 12)
        if not 0 <= shares[cell] <= 1:
            raise ValueError(f"line {cell.line} has {cell.text} under {cell.attack}. A rate is 0% to 100%.")
    return shares


def _number_in(cell: str) -> tuple[float, bool] | None:
    """The value, and whether it has a percent sign."""
    found = NUMBER.fullmatch(unicodedata.normalize("NFKC", cell))
    return (float(found[1].replace(",", ".")), bool(found[2])) if found else None


def _has_rates(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(_number_in, cells))


def _headed(header: list[str], heading: re.Pattern[str]) -> list[int]:
    return [index for index, cell in enumerate(header) if heading.fullmatch(plain_word(cell))]


def _header(lines: list[Line]) -> Line:
    """Among the lines without numbers, one that names a model or an attack column, and then the widest."""
    numeric = [line for line in lines if _has_rates(line.cells)]
    last = numeric[-1].number if numeric else 0
    candidates = [line for line in lines if len(line.cells) > 1 and not _has_rates(line.cells) and line.number < last]
    if not candidates:
        raise ValueError("no table found. Write a header such as model,fgsm,boundary and then a row per model.")
    known = re.compile(f"{MODEL_HEADING.pattern}|{ATTACK_HEADING.pattern}")
    header = max(candidates, key=lambda line: (bool(_headed(line.cells, known)), len(line.cells)))
    for line in numeric:
        if line.number < header.number and len(line.cells) > max(2, len(header.cells) - 1):
            raise ValueError(
                f"line {line.number} has numbers above the header on line {header.number}. Move or remove it."
            )
    return header


def _text_columns(header: list[str], rows: list[Line]) -> list[int]:
    """Those that could name a row. A figure such as `44 ± 2` is no name: it must be refused as a rate."""
    columns = [
        index
        for index in range(len(header))
        if not all(re.fullmatch(r"|[-–—?]|n/?a|nan", row.cells[index].lower()) for row in rows)
        and (
            index in _headed(header, MODEL_HEADING)
            or not any(re.match(r"[-+<>~.,≈ ]*\d", row.cells[index]) for row in rows)
        )
    ]
    if not columns and plain_word(header[0]) not in ("", "seed", "id"):
        raise ValueError("no column names the models. Add one headed model.")
    return columns or [0]


def _row_names(header: list[str], rows: list[Line], columns: list[int], apart: list[str]) -> list[str]:
    """As few columns as tell the rows apart, those headed like a model first."""
    preferred = [index for index in _headed(header, MODEL_HEADING) if index in columns] or columns[:1]
    for used in (preferred, columns):
        names = [" ".join(filter(None, (row.cells[index] for index in used))) for row in rows]
        if len(set(zip(names, apart, strict=True))) == len(rows):
            break
    return names


def _long(header: list[str], rows: list[Line], attack: int, rate: int) -> list[Cell]:
    columns = [index for index in _text_columns(header, rows) if index not in (attack, rate)]
    if not columns:
        raise ValueError("it has attack and rate columns, but none for the model. Add one headed model.")
    if FAILED_RATE in header:
        rows = [Line(row.number, [ESCAPE.sub("", cell) for cell in row.cells]) for row in rows]
    spellings: dict[str, str] = {}
    attacks = [spellings.setdefault(row.cells[attack].casefold(), row.cells[attack]) for row in rows]
    return [
        Cell(row.number, name, label, row.cells[rate], header[rate], dict(zip(header, row.cells, strict=True)))
        for row, label, name in zip(rows, attacks, _row_names(header, rows, columns, attacks), strict=True)
    ]


def _wide(header: list[str], rows: list[Line]) -> list[Cell]:
    columns = _text_columns(header, rows)
    names = _row_names(header, rows, columns, [""] * len(rows))
    transposed = set(columns) & set(_headed(header, ATTACK_HEADING))
    cells = []
    for index, heading in enumerate(header):
        if index in columns or not (heading or any(row.cells[index] for row in rows)):
            continue
        if not heading and index > 0:
            raise ValueError(f"column {index + 1} has rates but no heading. Name its attack.")
        for row, name in zip(rows, names, strict=True) if heading else ():
            model, attack = (heading, name) if transposed else (name, heading)
            label = re.sub(r"\s*[(\[]?(in )?%[)\]]?$", "", attack)
            cells.append(Cell(row.number, model, label, row.cells[index], f"{attack} {header[columns[0]]}", {}))
    return cells
