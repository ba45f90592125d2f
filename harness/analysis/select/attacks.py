"""Which attacks a comparison uses: one set of settings, one version and one budget each, the same for every model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from harness.analysis.select.datasets import Runs, all_runs
from harness.core.attack_word import PUBLISHED, AttackWord
from harness.core.budgets import format_budget
from harness.core.errors import HarnessError
from harness.core.fields import flatten, same_value
from harness.core.specs import AttackSpec
from harness.models.identity.user_code import code_hash, source_files
from harness.protocol.domain import Domain
from harness.protocol.registry import present_version
from harness.store.records.attacks import AttackRecord
from harness.store.records.evaluations import Evaluation

# Runs that differ in one of these answer different questions, so neither stands in for the other.
THREAT_SETTINGS = ("norm", "targeted", "source", "noise", "decimals", "top_k", "kinds", "shift")


@dataclass(frozen=True)
class Selector:
    """`NAME[:KEY=VALUE...][@BUDGET]`, as a pattern for stored attacks."""

    text: str
    # An attack's label or its kind.
    name: str
    # Flat, and spelled as on a command line.
    settings: dict[str, str]
    # What to run if no stored attack matches.
    spec: AttackSpec

    @classmethod
    def parse(cls, text: str) -> Self:
        spec = AttackSpec.parse(text)
        name = AttackWord.read(text).label
        settings = flatten(spec.settings)
        if name != spec.name:
            # The part after the dot is matched as part of the label.
            del settings["name"]
        return cls(text, name, settings, spec)

    @property
    def budget(self) -> float | None:
        return self.spec.eps

    def matches(self, attack: AttackRecord) -> bool:
        if self.name not in (attack.label, attack.kind):
            return False
        stored = flatten(attack.settings)
        if self.settings.get(PUBLISHED) == "" and PUBLISHED in attack.changed:
            stored[PUBLISHED] = ""
        return all(key in stored and _is_same(key, stored[key], value) for key, value in self.settings.items())

    def per_variant(self, attacks: Sequence[AttackRecord], keys: Sequence[str]) -> list[Self]:
        """One selector for each combination of the settings `keys` that these attacks have."""
        word = AttackWord.read(self.text)
        variants = {}
        for attack in attacks:
            settings = {key: value for key, value in flatten(attack.settings).items() if key in keys}
            # The setting `name` is spelled as part of the label.
            label = attack.label if "name" in keys else word.label
            added = {key: settings[key] for key in settings if key in attack.changed.keys() - {*self.settings, "name"}}
            text = str(AttackWord(label, {**word.settings, **added}, word.budget))
            variants[text] = replace(self, text=text, settings=self.settings | settings)
        return [variants[text] for text in sorted(variants)] or [self]


@dataclass(frozen=True, eq=False)
class Choice:
    """One attack at one budget."""

    # The attack's name in tables and files.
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


@dataclass(frozen=True)
class Match:
    """The choice that a selector stands for, and what else in the store it matches."""

    choice: Choice
    # Other settings or budgets that every model has too.
    other_forms: list[Choice]
    other_versions: list[str]
    # See `is_present`.
    is_present: bool | None


def _is_same(key: str, stored: str, typed: str) -> bool:
    """`kinds` is a set, in which one member needs no brackets."""
    if key == "kinds":
        return set(stored.strip("[]").split(",")) == set(typed.strip("[]").split(","))
    return same_value(stored, typed)


def stored_choices(runs: Sequence[Evaluation]) -> list[Choice]:
    """Every attack and budget that some run was made for."""
    unique = {(run.attack.key, run.eps): Choice(run.attack.label, run.attack, run.eps) for run in runs}
    return list(unique.values())


def choose(selector: Selector, runs: Runs, domain: Domain) -> Match | None:
    """Match a selector against the runs. None if its attack has run on none of the models.

    Where no choice suits every model, this is the one that suits most, and the caller reports the gap.
    """
    matching = [run for run in all_runs(runs) if selector.matches(run.attack)]
    every_version = [replace(option, label=selector.text) for option in stored_choices(matching)]
    if selector.budget is not None:
        by_settings = {option.attack.key: option for option in every_version}
        every_version = _at_budget(list(by_settings.values()), selector.budget, domain)
    options = one_version_each(every_version, runs)
    if not options:
        return None

    default_budgets = {run.eps for run in matching if run.eps_is_default} | {selector.budget}

    def is_default(option: Choice) -> tuple[bool, bool]:
        """Whether the option has the default settings, and whether it has the default budget."""
        return option.attack.changed.keys() <= {"name", *selector.settings}, option.budget in default_budgets

    coverage = {option: sum(map(option.answered_by, runs.values())) for option in options}
    best = max(options, key=lambda option: (coverage[option], is_default(option), -len(option.attack.changed)))
    rivals = [option for option in options if option is not best and coverage[option] == len(runs)]
    rivals = [rival for rival in rivals if not rival.attack.is_capped_form_of(best.attack)]
    if any(is_default(rival) == is_default(best) or rival.attack.label != best.attack.label for rival in rivals):
        others = ", ".join(rival.selector for rival in rivals)
        raise HarnessError(
            f"{selector.text} is stored in several forms: {best.selector}, {others}. "
            f"Name the ones to compare, as in 'attacks=[{best.selector}]'."
        )
    versions = {option.attack.version for option in every_version if option.selector == best.selector}
    return Match(best, rivals, sorted(versions - {best.attack.version}), is_present(best.attack))


def one_version_each(options: Sequence[Choice], runs: Runs) -> list[Choice]:
    """Keep one version of each option that every model has: that of the present code, or else the last to run.

    Where the models share none, it is the present one, which is the one that can be computed.
    """

    def preference(option: Choice) -> tuple[bool, bool, float]:
        ended = (run.ended for run in option.runs_in(all_runs(runs)))
        return all(map(option.answered_by, runs.values())), bool(is_present(option.attack)), max(ended, default=0)

    versions: dict[str, list[Choice]] = {}
    for option in options:
        versions.setdefault(option.selector, []).append(option)
    return [max(alike, key=preference) if len(alike) > 1 else alike[0] for alike in versions.values()]


def _at_budget(options: Sequence[Choice], budget: float, domain: Domain) -> list[Choice]:
    """Keep the options in whose norm the budget makes sense. It is an error if it suits none of them."""
    suited = []
    errors = []
    for option in options:
        try:
            suited.append(replace(option, budget=_checked_budget(budget, option.attack, domain)))
        except HarnessError as error:
            errors.append(error)
    if errors and not suited:
        raise errors[0]
    return suited


def _checked_budget(budget: float, attack: AttackRecord, domain: Domain) -> float:
    """A minimising attack answers any budget, so a mistyped one would pass as 100% success."""
    if attack.method.largest_budget is not None:
        budget = min(budget, attack.method.largest_budget)
    severities = domain.corruptions.severities
    if attack.method.corruption and budget not in severities:
        raise HarnessError(
            f"The budget of {attack.label} is its severity. Choose one from {severities[0]} to {severities[-1]}."
        )
    domain.threat(attack.norm).with_settings(attack.settings).require_budget(budget, attack.label)
    return budget


def is_present(attack: AttackRecord) -> bool | None:
    """Whether running the attack now would give this version. None if its code cannot be found."""
    if attack.from_python:
        return None
    version = present_version("own" if attack.is_users else attack.kind, attack.settings, attack.target)
    if version is None:
        return None
    if not f"{attack.version}+".startswith(f"{version}+"):
        return False
    if not attack.is_users:
        return True
    code = _own_code_hash(attack)
    return None if code is None else attack.version == f"{version}+{code}"


def _own_code_hash(attack: AttackRecord) -> str | None:
    """Hash a user's attack from the folder that its run names. Its files are read, and none of them is run."""
    if attack.config_dir is None:
        return None
    import yaml

    folder = Path(attack.config_dir)
    try:
        target = yaml.safe_load((folder / "attack" / f"{attack.label}.yaml").read_bytes())["_target_"]
        module, _, member = target.rpartition(".")
        files = source_files(folder, module) or source_files(Path.cwd(), module)
        return code_hash(member, files) if files else None
    except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError, HarnessError):
        return None
