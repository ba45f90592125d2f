"""harness aggregate"""

import logging
from dataclasses import replace
from pathlib import Path

from harness.analysis.compare import compare_typed
from harness.analysis.document import Document, StoredDocument
from harness.analysis.query import Query
from harness.analysis.rates.kinds import Kind
from harness.analysis.rates.table import read_rates
from harness.analysis.saved import SavedComparison, extend, reproduce
from harness.analysis.selection import Catalogue
from harness.analysis.serialise import document_json
from harness.api.comparison import Comparison
from harness.cli.comparing import SettlingConfig
from harness.cli.composing import single
from harness.cli.configs import Job
from harness.core.console import show
from harness.core.errors import HarnessError
from harness.core.text_files import Encoding
from harness.report.data_files import json_text
from harness.report.files import checked_report_path
from harness.report.markdown import markdown
from harness.report.terminal import terminal
from harness.runner.workspace import Opened, Workspace
from harness.store.base import Store
from harness.store.comparisons import save_comparison

logger = logging.getLogger(__name__)

COMMON_KEYS = ("out", "details", "save", "store", "data_dir")
TABLE_KEYS = ("rates", "encoding")
# With one of these keys, only the listed ones apply. Any other would be silently ignored.
MODES = {
    "table": (*COMMON_KEYS, "protocol.samples", "models", "exclude", "attacks", *TABLE_KEYS),
    "reproduce": COMMON_KEYS,
}


class AggregateConfig(SettlingConfig, Query):
    details: bool
    save: bool
    reproduce: str | None
    extend: str | None
    table: str | None
    rates: Kind | None
    encoding: Encoding | None


def run(sweep: list[Job]) -> None:
    job = single(sweep)
    config = job.settings(AggregateConfig)
    _require_keys_of_one_mode(job, config)
    paths = [checked_report_path(path) for path in config.out]
    store = None
    if config.table:
        document = _from_table(config, Path(config.table).expanduser(), paths)
    else:
        workspace = config.workspace(Opened())
        document = _from_store(job, config, workspace)
        store = workspace.store
    comparison = Comparison(document, store)
    for path in paths:
        comparison.write(path)
    show(terminal(document, details=config.details))
    if paths:
        logger.info(f"\nWrote {', '.join(map(str, paths))}")


def _require_keys_of_one_mode(job: Job, config: AggregateConfig) -> None:
    for mode, allowed in MODES.items():
        others = sorted(job.overrides.keys() - {mode, *allowed})
        if getattr(config, mode) and others:
            raise HarnessError(f"{others[0]} does not apply with {mode}=. Leave one of them out.")
    for key in TABLE_KEYS:
        if getattr(config, key) and not config.table:
            raise HarnessError(f"{key} describes a table of rates. Add table=FILE, or leave it out.")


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
        saved = SavedComparison.load(store, config.reproduce)
        return reproduce(Catalogue.of(store), saved)
    if config.save:
        store.require_writable("Add save=false to compare without saving.")
    query = Query(**{key: getattr(config, key) for key in Query.model_fields})
    fill = config.filler(job, workspace)
    with config.gaps_explained():
        if config.extend:
            document = extend(store, SavedComparison.load(store, config.extend), query, fill, settle=config.settle)
        else:
            document = query.answer(store, fill, settle=config.settle)
    return _saved(store, document) if config.save else document


def _saved(store: Store, document: StoredDocument) -> StoredDocument:
    content = document_json(document)
    run_id = save_comparison(store, content, json_text(content).encode(), markdown(document).encode())
    return replace(
        document.with_notes([f"Saved as {store.short_name(run_id)}, for reproduce= and extend=."]), run_id=run_id
    )
