"""`harness.gate`: whether a candidate is no worse than its baseline."""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from harness.analysis.gate import (
    GateDecision,
    GateRequest,
    gate_decision,
    gate_evidence,
    require_two_models,
    with_rare_classes,
)
from harness.analysis.gate_checks import GateVerdict
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.datasets import Data
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.gather import Fill, gather_or_fill, settled
from harness.api.arguments import File, Place, RunOptions, checked, filling, is_stored_name, store_or_memory, texts
from harness.core.console import default_logging
from harness.core.errors import HarnessError
from harness.core.keywords import for_caller
from harness.core.source import DataSource
from harness.core.specs import SampleCount
from harness.report.data import data_frame, gate_json
from harness.report.files import checked_report_path, rendered, write_report
from harness.report.formats.text import as_text
from harness.report.transforms import reworded
from harness.report.wording.gate import gate_report
from harness.store.base import Store
from harness.store.records.models import StoredModel

if TYPE_CHECKING:
    from pandas import DataFrame

GATE_SUFFIXES = (".json", ".md", ".html")


@default_logging()
def gate(
    baseline: Any,
    candidate: Any,
    x: Any = None,
    y: Any = None,
    *,
    max_drop: float,
    max_class_drop: float | None = None,
    max_false_positive_rise: float | None = None,
    attacks: Any = None,
    dataset: str | DataSource | None = None,
    fill: bool = False,
    settle: bool = False,
    store: Place = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> "GateResult":
    """Pass a candidate only if its clean and robust accuracy are shown to be within `max_drop` of the baseline's.

    Two stored models without `x` are judged on their stored runs. Otherwise both are evaluated first.

    Args:
        baseline: A model as `evaluate` takes it.
        candidate: The same, for the model that is to replace it.
        x: The data, as for `evaluate`.
        y: The labels, where `x` holds only samples.
        max_drop: The largest absolute loss of accuracy that passes, such as 0.02.
        max_class_drop: The same within a rare class. The default is `max_drop`, and 1 leaves such classes unchecked.
        max_false_positive_rise: Under `evade`, the largest absolute rise of the false-positive rate that passes. The
            default is 0.005, or `max_drop` if that is less.
        attacks: As for `sweep`. On stored runs, the default is every attack that has run on either model.
        dataset: On stored runs, the data to compare on, by a name or glob. The default is what the models share.
        fill: On stored runs, attack whatever is missing.
        settle: Attack more samples until the gate passes or fails, or the data ends. `samples` is where it starts.
        store: A folder or an MLflow tracking URI.
        mlflow_experiment: The store's experiment to write to, as for `evaluate`.
        **options: Those of `sweep`. A value for each model is keyed by "baseline" and "candidate".

    >>> assert gate(released, new, x, y, attacks=["pgd@8/255"], max_drop=0.02).passed  # doctest: +SKIP
    """
    given, models = RunOptions.of(options, gate), {"baseline": baseline, "candidate": candidate}
    attacks = given.attack_or(attacks)
    opened = store_or_memory(store, mlflow_experiment, [baseline, candidate])
    limits = {
        "max_drop": max_drop,
        "max_class_drop": max_class_drop,
        "max_false_positive_rise": max_false_positive_rise,
    }
    settings = limits | given.choice_of_runs
    if given.only_choose_stored_runs(opened, [baseline, candidate], x, y, attacks):
        request = checked(GateRequest, {**models, **settings, "attacks": texts(attacks)})
        workspace = given.workspace(opened)
        data = Data(workspace.dataset(dataset).name, dataset) if isinstance(dataset, DataSource) else dataset
        with filling(workspace, fill or settle) as filler:
            evidence_of = partial(_stored_evidence, opened, request, data, filler)
            return _judged(evidence_of, request, may_attack=bool(filler), settle=settle)
    if dataset is not None:
        raise HarnessError("dataset chooses among stored runs, and x is the data to run on. Pass only one of them.")
    request = checked(GateRequest, {"baseline": "", "candidate": "", **settings})

    # Only running needs torch.
    from harness.api.isolation import isolated
    from harness.api.sweep import Grid, GridModel

    with isolated():
        entries = [GridModel(_with_full_name(model, opened), key=key) for key, model in models.items()]
        grid = Grid(opened, entries, x, y, attacks, given)
        return _judged(partial(grid.evidence, common=False, check_models=_require_two), request, settle=settle)


class GateResult:
    """Whether a candidate is no worse than its baseline."""

    def __init__(self, decision: GateDecision) -> None:
        self._content, self._report = gate_json(decision), reworded(gate_report(decision), for_caller)

    def __repr__(self) -> str:
        return as_text(self._report)

    def __bool__(self) -> bool:
        """A result is true only if it passed, so that `assert result` cannot let a failed gate through."""
        return self.passed

    @property
    def passed(self) -> bool:
        """Whether the verdict is `pass`. An inconclusive gate has not passed."""
        return self.verdict == "pass"

    @property
    def verdict(self) -> GateVerdict:
        """The verdict: `pass`, `fail` or `inconclusive`."""
        return self._content["verdict"]

    @property
    def checks(self) -> "DataFrame":
        """One row for clean accuracy and one for each worst case, and the same for a rare class that does not pass.

        `low` and `high` are the drop's 95% interval. Under `evade`, the last row is the false-positive rate, and its
        `drop` is the rise.
        """
        return data_frame(self.to_dict()["checks"])

    @property
    def notes(self) -> list[str]:
        return list(map(for_caller, self._content["notes"]))

    @property
    def warnings(self) -> "DataFrame":
        """What the masking checks found, with the command to run next."""
        return data_frame(self.to_dict()["warnings"])

    def to_dict(self) -> dict[str, Any]:
        """What a `.json` report holds."""
        return deepcopy(self._content)

    @default_logging()
    def write(self, path: File) -> None:
        """Write the verdict and the checks.

        Args:
            path: A `.json` file, a `.md` file for a pull request, or an `.html` page.
        """
        target = checked_report_path(path, GATE_SUFFIXES)
        suffix = target.suffix.lower()
        content = json.dumps(self.to_dict(), indent=2) + "\n" if suffix == ".json" else rendered(self._report, suffix)
        write_report(target, content)


def _judged(
    evidence_of: Callable[[SampleCount | None], Evidence],
    request: GateRequest,
    *,
    settle: bool,
    may_attack: bool = True,
) -> GateResult:
    samples = request.protocol.samples
    if settle:
        return GateResult(settled(evidence_of, lambda evidence, test: gate_decision(evidence, request, test), samples))
    evidence = with_rare_classes(evidence_of, request) if may_attack and samples is None else evidence_of(samples)
    return GateResult(gate_decision(evidence, request))


def _stored_evidence(
    store: Store, request: GateRequest, data: Data | str | None, fill: Fill | None, samples: SampleCount | None
) -> Evidence:
    sized = request.model_copy(update={"protocol": request.protocol.with_samples(samples)})
    return gather_or_fill(store, lambda catalogue: gate_evidence(catalogue, sized, data), fill, common=False)


def _require_two(models: Sequence[StoredModel]) -> None:
    require_two_models(models[0], models[-1])


def _with_full_name(model: Any, store: Store) -> Any:
    """A stored model may be given by a run id or a glob."""
    return Catalogue.of(store).one_model(model).name if store.persistent and is_stored_name(model, store) else model
