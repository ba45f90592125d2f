"""What the store can answer for each model, and what a model lacks that another has."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.analysis.attack_versions import is_present
from harness.analysis.choices import Choice, one_version_each, stored_choices
from harness.analysis.datasets import Data
from harness.analysis.display import Table
from harness.analysis.evidence import Scope
from harness.analysis.gaps import Gap
from harness.analysis.selection import Catalogue
from harness.core.budgets import UNBUDGETED, format_budget
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel

HEADER = ["model", "run id", "dataset", "accuracy", "attack", "budgets it answers", "samples × repeats"]


@dataclass(frozen=True)
class Inventory:
    table: Table
    gaps: list[Gap]


def inventory(catalogue: Catalogue, models: list[StoredModel]) -> Inventory:
    gaps = _gaps(catalogue, models)
    rows = []
    for model in models:
        attacks = _attack_rows(model, catalogue.evaluations_of(model))
        attacks += [[title, "missing", ""] for owner, title, _ in gaps if owner is model]
        head = [model.name, model.run_id[:8], model.spec.dataset, f"{model.facts['test_accuracy']:.1%}"]
        for attack in attacks or [["none yet", "", ""]]:
            rows.append(head + attack)
            head = [""] * len(head)
    return Inventory(Table("Models", HEADER, rows, text_columns=len(HEADER)), [gap for _, _, gap in gaps if gap])


def _attack_rows(model: StoredModel, runs: Sequence[Evaluation]) -> list[list[str]]:
    by_key: dict[str, list[Evaluation]] = {}
    for run in runs:
        by_key.setdefault(run.units_key, []).append(run)
    return sorted(_attack_row(model, pooled) for pooled in by_key.values())


def _attack_row(model: StoredModel, runs: Sequence[Evaluation]) -> list[str]:
    attack = runs[0].attack
    title = attack.full_label
    if runs[-1].dataset != model.spec.dataset:
        title += f" on {runs[-1].dataset}"
    title += _seed_note(runs[0].protocol.seed)
    if is_present(attack) is False:
        title += " (older version)"
    budgets = sorted({budget for run in runs for budget in run.stored_budgets})
    answers = ", ".join(map(format_budget, budgets)) or "0"
    if attack.minimises and budgets and budgets[0] < UNBUDGETED:
        answers = f"{format_budget(budgets[0])} and up" if budgets[0] else "any"
    sizes = (f"{run.protocol.samples} × {'any' if attack.deterministic else run.protocol.repeats}" for run in runs)
    return [title, answers, ", ".join(dict.fromkeys(sizes))]


def _gaps(catalogue: Catalogue, models: list[StoredModel]) -> list[tuple[StoredModel, str, Gap | None]]:
    """What another listed model has on the same dataset, or a damaged run once held.

    Each comes with its title, and with its gap unless the attack is a Python object, which no command can run.
    """
    by_samples: dict[tuple[str, int], list[Evaluation]] = {}
    for model in models:
        for run in catalogue.records_of(model):
            if run.attack.role.is_adversarial:
                by_samples.setdefault((run.dataset, run.protocol.seed), []).append(run)
    gaps = []
    for (dataset, seed), runs in by_samples.items():
        usable = {
            model: [
                run for run in catalogue.evaluations_of(model) if run.dataset == dataset and run.protocol.seed == seed
            ]
            for model in models
            if model.spec.dataset == dataset
        }
        for choice in one_version_each(stored_choices(runs), usable):
            protocol = Scope().protocol(choice.runs_in(runs), seed)
            for model in usable:
                if not choice.answered_by(usable[model]) and not _needs_no_cap(choice, usable[model]):
                    gap = Data(dataset, model.data).gap(model, choice.spec, protocol)
                    title = choice.selector + _seed_note(seed)
                    gaps.append((model, title, None if choice.attack.from_python else gap))
    return gaps


def _needs_no_cap(choice: Choice, runs: Sequence[Evaluation]) -> bool:
    """Whether the model shows no more than the choice's cap on access, and has met the attack without it."""
    capped = choice.attack
    return any(capped.is_capped_form_of(run.attack) and run.attack.access == capped.access for run in runs)


def _seed_note(seed: int) -> str:
    return f" (protocol.seed={seed})" if seed else ""
