"""What `export`, `diff` and `table` have in common."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from harness.analysis.evidence import Evidence
from harness.cli.configs import Job
from harness.core.console import show
from harness.core.errors import HarnessError
from harness.runner.workspace import Workspace

if TYPE_CHECKING:
    from harness.api.stored_examples import StoredExamples


def require_no_data_overwritten(paths: Sequence[Path], evidence: Evidence) -> None:
    """Test data has the same suffixes as these commands' files."""
    sources = {run.data for run in evidence.catalogue.evaluations}
    data_files = {Path(file).resolve() for source in sources for file in (source.path, source.labels) if file}
    for path in paths:
        if path.resolve() in data_files:
            raise HarnessError(f"out={path} would overwrite test data. Choose another name.")


def say_what_was_sent(workspace: Workspace) -> None:
    if workspace.traffic.requests:
        show(workspace.traffic.text)


def stored_examples(job: Job, workspace: Workspace, evidence: Evidence) -> "StoredExamples":
    # These import torch, which a list of stored outcomes does not need.
    from harness.api.stored_examples import StoredExamples
    from harness.cli.specs import attack_from_folder

    folder = job.configs.folder
    return StoredExamples(workspace, evidence, partial(attack_from_folder, folder=folder) if folder else None)
