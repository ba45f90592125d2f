"""Which of these models is more robust, and is the difference real?

The names in `__all__` are the public Python surface. Every submodule is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from harness.core.errors import HarnessError

if TYPE_CHECKING:
    from harness.api.audit import audit
    from harness.api.card import Card, card
    from harness.api.compare import Comparison, compare
    from harness.api.diff import Diff, diff
    from harness.api.evaluate import evaluate
    from harness.api.export import Export, export
    from harness.api.gate import GateResult, gate
    from harness.api.result import Result
    from harness.api.sweep import sweep
    from harness.api.table import Table, table
    from harness.attacks.public import Attack

__version__ = "0.2.0"
__all__ = [
    "Attack",
    "Card",
    "Comparison",
    "Diff",
    "Export",
    "GateResult",
    "HarnessError",
    "Result",
    "Table",
    "__version__",
    "audit",
    "card",
    "compare",
    "diff",
    "evaluate",
    "export",
    "gate",
    "sweep",
    "table",
]

# Each is imported on first use, so that comparing stored runs does not import torch. A submodule of `harness` that
# had one of these names would shadow it.
_NAMES = {
    "harness.api.audit": ("audit",),
    "harness.api.card": ("card", "Card"),
    "harness.api.compare": ("compare", "Comparison"),
    "harness.api.diff": ("diff", "Diff"),
    "harness.api.evaluate": ("evaluate",),
    "harness.api.export": ("export", "Export"),
    "harness.api.gate": ("gate", "GateResult"),
    "harness.api.result": ("Result",),
    "harness.api.sweep": ("sweep",),
    "harness.api.table": ("table", "Table"),
    "harness.attacks.public": ("Attack",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    from harness.core.console import activity, default_logging

    with default_logging(), activity("Loading the frameworks"):
        return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
