"""Which attacks a comparison uses: one set of settings and one budget each, the same for every model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from harness.analysis.attack_versions import is_present
from harness.analysis.datasets import Runs
from harness.core.budgets import UNBUDGETED, format_budget, parse_budget
from harness.core.errors import HarnessError
from harness.core.fields import flatten, nested, same_value
from harness.core.specs import AttackSpec, read_setting
from harness.domains.image.corruptions import SEVERITIES
from harness.store.attacks import AttackRecord
from harness.store.evaluations import Evaluation

# Runs that differ in one of these answer different questions, so neither stands in for the other.
THREAT_SETTINGS = ("norm", "targeted", "source", "noise", "decimals", "top_k")


@dataclass(frozen=True)
class Selector:
    """`NAME[:KEY=VALUE...][@BUDGET]`, such as `fgsm@8/255` or `boundary:steps=500`."""

    text: str
    name: str
    settings: dict[str, str]
    budget: float | None

    @classmethod
    def parse(cls, text: str) -> Self:
        head, at, budget = text.partition("@")
        name, *pairs = head.split(":")
        if not name or not all("=" in pair for pair in pairs):
            raise HarnessError(f"Cannot read the attack {text}. Write it like fgsm@0.2 or boundary:steps=500.")
        try:
            return cls(text, name, dict(pair.split("=", 1) for pair in pairs), parse_budget(budget) if at else None)
        except ValueError as error:
            raise HarnessError(f"Cannot read the budget of {text}: {error}.") from error

    def matches(self, attack: AttackRecord) -> bool:
        settings = flatten(attack.settings)
        return self.name in (attack.label, attack.kind) and all(
            key in settings and same_value(settings[key], value) for key, value in self.settings.items()
        )

    def per_variant(self, runs: Sequence[Evaluation], keys: Sequence[str]) -> list[Self]:
        """One selector for each combination of `keys` that the runs hold."""
        variants = {}
        for attack in (run.attack for run in runs if self.matches(run.attack)):
            settings = {key: value for key, value in flatten(attack.settings).items() if key in keys}
            added = (
                f":{key}={value}"
                for key, value in settings.items()
                if key in attack.changed.keys() - self.settings.keys() - {"name"}
            )
            head, at, budget = self.text.partition("@")
            text = (
                (attack.label + head.removeprefix(self.name) if "name" in keys else head) + "".join(added) + at + budget
            )
            variants[text] = replace(self, text=text, settings=self.settings | settings)
        return [variants[text] for text in sorted(variants)] or [self]

    @property
    def spec(self) -> AttackSpec:
        kind, dot, name = self.name.partition(".")
        texts = {"name": name, **self.settings} if dot else self.settings
        settings = {key: read_setting(key, text) for key, text in texts.items()}
        return AttackSpec(name=kind, settings=nested(settings), eps=self.budget)


@dataclass(frozen=True, eq=False)
class Choice:
    # Its name in tables and files.
    label: str
    attack: AttackRecord
    budget: float

    @property
    def selector(self) -> str:
        return f"{self.attack.full_label}@{format_budget(self.budget)}"

    @property
    def spec(self) -> AttackSpec:
        return self.attack.spec(self.budget)

    def runs_in(self, runs: Sequence[Evaluation]) -> list[Evaluation]:
        return [run for run in runs if run.attack.key == self.attack.key]

    def answered_by(self, runs: Sequence[Evaluation]) -> bool:
        return any(run.answers(self.budget) for run in self.runs_in(runs))


def stored_choices(runs: Sequence[Evaluation]) -> list[Choice]:
    """Every attack and budget that some run was made for."""
    unique = {(run.attack.key, run.eps): Choice(run.attack.label, run.attack, run.eps) for run in runs}
    return list(unique.values())


def choose(selector: Selector, runs: Runs) -> tuple[Choice | None, list[str]]:
    """The choice and notes on it. None if no model has met the attack.

    Where no choice suits every model, this is the one that suits most, and the caller reports the gap.
    """
    matching = [run for own in runs.values() for run in own if selector.matches(run.attack)]
    options = [replace(option, label=selector.text) for option in stored_choices(matching)]
    if selector.budget is not None:
        by_settings = {option.attack.key: option for option in options}
        options = [replace(each, budget=_usable(selector, each.attack)) for each in by_settings.values()]
    versions, options = options, one_version_each(options, runs)
    if not options:
        return None, []

    default_budgets = {run.eps for run in matching if run.eps_is_default} | {selector.budget}

    def defaultness(option: Choice) -> tuple[bool, bool]:
        return option.attack.changed.keys() <= {"name", *selector.settings}, option.budget in default_budgets

    coverage = Counter({option: sum(map(option.answered_by, runs.values())) for option in options})
    best = max(options, key=lambda option: (coverage[option], defaultness(option)))
    rivals = [option for option in options if option is not best and coverage[option] == len(runs)]
    notes = _version_notes(best, versions)
    if not rivals:
        return best, notes
    if any(defaultness(rival) == defaultness(best) or rival.attack.label != best.attack.label for rival in rivals):
        raise HarnessError(
            f"{selector.text} is stored in several forms: {', '.join(each.selector for each in [best, *rivals])}. "
            f"Name the ones to compare, as in 'attacks=[{best.selector}]'."
        )
    others = ", ".join(rival.selector for rival in rivals)
    notes.append(f"{selector.text} is {best.selector} here. Also stored, and chosen by attacks=[...]: {others}.")
    return best, notes


def one_version_each(options: Sequence[Choice], runs: Runs) -> list[Choice]:
    """Per setting and budget, a version that every model has: that of the present code, or else the last to run.

    Where the models share none, it is the present one, which is the one that can be computed.
    """

    def preference(option: Choice) -> tuple[bool, bool, float]:
        ended = (run.ended for own in runs.values() for run in option.runs_in(own))
        return all(map(option.answered_by, runs.values())), bool(is_present(option.attack)), max(ended, default=0)

    versions: dict[str, list[Choice]] = {}
    for option in options:
        versions.setdefault(option.selector, []).append(option)
    return [max(alike, key=preference) if len(alike) > 1 else alike[0] for alike in versions.values()]


def _version_notes(choice: Choice, options: Sequence[Choice]) -> list[str]:
    version, present = choice.attack.version, is_present(choice.attack)
    others = {option.attack.version for option in options if option.selector == choice.selector} - {version}
    if not others and present is not False:
        return []
    reason = {
        True: "that of the present code",
        False: "which is not that of the present code; evaluate the models again for that",
        None: "the last that all these models have met",
    }[present]
    left_out = f" Left out: version {', '.join(sorted(others))}." if others else ""
    return [f"{choice.selector} is at version {version} here, {reason}.{left_out}"]


def _usable(selector: Selector, attack: AttackRecord) -> float:
    """A minimising attack answers any budget, so a mistyped one would pass as 100% success."""
    assert selector.budget is not None
    if attack.norm == "linf" and 1 < selector.budget < UNBUDGETED:
        raise HarnessError(
            f"The budget of {selector.text} is beyond 1, the largest linf distance between images in [0, 1]. "
            f"If it counts grey levels, write {selector.text}/255."
        )
    if attack.norm == "severity" and selector.budget not in SEVERITIES:
        raise HarnessError(f"The budget of {selector.text} is its severity. Choose one from 1 to 5.")
    return min(selector.budget, 1.0) if attack.kind == "single_pixel" else selector.budget
