"""A report's main tables as LaTeX floats, for `\\input`. They need booktabs, and graphicx to shrink a wide table."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from harness.core.visible import visible
from harness.report.blocks import Answer, Bullets, Level, Notes, Paragraph, Report, Table, Warnings
from harness.report.transforms import flattened, shown

LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "×": r"\(\times\)",
    "≤": r"\(\leq\)",
    "±": r"\(\pm\)",
    "⟨": r"\(\langle\)",
    "⟩": r"\(\rangle\)",
    # An empty line would end a caption.
    "\n": " ",
    # After a row's end, these would be read as arguments of the line break.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
NORMS = {"Linf": r"\(\ell_\infty\)", "L2": r"\(\ell_2\)", "L1": r"\(\ell_1\)", "L0": r"\(\ell_0\)"}
# In characters. A longer heading takes several lines, or else the whole table would be shrunk to make room for it.
HEADING_LINE = 20


def as_latex(report: Report) -> str:
    """The first caption holds the answer and the warnings on it. Other text speaks to the author, in comments."""
    comments = [r"Needs \usepackage{booktabs,graphicx}"]
    floats: list[str] = []
    remarks: list[str] = []
    blocks = flattened(shown(report.blocks, Level.PAPER))
    warnings = [row.message for block in blocks if isinstance(block, Warnings) for row in block.rows]
    for block in blocks:
        match block:
            case Answer():
                paragraphs = [inner.text for inner in block.blocks if isinstance(inner, Paragraph)]
                remarks, warnings = [f"{report.subtitle}.", f"{block.headline}.", *paragraphs, *warnings], []
                comments += [line for inner in block.blocks if isinstance(inner, Bullets) for line in inner.lines]
            case Table():
                floats.append(_float(block, [] if floats else remarks))
            case Notes():
                comments += [f"Note: {line}" for line in block.lines]
            case Bullets():
                comments += block.lines
    comments += [f"Warning: {warning}" for warning in warnings]
    return "".join(f"% {line}\n" for text in comments for line in visible(text).splitlines()) + "\n".join(floats)


def _float(table: Table, remarks: Sequence[str]) -> str:
    caption = latex_escaped(" ".join([f"{table.title}.", table.full_caption(), *remarks]))
    alignment = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    header = [list(map(_heading, line, alignment)) for line in (table.header, *table.subheaders)]
    label = "-".join(re.findall("[a-z0-9]+", table.title.lower()))
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        r"\caption{" + caption + "}",
        r"\label{tab:" + label + "}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{" + alignment + "}",
        r"\toprule",
        *map(_row, header),
        r"\midrule",
        *map(_row, table.cells(latex_escaped, r"\textbf{{\boldmath {}}}")),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _heading(text: str, alignment: str) -> str:
    lines = textwrap.wrap(visible(text), HEADING_LINE, break_long_words=False, break_on_hyphens=False)
    stacked = r"\\".join(map(latex_escaped, lines))
    stacked = re.sub(rf"(?<=\()({'|'.join(NORMS)})(?=\))", lambda norm: NORMS[norm[0]], stacked)
    return rf"\shortstack[{alignment}]{{{stacked}}}" if len(lines) > 1 else stacked


def latex_escaped(text: str) -> str:
    return "".join(LATEX_ESCAPES.get(character, character) for character in visible(text)).replace("--", "-{}-")
