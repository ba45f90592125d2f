"""The table of a paper as text, Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Callable

from harness.analysis.display import Table
from harness.analysis.group_keys import short_key
from harness.analysis.paper_table import Cell, Figures, PaperTable
from harness.analysis.wording import WARNING_MARK, in_words, percent
from harness.report.data_files import not_a_formula
from harness.report.latex import latex_escaped
from harness.report.markdown import markdown_escaped
from harness.report.text import laid_out, plain_table, warning_text

LATEX_NORMS = {"Linf": r"\(\ell_\infty\)", "L2": r"\(\ell_2\)", "L1": r"\(\ell_1\)", "L0": r"\(\ell_0\)"}


def table_text(table: PaperTable) -> str:
    header = ["\n".join(lines) for lines in _header(table)]
    rows = _rows(table, str, lambda text: f"* {text}")
    shown = Table("Clean and robust accuracy", header, rows, "\n".join(_caption(table, "*")), len(table.keys))
    remarks = [warning_text(row.check, row.message, row.command) for row in table.warnings]
    remarks += [f"Note: {note}" for note in table.notes]
    return "\n\n".join(filter(None, [plain_table(shown), "\n".join(remarks)]))


def table_markdown(table: PaperTable) -> str:
    header = [markdown_escaped(", ".join(filter(None, lines))) for lines in _header(table)]
    rows = _rows(table, markdown_escaped, lambda text: f"**{text}**")
    body = laid_out(Table("", header, rows, text_columns=len(table.keys)), "pipe", str)
    remarks = [warning.with_command for warning in table.warnings] + table.notes
    bullets = "\n".join(f"- {markdown_escaped(remark)}" for remark in remarks)
    return "\n\n".join(filter(None, [body, markdown_escaped(" ".join(_caption(table, "Bold"))), bullets])) + "\n"


def table_latex(table: PaperTable) -> str:
    """A float for `\\input`. Its caption says how to read it, and leaves notes on the runs to the terminal."""
    header = [list(map(latex_escaped, line)) for line in zip(*_header(table), strict=True)]
    if any(column.threat for column in table.columns):
        header[1] = [re.sub(r"^L(inf|\d)", lambda norm: LATEX_NORMS[norm[0]], threat) for threat in header[1]]
    rows = _rows(table, latex_escaped, lambda text: rf"\textbf{{\boldmath {text}}}")
    alignment = "l" * len(table.keys) + "r" * (len(header[0]) - len(table.keys))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{latex_escaped(' '.join(_caption(table, 'Bold')))}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *(" & ".join(cells) + r" \\" for cells in header),
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def table_csv(table: PaperTable) -> str:
    """The same rows, with each number in a cell of its own."""
    header = [*table.keys, "models"]
    rows: list[list[object]] = [[*map(not_a_formula, group.names), len(group.models)] for group in table.groups]
    for column in table.columns:
        numbers = [_numbers(column, cell) for cell in column.cells]
        header += [f"{_title(column)} {key}" for key in numbers[0]]
        for row, values in zip(rows, numbers, strict=True):
            row += values.values()
    header.append("in doubt")
    for index, row in enumerate(rows):
        row.append(not_a_formula("; ".join(_title(column) for column in table.columns if column.cells[index].in_doubt)))
    file = io.StringIO()
    csv.writer(file).writerows([map(not_a_formula, header), *rows])
    return file.getvalue()


def _numbers(column: Figures, cell: Cell) -> dict[str, float | None]:
    """In percent. A mean that is known only within bounds is left empty, so that no bound passes for it."""
    low, high = (round(100 * end, 6) for end in cell.bounds)
    numbers = {"mean": low if low == high else None, "sd": None if cell.sd is None else round(100 * cell.sd, 6)}
    if any(other.bounds[0] != other.bounds[1] for other in column.cells):
        numbers |= {"low": low, "high": high}
    return numbers | {"samples": column.samples}


def _title(column: Figures) -> str:
    pooled = f"({', '.join(column.pooled)})" if column.pooled else ""
    return " ".join(filter(None, [column.name, pooled, column.threat]))


def _header(table: PaperTable) -> list[tuple[str, ...]]:
    """Each column's lines: its name, its threat if any has one, and its samples if they differ."""
    headings = [(key, "", "") for key in (*map(short_key, table.keys), *(["models"] if _counts_models(table) else []))]
    for column in table.columns:
        headings.append((column.name, column.threat, f"n = {column.samples}" if _counts_samples(table) else ""))
    lines = [line for line in zip(*headings, strict=True) if any(line)]
    return list(zip(*lines, strict=True))


def _rows(table: PaperTable, escape: Callable[[str], str], bold: Callable[[str], str]) -> list[list[str]]:
    rows = []
    for index, group in enumerate(table.groups):
        row = [escape(" ".join(name.split())) for name in group.names]
        if _counts_models(table):
            row.append(str(len(group.models)))
        for column in table.columns:
            cell = column.cells[index]
            text = escape(percent(cell.bounds) + ("" if cell.sd is None else f" ± {100 * cell.sd:.1f}"))
            text = bold(text) if cell.best else text
            row.append(f"{WARNING_MARK} {text}" if cell.in_doubt else text)
        rows.append(row)
    return rows


def _caption(table: PaperTable, bold: str) -> list[str]:
    """`bold` is what marks the best cells."""
    cells = [cell for column in table.columns for cell in column.cells]
    samples = "n" if _counts_samples(table) else table.columns[0].samples
    sentences = [f"Accuracy in % on {samples} test samples of {table.dataset}, clean errors included."]
    if (most := max(len(group.models) for group in table.groups)) > 1:
        models = "each row's" if _counts_models(table) else most
        sentences.append(f"Mean ± standard deviation over {models} models.")
    if table.has_repeats:
        sentences.append("A random attack's column counts the samples that survive all its repeats.")
    if pooled := [column for column in table.columns if column.pooled]:
        pools = ", then ".join(f"({', '.join(column.pooled)})" for column in pooled)
        sentences.append(f"The last columns count the samples that survive all the attacks of {pools}.")
    if table.weak_attacks:
        weak = in_words(table.weak_attacks)
        sentences.append(f"The true accuracy is at most that under {weak}, and may be far lower.")
    if any(cell.bounds[0] != cell.bounds[1] for cell in cells):
        sentences.append("A range gives the bounds on a mean where some outcomes are unknown.")
    if any(cell.best for cell in cells):
        sentences.append(f"{bold} marks a column's highest mean, whose lead may be within noise.")
    if any(cell.in_doubt for cell in cells):
        sentences.append(f"{WARNING_MARK} marks a figure that may be too high, since a masking check fired.")
    return sentences


def _counts_models(table: PaperTable) -> bool:
    return len({len(group.models) for group in table.groups}) > 1


def _counts_samples(table: PaperTable) -> bool:
    return len({column.samples for column in table.columns}) > 1
