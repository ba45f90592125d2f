"""Perturbation budgets: one spelling per value, and the test for staying within one."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, PlainSerializer

Norm = Literal["linf", "l2", "l1", "l0"]
# What a budget is measured in: a key of some domain's `threats`.
Measure = str
# The measure of changes to a table's row at the schema's prices.
COST = "cost"
# Where reports do not show the key itself.
NORM_NAMES: dict[str, str] = {
    "linf": "Linf",
    "l2": "L2",
    "l1": "L1",
    "l0": "L0",
    "characters": "character edits",
    "words": "share of words",
    "disguise": "disguised characters",
    "append": "appended words",
}
UNBUDGETED = math.inf
# Of a corruption.
SEVERITIES = (1, 2, 3, 4, 5)


def parse_budget(typed: object) -> float:
    """Read `0.1`, `8/255` or `inf`.

    Rounding to 12 digits makes 0.30000000000000004 and 0.3 one budget, and keeps 0.031 and 8/255 apart.
    """
    numerator, slash, denominator = str(typed).partition("/")
    try:
        value = float(numerator) / float(denominator) if slash else float(numerator)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not value >= 0:
        raise ValueError("a budget is a number from 0 up, a fraction such as 8/255, or inf for none")
    return abs(float(f"{value:.12g}"))


def format_budget(budget: float) -> str:
    """The shortest text that `parse_budget` reads back as the same budget."""
    decimal = f"{budget:.12g}"
    if len(decimal) > 8:
        fraction = f"{budget * 255:.6g}/255"
        if parse_budget(fraction) == budget:
            return fraction
    return decimal


def norm_name(norm: Measure) -> str:
    return NORM_NAMES.get(norm, norm)


def threat_name(norm: str, budget: float | None) -> str:
    """Return a threat's key in JSON and CSV, such as `Linf ≤ 8/255`. People read `Threat.title` instead."""
    limit = "unbudgeted" if budget is None or budget == UNBUDGETED else f"≤ {format_budget(budget)}"
    return f"{norm_name(norm)} {limit}"


def count_title(budget: float, noun: str) -> str:
    """Word a budget that counts something, as in `one changed pixel` or `up to 2 character edits`."""
    if budget == UNBUDGETED:
        return f"any number of {noun}s"
    return f"one {noun}" if budget == 1 else f"up to {format_budget(budget)} {noun}s"


def norm_title(norm: Measure, budget: float, extent: str = "") -> str:
    """Word a budget in a norm, as in `up to 8/255 per pixel (Linf)`. `extent` says what it applies to."""
    extent = extent or ("in total" if norm == "l1" else "in distance")
    limit = "changes of any size" if budget == UNBUDGETED else f"up to {format_budget(budget)} {extent}"
    return f"{limit} ({norm_name(norm)})"


def frozen_text(names: Sequence[str]) -> str:
    """Word the note on a figure whose budget is too small for one step of these features."""
    return (
        f"This budget cannot move {', '.join(names)}, so the figure says nothing of changes to "
        f"{'that feature' if len(names) == 1 else f'those {len(names)} features'}. With attack.norm=l0 all can move."
    )


def widest(budget: float) -> float:
    """Return the largest true size of a change that `within` may accept, since distances are rounded to float32."""
    return _with_slack(budget) * (1 + 1e-6)


def _with_slack(budget: float) -> float:
    return budget * (1 + 1e-5) + 1e-6


def within(distances: NDArray[Any], budget: float) -> NDArray[np.bool_]:
    """Whether each distance is in budget. Without the slack, float32 rounding would reject most FGSM outputs."""
    return np.isfinite(distances) & (distances.astype(np.float64) <= _with_slack(budget))


Budget = Annotated[float, BeforeValidator(parse_budget), PlainSerializer(format_budget)]
