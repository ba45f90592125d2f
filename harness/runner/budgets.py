"""The budgets at which an attack runs: those that were asked for, else the attack's or the dataset's defaults."""

from contextlib import suppress
from dataclasses import dataclass

from harness.attacks.base import Attack
from harness.attacks.threat import Threat
from harness.core.budgets import NORM_NAMES, parse_budget
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.specs import AttackSpec, DataDefaults
from harness.domains.registry import domain_on

EXAMPLE_BUDGETS = {"linf": "8/255", "l2": "0.5"}


@dataclass(frozen=True)
class Budgets:
    eps: float
    eps_is_default: bool
    curve: tuple[float, ...]


def budgets_for(attack: Attack, spec: AttackSpec, dataset: Dataset, defaults: DataDefaults) -> Budgets:
    domain, norm = domain_on(dataset), attack.traits.norm
    threat = domain.threat(norm)
    eps, curve = spec.eps, spec.curve
    default = defaults.budgets.get(attack.label, defaults.budgets.get(norm))
    if attack.default_budgets:
        default, default_curve = attack.default_budgets
        if spec.shares_budgets:
            eps, curve = None, ()
        if curve in ((), "grid"):
            curve = default_curve
    if eps is None:
        eps = default
    if eps is None:
        example = EXAMPLE_BUDGETS.get(norm, "10")
        raise HarnessError(
            f"Your own data has no default budget for {attack.label}. Give one in {NORM_NAMES[norm]}, "
            f"for {domain.units}, as in attack.eps={example} or {attack.label}@{example}."
        )
    eps = attack.checked_budget(eps, threat, dataset.shape)
    if curve == "grid":
        curve = _grid(attack, eps, defaults, threat, dataset)
    checked_curve = {attack.checked_budget(budget, threat, dataset.shape) for budget in curve}
    return Budgets(eps, eps == default, tuple(sorted(checked_curve)))


def _grid(attack: Attack, eps: float, defaults: DataDefaults, threat: Threat, dataset: Dataset) -> tuple[float, ...]:
    """The dataset's multiples of the budget, as far as the attack can use them."""
    budgets = []
    for multiple in defaults.grid:
        # In 255ths, so that 8 × 1/255 is the same budget as 8/255 despite rounding.
        budget = parse_budget(f"{eps * 255 * multiple:.10g}/255")
        with suppress(HarnessError):
            budgets.append(attack.checked_budget(budget, threat, dataset.shape))
    return tuple(budgets)
