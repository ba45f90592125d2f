"""`harness.export`, `harness.diff` and `harness.table`, against plain torch and against their commands."""

import importlib
import json
import pkgutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import harness
from tests.by_hand import EPS, IMAGES, LABELS, fgsm, mlp
from tests.support import run


@pytest.fixture
def stored(blank):
    np.savez("digits.npz", x=IMAGES, y=LABELS)
    for seed, name in enumerate("ab"):
        torch.jit.trace(mlp(seed), IMAGES[:2]).save(f"{name}.pt")
    harness.sweep({"a": "a.pt", "b": "b.pt"}, "digits.npz", attacks=f"fgsm@{EPS}", store="mlruns")


def ids(mask):
    return np.flatnonzero(mask).tolist()


def test_an_export_holds_an_example_for_each_broken_sample(stored):
    exported = harness.export("a", out="python.npz")
    right, held = fgsm(mlp(0))
    assert exported.examples.sample_id.tolist() == ids(right & ~held) and set(exported.attacks) == {f"fgsm@{EPS}"}
    predictions = mlp(0)(torch.from_numpy(exported.examples.adversarial)).argmax(1).numpy()
    assert (predictions != exported.examples.label).all()
    assert run("export", "name=a", f"attack=fgsm@{EPS}", "out=command.npz").ok().out.startswith(repr(exported))
    with np.load("python.npz") as ours, np.load("command.npz") as commands:
        np.testing.assert_array_equal(ours["adversarial"], commands["adversarial"])
    with pytest.raises(harness.HarnessError, match="would overwrite test data"):
        exported.write("digits.npz")


def test_a_diff_lists_the_samples_that_break_one_model_alone(stored):
    difference = harness.diff("a", "b", pictures=1)
    (right_a, held_a), (_, held_b) = fgsm(mlp(0)), fgsm(mlp(1))
    broken = difference.samples.query("fails == 'baseline' and outcome == 'broken'")
    assert sorted(broken["sample_id"]) == ids(right_a & ~held_a & held_b) != []
    assert difference.counts["only_baseline"][0] == len(broken)
    run("diff", "baseline=a", "candidate=b", "out=diff.json").ok()
    assert difference.to_dict() == json.loads(Path("diff.json").read_text())
    difference.write("diff.html")
    assert "base64" in Path("diff.html").read_text(encoding="utf-8")


def test_a_table_has_each_models_accuracies_and_can_fill(stored):
    with pytest.raises(harness.HarnessError, match="To compute what is missing"):
        harness.table(attacks="fgsm@0.02")
    table = harness.table(["b", "a"], attacks="fgsm@0.02", fill=True)
    means = table.rows.set_index("model").filter(like="mean")
    for seed, name in enumerate("ab"):
        expected = [100 * mask.double().mean().item() for mask in fgsm(mlp(seed), eps=0.02)]
        assert means.loc[name].tolist() == pytest.approx(expected, abs=0.05)
    run("table", "models=[b,a]", "attacks=fgsm@0.02", "out=[table.tex,table.md]").ok()
    assert [table.latex, table.markdown] == [Path(f"table.{end}").read_text(encoding="utf-8") for end in ("tex", "md")]


def test_no_submodule_shadows_a_public_name():
    submodules = {module.name for module in pkgutil.iter_modules(harness.__path__)}
    assert "store" in submodules and not submodules & set(harness.__all__)
    for name in ("card", "compare", "diff", "evaluate", "export", "gate", "sweep", "table"):
        assert getattr(harness, name) is getattr(importlib.import_module(f"harness.api.{name}"), name)


def test_a_gate_names_the_attack_that_a_users_file_put_behind_a_built_in_name(stored):
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/strongest.yaml").write_text("defaults: [pgd, _self_]\nsteps: 1")
    words = ("baseline=a.pt", "candidate=b.pt", "dataset.path=digits.npz", "max_drop=0.5", "protocol.repeats=1")
    run("gate", "--config-dir=mine", *words, "attacks=strongest@0.1", "out=gate.json")
    assert json.loads(Path("gate.json").read_text())["checks"][1]["metric"].endswith("(pgd:steps=1@0.1)")


def test_one_attack_may_be_named_as_the_commands_name_it(stored):
    calls = [
        partial(harness.export, "a"),
        partial(harness.diff, "a", "b"),
        partial(harness.gate, "a", "b", max_drop=0.1),
        partial(harness.card, "a"),
        harness.table,
        harness.compare,
    ]
    for call in calls:
        with pytest.raises(harness.HarnessError, match="has been evaluated with pgd"):
            call(attack="pgd")
        with pytest.raises(harness.HarnessError, match="Both attack and attacks"):
            call(attack="fgsm", attacks="pgd")
        with pytest.raises(harness.HarnessError, match="Did you mean attacks"):
            call(atacks="fgsm")
    assert harness.sweep(["a", "b"], attack="fgsm@0.02").rates["attack"].tolist() == ["fgsm@0.02"] * 2


def test_an_export_of_a_result_points_to_its_examples():
    with pytest.raises(harness.HarnessError, match=r"call result\.examples\(\)"):
        harness.export(harness.evaluate(mlp(0), IMAGES, LABELS, attack="fgsm@0.1"))
