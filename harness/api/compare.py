"""`harness.compare`: which of the stored models is more robust, and whether the difference is real."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.analysis import saved
from harness.analysis.comparison import Query, Ranking, StoredRanking, rank_table
from harness.analysis.rates.kinds import Kind
from harness.analysis.rates.success_rates import read_rates
from harness.analysis.select.catalogue import Catalogue
from harness.api.arguments import File, Names, Options, Place, checked, filling, selection, store_at, texts
from harness.core.console import default_logging
from harness.core.errors import HarnessError
from harness.core.fields import Encoding, Settings, leaves
from harness.core.keywords import for_caller, without_fill
from harness.report.data import ROW_KEYS, data_frame, json_text, model_json, ranking_json, rows_json
from harness.report.files import checked_report_path, ranking_file, write_report
from harness.report.formats.markdown import as_markdown
from harness.report.formats.text import as_text, on_one_screen
from harness.report.transforms import reworded
from harness.report.wording.comparison import comparison_report, needs_all_tables
from harness.report.wording.ranking_notes import ranking_notes
from harness.report.wording.summary import pointer_to_report, summaries
from harness.report.wording.verdict import verdict_text
from harness.store.base import Store
from harness.store.records.comparisons import save_comparison

if TYPE_CHECKING:
    from pandas import DataFrame

TABLE_KEYS = ("rates", "encoding")
# With one of these keys, only the listed ones apply. Any other would be silently ignored.
MODES = {"table": ("protocol.samples", "models", "exclude", "attacks", *TABLE_KEYS), "reproduce": ()}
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
OPERATING_POINT_KEYS = ("false_positive_rate", "false_positive_rate_interval", "threshold")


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
    rate_limit: float | None = None,
    fill: bool = False,
    settle: bool = False,
    save: bool = False,
    extend: str | None = None,
    reproduce: str | None = None,
    table: File | None = None,
    rates: str | None = None,
    encoding: str | None = None,
    store: Place = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> "Comparison":
    """Compare stored models. This is `harness aggregate`. Only `fill`, `settle` and `save` write to the store.

    Args:
        models: Names, globs or run ids. The default is every model.
        exclude: The same, for models to leave out.
        where: Settings or tags that the models must have, each with one value or a list of allowed ones.
        attacks: Each as `NAME[:KEY=VALUE...][@BUDGET]`. The default is every attack that has run on any model.
        dataset: The data to compare on, by a name or glob. The default is what the models share.
        slices: `class`, or columns of the data, to break every metric down by.
        baseline: What corruption errors are scaled by: a stored model, or the name of published errors.
        by: A setting or tag, or several, to group the models by.
        rate_limit: The queries per second that an API allows, for the attacker's time.
        fill: Attack whatever is missing.
        settle: Attack more samples until there is a winner, or the data ends. `samples` is where it starts.
        save: Log the comparison to the store, for `extend` and `reproduce`.
        extend: A saved comparison's id, or "last", to add the chosen models to.
        reproduce: The same, to compute it again from its source runs.
        table: A CSV file of success rates, to compare in place of the store.
        rates: What that table holds, where it leaves a doubt: "success", or "accuracy" to convert.
        encoding: That table's, if it is none of UTF-8, UTF-16 and Windows-1252.
        store: A folder or an MLflow tracking URI. The default is MLFLOW_TRACKING_URI, or else ./mlruns.
        mlflow_experiment: The store's experiment to write to. Every experiment is read.
        **options: `evade`, `samples`, `repeats` and `protocol_seed`, whose defaults come from the stored runs; and for
            filling, `min_accuracy`, `batch_size`, `max_queries`, `data_dir`, `device` and `trust`, as for `evaluate`.

    >>> compare("torch-*", attacks=["fgsm@0.1"], by="model").ranking  # doctest: +SKIP
    """
    given = Options.of(options, compare)
    keys = {
        "attacks": texts(given.attack_or(attacks)),
        "dataset": dataset,
        "slices": texts(slices),
        "baseline": baseline,
        "by": by,
    }
    query = checked(Query, selection(models, exclude, where) | keys | {"rate_limit": rate_limit} | given.choice_of_runs)
    sources = {"extend": extend, "reproduce": reproduce, "table": table, "rates": rates, "encoding": encoding}
    mode = checked(_Mode, sources | {"fill": fill, "settle": settle})
    _require_keys_of_one_mode(mode, query, given)
    if mode.table:
        return Comparison(_from_table(mode, query))
    opened = store_at(store, mlflow_experiment)
    opened.require()
    if reproduce:
        return Comparison(saved.reproduce(Catalogue.of(opened), saved.SavedComparison.load(opened, reproduce)))
    if save:
        opened.require_writable("Add save=false to compare without saving.")
    with filling(given.workspace(opened), fill or settle) as filler:
        if extend:
            ranking = saved.extend(opened, saved.SavedComparison.load(opened, extend), query, filler, settle=settle)
        else:
            ranking = query.answer(opened, filler, settle=settle)
    return Comparison(logged_ranking(opened, ranking) if save else ranking)


class Comparison:
    """The result of `compare`.

    Each list of rows in the JSON report is a DataFrame of the same name, such as `worst_case` or `calibration`.
    In the DataFrames, an interval is a pair of `_low` and `_high` columns.
    """

    def __init__(self, ranking: Ranking, *, has_fill: bool = True) -> None:
        """`has_fill` says whether the function that made it takes `fill`, and so whether advice may name that."""
        self._ranking = ranking
        self._has_fill = has_fill
        self._page: Path | None = None

    def __repr__(self) -> str:
        return self.text()

    def __getattr__(self, name: str) -> "DataFrame":
        if name not in ROW_KEYS:
            raise AttributeError(f"'Comparison' object has no attribute {name!r}")
        return data_frame(rows_json(self._ranking, name))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *ROW_KEYS]

    @property
    def verdict(self) -> str:
        """Which model is more robust, or with `by` which group, in a headline and at most three sentences."""
        return self._for_caller(str(verdict_text(self._ranking)))

    @property
    def next_steps(self) -> list[str]:
        """What would settle that which the verdict leaves open, the most useful first."""
        return list(map(self._for_caller, verdict_text(self._ranking).next_steps))

    @property
    def established(self) -> list[tuple[str, str]]:
        """The (better, worse) pairs of models, or with `by` of groups, that are ordered beyond noise."""
        return self._ranking.verdict.established

    @property
    def notes(self) -> list[str]:
        return list(map(self._for_caller, ranking_notes(self._ranking)))

    @property
    def ranking(self) -> "DataFrame":
        """One row per model, in the order of R. Under `evade`, it has the false-positive rate and the threshold."""
        rows, points = [], {row["model"]: row for row in rows_json(self._ranking, "operating_points")}
        for model in self._ranking.models:
            cells = model_json(model)
            rows.append({"model": model.name} | {key: cells.get(key) for key in RANKING_KEYS})
            if point := points.get(model.name):
                rows[-1] |= {key: point[key] for key in OPERATING_POINT_KEYS}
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
                "masking_warnings": list(model.warnings_on(attack.label)),
            }
            for model in self._ranking.models
            for attack in self._ranking.attacks
        )

    def text(self, *, details: bool = False) -> str:
        """The verdict, one table and the next step, on one screen. `details` gives the full report instead."""
        ranking = self._ranking
        if details or needs_all_tables(ranking):
            return as_text(reworded(comparison_report(ranking), self._for_caller))
        forms = summaries(ranking, pointer_to_report(ranking, self._page))
        return on_one_screen(reworded(form, self._for_caller) for form in forms)

    def to_dict(self) -> dict[str, Any]:
        """What a `.json` report holds."""
        return ranking_json(self._ranking)

    @default_logging()
    def write(self, path: File) -> None:
        """Write a report.

        Args:
            path: Its suffix chooses the format: `.json`, `.csv`, `.md`, `.tex` or `.html`, or for the main figure
                `.svg`, `.png` or `.pdf`.
        """
        target = checked_report_path(path)
        suffix = target.suffix.lower()
        write_report(target, ranking_file(self._ranking, suffix, self._for_caller))
        if suffix == ".html":
            self._page = target

    def _for_caller(self, text: str) -> str:
        return for_caller(text if self._has_fill else without_fill(text))


class _Mode(Settings):
    fill: bool = False
    settle: bool = False
    extend: str | None = None
    reproduce: str | None = None
    table: str | None = None
    rates: Kind | None = None
    encoding: Encoding | None = None


def _require_keys_of_one_mode(mode: _Mode, query: Query, options: Options) -> None:
    given = {*mode.model_dump(exclude_defaults=True), *leaves(query.model_dump(exclude_defaults=True))}
    for key, allowed in MODES.items():
        if key in given and (others := sorted(given - {key, *allowed})):
            raise HarnessError(f"{others[0]} does not apply with {key}=. Leave one of them out.")
    for key in TABLE_KEYS:
        if key in given and not mode.table:
            raise HarnessError(f"{key} describes a table of rates. Add table=FILE, or leave it out.")
    if options.max_queries is not None and not (mode.fill or mode.settle):
        raise HarnessError("Without fill or settle, a comparison sends no query. Leave max_queries out.")


def _from_table(mode: _Mode, query: Query) -> Ranking:
    if query.protocol.samples == "all":
        raise HarnessError("A table does not say how many samples are all. Give protocol.samples a number.")
    rates = read_rates(Path(str(mode.table)).expanduser(), mode.rates, mode.encoding)
    return rank_table(rates.narrowed(query.models, query.exclude, query.attacks), query.protocol.samples)


def logged_ranking(store: Store, ranking: StoredRanking) -> StoredRanking:
    content = ranking_json(ranking)
    page = as_markdown(comparison_report(ranking))
    run_id = save_comparison(store, content, json_text(content).encode(), page.encode())
    return replace(ranking, run_id=run_id, saved_as=store.short_name(run_id))
