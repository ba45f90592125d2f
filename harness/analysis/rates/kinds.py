"""What a table's numbers are: success rates, accuracies, or neither. Problems raise ValueError."""

import re
from dataclasses import replace
from typing import Literal

from harness.analysis.rates.cells import FAILED_RATE, NUMBER, Cell, RatesTable, fractions
from harness.core.names import plain_word

Kind = Literal["success", "accuracy"]
SUCCESS = re.compile(r"(?<!defen[cs]e )success|(?<![a-z])a?sr(?![a-z])|fooling", re.IGNORECASE)
ACCURACY = re.compile(r"accurac|(?<![a-z])acc(?![a-z])", re.IGNORECASE)
PERHAPS_ACCURACY = re.compile(
    r"acc?ur[aá][ct]|acc(?![a-z])|\bra\b|\btop.?[15]\b|\bcorrect(ly)?\b|robustness\W*%|defen[cs]e success|↑"
    r"|higher.{,8}better|genauigkeit|pr[eé]cisi|exactitud|точност|精度|准确率|正解率|정확도",
    re.IGNORECASE,
)
UNATTACKED = (
    r"(clean|natural|nat|benign|orig(inal)?|standard|normal|regular|plain|vanilla|baseline|unattacked|unperturbed"
    r"|(no|without|w o|before) attack|none|sa|(ε|eps|epsilon)( 0+)+)( (images?|data|test))?"
)
CLEAN = re.compile(rf"{UNATTACKED}( acc(uracy)?)?|((test|std|top ?1) )?acc(uracy)?")
CLEAN_ERROR = re.compile(rf"({UNATTACKED}|test) err(or)?( rate)?")
PLAIN_ACCURACY = re.compile(r"(test )?acc(uracy)?")
SUMMARY = re.compile(r"mean|average|avg|total|sum|grand total")
# Numbers that stand beside rates in papers, and would distort R if taken for an attack.
NOT_AN_ATTACK = re.compile(r"r|rank|seed|year|n|samples|epochs|params|parameters|id|index|no|eps|epsilon|budget|std|")
# A rate's spread, or what an attack cost.
MEASURE = re.compile(
    r"\b(\d+ )?ci( ?\d+)?( (low(er)?|high|upper|lo|hi))?\b|\b(lower|upper)( bound)?\b"
    r"|\b(avg|average|mean|median) l ?(\d|inf)\b"
    r"|\b(std ?(dev|err(or)?)?|stdev|sd|sem?|var(iance)?|standard (deviation|error)|p value)\b( \d$)?"
    r"|\b((run ?)?time|seconds|secs?|latency|loss|quer(y|ies)|iter(ation)?s|steps|confidence|count|size|[gm]?flops"
    r"|dist(ance|ortion)?|norm|perturbation|psnr|ssim|lpips)\b"
)
FILLER = re.compile(r"\b(mean|avg|average|median|total|num(ber)?|of|success|rate|a?sr|acc(uracy)?|s|ms)\b")
KNOWN_ATTACK = re.compile(
    r"fgs?m|pgd|bim|deep ?fool|carlini|auto ?attack|square|boundary|pixel|hop ?skip|jsma|transfer|noise|patch|spatial"
    r"|(?<![a-z])(aa|c ?w|mim|fab|fmn|ddn|ead|hsja?|spsa|nes|zoo|simba|uap)(?![a-z])"
)


def other_measures(cells: list[Cell]) -> set[str]:
    """Find headings such as `Time (s)`, or `pgd_std` beside `pgd`. On its own, `AA std` is an attack."""
    headings = {cell.attack for cell in cells if FAILED_RATE not in cell.row}
    words = {heading: " ".join(re.findall(r"[^\W_]+", heading.lower().replace("±", " std "))) for heading in headings}
    subjects = {heading: tuple(FILLER.sub("", MEASURE.sub("", text)).split()) for heading, text in words.items()}
    measures = {heading for heading in headings if MEASURE.search(words[heading])}
    attacks = {subjects[heading] for heading in headings - measures}
    return {heading for heading in measures if not subjects[heading] or subjects[heading] in attacks}


def unknown_attacks(rates: list[Cell]) -> list[str]:
    """The columns of a wide table that nothing shows to be attacks."""
    unknown = (cell for cell in rates if not cell.row and not KNOWN_ATTACK.search(plain_word(cell.attack)))
    return list(dict.fromkeys(cell.attack for cell in unknown if not SUCCESS.search(cell.attack)))


