"""Which of these models is more robust, and is the difference real?

The names in `__all__` are the public Python surface. Every submodule is internal.
"""

from harness.errors import HarnessError

__version__ = "0.1.0"
__all__ = ["HarnessError", "__version__"]
