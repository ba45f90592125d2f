"""A comparison for the terminal, Markdown, LaTeX, CSV and JSON. Users' names stay text in each."""

import csv
import io
import json
import re
from collections.abc import Callable

from tabulate import tabulate

from harness.report import beyond, tables
from harness.report.tables import Document, Table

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
    # After a row's end, these would be read as arguments of the line break.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
MAX_SENTENCES_IN_TERMINAL = 19


def terminal(document: Document) -> str:
    parts = [
        tables.headline(document),
        plain_table(tables.ranking_table(document)) * bool(document["attacks"]),
        document["verdict"],
    ]
    if document["groups"]:
        sentences = group_sentences(document)
        if (hidden := len(sentences) - MAX_SENTENCES_IN_TERMINAL) > 0:
            sentences[-hidden:] = [f"... and {hidden} more, which out=report.md holds."]
        parts += [plain_table(tables.group_table(document)), "\n".join(sentences)]
    if document["sample_ids"]:
        parts.append(plain_table(tables.accuracy_table(document)))
    wanted = [tables.cost_table, tables.transfer_table] + [tables.query_table] * bool(document.get("rate_limit"))
    wanted += beyond.SUMMARY_TABLES
    parts += [plain_table(table) for table in (make(document) for make in wanted) if table.rows]
    parts.append(
        "\n".join(warning_text(each["check"], each["message"], each["command"]) for each in document["warnings"])
    )
    parts.append("\n".join(f"Note: {note}" for note in document["notes"]))
    return "\n\n".join(filter(None, parts))


def group_sentences(document: Document) -> list[str]:
    """The verdict, then the established differences, so that a shortened list loses none of them first."""
    effects = sorted(document["effects"], key=lambda effect: not effect["differs"])
    return [*filter(None, [document["group_verdict"]]), *(effect["sentence"] for effect in effects)]


def warning_text(check: str, message: str, command: str) -> str:
    return f"Warning ({check}): {message}" + f" Next, run:\n  {command}" * bool(command)


def plain_table(table: Table) -> str:
    return "\n".join(filter(None, [_laid_out(table, "simple", str), table.caption]))


def markdown_table(table: Table) -> str:
    return "\n\n".join(filter(None, [_laid_out(table, "pipe", markdown_text), markdown_text(table.caption)]))


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {markdown_text(line)}" for line in lines)


def markdown(document: Document) -> str:
    def section(table: Table) -> list[str]:
        return [f"## {markdown_text(table.title)}", markdown_table(table)] if table.rows else []

    parts = [
        f"# {markdown_text(tables.headline(document))}",
        markdown_text(document["verdict"]),
        bullets(
            [
                *(
                    each["message"] + f" Next, run: {each['command']}" * bool(each["command"])
                    for each in document["warnings"]
                ),
                *document["notes"],
            ]
        ),
        *section(tables.ranking_table(document)),
        *section(tables.group_table(document)),
        bullets(group_sentences(document)),
        *(
            line
            for table in (*tables.detail_tables(document), *beyond.detail_tables(document))
            for line in section(table)
        ),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(document: Document) -> str:
    """Floats for `\\input`. They need booktabs, and graphicx to shrink a table that is too wide."""
    doubts = [each["message"] for each in document["warnings"]]
    floats = [
        (
            tables.ranking_table(document),
            [f"{tables.headline(document)}.", document["verdict"], *doubts, *document["notes"]],
        ),
        (tables.group_table(document), group_sentences(document)),
        *((make(document), []) for make in (tables.accuracy_table, *tables.EXTRA_TABLES, *beyond.SUMMARY_TABLES)),
    ]
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "\n".join(
        "\\begin{table}[htbp]\n\\centering\n"
        f"\\caption{{{_latex_text(' '.join([f'{table.title}.', table.caption, *remarks]))}}}\n"
        "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
        f"\\begin{{tabular}}{{{''.join(side[0] for side in _alignment(table))}}}\n\\toprule\n"
        f"{_latex_row(table.header)}\\midrule\n{''.join(map(_latex_row, table.rows))}"
        "\\bottomrule\n\\end{tabular}}\n\\end{table}\n"
        for table, remarks in floats
        if table.rows
    )


def spreadsheet(document: Document) -> str:
    """One row per model and attack, which `table=` reads back."""
    file = io.StringIO()
    writer = csv.writer(file)
    header = ["model", "attack", "success_rate", "success_rate_low", "success_rate_high", "attack_failed_rate"]
    writer.writerow([*header, "P", "flags", "R", "R_low", "R_high", "rank"])
    for model in document["models"]:
        for attack in document["attacks"]:
            label = attack["label"]
            writer.writerow(
                [
                    *map(_not_a_formula, (model["name"], label)),
                    model["success_rate"][label],
                    *(model["success_rate_interval"][label] or ("", "")),
                    model["attack_failed_rate"][label],
                    model["P"][label],
                    " and ".join([*attack["flags"], *model.get("doubts", {}).get(label, [])]),
                    model["R"],
                    *(model["R_interval"] or ("", "")),
                    model["rank"],
                ]
            )
    return file.getvalue()


def as_json(document: Document) -> str:
    """One line per row: readable, and several times faster than indenting every number."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode

    def section(value: object) -> str:
        if isinstance(value, list) and value and not isinstance(value[0], int):
            return "[\n    " + ",\n    ".join(map(encode, value)) + "\n  ]"
        return encode(value)

    return "{\n" + ",\n".join(f"  {encode(key)}: {section(value)}" for key, value in document.items()) + "\n}\n"


def _alignment(table: Table) -> list[str]:
    return ["left" if index < table.text_columns else "right" for index in range(len(table.header))]


def _laid_out(table: Table, style: str, escape: Callable[[str], str]) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
    return tabulate(rows, header, style, disable_numparse=True, colalign=_alignment(table))


def markdown_text(text: str) -> str:
    """Brackets around figures and underscores inside words mean nothing to Markdown, and stay bare."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*|~$#!]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)


def _latex_text(text: str) -> str:
    return "".join(LATEX_ESCAPES.get(character, character) for character in text).replace("--", "-{}-")


def _latex_row(cells: list[str]) -> str:
    return " & ".join(map(_latex_text, cells)) + " \\\\\n"


def _not_a_formula(text: str) -> str:
    """A name that looks escaped already is escaped too, so that it reads back as it was."""
    return f"'{text}" if re.match(r"['\s]*[-=+@]", text) else text
