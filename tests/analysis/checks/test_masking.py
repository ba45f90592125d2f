"""What masking warnings say, and what they suggest."""

import re
import shlex

import numpy as np
import pytest

import harness
from harness.analysis.checks.masking import MaskingWarning
from harness.analysis.checks.masking_signs import Finding, Sign
from harness.core.outcomes import Cause
from harness.domains.catalogue import attack_type
from harness.domains.image.domain import IMAGES
from harness.domains.table.domain import TABLES
from harness.domains.text.domain import TEXTS
from harness.protocol.suggested_attacks import Purpose
from harness.protocol.traits import Method
from harness.report.wording.warnings import warning_row
from tests.analysis.helpers import ranking_of, report_of
from tests.planted import first, plant_attack, plant_model


def test_a_result_beyond_the_budget_is_not_blamed_on_the_gradient(memory):
    plant_attack(memory, plant_model(memory, "m"), first(0), failed=first(500), cause=Cause.OVER_BUDGET)
    (warning,) = report_of(memory)["warnings"]
    assert "beyond the budget on 50.0%" in warning["message"] and not warning["command"]


STRONGEST = {"label": "strongest", "method": Method(iterative=True, scale_free=True, strong=True)}
SUSPECT = {"unbounded_survival": 0.9, "saturated_share": 0.9}


def advised(store):
    return {word for row in report_of(store)["warnings"] for word in shlex.split(row["command"]) if "attack" in word}


@pytest.mark.parametrize(
    ("attack", "words"),
    [
        ({"broken": first(10)}, {"attack=strongest@0.1"}),
        ({"broken": first(10), "norm": "l0", "eps": 3}, {"attack=strongest:norm=l0@3"}),
        (
            {"distances": np.where(first(500), np.inf, 1.234), "norm": "l2", "eps": np.inf},
            {"attack=strongest:norm=l2@1.2"},
        ),
    ],
)
def test_a_warning_advises_the_strongest_attack_in_its_threat(memory, attack, words):
    plant_attack(memory, plant_model(memory, "m", facts=SUSPECT), label="pgd", **attack)
    assert advised(memory) == words


@pytest.mark.parametrize("domain", [IMAGES, TEXTS, TABLES])
def test_the_advice_leaves_out_only_the_default_norm(domain):
    suggested = domain.suggested_attacks[Purpose.STRONGEST]
    strongest = attack_type(suggested.kind, domain)
    assert strongest().traits.norm == suggested.norms[0]
    assert tuple(strongest(norm=norm).traits.norm for norm in suggested.norms) == suggested.norms


def test_the_strongest_attack_settles_the_warnings_of_its_threat_and_raises_none(memory):
    models = [plant_model(memory, "masked", facts=SUSPECT), plant_model(memory, "honest")]
    for model in models:
        plant_attack(memory, model, first(10), label="pgd")
    doubt, safeguard = "in doubt", "Settle the masking"
    assert doubt in report_of(memory)["verdict"] and safeguard in harness.card("masked", store=memory).markdown
    for model in models:
        plant_attack(memory, model, first(20), **STRONGEST)
    report = report_of(memory)
    assert report["warnings"] and all(row["message"].startswith("pgd at") for row in report["warnings"])
    assert not advised(memory) and doubt not in report["verdict"]
    card = harness.card("masked", store=memory).markdown
    assert "held up against the attacks that were tried" in card and safeguard not in card


def test_the_strongest_attack_is_in_doubt_once_a_black_box_beats_it(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(100), **STRONGEST)
    plant_attack(memory, model, first(300), label="square", access="scores")
    report = report_of(memory)
    assert [(row["check"], row["command"]) for row in report["warnings"]] == [("black box beats white box", "")]
    assert not report["worst_case"][0]["is_worst_case"]


@pytest.mark.parametrize("sign", Sign)
def test_every_sign_is_put_into_words(memory, sign):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(10), label="pgd")
    (attack,) = ranking_of(memory).attacks
    finding = Finding(sign, 0.25, rival=attack.record, rival_share=0.5, causes={Cause.OVER_BUDGET: 0.25})
    row = warning_row(MaskingWarning(finding, model, attack.record, (0.1,), None))
    assert row.check == sign and re.fullmatch(
        r"pgd at 0.1 may overstate the robustness of m: [^{}]{20,}\.", row.message
    )
