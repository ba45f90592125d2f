"""harness diff"""

from typing import Annotated

from pydantic import Field

from harness.analysis.diff import DiffRequest
from harness.analysis.gathering import gather_or_fill
from harness.api.diff import DIFF_SUFFIXES, PICTURE_SUFFIXES, Diff
from harness.cli.comparing import ComparingConfig
from harness.cli.composing import single
from harness.cli.configs import Job
from harness.cli.results import require_no_data_overwritten, say_what_was_sent, stored_examples
from harness.core.console import show
from harness.core.errors import HarnessError
from harness.core.fields import Count
from harness.report.files import checked_report_path
from harness.runner.workspace import Opened

MOST_PICTURES = 200


class DiffConfig(ComparingConfig, DiffRequest):
    pictures: Annotated[Count, Field(le=MOST_PICTURES)]


def run(sweep: list[Job]) -> None:
    job = single(sweep)
    config = job.settings(DiffConfig)
    paths = [checked_report_path(path, DIFF_SUFFIXES) for path in config.out]
    has_pictures = any(path.suffix.lower() in PICTURE_SUFFIXES for path in paths)
    if "pictures" in job.overrides and not has_pictures:
        raise HarnessError("pictures applies to .png and .html files. Add out=diff.html, or leave it out.")
    workspace = config.workspace(Opened())
    with config.gaps_explained():
        evidence = gather_or_fill(workspace.store, config.evidence, config.filler(job, workspace), common=False)
    require_no_data_overwritten(paths, evidence)
    diff = Diff(evidence)
    if has_pictures:
        try:
            diff.illustrate(stored_examples(job, workspace, evidence), config.pictures)
        except HarnessError as error:
            raise HarnessError(f"{error}\nOnly pictures need this. out=diff.csv writes the list without.") from error
    for path in paths:
        diff.write(path)
    show(diff)
    say_what_was_sent(workspace)
    if paths:
        show(f"\nWrote {', '.join(map(str, paths))}.")
