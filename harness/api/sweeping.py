"""`harness.sweep`: what `harness evaluate -m` and `harness aggregate` do, in one call."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from harness.analysis.query import Query
from harness.api.arguments import checked, listed
from harness.api.comparison import Comparison
from harness.api.grid import Grid, GridModel
from harness.api.isolation import isolated
from harness.api.settling import judged
from harness.core.errors import HarnessError


@isolated()
def sweep(
    models: Mapping[str, Any] | Sequence[Any],
    x: Any = None,
    y: Any = None,
    *,
    attacks: Any = None,
    by: str | Sequence[str] | None = None,
    settle: bool = False,
    store: str | os.PathLike[str] | None = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> Comparison:
    """Run every attack on every model, and compare the models on the samples that all of them get right.

    Args:
        models: A mapping from names to models, or a list of models, which then get default names.
        x: The data, as for `evaluate`.
        y: The labels, where `x` holds only samples.
        attacks: A list of attacks as `evaluate` takes them, such as ["fgsm@0.1", "pgd:steps=50@0.1"].
            The default is that of `evaluate`.
        by: A setting or tag, or several, to group the models by.
        settle: Attack more samples until there is a winner, or the data ends. `samples` is where it starts.
        store: A folder or an MLflow tracking URI. Without one, no run is saved.
        mlflow_experiment: The store's experiment to write to, as for `evaluate`.
        **options: `eps`, `defence`, `attack_settings`, `model_settings`, `data_settings`, `tags`, `samples`,
            `repeats`, `protocol_seed`, `min_accuracy`, `batch_size`, `max_queries`, `data_dir` and `trust`, as for
            `evaluate`. `eps` may be a list, and goes to the attacks that have no budget after an @. An attack's
            setting goes to those that have it. `defence`, `model_settings` and `tags` may map models' names to each
            one's value.

    >>> sweep({"a": net_a, "b": net_b}, x, y, attacks=["fgsm@0.1", "pgd@0.1"]).verdict  # doctest: +SKIP
    """
    if isinstance(models, Mapping):
        entries = [GridModel(model, name=name, key=name) for name, model in models.items()]
    else:
        entries = [GridModel(model) for model in listed(models)]
    if not entries:
        raise HarnessError("There is no model to evaluate. Pass some, as in {'a': net_a, 'b': net_b}.")
    grid = Grid.of(entries, x, y, attacks, options)
    opened_store = grid.store_at(store, mlflow_experiment)
    document = judged(grid, opened_store, checked(Query, {"by": by}).document, common=True, settle=settle)
    return Comparison(document, opened_store)
