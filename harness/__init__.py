"""Which of these models is more robust, and is the difference real?

The names in `__all__` are the public Python surface. Every submodule is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from harness.core.errors import HarnessError

if TYPE_CHECKING:
    from harness.api.card import Card
    from harness.api.comparison import Comparison, compare
    from harness.api.evaluation import evaluate
    from harness.api.gate import GateResult
    from harness.api.gating import gate
    from harness.api.model_card import card
    from harness.api.result import Result
    from harness.api.sweeping import sweep
    from harness.attacks.public import Attack

__version__ = "0.2.0"
__all__ = [
    "Attack",
    "Card",
    "Comparison",
    "GateResult",
    "HarnessError",
    "Result",
    "__version__",
    "card",
    "compare",
    "evaluate",
    "gate",
    "sweep",
]

# Each is imported on first use, so that comparing stored runs does not import torch.
_MODULES = {
    "Attack": "harness.attacks.public",
    "Card": "harness.api.card",
    "Comparison": "harness.api.comparison",
    "GateResult": "harness.api.gate",
    "Result": "harness.api.result",
    "card": "harness.api.model_card",
    "compare": "harness.api.comparison",
    "evaluate": "harness.api.evaluation",
    "gate": "harness.api.gating",
    "sweep": "harness.api.sweeping",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
