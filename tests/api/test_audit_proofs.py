"""The audit's proofs on tables, against brute force."""

import pytest
from sklearn.tree import DecisionTreeClassifier

import harness
from harness.core.specs import AttackSpec
from harness.domains.registry import DOMAINS
from harness.domains.table.attacks import strongest
from harness.runner.audit_plan import prover_for
from harness.store.records.evaluations import find_evaluations
from tests.domains.table.exact.test_networks import perceptron
from tests.domains.table.support import SCHEMA, by_brute_force, encoded, loans

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS, LABELS = loans(8, seed=2)
CLASSIFIERS = {"network": perceptron(3), "tree": DecisionTreeClassifier(max_depth=3, random_state=0)}


def audited(names, norms, store, monkeypatch):
    """Return the models, their comparison in these norms, and the names of those that met `exact`."""
    threats = [AttackSpec(name="strongest", settings={"norm": norm}, eps=0.1) for norm in norms]
    monkeypatch.setattr("harness.api.audit_request.audited_attacks", lambda domain: threats)
    monkeypatch.setattr("harness.runner.audit_plan.PROOF_SECONDS", 1000)
    monkeypatch.setattr("harness.api.audit_steps.PROOF_SECONDS_A_MODEL", 1000)
    # The default attack then leaves the network to its searches, as it does a larger one.
    monkeypatch.setattr(strongest, "MOST_RELUS", 0)
    models = {name: encoded(CLASSIFIERS[name]).fit(*loans(300, seed=1)) for name in names}
    options = {"attack_settings": {"queries": 100}, "data_settings": {"schema": SCHEMA}, "min_accuracy": 0}
    comparison = harness.audit(models, ROWS, LABELS, samples="all", store=store, minutes=100, **options)
    return models, comparison, {run.model_name for run in find_evaluations(store) if run.attack.kind == "exact"}


@pytest.mark.integration
def test_what_the_attack_leaves_open_on_a_network_is_proved_in_a_later_threat(memory, monkeypatch):
    models, comparison, met = audited(CLASSIFIERS, ["l2", "linf"], memory, monkeypatch)
    safe = {
        name: by_brute_force(model.predict, ROWS, LABELS, "linf", 0.1).count("held") for name, model in models.items()
    }
    proofs = {(row["threat"], row["model"]): row["proved_safe"] for row in comparison.to_dict()["proofs"]}
    assert {name: proofs.get(("Linf ≤ 0.1", name)) for name in models} == safe, str(comparison)
    assert met == set(models) and safe["network"] > 0


@pytest.mark.integration
def test_a_model_that_the_attack_has_settled_gets_no_prover(memory, monkeypatch):
    _, comparison, met = audited(["tree"], ["linf"], memory, monkeypatch)
    assert not met and [row["unknown"] for row in comparison.to_dict()["proofs"]] == [0]


@pytest.mark.parametrize(
    ("domain", "settings", "expected"),
    [
        ("image", {}, {}),
        ("image", {"norm": "l2"}, None),
        ("image", {"access": "scores"}, None),
        ("table", {}, {"norm": "l0"}),
        ("table", {"norm": "cost", "targeted": True}, {"norm": "cost", "targeted": True}),
        ("table", {"norm": "l2"}, None),
        ("table", {"access": "labels"}, None),
        ("text", {}, None),
    ],
)
def test_the_prover_has_the_threat_the_goal_and_the_access_of_the_attack(domain, settings, expected):
    prover = prover_for(AttackSpec(name="strongest", settings=settings), DOMAINS[domain])
    assert (prover and prover.settings) == (None if expected is None else expected | {"seconds": 2})
