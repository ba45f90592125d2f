"""What `harness evaluate` prints: a line a job, each note once, and then the verdict and the next step."""

import re
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from tests.support import SMALL, TORCH_0, run

DATA = ("trust=true", "dataset=table", "dataset.path=rows.csv", "protocol.samples=40", "protocol.repeats=1")
X = pd.DataFrame({"amount": np.linspace(0, 1, 120), "age": np.arange(120) % 7 / 6})
Y = (X["amount"] > 0.5).astype(int)


@pytest.fixture
def trees(blank):
    """One splits between the classes, and one gets a fifth of the rows wrong."""
    X.assign(label=Y).to_csv("rows.csv", index=False)
    for name, cut in (("even", 0.5), ("skewed", 0.7)):
        joblib.dump(DecisionTreeClassifier().fit(X, (X["amount"] > cut).astype(int)), f"{name}.joblib")


def test_a_sweep_says_each_note_once_and_ends_on_the_verdict_of_the_command_that_it_offers(trees):
    ran = run("evaluate", "-m", "model.path=even.joblib,skewed.joblib", "attack=exact@0.1,exact:norm=l0@1", *DATA).ok()
    jobs, closing = re.split(r"^(?=Jobs: )", ran.out, flags=re.MULTILINE)
    assert len(jobs.splitlines()) == 4 and len(closing.splitlines()) <= 25
    assert ran.out.count("There is no schema") == 1 and "black box" not in ran.out + ran.err
    assert "with one changed field" in jobs and "These threats" in closing
    (report,) = ran.follow_advice()
    verdict_and_table = closing.split("\n\n")[1:3]
    assert verdict_and_table == report.out.split("\n\n")[:2] and Path("report.html").exists()


def test_the_figures_of_one_line_are_on_the_same_samples(trees):
    ran = run("evaluate", "model.path=skewed.joblib", "attack=exact:norm=l0@1", *DATA).ok()
    line, success, *_ = ran.out.splitlines()
    assert re.search(r"clean accuracy [678]\d\.\d%, robust accuracy 0\.0% with one changed field, on 40 samples$", line)
    assert success == "  On 40 samples that it gets right: success 100.0%."
    assert "Wrote" in ran.follow_advice()[0].out


def test_seeds_are_grouped_by_their_recipe(store):
    ran = run("evaluate", "-m", "framework=torch,tensorflow", "seed=0,1", "attack=fgsm", *SMALL).ok()
    assert "tie for first" in ran.out and "'by=[framework]'" in ran.out


def test_a_weak_attack_names_the_strong_one_and_a_certificate_its_radius(store):
    model = (f"name={TORCH_0}", "protocol.samples=5")
    assert run("evaluate", *model, "attack=fgsm").ok().out.endswith("use attack=strongest@0.1.\n")
    certified = run("evaluate", *model, "attack=certify@0.2", "attack.draws=20").ok().out
    assert re.search(r"certified accuracy [\d.]+% at an L2 radius of 0.2,", certified)
