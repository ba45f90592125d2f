"""fill=true. Only here do the comparing commands import torch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.analysis.evidence import Evidence
from harness.analysis.selection import Catalogue
from harness.api import filling
from harness.cli.specs import attack_from_folder
from harness.runner.workspace import Workspace


def filled_evidence(
    workspace: Workspace, config_dir: Path | None, gather: Callable[[Catalogue], Evidence], *, common: bool
) -> Evidence:
    from_config = partial(attack_from_folder, folder=config_dir) if config_dir else None
    return filling.filled_evidence(workspace, gather, common=common, from_config=from_config)
