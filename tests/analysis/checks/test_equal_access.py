"""No lead is claimed that unequal access could explain."""

import pytest

import harness
from harness.analysis.gate import GateRequest, gate_decision, gate_evidence
from harness.analysis.select.catalogue import Catalogue
from harness.protocol.traits import Method
from tests.analysis.helpers import compared, in_full, only, ranking_of, said
from tests.planted import first, plant_attack, plant_model

STRONG = Method(strong=True)


def plant(store, closed, opened, at_equal_access=None, *, seed=0, label="strongest"):
    """The samples that are broken on a model that shows scores and on one that shows gradients.

    `at_equal_access` holds both again, under a second attack that sees only scores.
    """
    for index, (team, access, count) in enumerate((("closed", "scores", closed), ("open", "gradients", opened))):
        model = plant_model(store, f"{team}{seed or ''}", seed=seed, tags={"team": team})
        plant_attack(store, model, first(count + seed), label="strongest", access=access, method=STRONG)
        if at_equal_access:
            method = STRONG if label == "strongest" else Method()
            broken = first(at_equal_access[index] + seed)
            plant_attack(store, model, broken, label=f"{label}_on_scores", access="scores", method=method)


@pytest.mark.parametrize("by", [None, "team"])
@pytest.mark.parametrize(
    ("counts", "established", "phrase"),
    [
        ((370, 730), [], "saw less of closed than of open, which could explain its lower rate."),
        ((370, 372), [], "equal access too, use 'attacks=[strongest@0.1]' fill=true"),
        ((370, 730, (370, 372)), [], "at equal access, no lead is shown"),
        ((370, 730, (370, 600)), [("closed", "open")], "a lead of 23.0 points at equal access"),
        ((730, 370), [("open", "closed")], "a lead of 36.0 points, beyond"),
    ],
)
def test_the_model_that_showed_less_leads_only_at_equal_access(memory, by, counts, established, phrase):
    for seed in range(3 if by else 1):
        plant(memory, *counts, seed=seed)
    comparison = compared(memory, by=by)
    assert comparison.established == established and phrase in said(comparison.to_dict())
    assert ("beyond noise" in comparison.verdict) == bool(established)
    is_open = len(counts) == 3 and not established
    assert (
        ranking_of(memory, by=by).is_open == is_open and ("should settle it" in said(comparison.to_dict())) == is_open
    )
    if by:
        assert ("closed is more robust" in in_full(memory, by=by)) == (("closed", "open") in established)


def test_a_proved_lead_stands(memory):
    plant_attack(memory, plant_model(memory, "tree"), first(300), label="strongest", access="structure", method=STRONG)
    plant_attack(memory, plant_model(memory, "net"), first(500), label="strongest", method=STRONG)
    assert compared(memory).established == [("tree", "net")]


def test_transfer_is_no_evidence_against_its_own_source(memory):
    for name, count in (("source", 900), ("other", 100)):
        options = {"label": "transfer", "access": "another model", "method": Method(source="source")}
        plant_attack(memory, plant_model(memory, name), first(count), **options)
    assert not compared(memory).established


def test_unequal_access_in_one_threat_leaves_a_lead_that_the_others_carry(memory):
    for name, access, count in (("closed", "scores", 100), ("open", "gradients", 800)):
        model = plant_model(memory, name)
        plant_attack(memory, model, first(count), label="strongest", access=access, method=STRONG)
        plant_attack(memory, model, first(count), label="walk", access="labels", norm="l2")
    # The first threat counts for the least that it could: 0 − 10 points.
    verdict = compared(memory).verdict
    assert verdict.startswith("closed is the most robust") and "a lead of 30.0 points at equal access" in verdict


@pytest.mark.parametrize(
    ("candidate", "counts", "verdict", "phrase"),
    [
        ("closed", (300, 600), "inconclusive", 'equal access too, use attacks=["strongest@0.1"], fill=True'),
        ("closed", (700, 600), "fail", "in robust accuracy (at most)"),
        ("closed", (600, 600, (300, 300)), "pass", "at equal access with up to 0.1 per pixel (Linf)"),
        ("closed", (500, 600, (500, 300)), "fail", "beyond 2 points, in robust accuracy at equal access"),
        ("open", (600, 300), "pass", "PASS"),
        ("open", (300, 600), "inconclusive", "To gate at equal access too"),
        ("open", (300, 600, (300, 300)), "inconclusive", "At equal access no such drop is shown"),
        ("open", (300, 600, (300, 500)), "fail", "in robust accuracy (at most)"),
    ],
)
def test_the_gate_favours_no_model_for_showing_less(memory, candidate, counts, verdict, phrase):
    plant(memory, *counts)
    (baseline,) = {"closed", "open"} - {candidate}
    result = harness.gate(baseline, candidate, max_drop=0.02, store=memory)
    assert result.verdict == verdict and phrase in " ".join(repr(result).split())
    request = GateRequest(baseline=baseline, candidate=candidate, max_drop=0.02)
    assert not gate_decision(gate_evidence(Catalogue.of(memory), request), request).is_open


def test_a_feeble_attack_at_equal_access_passes_no_candidate(memory):
    plant(memory, 300, 600, (0, 0), label="noise")
    result = harness.gate("open", "closed", max_drop=0.02, store=memory)
    assert only(result.to_dict()["checks"], verdict="inconclusive")["unequal_access"]


def plant_borrower(store, borrowed, other):
    """The attack broke 300 samples of `old`. The examples of a model that is not compared broke `borrowed`."""
    old, new = plant_model(store, "old"), plant_model(store, "new")
    options = {"label": "strongest", "access": "scores", "method": STRONG}
    plant_attack(store, old, first(300), **options)
    plant_attack(store, old, first(borrowed), lenders={"an open twin": 400}, **options)
    plant_attack(store, new, first(other), **options)


def test_examples_that_only_the_baseline_has_borrowed_favour_no_candidate(memory):
    plant_borrower(memory, 700, 500)
    comparison, result = compared(memory), harness.gate("old", "new", max_drop=0.02, store=memory)
    assert not comparison.established and "without borrowed examples, no lead is shown" in said(comparison.to_dict())
    checks = result.checks
    assert checks["baseline"].tolist() == [1, 0.3, 0.7] and checks["verdict"].tolist() == ["pass", "pass", "fail"]
    assert "in robust accuracy without borrowed examples" in result.to_dict()["summary"]


@pytest.mark.parametrize(("other", "verdict"), [(300, "pass"), (325, "inconclusive"), (500, "fail")])
def test_borrowed_examples_that_change_no_verdict_add_no_check(memory, other, verdict):
    plant_borrower(memory, 310, other)
    checks = harness.gate("old", "new", max_drop=0.02, store=memory).checks
    assert checks["baseline"].tolist() == [1, 0.69] and checks["verdict"].tolist() == ["pass", verdict]


def test_borrowed_examples_that_broke_nothing_leave_the_models_on_equal_terms(memory):
    plant_borrower(memory, 0, 300)
    (pool,) = ranking_of(memory).pools
    assert not pool.showed_less.any()


def test_a_drop_that_only_borrowed_examples_show_is_not_put_down_to_access(memory):
    plant_borrower(memory, 700, 300)
    (remedy,) = harness.gate("new", "old", max_drop=0.02, store=memory).to_dict()["remedies"]
    assert "examples from a model that the baseline has not met" in remedy
