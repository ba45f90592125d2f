"""Which cells of a rates table are models, attacks and rates. Problems raise ValueError."""

import re
import unicodedata
from dataclasses import dataclass

from harness.core.names import plain_word
from harness.domains.tabular.layout import Layout
from harness.domains.tabular.lines import Line
from harness.domains.tabular.sheet import read_sheet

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
class RatesTable:
    cells: list[Cell]
    # Titles, comments and footnotes.
    remarks: list[Line]
    # Every cell of the file, in order.
    texts: list[str]


class RatesLayout(Layout):
    """A row has a number, and the header has none."""

    def is_row(self, line: Line) -> bool:
        return len(line.tidy) > 1 and any(map(_number_in, line.tidy))

    def header(self, head: list[Line]) -> Line:
        """Prefer a line that names a model or an attack column, and then the widest."""
        lines = [line for line in head if len(line.tidy) > 1 and not line.is_comment]
        rows = list(filter(self.is_row, lines))
        candidates = [line for line in lines if rows and line.number < rows[-1].number and not self.is_row(line)]
        if not candidates:
            raise ValueError("no table found. Write a header such as model,fgsm,boundary and then a row per model.")
        known = re.compile(f"{MODEL_HEADING.pattern}|{ATTACK_HEADING.pattern}")
        header = max(candidates, key=lambda line: (bool(_headed(line.tidy, known)), len(line.tidy)))
        for row in rows:
            if row.number < header.number and len(row.tidy) > max(2, len(header.tidy) - 1):
                raise ValueError(
                    f"line {row.number} has numbers above the header on line {header.number}. Move or remove it."
                )
        return header

    def remarks(self, header: Line, body: list[Line]) -> list[Line]:
        last = max((line.number for line in body if self.is_row(line) and not line.is_comment), default=0)
        # The harness's own report has no comments, but a model's name may begin like one.
        has_comments = FAILED_RATE not in header.cells
        return [
            line
            for line in body
            if (line.is_comment and has_comments) or (line.number > last and len(line.tidy) != len(header.tidy))
        ]


def read_table(text: str, of_accuracies: bool) -> RatesTable:
    """Read a wide table (a row a model, a column an attack, or the reverse) or a long one (model, attack, rate)."""
    sheet = read_sheet(text, RatesLayout())
    header = sheet.header.tidy
    for row in sheet.rows:
        if any(cell[:1].isdigit() for cell in row.cells[len(header) :]):
            raise ValueError(
                f"line {row.number} has a number under no heading. Name its attack, or quote decimal commas."
            )
    rows = [Line(row.number, row.cells[: len(header)]) for row in sheet.rows]
    attack = _headed(header, ATTACK_HEADING)
    headings = (*ACCURACY_HEADINGS, SUCCESS_HEADING) if of_accuracies else (SUCCESS_HEADING, *ACCURACY_HEADINGS)
    rate = [index for heading in headings for index in _headed(header, heading)]
    cells = _long(header, rows, attack[0], rate[0]) if attack and rate else _wide(header, rows)
    lines = sorted([sheet.header, *sheet.rows, *sheet.remarks], key=lambda line: line.number)
    return RatesTable(cells, sheet.remarks, [text for line in lines for text in line.tidy])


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


def _headed(header: list[str], heading: re.Pattern[str]) -> list[int]:
    return [index for index, cell in enumerate(header) if heading.fullmatch(plain_word(cell))]


def _text_columns(header: list[str], rows: list[Line]) -> list[int]:
    """The columns that could name a row. A figure such as `44 ± 2` is no name: it must be refused as a rate."""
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
    """Name the rows by as few columns as tell them apart, those headed like a model first."""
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
