"""What the commands that compare models have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from harness.analysis.evidence import Scope
from harness.analysis.gaps import MissingEvidence
from harness.analysis.gathering import Fill
from harness.cli.configs import Job
from harness.cli.schema import WorkspaceConfig
from harness.core.errors import HarnessError
from harness.runner.workspace import Workspace


class ComparingConfig(WorkspaceConfig):
    attacks: tuple[str, ...]
    protocol: Scope
    fill: bool
    out: tuple[str, ...]

    @property
    def fills(self) -> bool:
        return self.fill

    def filler(self, job: Job, workspace: Workspace) -> Fill | None:
        if not self.fills:
            return None
        # Only filling needs torch.
        from harness.api.filling import filled_evidence
        from harness.cli.specs import attack_from_folder

        folder = job.configs.folder
        from_config = partial(attack_from_folder, folder=folder) if folder else None
        return partial(filled_evidence, workspace, from_config=from_config)

    @contextmanager
    def gaps_explained(self) -> Iterator[None]:
        """Adds what only a command line knows to the message on missing evidence."""
        try:
            yield
        except MissingEvidence as missing:
            can_fill = not any(gap.needs_python for gap in missing.gaps)
            advice = "\nOr add fill=true." if can_fill else ""
            raise HarnessError(missing.explained(self.data_dir) + advice) from missing


class SettlingConfig(ComparingConfig):
    """For the commands that give a verdict."""

    settle: bool

    @property
    def fills(self) -> bool:
        return self.fill or self.settle

    def filler(self, job: Job, workspace: Workspace) -> Fill | None:
        if self.settle and not self.fill and "fill" in job.overrides:
            raise HarnessError("settle=true attacks more samples, which fill=false forbids. Leave one of them out.")
        return super().filler(job, workspace)
