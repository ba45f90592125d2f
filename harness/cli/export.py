"""harness export"""

from harness.analysis.export import ExportRequest
from harness.analysis.gathering import gather_or_fill
from harness.api.export import make_export
from harness.cli.comparing import ComparingConfig
from harness.cli.composing import single
from harness.cli.configs import Job
from harness.cli.results import require_no_data_overwritten, say_what_was_sent, stored_examples
from harness.core.console import show
from harness.core.errors import HarnessError
from harness.domains.registry import DOMAINS
from harness.report.files import checked_report_path
from harness.runner.workspace import Opened


class ExportConfig(ComparingConfig, ExportRequest):
    pass


def run(sweep: list[Job]) -> None:
    job = single(sweep)
    config = job.settings(ExportConfig)
    suffixes = list(dict.fromkeys(domain.examples_suffix for domain in DOMAINS.values()))
    if not config.out:
        raise HarnessError("Name the file to write, as in out=examples.npz for images, or else out=examples.jsonl.")
    paths = [checked_report_path(path, suffixes) for path in config.out]
    workspace = config.workspace(Opened())
    with config.gaps_explained():
        evidence = gather_or_fill(workspace.store, config.evidence, config.filler(job, workspace), common=False)
    for path in paths:
        checked_report_path(path, [evidence.domain.examples_suffix])
    require_no_data_overwritten(paths, evidence)
    export = make_export(stored_examples(job, workspace, evidence), all_samples=config.protocol.samples is None)
    for path in paths:
        export.write(path)
    show(export)
    say_what_was_sent(workspace)
    show(f"\nWrote {', '.join(map(str, paths))}.")
