"""An upgraded package that holds a model's, a defence's or an attack's code makes another one."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.attacks.wrappers.fingerprint import Fingerprint
from harness.models.identity.object_hash import hashes_of
from harness.models.identity.user_code import code_hash, package_files, source_hash
from harness.runner.models.defences import defence_from_python
from tests.by_hand import IMAGES, LABELS, evaluate, mlp
from tests.models.support import tree
from tests.support import run

# Noise is never black, so no shift changes the outputs for it.
CODE = """
from torch import nn
from tests.by_hand import mlp

def shifted(images):
    return images + {shift} * (images == 0)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = mlp()

    def forward(self, images):
        return self.network(shifted(images))
"""


@pytest.fixture
def install(monkeypatch):
    """Lays a package out as pip does, and imports it anew."""
    site = Path("site-packages").absolute()
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install(version, shift=0.0, name="acme_nets"):
        for folder in (name, f"{name}.dist-info"):
            (site / folder).mkdir(exist_ok=True)
        (site / name / "__init__.py").write_text(CODE.format(shift=shift))
        metadata = f"Name: {name}\nVersion: {version}\nRequires-Dist: acme-core>=1\nRequires-Dist: torch\n"
        (site / f"{name}.dist-info/METADATA").write_text(metadata)
        (site / f"{name}.dist-info/top_level.txt").write_text(name)
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield install
    for name in ("acme_nets", "acme_core"):
        sys.modules.pop(name, None)


def test_an_upgraded_model_does_not_inherit_results(blank, install):
    names = []
    for version, shift in (("1", 0.0), ("1", 0.0), ("2", 0.6)):
        model = install(version, shift).Net()
        result = evaluate(model, store="mlruns", min_accuracy=0)
        assert result.clean_accuracy == pytest.approx((model(IMAGES).argmax(1) == LABELS).float().mean())
        names.append(result.name)
    assert names[0] == names[1] != names[2]


def test_a_stored_factory_is_refused_after_an_upgrade(blank, install):
    np.savez("test.npz", x=IMAGES, y=LABELS)
    install("1")
    run("train", "name=net", "model.factory=acme_nets:Net", "dataset.path=test.npz").ok()
    install("2", 0.6)
    run("evaluate", "name=net", "attack=fgsm@0.1").refused("no longer builds")


def imports_as_it_runs(images):
    import acme_nets

    return acme_nets.shifted(images)


def test_each_kind_of_upgrade_changes_defences_and_attacks(install):
    Path("mine.py").write_text("from acme_nets import shifted")

    def identities(package):
        return (
            defence_from_python(package.shifted).user.hash,
            Fingerprint.of(lambda model, images, labels, eps: package.shifted(images)).hash,
            Fingerprint.of(imports_as_it_runs).hash,
            code_hash("attack", [Path("mine.py")]),
            code_hash("attack", [Path(package.__file__)]),
        )

    seen = [identities(install("1"))]
    assert identities(install("1")) == seen[0]
    seen += [identities(install("2")), identities(install("2", 0.1))]
    install("1", name="acme_core")
    seen.append(identities(install("2", 0.1)))
    assert all(len(set(hashes)) == len(seen) for hashes in zip(*seen, strict=True))


def test_code_that_uses_only_frameworks_keeps_its_key():
    for model in (mlp(), tree(2), torch.sigmoid, lambda images: np.flip(images)):
        assert hashes_of(model).packages is None
    Path("mine.py").write_text("import os, torch, numpy\nfrom . import sibling")
    assert code_hash("attack", [Path("mine.py")]) == source_hash("attack", [Path("mine.py")])


def test_a_users_module_that_a_model_imports_as_it_runs_is_part_of_it(monkeypatch):
    Path("acme_nets.py").write_text("SHIFT = 0\ndef shifted(images): return images + SHIFT")
    monkeypatch.syspath_prepend(Path.cwd())
    before = hashes_of(imports_as_it_runs, lambda: imports_as_it_runs(0))
    sys.modules["acme_nets"].SHIFT = 1
    after = hashes_of(imports_as_it_runs, lambda: imports_as_it_runs(0))
    del sys.modules["acme_nets"]
    assert before != after


def test_an_editable_package_counts_with_all_its_files():
    files = [Path("kit/__init__.py"), Path("kit/attacks/__init__.py"), Path("kit/attacks/new.py"), Path("kit/steps.py")]
    files[1].parent.mkdir(parents=True)
    for file in files:
        file.touch()
    assert package_files(files[2]) == files