def not_a_rate(cell: Cell, kind: Kind | None, measures: set[str]) -> str | None:
    """The name under which the cell is left out, if it is. `measures` are the table's `other_measures`."""
    if FAILED_RATE in cell.row and kind != "accuracy":
        return None
    for name in (cell.model, cell.attack, *cell.row.values()):
        if SUMMARY.fullmatch(plain_word(name)):
            return name
    if not cell.model or (cell.row and not cell.attack):
        raise ValueError(f"line {cell.line} names no {'attack' if cell.model else 'model'}. Fill it in.")
    word = plain_word(cell.attack)
    if CLEAN_ERROR.fullmatch(word) and kind != "success":
        raise ValueError(
            f"it holds error rates ('{cell.attack}'), which count clean errors as successes. Write them as accuracies "
            "and add rates=accuracy, or add rates=success to take the numbers under the attacks as they are."
        )
    if cell.attack in measures or CLEAN_ERROR.fullmatch(word):
        return cell.attack
    is_other_kind = (SUCCESS if kind == "accuracy" else ACCURACY).search(f"{cell.attack} {cell.heading}")
    if is_other_kind or CLEAN.fullmatch(word) or NOT_AN_ATTACK.fullmatch(word) or word.startswith("unnamed "):
        return cell.attack or f"line {cell.line}"
    return None


def sign_of_accuracies(source: str, table: RatesTable, rates: list[Cell]) -> str | None:
    """Find any text but a model's name that suggests accuracies, unless each rate is headed as a success rate.

    A column that is headed just `accuracy` is no sign if some rate is above it, which no robust accuracy can be.
    """
    if rates and all(SUCCESS.search(cell.heading) for cell in rates):
        return None
    harmless = {cell.model for cell in table.cells}
    if _exceed_the_accuracy(table, rates):
        harmless |= set(_plain_accuracy_columns(table))
    said = [text for text in (*table.texts, source) if PERHAPS_ACCURACY.search(text) and text not in harmless]
    names = (name for cell in table.cells for name in (cell.attack, *cell.row) if name not in harmless)
    return next(iter(said + [name for name in names if CLEAN.fullmatch(plain_word(name))]), None)


def _exceed_the_accuracy(table: RatesTable, rates: list[Cell]) -> bool:
    clean = {cell.model: cell for cell in table.cells if PLAIN_ACCURACY.fullmatch(plain_word(cell.attack))}
    compared = [cell for cell in rates if cell.model in clean and NUMBER.fullmatch(clean[cell.model].text)]
    values = fractions([*compared, *(clean[cell.model] for cell in compared)])
    return any(values[cell] > values[clean[cell.model]] for cell in compared)


def _plain_accuracy_columns(table: RatesTable) -> list[str]:
    """The headings of the columns of plain accuracy, as they are typed and without their unit."""
    texts = [*table.texts, *(cell.attack for cell in table.cells)]
    is_column = any(PLAIN_ACCURACY.fullmatch(plain_word(cell.attack)) and not cell.row for cell in table.cells)
    return [text for text in texts if is_column and PLAIN_ACCURACY.fullmatch(plain_word(text))]


def clean_cells(cells: list[Cell], rates: list[Cell]) -> dict[str, Cell]:
    """Each model's clean accuracy, which stands like an attack, or in a long table also in a column of its own."""
    found = [cell for cell in cells if CLEAN.fullmatch(plain_word(cell.attack))]
    for cell in rates:
        beside = [heading for heading in cell.row if heading != cell.heading and CLEAN.fullmatch(plain_word(heading))]
        found += [replace(cell, attack=heading, heading=heading, text=cell.row[heading]) for heading in beside]
    clean = {cell.model: cell for cell in found}
    for cell in found:
        if cell.text != clean[cell.model].text:
            raise ValueError(f"{cell.model} has more than one clean accuracy. Keep one.")
    lacking = [cell.model for cell in rates if cell.model not in clean]
    if clean and lacking:
        raise ValueError(f"{lacking[0]} has no clean accuracy. Give one for every model, or for none.")
    return {cell.model: clean[cell.model] for cell in rates if clean}


def lost_share(cell: Cell, clean: Cell | None, values: dict[Cell, float]) -> float:
    """The share that is lost, of the samples that the model gets right unattacked."""
    right = values[clean] if clean else 1
    if values[cell] > right or not right:
        raise ValueError(
            f"line {cell.line} has {cell.text} under {cell.attack}, and a clean accuracy of {right:.1%} leaves no such "
            "accuracy. Correct it, or remove the clean accuracies."
        )
    return round(1 - values[cell] / right, 12)
