"""harness table"""

from harness.analysis.gathering import gather_or_fill
from harness.analysis.paper_table import TableRequest, paper_table
from harness.cli.comparing import ComparingConfig
from harness.cli.composing import single
from harness.cli.configs import Job
from harness.cli.results import require_no_data_overwritten
from harness.core.console import show
from harness.report.files import checked_report_path, write_report
from harness.report.paper_table import table_csv, table_latex, table_markdown, table_text
from harness.runner.workspace import Opened

FORMATS = {".tex": table_latex, ".md": table_markdown, ".csv": table_csv}


class TableConfig(ComparingConfig, TableRequest):
    pass


def run(sweep: list[Job]) -> None:
    job = single(sweep)
    config = job.settings(TableConfig)
    paths = [checked_report_path(path, list(FORMATS)) for path in config.out]
    workspace = config.workspace(Opened())
    with config.gaps_explained():
        evidence = gather_or_fill(workspace.store, config.evidence, config.filler(job, workspace), common=False)
    require_no_data_overwritten(paths, evidence)
    table = paper_table(evidence, config.by)
    for path in paths:
        write_report(path, FORMATS[path.suffix.lower()](table))
    show(table_text(table))
    if paths:
        show(f"\nWrote {', '.join(map(str, paths))}.")
