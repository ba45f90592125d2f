"""`harness.sweep`: what `harness evaluate -m` and `harness aggregate` do, in one call."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from harness.analysis.query import Query
from harness.api.arguments import protocol_of, workspace_for
from harness.api.comparison import Comparison
from harness.api.grid import Grid
from harness.api.isolation import isolated
from harness.core.errors import HarnessError
from harness.core.fields import as_list


@isolated()
def sweep(
    models: Mapping[str, Any] | Sequence[Any],
    x: Any = None,
    y: Any = None,
    *,
    attacks: Any = "pgd",
    eps: float | str | Sequence[float | str] | None = None,
    defence: Any = None,
    attack_settings: Mapping[str, Any] | None = None,
    model_settings: Mapping[str, Any] | None = None,
    data_settings: Mapping[str, Any] | None = None,
    samples: int | Literal["all"] = 1000,
    repeats: int = 10,
    protocol_seed: int = 0,
    min_accuracy: float | None = None,
    tags: Mapping[str, Any] | None = None,
    by: str | None = None,
    store: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> Comparison:
    """Run every attack on every model, and compare the models on the samples that all of them get right.

    The arguments that are not listed here are those of `evaluate`. `defence`, `model_settings` and `tags` apply to
    every model, or may be a mapping from models' names to each one's value.

    Args:
        models: A mapping from names to models, or a list of models, which then get default names.
        attacks: A list of attacks, such as ["fgsm@0.1", "pgd:steps=50@0.1"]. A list within it is a cascade.
        eps: One or more budgets, for the attacks that have none after an @.
        attack_settings: Each goes to the attacks that have such a setting.
        by: A setting or tag to group the models by.

    >>> sweep({"a": net_a, "b": net_b}, x, y, attacks=["fgsm@0.1", "pgd@0.1"]).verdict  # doctest: +SKIP
    """
    if isinstance(models, Mapping):
        named: list[tuple[str | None, Any]] = list(models.items())
    else:
        named = [(None, model) for model in as_list(models)]
    if not named:
        raise HarnessError("There is no model to evaluate. Pass some, as in {'a': net_a, 'b': net_b}.")
    workspace = workspace_for(store, min_accuracy=min_accuracy, batch_size=batch_size, data_dir=data_dir, trust=trust)
    protocol = protocol_of(samples, repeats, protocol_seed)
    grid = Grid(named, x, y, attacks, eps, defence, attack_settings, model_settings, data_settings, tags, protocol)
    evidence = grid.evidence(workspace, common=True)
    return Comparison(Query(by=by).document(evidence), workspace.store)
