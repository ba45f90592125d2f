import pytest

from harness.core.specs import AttackSpec
from harness.domains.catalogue import build_attack
from harness.domains.image.domain import IMAGES
from harness.store.records.attacks import AttackRecord

SHORT = {"iterative", "scale_free", "draws", "counts_queries", "starts_adversarial", "steps_per_restart"}


def record_of(attack):
    traits = attack.traits
    return AttackRecord(
        label=attack.label,
        kind=attack.kind,
        target=attack.target,
        version=attack.version,
        settings=attack.model_dump(mode="json"),
        changed={},
        norm=traits.norm,
        access=traits.access,
        targeted=traits.targeted,
        minimises=traits.minimises,
        deterministic=traits.deterministic,
        recorded_method=traits.method,
    )


@pytest.mark.parametrize("text", ["pgd:bpda=false", "boundary", "certify", "corruption.fog", "transfer:source=other"])
def test_a_record_with_a_short_method_has_all_traits_and_comes_out_as_it_was_written(text):
    attack = build_attack(AttackSpec.parse(text), IMAGES)
    whole = record_of(attack).model_dump(mode="json")
    short = whole | {"recorded_method": attack.traits.method.model_dump(mode="json", include=SHORT)}
    for written in (whole, short):
        record = AttackRecord.model_validate(written)
        assert record.method == attack.traits.method and record.model_dump(mode="json") == written
        assert "from_python" not in written["recorded_method"] and not record.is_users


def test_a_record_says_that_no_command_can_run_a_python_object():
    def function(model, inputs, labels, eps):
        return inputs

    for spec in (
        AttackSpec(name="own", function=function),
        AttackSpec(name="cascade", settings={"stages": [function]}),
    ):
        record = AttackRecord.model_validate_json(record_of(build_attack(spec, IMAGES)).model_dump_json())
        assert record.is_users and record.from_python and record.model_dump()["recorded_method"]["from_python"]
