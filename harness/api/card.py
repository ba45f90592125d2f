"""`harness.card`: all that is known of one model's robustness."""

import re
from functools import cached_property
from typing import Any

from harness.analysis.card import CardRequest, CardResult, card_evidence, card_result
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.evidence import Scope
from harness.analysis.select.gather import gather_or_fill
from harness.api.arguments import File, Place, RunOptions, checked, filling, store_or_memory, texts
from harness.core.console import default_logging
from harness.core.errors import HarnessError
from harness.core.keywords import for_caller
from harness.core.specs import DEFAULT_ATTACK
from harness.report.files import checked_report_path, rendered, write_report
from harness.report.formats.markdown import as_markdown
from harness.report.formats.text import as_text
from harness.report.transforms import reworded
from harness.report.wording.card import card_overview, card_report
from harness.store.base import Store
from harness.store.records.comparisons import save_card

CARD_SUFFIXES = (".md", ".html")


@default_logging()
def card(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    attacks: Any = None,
    name: str | None = None,
    dataset: str | None = None,
    baseline: str | None = None,
    fill: bool = False,
    save: bool = False,
    store: Place = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> "Card":
    """Make one model's robustness card. `Card.write` puts it in a file.

    A stored model without `x` is described from its stored runs. Otherwise `attacks` run first, and the card shows
    them with whatever else the store holds on that data.

    Args:
        model: A model as `evaluate` takes it.
        x: The data, as for `evaluate`.
        y: The labels, where `x` holds only samples.
        attacks: As for `sweep`. On stored runs, the default is all of them.
        name: The name for a model that is not stored yet.
        dataset: On stored runs, the data to report on, by a name or glob. The default is the model's own.
        baseline: What corruption errors are scaled by: a stored model, or the name of published errors.
        fill: On stored runs, attack whatever is missing.
        save: Log the card to the store.
        store: A folder or an MLflow tracking URI.
        mlflow_experiment: The store's experiment to write to, as for `evaluate`.
        **options: Those of `sweep`.

    >>> card(net, x, y, attacks=["fgsm@0.1", "pgd@0.1", "corruption"]).write("card.html")  # doctest: +SKIP
    """
    given = RunOptions.of(options, card)
    attacks = given.attack_or(attacks)
    opened = store_or_memory(store, mlflow_experiment, [model])
    if save and not opened.persistent:
        raise HarnessError("save=True logs the card to a store. Pass store too.")
    if save:
        opened.require_writable("Add save=false to make the card without logging it.")
    is_stored = given.only_choose_stored_runs(opened, [model], x, y, attacks)
    if is_stored:
        if fill and not attacks and not _has_been_evaluated(Catalogue.of(opened), model):
            attacks = DEFAULT_ATTACK
        chosen = {"name": model, "dataset": dataset, "attacks": texts(attacks), **given.choice_of_runs}
    elif dataset is not None:
        raise HarnessError("dataset chooses among stored runs, and x is the data to run on. Pass only one of them.")
    else:
        # Only running needs torch.
        from harness.api.isolation import isolated
        from harness.api.sweep import Grid, GridModel

        with isolated():
            ran = Grid(opened, [GridModel(model, name=name)], x, y, attacks, given).evidence(common=True)
        chosen = {"name": ran.models[0].name, "dataset": ran.data.name, "protocol": Scope(**dict(given.protocol))}
    request = checked(CardRequest, {**chosen, "baseline": baseline})
    with filling(given.workspace(opened), fill and is_stored) as filler:
        evidence = gather_or_fill(opened, lambda catalogue: card_evidence(catalogue, request), filler, common=True)
    return made_card(card_result(evidence, request), opened if save else None)


def made_card(content: CardResult, store: Store | None) -> "Card":
    """Word the card, and log it if a store is given."""
    result = Card(content)
    if store is not None:
        files = {"card.md": result.markdown.encode(), "card.html": result.html.encode()}
        result.run_id = save_card(store, result.name, files, card_overview(content))
    return result


class Card:
    """All that the store holds on one model, with what follows from it and what was not tested."""

    def __init__(self, content: CardResult) -> None:
        self._name, self._report = content.model.name, reworded(card_report(content), for_caller)
        # The id of the card's run, if it was saved.
        self.run_id: str | None = None

    def __repr__(self) -> str:
        return as_text(self._report)

    @property
    def name(self) -> str:
        """The model's name."""
        return self._name

    @cached_property
    def markdown(self) -> str:
        return as_markdown(self._report)

    @cached_property
    def html(self) -> str:
        """The card as one self-contained page, with plots."""
        return str(rendered(self._report, ".html"))

    @default_logging()
    def write(self, path: File) -> None:
        """Write the card.

        Args:
            path: A `.md` or `.html` file.
        """
        target = checked_report_path(path, CARD_SUFFIXES)
        write_report(target, self.markdown if target.suffix.lower() == ".md" else self.html)


def card_stem(name: str) -> str:
    """Return a model's name as the start of its card's file name."""
    return re.sub(r"[^\w.+-]+", "_", name).lstrip(".-")


def _has_been_evaluated(catalogue: Catalogue, name: str) -> bool:
    return bool(catalogue.records_of(catalogue.one_model(name)))
