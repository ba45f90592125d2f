"""The generated lists are current and complete. Hydra's own composition is the oracle for keys and their defaults."""

import re

import pytest
import yaml

from harness.cli.hydra.descriptions import GROUPS_WITH_KEYS, attack_class, heading_of, keys_in
from harness.cli.hydra.files import Configs
from harness.cli.hydra.settings import LAUNCHERS
from harness.cli.hydra.trees import is_settable, keys_of, value_at
from harness.cli.main import COMMANDS
from harness.core.fields import spell
from harness.core.paths import CONF
from harness.core.specs import dataset_files
from harness.domains.registry import DOMAINS
from harness.protocol.registry import attack_names, class_path, registered
from tests.support import run
from tools import attack_list, key_list, lists

CLASSES = {path: kind for kind, paths in registered().items() for path in paths}
OPTIONS = [file for file in CONF.glob("*/**/*.yaml") if file.parent.name != "attack"]


def is_sentence(text):
    return len(text) > 3 and text.endswith(".") and not text.startswith("See ")


@pytest.mark.parametrize("name", lists.PAGES)
def test_the_page_is_current(name):
    is_current = (lists.FOLDER / name).read_text(encoding="utf-8") == lists.page(name)
    assert is_current, f"docs/reference/{name} is stale. Run: make docs"


def require_described(keys, tree):
    page = lists.page("keys.md")
    described = {key.name: key for key in keys}
    for name in (key.removesuffix(".") for key in keys_of(tree) if is_settable(key)):
        key, value = described.get(name), value_at(tree, name)
        assert key and is_sentence(key.meaning), f"Describe {name} in a comment above it in conf/, and run: make docs"
        assert f"| `{name}` | {key.meaning} |" in page
        if value in (None, [], {}) or "${" in str(value):
            assert "${" not in key.default, f"End the comment on {name} with: Default: ..."
        else:
            assert key.default == ("required" if value == "???" else f"`{spell(value)}`"), name


@pytest.mark.parametrize("command", COMMANDS)
def test_every_key_of_a_command_is_described(command):
    configs, keys = Configs(command), keys_in(CONF / f"{command}.yaml")
    tree = dict(configs.tree(()))
    assert all(any(key.name == group and is_sentence(key.meaning) for key in keys) for group in configs.groups)
    if configs.sweeps:
        keys = keys + keys_in(CONF / "model/lenet5.yaml")
    if "attack" in configs.groups:
        tree["attack"] = {key: tree["attack"][key] for key in ("eps", "curve")}
    require_described(keys, tree)


def test_every_option_and_its_keys_are_described():
    for file in OPTIONS:
        group = file.parent.name
        assert is_sentence(heading_of(file)), f"Begin {file} with a comment on the option, and run: make docs"
        if group in GROUPS_WITH_KEYS and any(key.file == file for key in keys_in(file)):
            require_described(keys_in(file), {group: Configs("train").tree(((group, file.stem),))[group]})
    page, names = lists.page("keys.md"), [*(file.stem for file in OPTIONS), *LAUNCHERS.values()]
    assert [name for name in names if f"| `{name}` |" not in page] == []


def test_every_attack_setting_threat_and_corruption_is_described():
    for attack in map(attack_class, CLASSES):
        texts = {"the attack": attack.summary} | {key.name: key.meaning for key in attack.keys}
        missing = [name for name, text in texts.items() if not is_sentence(text)]
        assert not missing, f"Describe {missing} in the docstring of {attack.path}, and run: make docs"
    for domain in DOMAINS.values():
        paths = (class_path(kind, domain) for kind in attack_names(domain))
        for norm in {norm for path in paths for norm in attack_list.threats_of(path)}:
            assert attack_list.budget_meaning(domain, norm), f"Describe {norm} under Budgets in its threat's docstring"
        listed = [key.name.partition("=")[2] for key in attack_class(class_path("corruption", domain)).keys]
        assert set(filter(None, listed)) == set(domain.corruptions.kinds)


def test_a_budget_in_an_attacks_description_is_that_of_its_data():
    checked = set()
    for name, option in {"image": "mnist", "text": "text", "table": "table"}.items():
        budgets = yaml.safe_load(dataset_files()[option].read_bytes())["budgets"]
        for kind in attack_names(DOMAINS[name]):
            path = class_path(kind, DOMAINS[name])
            default = {key.name: key.default for key in attack_class(path).keys}.get("attack.eps", "")
            stated = re.findall(r"([\d.]+)[^`]*`(\w+)`", default)
            stated += [(default, attack_list.threats_of(path)[0])] if re.fullmatch(r"[\d.]+", default) else []
            for budget, norm in (each for each in stated if each[1] in budgets):
                assert float(budget) == budgets.get(kind, budgets[norm]), path
                checked.add(kind)
    assert {"characters", "deepwordbug", "spatial", "search"} <= checked


@pytest.mark.parametrize(
    ("command", "key", "name"),
    [
        ("evaluate", "protocol.seed", "protocol_seed"),
        ("evaluate", "model.mean", "model_settings"),
        ("evaluate", "force", ""),
        ("aggregate", "out", ".write(...)"),
        ("diff", "out", "out"),
        ("card", "name", "model"),
        ("copy", "source", ""),
    ],
)
def test_a_keys_name_in_python(command, key, name):
    assert key_list.python_name(key, command) == name


def test_the_help_shows_the_same_descriptions():
    shown = " ".join(run("evaluate", "attack=exact", "model=http", "recipe=pgd", "--help").ok().out.split())
    keys = [*keys_in(CONF / "evaluate.yaml"), *keys_in(CONF / "model/http.yaml")]
    keys += [key for path in registered()["exact"] for key in attack_class(path).keys]
    assert [key.name for key in keys if f"{key.name} {key.meaning}".replace("`", "") not in shown] == []
    assert "model.timeout How many seconds to wait for the whole of one reply. Default: 60." in shown
    assert "attack=exact on tables: Breaks each row" in shown and "recipe=pgd: Adversarial training" in shown
