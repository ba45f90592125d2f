"""The error for what the solver cannot encode."""

from harness.core.errors import Incompatible


def cannot_encode(what: str, fix: str = "") -> Incompatible:
    scope = "It takes tree ensembles, linear models and ReLU networks, behind encoders, scalers and imputers."
    return Incompatible(f"exact cannot encode {what}. {fix or scope} attack=search works on any model.")
