"""`harness.table`: the table of a paper, with clean and robust accuracy over seeds."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from harness.analysis.paper_table import TableRequest, paper_table
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.gather import gather_or_fill
from harness.api.arguments import (
    File,
    Names,
    Options,
    Place,
    checked,
    filling,
    output_paths,
    selection,
    store_at,
    texts,
)
from harness.core.console import default_logging
from harness.core.keywords import for_caller
from harness.report.data import paper_table_csv
from harness.report.files import rendered, write_report
from harness.report.formats.latex import as_latex
from harness.report.formats.markdown import as_markdown
from harness.report.formats.text import as_text
from harness.report.transforms import reworded
from harness.report.wording.paper_table import paper_table_report

if TYPE_CHECKING:
    from pandas import DataFrame

TABLE_SUFFIXES = (".tex", ".md", ".csv")


@default_logging()
def table(
    models: Names = (),
    *,
    out: File | Sequence[File] = (),
    exclude: Names = (),
    where: Mapping[str, object] | None = None,
    attacks: Names = (),
    dataset: str | None = None,
    by: Names | None = None,
    fill: bool = False,
    store: Place = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> "Table":
    """Tabulate the clean and robust accuracy of stored models, as the mean and spread of each row's models.

    Args:
        models: Names, globs or run ids, in the order of the rows. The default is every model.
        out: A file to write, or several, as `Table.write` does. They are checked before any work.
        exclude, where, attacks, dataset: As for `compare`.
        by: The settings or tags that form the rows. The default is a row for each recipe.
        fill: Attack whatever is missing.
        store: A folder or an MLflow tracking URI. The default is that of the commands.
        mlflow_experiment: The store's experiment that `fill` writes to.
        **options: Those of `compare`.

    >>> table("torch-*", attacks=["fgsm", "pgd"]).latex  # doctest: +SKIP
    """
    given = Options.of(options, table)
    keys = {"attacks": texts(given.attack_or(attacks)), "dataset": dataset, "by": by, **given.choice_of_runs}
    request = checked(TableRequest, selection(models, exclude, where) | keys)
    output_paths(out, TABLE_SUFFIXES)
    workspace = given.workspace(store_at(store, mlflow_experiment))
    with filling(workspace, fill) as filler:
        evidence = gather_or_fill(workspace.store, request.evidence, filler, common=False)
    result = Table(evidence, request.by)
    for path in output_paths(out, TABLE_SUFFIXES, evidence):
        result.write(path)
    return result


class Table:
    """The result of `table`."""

    def __init__(self, evidence: Evidence, by: Sequence[str]) -> None:
        self._evidence = evidence
        self._table = paper_table(evidence, by)
        self._report = reworded(paper_table_report(self._table), for_caller)

    def __repr__(self) -> str:
        return as_text(self._report)

    @property
    def rows(self) -> "DataFrame":
        """What a `.csv` file holds, in percent."""
        import pandas

        return pandas.read_csv(
            io.StringIO(paper_table_csv(self._table)), converters=dict.fromkeys(self._table.keys, str)
        )

    @property
    def latex(self) -> str:
        return as_latex(self._report)

    @property
    def markdown(self) -> str:
        return as_markdown(self._report)

    @default_logging()
    def write(self, path: File) -> None:
        """Write the table.

        Args:
            path: A `.tex`, `.md` or `.csv` file.
        """
        (target,) = output_paths(path, TABLE_SUFFIXES, self._evidence)
        suffix = target.suffix.lower()
        write_report(target, paper_table_csv(self._table) if suffix == ".csv" else rendered(self._report, suffix))
