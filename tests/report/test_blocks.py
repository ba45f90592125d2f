"""Each format renders the same blocks, and keeps their text as text."""

import pytest
from markdown_it import MarkdownIt

from harness.protocol.display import Change, ShownExample
from harness.report.blocks import (
    Answer,
    Bar,
    Bars,
    Bullets,
    Commands,
    Examples,
    Level,
    Notes,
    Paragraph,
    Report,
    Section,
    Table,
    Terms,
    WarningRow,
    Warnings,
    titled,
)
from harness.report.files import rendered
from harness.report.formats.latex import as_latex, latex_escaped
from harness.report.formats.terms import with_terms
from harness.report.formats.text import as_text
from tests.report.test_files import Page

MARKUP = "<script>x</script> *a* [b](c) `d` & \\input{e} $f$"


def text(place):
    return f"{MARKUP} in{place}"


REPORT = Report(
    text("title"),
    text("subtitle"),
    [
        Answer(text("headline"), [Paragraph(text("answer"))]),
        Warnings([WarningRow("m", "check", text("warning"), text("command"))]),
        Section(text("section"), [Bullets([text("bullet")]), Commands([text("script")])]),
        titled(Table("Summary", [text("heading"), "n"], [[text("cell"), "1"]], text("caption"))),
        titled(Table("Paper", ["name"], [[text("paper")]], level=Level.PAPER), folded=True),
        titled(Table("Detail", ["name"], [[text("detail")]], level=Level.DETAIL)),
        Section("Empty", [Table("None", ["name"], [])]),
        Bars([Bar(text("bar"), 0.5, None, "50%")], "", "rate", table=Table("Bars", ["name"], [[text("row")]])),
        Examples(text("label"), [ShownExample("", [[Change("a", text("example"), "field")]])]),
        Notes([text("note")]),
    ],
)
EVERYWHERE = {"subtitle", "answer", "warning", "bullet", "heading", "cell", "caption", "note"}
ON_PAGES = EVERYWHERE | {"title", "headline", "command", "section", "script", "paper", "detail", "label", "example"}
PLACES = ON_PAGES | {"bar", "row"}


def places_in(shown, escape=str):
    return {place for place in PLACES if escape(text(place)) in shown}


def test_the_terminal_shows_the_summaries():
    assert places_in(as_text(REPORT)) == EVERYWHERE | {"headline", "command", "script", "row"}


@pytest.mark.parametrize(("suffix", "places"), [(".md", {"row"}), (".html", {"bar"})])
def test_pages_show_all_but_what_is_empty(suffix, places):
    content = rendered(REPORT, suffix)
    page = Page(MarkdownIt("js-default", {"html": True}).render(content) if suffix == ".md" else content)
    assert places_in("".join(page.texts)) == ON_PAGES | places and not page.tags & {"script", "em", "a"}
    assert {"Summary", "Detail", "Empty"} & set(page.texts) == {"Summary", "Detail"}


def test_latex_has_tables_and_the_answer_in_its_body_and_the_rest_in_comments():
    lines = as_latex(REPORT).splitlines()
    comments, body = (
        "\n".join(line for line in lines if line.startswith("%") == is_comment) for is_comment in (True, False)
    )
    assert places_in(comments) == {"bullet", "note"} and places_in(body) == set()
    # A long heading is stacked.
    on_one_line = body.replace(r"\\", " ")
    assert places_in(on_one_line, latex_escaped) == EVERYWHERE - {"bullet", "note"} | {"headline", "paper", "row"}


def test_a_term_is_explained_where_it_first_appears_and_again_after_a_fold():
    sections = [
        Section(title, [Paragraph("AUROC")], folded) for title, folded in (("a", True), ("b", False), ("c", False))
    ]
    for folds, expected in ((False, ["a"]), (True, ["a", "b"])):
        explained = with_terms(sections, folds=folds)
        assert [section.title for section in explained if isinstance(section.blocks[-1], Terms)] == expected
