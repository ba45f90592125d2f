"""docs/reference/attack-list.md. Threats and access are the traits of each attack at its default settings."""

import inspect
import pkgutil
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import yaml

from harness.cli.hydra.descriptions import AttackClass, Key, attack_class, attack_classes
from harness.core.fields import spell
from harness.core.roles import Role
from harness.core.specs import DEFAULT_ATTACK, dataset_files
from harness.domains.registry import DEFAULT_DOMAIN, DOMAINS
from harness.protocol.attack import Attack
from harness.protocol.declaration import declaration_of, entries
from harness.protocol.domain import Domain
from harness.protocol.registry import class_path, registered
from harness.protocol.traits import Traits
from tools.markdown import codes, link, table

INTRODUCTION = """\
This page lists every value of the key `attack`, with its threats, default budgets and settings. The default,
[`strongest`](#strongest), gives the figure to trust. [Attacks](attacks.md), [Texts](texts.md), [Tables](tables.md),
[Proofs](proofs.md) and [Other checks](other-checks.md) explain how they work.

Write a setting as `attack=pgd attack.steps=50`, as `attack=pgd:steps=50`, or in Python as
`attack_settings={"steps": 50}`. The budget is [`attack.eps`](keys.md#harness-evaluate), or follows an `@`, as in
`attack=pgd@8/255`. `harness evaluate attack=NAME --help` prints the same descriptions."""
LEGEND = """\
- **Threats** says what the attack may change. The first is the default, and `attack.norm` chooses another.
- **Needs** is the least that the model must show. With "or more", the attack can use what a model shows beyond that.
- A **fixed** attack answers only the budgets at which it ran. A **minimising** attack looks for the smallest change,
  so one run answers many budgets."""
BUDGETS = """\
A default budget depends on the dataset and the threat, and is meant to tell undefended models apart. A few attacks have
a column of their own. Where there is no default, you must give a budget. The grid holds the multiples of the budget
that `attack.curve=grid` stands for."""
CUSTOMARY = "Published results use these customary budgets, and so do the presets `strong` and `robustbench`:"
SHARED = ("targeted", "queries", "access", "bpda", "eot", "noise", "decimals", "top_k", "part")
# The traits of these attacks come from the attacks that they run.
WRAPPERS = ("cascade", "foolbox")
USERS = {"On images": "UserTensorAttack", "On texts and tables": "UserSampleAttack"}
CITATION = re.compile(r'"(.+)",\s+(https://\S+)')


def blocks() -> Iterator[str]:
    kinds = sorted(registered(), key=lambda kind: (kind != DEFAULT_ATTACK, kind))
    shared = _shared_meanings()
    sections = ["Overview", "Threats and budgets", "Shared settings", "Each attack", "Settings of your own attack"]
    yield "# List of attacks"
    yield INTRODUCTION
    yield " · ".join(map(link, sections))
    yield "## Overview"
    yield LEGEND
    for domain in DOMAINS.values():
        yield f"### Attacks on {domain.name}s"
        rows = (_overview_row(kind, path) for kind in kinds if (path := class_path(kind, domain)))
        yield table(["`attack`", "Threats", "Needs", "Kind", "Can be targeted"], rows)
    yield "## Threats and budgets"
    yield BUDGETS
    for domain in DOMAINS.values():
        yield from _threats(domain, kinds)
    yield "## Shared settings"
    yield "Each attack below names those that it has, with their defaults. A setting without a default is unset."
    yield table(["Setting", "Meaning"], ((f"`{name}`", meaning) for name, meaning in shared.items()))
    yield "## Each attack"
    for kind in kinds:
        yield f"### `{kind}`"
        common, classes = attack_classes(kind)
        yield from _settings(common, shared)
        for each in classes:
            yield (f"**On {each.domain}s.** " if len(classes) > 1 else "") + " ".join([each.summary, *_papers(each)])
            yield from _settings(each.keys, shared)
    yield "## Settings of your own attack"
    yield "The harness reads these settings of [your own attack](attacks.md), and passes all others to your code."
    for title, name in USERS.items():
        yield f"**{title}.**"
        yield from _settings(attack_class(f"harness.attacks.wrappers.user.{name}").keys, shared)


def threats_of(path: str) -> list[str]:
    """Return the threats of the attack with this class, the default first."""
    declared = declaration_of(path)
    if declared.kind in WRAPPERS or not _traits(path).role.has_budget:
        return []
    return list(dict.fromkeys([_traits(path).norm, *(declared.norms if "norm" in declared.defaults else ())]))


