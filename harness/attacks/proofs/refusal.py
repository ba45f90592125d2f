"""The error for a model that the prover cannot bound."""

from harness.core.errors import Incompatible

SCOPE = "It takes networks of dense and convolutional layers, batch norm, pooling and ReLUs."


class CannotBound(Incompatible):
    def __init__(self, what: str, fix: str = SCOPE) -> None:
        super().__init__(f"exact cannot bound {what}. {fix} attack=strongest works on any model.")
        self.what, self.fix = what, fix

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """Let a launcher's worker send it back."""
        return CannotBound, (self.what, self.fix)
