"""Which runs a comparison uses, and what it says of those that it lacks."""

from harness.analysis.inventory import inventory
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.gaps import Gap, MissingEvidence
from harness.core.specs import AttackSpec, ModelRequest, Protocol, Spec
from harness.protocol.traits import Method
from tests.analysis.helpers import compared, ranking_of, refused
from tests.planted import first, plant_attack, plant_model


def test_unlike_evidence_is_never_pooled(memory):
    first_model, second_model = plant_model(memory, "a"), plant_model(memory, "b")
    plant_attack(memory, first_model, first(100), eps=8 / 255)
    plant_attack(memory, second_model, first(100), eps=0.031)
    with refused("0.031", "8/255"):
        compared(memory)
    plant_attack(memory, second_model, first(100), eps=8 / 255, data_hash="edited")
    with refused("no outcomes"):
        compared(memory, attacks=["fgsm@8/255"])
    plant_attack(memory, second_model, first(100), eps=8 / 255, version="2")
    # Version 1 is that of the present code, so it is b that can be evaluated again.
    with refused("version", "name=b"):
        compared(memory, attacks=["fgsm@8/255"])
    plant_model(memory, "c", dataset="cifar10")
    with refused("where.dataset=cifar10"):
        compared(memory)


def test_two_budgets_without_a_default_need_a_choice(memory):
    model = plant_model(memory, "m")
    for eps in (0.2, 0.3):
        plant_attack(memory, model, first(100), eps=eps)
    with refused("fgsm@0.2, fgsm@0.3"):
        compared(memory)


def test_no_common_sample_is_an_error(memory):
    plant_attack(memory, plant_model(memory, "a"), first(0), correct=first(600))
    plant_attack(memory, plant_model(memory, "b"), first(0), correct=~first(600))
    with refused("every model", "b gets 400", "exclude"):
        compared(memory)


def test_a_gap_is_a_typed_request(memory):
    plant_attack(memory, plant_model(memory, "a"), first(100, 500), eps=0.2)
    lacking = plant_model(memory, "b")
    with refused("harness evaluate name=b attack=fgsm@0.2 protocol.samples=500 protocol.repeats=1") as raised:
        compared(memory)
    attack = AttackSpec(name="fgsm", eps=0.2, built_in=True)
    spec = Spec(model=ModelRequest(name="b"), attack=attack, protocol=Protocol(samples=500, repeats=1))
    assert raised.value.gaps == [Gap(lacking, "mnist_5k", spec)]


def test_a_python_object_is_never_filled_by_the_built_in_attack_of_its_name(memory):
    plant_attack(memory, plant_model(memory, "a"), first(100), method=Method(from_python=True))
    (match,) = ranking_of(memory).evidence.unused.matches
    assert match.is_present is None and compared(memory).notes == []
    plant_model(memory, "b")
    with refused("for b", "Python object") as raised:
        compared(memory)
    assert not isinstance(raised.value, MissingEvidence)
    catalogue = Catalogue.of(memory)
    listing = inventory(catalogue, catalogue.models)
    assert [each.gap.model.name for each in listing.lacking] == ["b"] and not listing.gaps


def test_only_what_has_a_success_rate_can_be_named(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(100))
    plant_attack(memory, model, first(0), label="look", role="clean")
    # The first is known to the domain, and the second from its stored run.
    for name in ("certify", "look"):
        with refused(name, "cannot enter R"):
            compared(memory, attacks=[name])