def budget_meaning(domain: Domain, norm: str) -> str:
    return entries(inspect.getdoc(type(domain.threat(norm))) or "", "Budgets").get(norm, "")


def _traits(path: str) -> Traits:
    attack_type: type[Attack] = pkgutil.resolve_name(path)
    # Building the attack would ask for files and stored models, which do not affect the traits that the page shows.
    attack = object.__new__(attack_type)
    vars(attack).update(declaration_of(path).defaults)
    return attack.traits


def _overview_row(kind: str, path: str) -> list[str]:
    targeted = "yes" if "targeted" in declaration_of(path).defaults else "no"
    if kind in WRAPPERS:
        return [link(f"`{kind}`"), *["varies"] * 4]
    traits = _traits(path)
    least = traits.least_access or traits.access
    needs = {"structure": "the model's structure"}.get(least, least) + (" or more" if least != traits.access else "")
    manner = "minimising" if traits.minimises else "fixed"
    role = {Role.ATTACK: manner, Role.CLEAN: "no attack", Role.OUT_OF_DISTRIBUTION: "no attack"}
    return [link(f"`{kind}`"), codes(threats_of(path)), needs, role.get(traits.role, traits.role.value), targeted]


def _threats(domain: Domain, kinds: Sequence[str]) -> Iterator[str]:
    paths = filter(None, (class_path(kind, domain) for kind in kinds))
    norms = list(dict.fromkeys(norm for path in paths for norm in threats_of(path)))
    yield f"### Threats to {domain.name}s"
    yield table(["Threat", "The budget is"], ((f"`{norm}`", budget_meaning(domain, norm)) for norm in norms))
    files = {name: yaml.safe_load(file.read_bytes()) for name, file in sorted(dataset_files().items())}
    files = {name: file for name, file in files.items() if file.get("domain", DEFAULT_DOMAIN.name) == domain.name}
    keys = list(dict.fromkeys(key for file in files.values() for key in file["budgets"]))
    headings = [f"`{key}`" if key in norms else f"`attack={key}`" for key in keys]
    rows = []
    for name, file in files.items():
        budgets = [spell(file["budgets"].get(key) or _usual_budget(domain, key)) for key in keys]
        rows.append([f"`{name}`", *budgets, ", ".join(f"{multiple:.2g}" for multiple in file["grid"])])
    yield table(["Default budget on", *headings, "Grid"], rows)
    customary = {
        name: file["customary_budgets"]
        for name, file in files.items()
        if any(budget and budget != file["budgets"].get(key) for key, budget in file["customary_budgets"].items())
    }
    yield CUSTOMARY if customary else ""
    rows = [[f"`{name}`", *(spell(budgets.get(key, "")) for key in keys)] for name, budgets in customary.items()]
    yield table(["Customary budget on", *headings], rows)


def _usual_budget(domain: Domain, key: str) -> str:
    """Point to the attack's own section, if its threat has a budget for any data."""
    has_one = key in domain.threats and domain.threat(key).usual_budget((1, 1, 1)) is not None
    return link(f"`{key}`", "see attack") if has_one else ""


def _shared_meanings() -> dict[str, str]:
    """Return the commonest description of each shared setting. An attack with another one shows its own."""
    keys = [key for paths in registered().values() for path in paths for key in attack_class(path).keys]
    return {name: Counter(key.meaning for key in keys if _short(key) == name).most_common(1)[0][0] for name in SHARED}


def _settings(keys: Sequence[Key], shared: dict[str, str]) -> Iterator[str]:
    own = [key for key in keys if shared.get(_short(key)) != key.meaning]
    yield table(["Setting", "Meaning", "Default"], ((f"`{_short(key)}`", key.meaning, key.default) for key in own))
    others = [f"{_short(key)}={key.default.strip('`')}".removesuffix("=") for key in keys if key not in own]
    yield f"{link('Shared settings')}: {codes(others)}." if others else ""


def _papers(attack: AttackClass) -> list[str]:
    """Return the docstring's paragraphs that name a year, with each quoted title as a link to its paper."""
    paragraphs = declaration_of(attack.path).docstring.split("\n\n")[1:]
    cited = (" ".join(text.split()) for text in paragraphs if re.search(r" 20\d\d\b", text))
    return [CITATION.sub(r"[\1](\2)", text).removesuffix(".") + "." for text in cited]


def _short(key: Key) -> str:
    return key.name.removeprefix("attack.")
