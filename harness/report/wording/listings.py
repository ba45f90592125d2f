"""The reports that list what is there: a store's models, and the examples of an export."""

from collections.abc import Iterable, Mapping, Sequence

from harness.analysis.export import Attacked
from harness.analysis.inventory import Held, Inventory
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.gaps import filling_commands
from harness.core.budgets import UNBUDGETED, format_budget
from harness.core.commands import evade_key
from harness.core.names import whole_name
from harness.report.blocks import Block, Commands, Notes, Report, Table, WarningRow, Warnings
from harness.report.wording.figures import counted
from harness.report.wording.notes import notes_on_damage, notes_on_few_samples, notes_on_unused
from harness.store.location import Location
from harness.store.records.models import StoredModel


def inventory_report(listing: Inventory, location: Location) -> Report:
    rows = []
    for model, held in listing.held.items():
        attacks = sorted(_held_cells(model, each) for each in held)
        attacks += [
            [each.choice.selector + _keys_note(each.gap.spec.evade, each.gap.spec.protocol.seed), "missing", ""]
            for each in listing.lacking
            if each.gap.model is model
        ]
        head = [model.name, model.run_id[:8], model.spec.dataset, f"{model.facts['test_accuracy']:.1%}"]
        for attack in attacks or [["none yet", "", ""]]:
            rows.append(head + attack)
            head = [""] * len(head)
    header = ["model", "run id", "dataset", "accuracy", "attack", "budgets it answers", "samples × repeats"]
    commands = Commands(filling_commands(listing.gaps, location), "To compute what is missing, run:")
    return Report("", "", [Table("Models", header, rows, text_columns=len(header)), commands])


def _held_cells(model: StoredModel, held: Held) -> list[str]:
    runs, budgets = held.runs, held.budgets
    attack = runs[0].attack
    dataset = whole_name(runs[-1].dataset)
    title = attack.full_label + ("" if dataset == model.spec.dataset else f" on {dataset}")
    title += _keys_note(runs[-1].data.evade, runs[0].protocol.seed) + (
        " (older version)" if held.is_older_version else ""
    )
    answers = ", ".join(map(format_budget, budgets)) or "0"
    if attack.minimises and budgets and budgets[0] < UNBUDGETED:
        answers = f"{format_budget(budgets[0])} and up" if budgets[0] else "any"
    sizes = (f"{run.protocol.samples} × {'any' if attack.deterministic else run.protocol.repeats}" for run in runs)
    return [title, answers, ", ".join(dict.fromkeys(sizes))]


def _keys_note(evade: Sequence[str], seed: int) -> str:
    keys = " ".join(filter(None, [evade_key(evade), f"protocol.seed={seed}" if seed else ""]))
    return f" ({keys})" if keys else ""


def export_report(evidence: Evidence, exported: Mapping[Attacked, int], disagreements: Sequence[str]) -> Report:
    """`exported` holds how many examples each attack gave, and `disagreements` where those differ from the store."""
    (name,), words = evidence.names, evidence.words
    rows = [
        [
            each.column.choice.selector,
            *map(str, (each.samples, each.clean_errors, each.held, each.unknown, len(each.broken), count)),
        ]
        for each, count in exported.items()
    ]
    caption = f"Stored outcomes on the attacked {words.samples}. A sample is broken if any repeat broke it."
    if len(rows) > 1:
        caption += " It is exported once, from the first attack that did."
    header = ["attack", "samples", words.clean_errors, "held", "unknown", "broken", "exported"]
    blocks: list[Block] = [
        Table("Examples", header, rows, caption),
        Warnings([WarningRow(name, "", text) for text in disagreements]),
        Notes(export_notes(evidence, exported)),
    ]
    return Report(
        f"{counted(sum(exported.values()), 'verified example')} for {name} on {evidence.data.name}", "", blocks
    )


def export_notes(evidence: Evidence, attacks: Iterable[Attacked]) -> list[str]:
    notes = notes_on_few_samples(evidence, {each.column: each.samples for each in attacks})
    return notes + notes_on_unused(evidence) + notes_on_damage(evidence)
