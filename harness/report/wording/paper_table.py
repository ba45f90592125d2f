"""The report of a paper's table. It has no title, so that it can be pasted."""

from collections.abc import Sequence

from harness.analysis.paper_table import Cell, Figures, Kind, PaperTable
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.groups import ModelGroup, short_key
from harness.core.attack_word import AttackWord
from harness.core.names import whole_name
from harness.core.words import capitalised, fine_percent
from harness.report.blocks import Notes, Report, Table, Warnings
from harness.report.wording.accuracy import UNION_HEADING
from harness.report.wording.figures import WARNING_MARK, in_words, percent, rate_bounds_text
from harness.report.wording.notes import (
    notes_on_attacks,
    notes_on_bounds,
    notes_on_damage,
    notes_on_few_samples,
    notes_on_gradients,
    notes_on_unused,
)
from harness.report.wording.operating_points import harmless_caption, threshold_text
from harness.report.wording.warnings import warning_rows
from harness.store.records.attacks import AttackRecord

# Any other attack is called by its label, with a capital.
ATTACK_NAMES = {
    **{label: label.upper() for label in ("fgsm", "pgd", "fmn", "spsa", "capgd", "caa", "ddn")},
    "autoattack": "AutoAttack",
    "deepfool": "DeepFool",
    "deepwordbug": "DeepWordBug",
    "hop_skip_jump": "HopSkipJump",
    "exact": "Exact solver",
    "strongest": "Strongest attack",
}
# The threat's name says these settings.
IN_THREAT = ("norm", "targeted")


def paper_table_report(table: PaperTable) -> Report:
    return Report("", "", [_table(table), Warnings(warning_rows(table.warnings, table.evidence)), Notes(_notes(table))])


def _table(table: PaperTable) -> Table:
    """The numbers of models and samples get a column and a line only where they differ."""
    counts_models = len({len(group.models) for group in table.groups}) > 1
    counts_samples = len({column.samples for column in table.columns}) > 1
    evidence = table.evidence
    has_thresholds = bool(evidence.evaded) and any(map(evidence.point_of, evidence.models))
    names = [
        *(capitalised(_spaced(short_key(key))) for key in table.keys),
        *(["Threshold"] if has_thresholds else []),
        *(["Models"] if counts_models else []),
    ]
    lines = [[column.threat for column in table.columns]]
    lines += [[f"n = {column.samples}" for column in table.columns]] if counts_samples else []
    rows = [
        [
            *(" ".join(name.split()) for name in group.names),
            *([_thresholds_text(group, evidence)] if has_thresholds else []),
            *([str(len(group.models))] if counts_models else []),
            *(_cell_text(column, column.cells[index]) for column in table.columns),
        ]
        for index, group in enumerate(table.groups)
    ]
    return Table(
        evidence.words.both,
        [*names, *map(_heading, table.columns)],
        rows,
        " ".join(_caption(table, counts_models, counts_samples)),
        text_columns=len(table.keys),
        subheaders=[[""] * len(names) + line for line in lines if any(line)],
        bold={
            (row, index)
            for index, column in enumerate(table.columns, len(names))
            for row, cell in enumerate(column.cells)
            if cell.best
        },
        bold_marks="a column's highest mean, which is no test of its lead",
    )


def _heading(column: Figures) -> str:
    bound = "" if column.is_worst_case else " (at most)"
    match column.kind:
        case Kind.ATTACK:
            return _names(column.attacks)
        case Kind.POOL:
            return "Worst case" if column.is_worst_case else f"All attacks{bound}"
        case Kind.UNION:
            return UNION_HEADING + bound
    return capitalised(column.key)


def _names(attacks: Sequence[AttackRecord]) -> str:
    return in_words(list(dict.fromkeys(map(_attack_name, attacks))))


def _attack_name(attack: AttackRecord) -> str:
    """Name an attack as papers do. Its changed settings stay, so that a weakened one cannot pass for the usual."""
    label = attack.label.rpartition(".")[2]
    changed = AttackWord.in_reports(attack.label, attack.changed).settings
    settings = ", ".join(f"{_spaced(key)} {value}".strip() for key, value in changed.items() if key not in IN_THREAT)
    name = ATTACK_NAMES.get(label) or capitalised(_spaced(label))
    return f"{name} ({settings})" if settings else name


def _spaced(key: str) -> str:
    return key.replace("_", " ").replace(".", " ")


def _thresholds_text(group: ModelGroup, evidence: Evidence) -> str:
    """Seeds that are held to one rate each have a threshold of their own."""
    texts = list(dict.fromkeys(threshold_text(model, evidence) for model in group.models))
    rates = {model.spec.interface.false_positive_rate for model in group.models}
    rate = rates.pop()
    return f"for {100 * rate:g}%" if len(texts) > 1 and rate and not rates else ", ".join(texts)


def _cell_text(column: Figures, cell: Cell) -> str:
    if column.kind is Kind.FALSE_POSITIVES:
        text = rate_bounds_text(cell.bounds) + ("" if cell.sd is None else f" ± {fine_percent(cell.sd)}")
        return f"{text} [{', '.join(map(fine_percent, cell.interval))}]" if cell.interval else text
    text = percent(cell.bounds) + ("" if cell.sd is None else f" ± {100 * cell.sd:.1f}")
    return f"{WARNING_MARK} {text}" if cell.in_doubt else text


def _caption(table: PaperTable, counts_models: bool, counts_samples: bool) -> list[str]:
    cells = [cell for column in table.columns for cell in column.cells]
    samples = "n" if counts_samples else table.columns[0].samples
    evidence, words = table.evidence, table.evidence.words
    sentences = [
        f"{capitalised(words.subject)} in % on {samples} test samples of {whole_name(evidence.data.name)}, "
        f"{words.clean_errors} included.{harmless_caption(evidence)}"
    ]
    if (most := max(len(group.models) for group in table.groups)) > 1:
        models = "each row's" if counts_models else most
        sentences.append(f"Mean ± standard deviation over {models} models.")
    if table.has_repeats:
        sentences.append("A random attack's column counts the samples that survive all its repeats.")
    if pooled := [column for column in table.columns if column.kind is Kind.POOL]:
        pools = ", then ".join(_names(column.attacks) for column in pooled)
        sentences.append(f"The columns of several attacks count the samples that survive each of {pools}.")
    if table.weak_attacks:
        weak = _names(table.weak_attacks)
        sentences.append(f"The true {words.figure} may be far lower than that under {weak}.")
    if any(cell.bounds[0] != cell.bounds[1] for cell in cells):
        sentences.append("A range gives the bounds on a mean where some outcomes are unknown.")
    if any(cell.in_doubt for cell in cells):
        sentences.append(f"{WARNING_MARK} marks a figure that may be too high, since a masking check fired.")
    return sentences


def _notes(table: PaperTable) -> list[str]:
    evidence = table.evidence
    notes = [*(note for part in table.parts for note in notes_on_bounds(part)), *notes_on_attacks(table.parts)]
    notes += [
        f"{column.choice.label}: it is a white-box attack on {source} alone, so that figure is not like the others."
        for column in evidence.columns
        if (source := column.choice.attack.method.source) in evidence.names
    ]
    notes += notes_on_gradients(table.pools) + notes_on_few_samples(evidence)
    notes += [
        f"The models of the row {', '.join(names)} differ in {', '.join(settings)}, so its spread is not "
        "that of seeds alone. Add a key to by=[...], or narrow it with where.KEY=VALUE."
        for names, settings in table.mixed_settings.items()
    ]
    return list(dict.fromkeys([*notes, *notes_on_unused(evidence), *notes_on_damage(evidence)]))
