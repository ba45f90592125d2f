"""A comparison's main tables as LaTeX floats."""

from collections.abc import Sequence

from harness.analysis.display import Placement, Table
from harness.analysis.document import Document, StoredDocument
from harness.core.visible import visible
from harness.report.tables import group_sentences, group_table, headline, ranking_table, section_tables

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


def latex(document: Document) -> str:
    """Floats for `\\input`. They need booktabs, and graphicx to shrink a table that is too wide."""
    floats = []
    # Notes speak to the author, and the pairs of groups would outgrow a page, so both stay out of the captions.
    asides = [r"Needs \usepackage{booktabs,graphicx}", *(f"Note: {note.text}" for note in document.notes)]
    if document.attacks:
        remarks = [f"{headline(document)}.", document.verdict]
        remarks += [warning.message for warning in document.warnings]
        floats.append(_float(ranking_table(document), remarks))
    if isinstance(document, StoredDocument) and document.grouping:
        floats.append(_float(group_table(document, document.grouping)))
        asides += group_sentences(document.grouping)
    floats += map(_float, section_tables(document, Placement.EVERYWHERE, Placement.PAPER))
    comments = "".join(f"% {line}\n" for aside in asides for line in visible(aside).splitlines())
    return comments + "\n".join(floats)


def _float(table: Table, remarks: Sequence[str] = ()) -> str:
    caption = latex_escaped(" ".join([f"{table.title}.", table.caption, *remarks]))
    alignment = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        r"\caption{" + caption + "}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{" + alignment + "}",
        r"\toprule",
        _row(table.header),
        r"\midrule",
        *map(_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: list[str]) -> str:
    return " & ".join(map(latex_escaped, cells)) + r" \\"


def latex_escaped(text: str) -> str:
    return "".join(LATEX_ESCAPES.get(character, character) for character in visible(text)).replace("--", "-{}-")
