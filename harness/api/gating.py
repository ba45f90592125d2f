"""`harness.gate`: what `harness gate` does."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from harness.analysis.evidence import Evidence
from harness.analysis.gate import GateReport, GateRequest, gate_report, require_two_models, with_rare_classes
from harness.api.arguments import checked
from harness.api.filling import filled_evidence
from harness.api.gate import GateResult, run_gate
from harness.api.grid import Grid, GridModel
from harness.api.isolation import isolated
from harness.api.settling import judged
from harness.core.specs import SampleCount
from harness.models.served.traffic import Counts
from harness.stats.looks import ONE_LOOK, Looks


@isolated()
def gate(
    baseline: Any,
    candidate: Any,
    x: Any = None,
    y: Any = None,
    *,
    max_drop: float,
    max_class_drop: float | None = None,
    attacks: Any = None,
    fill: bool = False,
    settle: bool = False,
    store: str | os.PathLike[str] | None = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> GateResult:
    """Pass a candidate only if its clean and robust accuracy are shown to be within `max_drop` of the baseline's.

    Two stored models without `x` are judged on their stored runs. Otherwise both are evaluated first.

    Args:
        baseline: A model as `evaluate` takes it.
        candidate: The same, for the model that is to replace it.
        x: The data, as for `evaluate`.
        y: The labels, where `x` holds only samples.
        max_drop: The largest absolute loss of accuracy that passes, such as 0.02.
        max_class_drop: The same within a rare class. The default is `max_drop`, and 1 leaves such classes unchecked.
        attacks: As for `sweep`. On stored runs, the default is every attack that has run on either model.
        fill: On stored runs, attack whatever is missing.
        settle: Attack more samples until the gate passes or fails, or the data ends. `samples` is where it starts.
        store: A folder or an MLflow tracking URI.
        mlflow_experiment: The store's experiment to write to, as for `evaluate`.
        **options: Those of `sweep`. A value for each model is keyed by "baseline" and "candidate".

    >>> assert gate(released, new, x, y, attacks=["pgd@8/255"], max_drop=0.02).passed  # doctest: +SKIP
    """
    models = [GridModel(baseline, key="baseline"), GridModel(candidate, key="candidate")]
    grid = Grid.of(models, x, y, attacks, options)
    opened_store = grid.store_at(store, mlflow_experiment)
    limits = {"max_drop": max_drop, "max_class_drop": max_class_drop}
    request = checked(GateRequest, {"baseline": "", "candidate": "", "protocol": grid.scope, **limits})
    if grid.only_chooses_stored_runs(opened_store):
        request = request.model_copy(
            update={"baseline": baseline, "candidate": candidate, "attacks": grid.attack_texts}
        )
        filler = partial(filled_evidence, grid.workspace(opened_store)) if fill or settle else None
        return run_gate(opened_store, request, fill=filler, settle=settle)

    def judge(evidence: Evidence, looks: Looks) -> GateReport:
        require_two_models(evidence.models[0], evidence.models[-1])
        return gate_report(evidence, request, looks)

    counts = Counts()

    def evidence_of(samples: SampleCount | None) -> Evidence:
        return replace(grid, samples=samples).evidence(opened_store, common=False, counts=counts)

    # An iterator gives its data once, which is too few times to go back for more of a rare class.
    if settle or grid.samples is not None or isinstance(x, Iterator):
        return GateResult(judged(grid, opened_store, judge, common=False, settle=settle))
    return GateResult(judge(with_rare_classes(evidence_of, request), ONE_LOOK))
