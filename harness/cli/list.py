"""harness list"""

from collections.abc import Sequence

from harness.analysis.attack_versions import is_present
from harness.analysis.choices import one_version_each, stored_choices
from harness.analysis.datasets import Data
from harness.analysis.evidence import Scope
from harness.analysis.gaps import Gap, filling_commands
from harness.analysis.query import Selection
from harness.analysis.selection import Catalogue
from harness.cli.composing import Job, single
from harness.core.budgets import UNBUDGETED, format_budget
from harness.report.tables import Table, percent
from harness.report.text import plain_table
from harness.store import open_store
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel

HEADER = ["model", "run id", "dataset", "accuracy", "attack", "budgets it answers", "samples × repeats"]


class ListConfig(Selection):
    store: str | None


def run(sweep: list[Job]) -> None:
    config = single(sweep).settings(ListConfig)
    catalogue = Catalogue.of(open_store(config.store))
    models = config.chosen_from(catalogue)
    gaps = _gaps(catalogue, models)
    rows = []
    for model in models:
        attacks = _attack_rows(model, catalogue.evaluations_of(model))
        attacks += [[selector, "missing", ""] for selector, gap in gaps if gap.model is model]
        head = [model.name, model.run_id[:8], model.spec.dataset, f"{percent(model.facts['test_accuracy'])}%"]
        for index, attack in enumerate(attacks or [["none yet", "", ""]]):
            rows.append(([""] * len(head) if index else head) + attack)
    print(plain_table(Table("Models", HEADER, rows, text_columns=len(HEADER))))
    if gaps:
        commands = filling_commands([gap for _, gap in gaps], catalogue.store.location)
        print("\nTo compute what is missing, run:", *commands, sep="\n  ")
    if saved := catalogue.store.runs("comparison"):
        print(f"\nSaved comparisons, newest first: {', '.join(run.id[:8] for run in saved[::-1][:10])}")


def _attack_rows(model: StoredModel, runs: Sequence[Evaluation]) -> list[list[str]]:
    alike: dict[str, list[Evaluation]] = {}
    for each in runs:
        alike.setdefault(each.units_key, []).append(each)
    rows = []
    for own in alike.values():
        attack, budgets = own[0].attack, sorted({budget for each in own for budget in each.stored_budgets})
        answers = ", ".join(map(format_budget, budgets)) or "0"
        if attack.minimises and budgets and budgets[0] < UNBUDGETED:
            answers = f"{format_budget(budgets[0])} and up" if budgets[0] else "any"
        sizes = (
            f"{each.protocol.samples} × {'any' if attack.deterministic else each.protocol.repeats}" for each in own
        )
        elsewhere = f" on {own[-1].dataset}" * (own[-1].dataset != model.spec.dataset)
        outdated = " (older version)" if is_present(attack) is False else ""
        title = attack.full_label + elsewhere + _seed_note(own[0].protocol.seed) + outdated
        rows.append([title, answers, ", ".join(dict.fromkeys(sizes))])
    return sorted(rows)


def _gaps(catalogue: Catalogue, models: list[StoredModel]) -> list[tuple[str, Gap]]:
    """What another listed model has on the same dataset, or a damaged run once held."""
    peers: dict[tuple[str, int], list[Evaluation]] = {}
    for model in models:
        for each in catalogue.records_of(model):
            if each.attack.role.is_adversarial:
                peers.setdefault((each.dataset, each.protocol.seed), []).append(each)
    gaps = []
    for (dataset, seed), runs in peers.items():
        usable = {
            model: [
                run for run in catalogue.evaluations_of(model) if (run.dataset, run.protocol.seed) == (dataset, seed)
            ]
            for model in models
            if model.spec.dataset == dataset
        }
        for choice in one_version_each(stored_choices(runs), usable):
            protocol = Scope().protocol(choice.runs_in(runs), seed)
            gaps += [
                (choice.selector + _seed_note(seed), Data(dataset, model.data).gap(model, choice.spec, protocol))
                for model, own in usable.items()
                if not choice.answered_by(own)
            ]
    return gaps


def _seed_note(seed: int) -> str:
    return f" (protocol.seed={seed})" if seed else ""
