"""Which of these models is more robust, and is the difference real?

The names in `__all__` are the public Python surface. Every submodule is internal.
"""

from typing import TYPE_CHECKING, Any

from harness.core.errors import HarnessError

if TYPE_CHECKING:
    from harness.api.comparison import Comparison, compare
    from harness.api.evaluation import Result, evaluate

__version__ = "0.1.0"
__all__ = ["Comparison", "HarnessError", "Result", "__version__", "compare", "evaluate"]


def __getattr__(name: str) -> Any:
    # On first use, so that importing an attack or a model does not import MLflow.
    if name in ("Comparison", "compare"):
        from harness.api import comparison

        return getattr(comparison, name)
    if name in ("Result", "evaluate"):
        from harness.api import evaluation

        return getattr(evaluation, name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
