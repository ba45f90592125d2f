"""harness aggregate"""

import logging
from pathlib import Path

from harness.analysis.document import Document, compare_typed
from harness.analysis.query import Query, reproduce, what_moved
from harness.analysis.rates.kinds import Kind
from harness.analysis.rates.table import read_rates
from harness.analysis.selection import Catalogue
from harness.api.comparison import Comparison, checked_report_path
from harness.cli.comparing import ComparingConfig
from harness.cli.composing import Job, single
from harness.core.errors import HarnessError
from harness.core.text_files import Encoding
from harness.report import text
from harness.runner.workspace import Opened, Workspace
from harness.store.comparisons import load_comparison, save_comparison

logger = logging.getLogger(__name__)

TABLE_KEYS = ("rates", "encoding")
# With one of these keys, only the listed ones apply. Any other would be silently ignored.
MODES = {
    "table": ("out", "save", "store", "data_dir", "protocol.samples", "models", "exclude", "attacks", *TABLE_KEYS),
    "reproduce": ("out", "save", "store", "data_dir"),
}


class AggregateConfig(ComparingConfig, Query):
    save: bool
    reproduce: str | None
    extend: str | None
    table: str | None
    rates: Kind | None
    encoding: Encoding | None


def run(sweep: list[Job]) -> None:
    job = single(sweep)
    config = job.settings(AggregateConfig)
    for mode, allowed in MODES.items():
        if getattr(config, mode) and (other := sorted(job.overrides.keys() - {mode, *allowed})):
            raise HarnessError(f"{other[0]} does not apply with {mode}=. Leave one of them out.")
    if not config.table and (given := [key for key in TABLE_KEYS if getattr(config, key)]):
        raise HarnessError(f"{given[0]} describes a table of rates. Add table=FILE, or leave it out.")
    paths = [checked_report_path(path) for path in config.out]
    if config.table:
        comparison = Comparison(_from_table(config, Path(config.table).expanduser(), paths))
    else:
        workspace = config.workspace(Opened())
        comparison = Comparison(_from_store(job, config, workspace), workspace.store)
    for path in paths:
        comparison.write(path)
    print(comparison, flush=True)
    if paths:
        logger.info(f"\nWrote {', '.join(map(str, paths))}")


def _from_table(config: AggregateConfig, table: Path, outputs: list[Path]) -> Document:
    if any(path.resolve() == table.resolve() for path in outputs):
        raise HarnessError(f"out={table} would overwrite the table. Choose another name.")
    if config.protocol.samples == "all":
        raise HarnessError("A table does not say how many samples are all. Give protocol.samples a number.")
    rates = read_rates(table, config.rates, config.encoding).narrowed(config.models, config.exclude, config.attacks)
    return compare_typed(rates, config.protocol.samples)


def _from_store(job: Job, config: AggregateConfig, workspace: Workspace) -> Document:
    store = workspace.store
    store.require()
    if config.reproduce:
        run_id, saved = load_comparison(store, config.reproduce)
        return reproduce(Catalogue.of(store), run_id, saved) | {"run_id": run_id}
    if config.save:
        store.require_writable("Add save=false to compare without saving.")
    earlier_id, earlier = load_comparison(store, config.extend) if config.extend else (None, None)
    query = Query(**{key: getattr(config, key) for key in Query.model_fields})
    evidence = config.gathered(job, workspace, lambda catalogue: query.evidence(catalogue, earlier), common=True)
    document = query.document(evidence, earlier["by"] if earlier else None)
    if earlier and earlier_id:
        document["extends"] = earlier_id
        document["notes"] += [f"Extends {earlier_id[:8]}.", *(what_moved(earlier, document) or ["Nothing moved."])]
    if config.save:
        files = (render(document).encode() for render in (text.as_json, text.markdown))
        document["run_id"] = save_comparison(store, document, *files)
        document["notes"].append(f"Saved as {document['run_id'][:8]}, for reproduce= and extend=.")
    return document
