"""How to run the strongest attack in the threats of a comparison."""

from collections.abc import Sequence

from harness.analysis.next_attack import next_attack
from harness.analysis.pools import Pool
from harness.analysis.wording import in_words
from harness.attacks.follow_ups import Purpose
from harness.core.behaviour import NO_GRADIENTS
from harness.core.budgets import format_budget


def strongest_advice(pools: Sequence[Pool], purpose: str) -> str:
    """A sentence with the keys that run the strongest attack in these threats. Empty if there is none."""
    selectors = ",".join(filter(None, map(_selector, pools)))
    return f"{purpose}, use 'attacks=[{selectors}]' fill=true." if selectors else ""


def worst_case_advice(pools: Sequence[Pool]) -> str:
    """For those of these threats that the best attack has not met."""
    weak = [pool for pool in pools if not any(column.choice.attack.is_best for column in pool.direct)]
    return strongest_advice(weak, "To measure the true figure")


def notes_on_gradients(pools: Sequence[Pool]) -> list[str]:
    """One note on all the models whose figure is a bound because they are black boxes."""
    names = list(dict.fromkeys(m.name for pool in pools for m in pool.evidence.models if pool.lacked_gradients(m)))
    return [f"{'Each of ' if len(names) > 1 else ''}{in_words(names)} {NO_GRADIENTS}"] if names else []


def _selector(pool: Pool) -> str:
    """As `attacks=[...]` names the strongest attack within a pool's threat. Empty if there is none."""
    spec = next_attack(pool.evidence.domain, Purpose.STRONGEST, pool.threat.norm, pool.budget)
    if spec is None or spec.eps is None or pool.targeted:
        return ""
    changed = "".join(f":{key}={value}" for key, value in spec.settings.items())
    return f"{spec.name}{changed}@{format_budget(spec.eps)}"
