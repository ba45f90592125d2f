"""Comparisons from Python. The aggregate command writes its reports through the same object."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from harness.analysis.document import Document
from harness.analysis.gathering import Fill
from harness.analysis.query import Query
from harness.analysis.serialise import ROW_KEYS, document_json, model_json, rows_json
from harness.core.console import default_logging
from harness.core.errors import HarnessError, invalid_setting
from harness.core.fields import spell
from harness.report.files import checked_report_path, write_report
from harness.report.formats import rendered
from harness.report.frames import data_frame
from harness.report.terminal import terminal
from harness.store import open_store
from harness.store.base import Store

if TYPE_CHECKING:
    from pandas import DataFrame

Names = str | Sequence[str]
RANKING_KEYS = (
    "R",
    "R_interval",
    "rank",
    "rank_interval",
    "clean_accuracy",
    "clean_accuracy_interval",
    "mean_success_rate",
    "possible_ranks",
)


class Comparison:
    """The result of `compare`.

    Each list of rows in the JSON report is a DataFrame of the same name, such as `worst_case` or `calibration`.
    In the DataFrames, an interval is a pair of `_low` and `_high` columns.
    """

    def __init__(self, document: Document, store: Store | None = None) -> None:
        self._document = document
        self._store = store

    def __repr__(self) -> str:
        return terminal(self._document)

    def __getattr__(self, name: str) -> "DataFrame":
        if name not in ROW_KEYS:
            raise AttributeError(f"'Comparison' object has no attribute {name!r}")
        return data_frame(rows_json(self._document, name))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *ROW_KEYS]

    @property
    def verdict(self) -> str:
        """Which model is more robust, or with `by` which group, in a few sentences."""
        return self._document.verdict

    @property
    def established(self) -> list[tuple[str, str]]:
        """The (better, worse) pairs of models, or with `by` of groups, that are ordered beyond noise."""
        return list(self._document.finding.established)

    @property
    def notes(self) -> list[str]:
        return [note.text for note in self._document.notes]

    @property
    def ranking(self) -> "DataFrame":
        """One row per model, in the order of R."""
        rows = []
        for model in self._document.models:
            cells = model_json(model)
            rows.append({"model": model.name} | {key: cells.get(key) for key in RANKING_KEYS})
        return data_frame(rows).set_index("model")

    @property
    def rates(self) -> "DataFrame":
        """The success rates behind R, one row per model and attack."""
        return data_frame(
            {
                "model": model.name,
                "attack": attack.label,
                "success_rate": model.success_rate[attack.label],
                "success_rate_interval": model.success_rate_interval[attack.label],
                "attack_failed_rate": model.attack_failed_rate[attack.label],
                "P": model.P[attack.label],
                "flags": [flag.value for flag in attack.flags],
                "doubts": list(model.warnings_on(attack.label)),
            }
            for model in self._document.models
            for attack in self._document.attacks
        )

    def to_dict(self) -> dict[str, Any]:
        """What a `.json` report holds."""
        return document_json(self._document)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a report.

        Args:
            path: Its suffix chooses the format: `.json`, `.csv`, `.md`, `.tex` or `.html`, or for the main figure
                `.svg`, `.png` or `.pdf`.
        """
        target = checked_report_path(path)
        write_report(target, rendered(self._document, target.suffix.lower(), self._store))


@default_logging()
def compare(
    models: Names = (),
    *,
    exclude: Names = (),
    where: Mapping[str, object] | None = None,
    attacks: Names = (),
    dataset: str | None = None,
    slices: Names = (),
    baseline: str | None = None,
    by: Names | None = None,
    samples: int | Literal["all"] | None = None,
    repeats: int | None = None,
    protocol_seed: int | None = None,
    rate_limit: float | None = None,
    settle: bool = False,
    max_queries: int | None = None,
    store: str | os.PathLike[str] | None = None,
    mlflow_experiment: str | None = None,
) -> Comparison:
    """Compare stored models as `harness aggregate` does. Only `settle` writes to the store.

    Args:
        models: Names, globs or run ids. The default is every model.
        exclude: The same, for models to leave out.
        where: Settings or tags that the models must have, each with one value or a list of allowed ones.
        attacks: Each as `NAME[:KEY=VALUE...][@BUDGET]`. The default is every attack that has run on any model.
        dataset: The data to compare on, by a name or glob. The default is what the models share.
        slices: `class`, or columns of the data, to break every metric down by.
        baseline: What corruption errors are scaled by: a stored model, or the name of published errors.
        by: A setting or tag, or several, to group the models by.
        samples: How many samples to compare on. The default is the most that the runs were asked for.
        repeats: The same, for the repeats of a random attack.
        protocol_seed: The seed of the order of samples. The default is that of most runs.
        rate_limit: The queries per second that an API allows, for the attacker's time.
        settle: Attack more samples until there is a winner, or the data ends. `samples` is where it starts.
        max_queries: The most samples that `settle` may send, as for `evaluate`.
        store: A folder or an MLflow tracking URI. The default is MLFLOW_TRACKING_URI, or else ./mlruns.
        mlflow_experiment: Where the commands that it suggests would write. Every experiment is read.

    >>> compare("torch-*", attacks=["fgsm@0.1"], by="model").ranking  # doctest: +SKIP
    """
    try:
        query = Query.model_validate(
            {
                "models": _texts(models),
                "exclude": _texts(exclude),
                "where": {key: _texts(value) for key, value in (where or {}).items()},
                "attacks": _texts(attacks),
                "dataset": dataset,
                "slices": _texts(slices),
                "baseline": baseline,
                "by": by,
                "rate_limit": rate_limit,
                "protocol": {"samples": samples, "repeats": repeats, "seed": protocol_seed},
            }
        )
    except ValidationError as error:
        raise invalid_setting(error) from error
    opened_store = open_store(store, mlflow_experiment)
    if not settle:
        if max_queries is not None:
            raise HarnessError("Without settle, compare sends no query. Leave max_queries out.")
        return run_comparison(opened_store, query)
    # Only filling needs torch.
    from harness.api.arguments import workspace_for
    from harness.api.filling import filled_evidence
    from harness.api.isolation import isolated

    workspace = workspace_for(opened_store, data_dir=None, trust=False, max_queries=max_queries)
    with isolated():
        return run_comparison(opened_store, query, partial(filled_evidence, workspace), settle=True)


def run_comparison(store: Store, query: Query, fill: Fill | None = None, *, settle: bool = False) -> Comparison:
    """Answer a typed query.

    Args:
        store: Any open store.
        query: What to compare.
        fill: Computes what is missing. Without it, a gap raises MissingEvidence.
        settle: Attack more samples until there is a winner. It needs `fill`.
    """
    return Comparison(query.answer(store, fill, settle=settle), store)


def _texts(values: Any) -> list[str]:
    if isinstance(values, str | int | float):
        values = [values]
    return [spell(value) for value in values]
