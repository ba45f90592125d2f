"""`harness.table`: the table of a paper, with clean and robust accuracy over seeds."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from harness.analysis.evidence import Evidence
from harness.analysis.gathering import gather_or_fill
from harness.analysis.paper_table import TableRequest, paper_table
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
from harness.report.files import write_report
from harness.report.paper_table import table_csv, table_latex, table_markdown, table_text

if TYPE_CHECKING:
    from pandas import DataFrame

FORMATS = {".tex": table_latex, ".md": table_markdown, ".csv": table_csv}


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
    given = Options.of(options)
    keys = {"attacks": texts(attacks), "dataset": dataset, "by": by, "protocol": given.scope}
    request = checked(TableRequest, selection(models, exclude, where) | keys)
    output_paths(out, list(FORMATS))
    workspace = given.workspace(store_at(store, mlflow_experiment))
    with filling(workspace, fill) as filler:
        evidence = gather_or_fill(workspace.store, request.evidence, filler, common=False)
    result = Table(evidence, request.by)
    for path in output_paths(out, list(FORMATS), evidence):
        result.write(path)
    return result


class Table:
    """The result of `table`."""

    def __init__(self, evidence: Evidence, by: Sequence[str]) -> None:
        self._evidence = evidence
        self._table = paper_table(evidence, by)

    def __repr__(self) -> str:
        return table_text(self._table)

    @property
    def rows(self) -> "DataFrame":
        """What a `.csv` file holds, in percent."""
        import pandas

        return pandas.read_csv(io.StringIO(table_csv(self._table)), converters=dict.fromkeys(self._table.keys, str))

    @property
    def latex(self) -> str:
        return table_latex(self._table)

    @property
    def markdown(self) -> str:
        return table_markdown(self._table)

    def write(self, path: File) -> None:
        """Write the table.

        Args:
            path: A `.tex`, `.md` or `.csv` file.
        """
        (target,) = output_paths(path, list(FORMATS), self._evidence)
        write_report(target, FORMATS[target.suffix.lower()](self._table))
