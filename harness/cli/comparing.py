"""What the commands that compare models have in common."""

from collections.abc import Callable
from dataclasses import replace

from harness.analysis.evidence import Evidence, Scope
from harness.analysis.gaps import MissingEvidence
from harness.analysis.selection import Catalogue
from harness.cli.composing import Job
from harness.cli.schema import WorkspaceConfig
from harness.core.errors import HarnessError
from harness.runner.workspace import Workspace


class ComparingConfig(WorkspaceConfig):
    attacks: tuple[str, ...]
    protocol: Scope
    fill: bool
    out: tuple[str, ...]

    def gathered(
        self, job: Job, workspace: Workspace, gather: Callable[[Catalogue], Evidence], *, common: bool
    ) -> Evidence:
        if self.fill:
            from harness.cli.filling import filled_evidence

            return filled_evidence(replace(workspace, sweep="filled"), job.configs.folder, gather, common=common)
        try:
            return gather(Catalogue.of(workspace.store))
        except MissingEvidence as missing:
            raise HarnessError(f"{missing.explained(self.data_dir)}\nOr add fill=true.") from missing
