import pytest

from tests.analysis.helpers import report_of
from tests.planted import first, plant_attack, plant_model


@pytest.mark.parametrize(
    ("devices", "groups_differ", "models_differ"),
    [
        (["cpu", "cpu", "cuda:0", "cuda:1"], True, True),
        (["cpu", "cuda:0", "cpu", "cuda:0"], False, True),
        (["cuda:0", "none (reused)", "cuda:1", "cuda:1"], False, False),
    ],
)
def test_a_comparison_warns_where_it_also_compares_devices(memory, devices, groups_differ, models_differ):
    for number, device in enumerate(devices):
        model = plant_model(memory, f"m{number}", framework="jax" if number < 2 else "torch", seed=number % 2)
        plant_attack(memory, model, first(300), device=device)
    warning = "attacked on different devices (jax on cpu; torch on cuda)"
    assert any(warning in note for note in report_of(memory, by="framework")["notes"]) == groups_differ
    assert any("different devices" in note for note in report_of(memory)["notes"]) == models_differ
