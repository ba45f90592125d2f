"""The field's terms in plain words, for a report to explain each where it first appears."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.report.blocks import (
    Answer,
    Bars,
    Block,
    Bullets,
    Chart,
    Examples,
    GroupChart,
    Notes,
    Paragraph,
    Section,
    Table,
    Terms,
    Warnings,
)


@dataclass(frozen=True)
class Term:
    name: str
    # A regular expression for the forms in which reports write it.
    pattern: str
    meaning: str


TERMS = (
    Term("Success rate", r"[Ss]uccess rates?", "how often an attack turns a right answer into a wrong one."),
    Term("Recall", r"[Rr]ecalls?", "the share of the bad samples that the model catches."),
    Term(
        "False-positive rate",
        r"[Ff]alse-positive rates?",
        "the share of the harmless samples that the model flags. Any recall can be had by letting it rise.",
    ),
    Term("Points", r"points", "percentage points. From 90% to 85% is 5 points."),
    Term(
        "Noise",
        r"(?:beyond|within|the) noise",
        "the luck of which samples were tested. A result beyond noise is too large to be put down to that.",
    ),
    Term("Seed", r"(?<!protocol.)[Ss]eeds?", "the random start of training. Each seed gives a different model."),
    Term(
        "R",
        r"R",
        "a score that sums the attacks' success rates, each scaled from 0 for the best of these models to 1 for the "
        "worst. Lower is more robust.",
    ),
    Term("Clean", r"[Cc]lean", "without an attack."),
    Term("Budget", r"[Bb]udgets?", "the most by which an attack may change an input."),
    Term("Linf", r"Linf", "limits the change of each single value of an input, and not how many of them change."),
    Term("L2", r"L2", "limits the overall size of the change: the root of the sum of each value's squared change."),
    Term("L1", r"L1", "limits the sum of all the changes to an input's values."),
    Term("L0", r"L0", "limits how many values of an input change, and not by how much."),
    Term("Character edit", r"character edits?", "inserting, deleting or replacing one character of a text."),
    Term(
        "Disguise",
        r"[Dd]isguise[sd]",
        "a look-alike letter, an invisible character, a digit for a letter or a space, with which a text still reads "
        "the same.",
    ),
    Term("Added word", r"added words?", "a word from the texts of another class, put after the unchanged text."),
    Term("Swapped word", r"words swapped", "a word that is replaced by a synonym."),
    Term("Patch", r"a patch", "a square with any content, anywhere on the image."),
    Term(
        "Colour change",
        r"colours changed",
        "of brightness, contrast, saturation and hue, each in percent of its range.",
    ),
    Term("Similarity", r"similarity", "how alike a sentence encoder finds a text and its changed form. 1 is the most."),
    Term("Unbudgeted", r"unbudgeted", "the change may have any size, even one that a person would see at once."),
    Term("Targeted", r"[Tt]argeted", "the attack counts only if the model gives the wrong answer that it chose."),
    Term("Threat", r"threats?", "one kind of change, up to a budget. The attacker takes the best attack within it."),
    Term(
        "Union",
        r"union|These threats at once",
        "a sample counts only if it survives each of the threats. Their changes are not combined.",
    ),
    Term("Proved", r"[Pp]roved|provably", "a solver has shown, for the tested samples, that no attack can do more."),
    Term(
        "Worst case",
        r"[Ww]orst[ -]case",
        "the result of all the attacks within one budget together, a strong one among them.",
    ),
    Term(
        "Weak attack",
        r"[Ww]eak attacks?",
        "one that is not the best known, so that a model may be far less robust than it shows.",
    ),
    Term("Repeat", r"repeats?", "one of several runs of an attack that draws random numbers."),
    Term(
        "Masking",
        r"[Mm]asking",
        "a model hinders the search of an attack without being any safer, so that it looks more robust than it is.",
    ),
    Term("Gradient", r"gradients?", "shows an attacker who has a copy of the model which change would harm it most."),
    Term("Query", r"[Qq]ueries", "one question to the model, from an attacker who sees only its answers."),
    Term("Alarm", r"alarms?", "a detector finds a query too like an earlier one, and refuses to answer it."),
    Term("Transfer", r"Transfer", "an attack is prepared on another model, and then tried on this one."),
    Term("Adversarial training", r"[Tt]rain(?:ed)? adversarially", "training on attacked inputs."),
    Term("Corruption", r"[Cc]orrupt(?:ions?|ed)", "damage without an attacker, such as noise."),
    Term(
        "CE and mCE",
        r"m?CE",
        "the error under one corruption as a percentage of a baseline model's, and its mean over corruptions. The "
        "relative forms count only the rise over the clean error.",
    ),
    Term(
        "ECE",
        r"ECE",
        "expected calibration error, the average gap between how sure the model says it is and how often it is "
        "right. 0 is perfect.",
    ),
    Term(
        "AUROC",
        r"AUROC",
        "how often the model is surer of a familiar input than of an unfamiliar one. 50% is guessing.",
    ),
    Term(
        "Certificate",
        r"[Cc]ertif(?:icates?|ication|ied)",
        "a statistical guarantee that no change up to a given size, the radius, alters an answer.",
    ),
    Term(
        "Smoothing",
        r"[Ss]moothing",
        "the model votes over many copies of an input (draws) with random noise of size sigma, and abstains if the "
        "vote is close. Alpha is the chance that its certificate is wrong.",
    ),
    Term("Slice", r"[Ss]lices?", "a part of the data, such as one class."),
    Term("Latency", r"[Ll]atency", "the time that the model takes to answer."),
    Term("NaN", r"NaN", "not a number: the computation broke down."),
    Term("95% interval", r"95% intervals?", "the range in which the true figure very likely lies."),
)


def with_terms(blocks: Sequence[Block], *, folds: bool = False) -> list[Block]:
    """End each section on the terms that it is the first to use. The first also explains the text above it.

    With `folds`, the terms of a folded section are explained again later, since the reader may not have opened it.
    """

    def explained(section: Section, above: Sequence[Block], unexplained: list[Term]) -> Section:
        if folds and section.folded:
            unexplained = list(unexplained)
        inner = [block for block in section.blocks if isinstance(block, Section)]
        own = [block for block in section.blocks if not isinstance(block, Section)]
        terms = terms_in([*above, Paragraph(section.title), *own], unexplained)
        unexplained[:] = [term for term in unexplained if term.name not in terms.meanings]
        blocks = [*own, *([terms] if terms.meanings else []), *(explained(each, (), unexplained) for each in inner)]
        return replace(section, blocks=blocks)

    unexplained = list(TERMS)
    result: list[Block] = []
    above: list[Block] = []
    for block in blocks:
        result.append(explained(block, above, unexplained) if isinstance(block, Section) else block)
        above = [] if isinstance(block, Section) else [*above, block]
    return result


def terms_in(blocks: Sequence[Block], terms: Sequence[Term] = TERMS) -> Terms:
    text = "\n".join(line for block in blocks for line in _lines(block))
    # A hyphen or an underscore joins the parts of a model's name, and = those of a setting. They are no terms.
    found = [term for term in terms if re.search(rf"(?<![\w=-])(?:{term.pattern})(?![\w=-])", text)]
    return Terms({term.name: term.meaning for term in found})


def _lines(block: Block) -> Sequence[str]:
    match block:
        case Answer():
            return [block.headline, *(line for inner in block.blocks for line in _lines(inner))]
        case Paragraph():
            return [block.text]
        case Bullets() | Notes():
            return block.lines
        case Warnings():
            return [row.message for row in block.rows]
        case Table():
            return [*block.header, *{cell for row in block.rows for cell in row[: block.text_columns]}, block.caption]
        case Chart():
            labels = [label for panel in block.panels for label in (panel.title, panel.x_label)]
            return [block.y_label, *labels, block.caption]
        case Examples():
            return [block.label]
        case Bars() | GroupChart():
            return [block.caption]
    return []
