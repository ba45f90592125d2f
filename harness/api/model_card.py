"""`harness.card`: what `harness card` does."""

import os
from functools import partial
from typing import Any

from harness.analysis.card import CardRequest
from harness.analysis.evidence import Scope
from harness.api.arguments import checked
from harness.api.card import Card, log_card, make_card
from harness.api.filling import filled_evidence
from harness.api.grid import Grid, GridModel
from harness.api.isolation import isolated
from harness.core.errors import HarnessError


@isolated()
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
    store: str | os.PathLike[str] | None = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> Card:
    """One model's robustness card. `Card.write` puts it in a file.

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
    grid = Grid.of([GridModel(model, name=name)], x, y, attacks, options)
    opened_store = grid.store_at(store, mlflow_experiment)
    if save and not opened_store.persistent:
        raise HarnessError("save=True logs the card to a store. Pass store too.")
    if save:
        opened_store.require_writable("Leave save out.")
    filler = None
    if grid.only_chooses_stored_runs(opened_store):
        chosen = {"name": model, "dataset": dataset, "attacks": grid.attack_texts, "protocol": grid.scope}
        if fill:
            filler = partial(filled_evidence, grid.workspace(opened_store))
    elif dataset is not None:
        raise HarnessError("dataset chooses among stored runs, and x is the data to run on. Pass only one of them.")
    else:
        evidence = grid.evidence(opened_store, common=True)
        scope = Scope(**grid.protocol.model_dump())
        chosen = {"name": evidence.models[0].name, "dataset": evidence.data.name, "protocol": scope}
    result = make_card(opened_store, checked(CardRequest, {**chosen, "baseline": baseline}), filler)
    if save:
        log_card(opened_store, result)
    return result
