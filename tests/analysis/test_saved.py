"""Saved comparisons."""

import harness
from tests.planted import first, plant_attack, plant_model


def test_extending_notes_what_moved(memory):
    for name, count in (("a", 100), ("b", 300), ("c", 500)):
        plant_attack(memory, plant_model(memory, name), first(count))
    harness.compare(exclude="c", save=True, store=memory)
    notes = harness.compare("c", extend="last", store=memory).notes
    assert [note for note in notes if note.startswith("Moved")] == ["Moved: b, R 1.00 to 0.50, rank 2 to 2."]


def test_a_saved_comparison_is_reproduced_whatever_the_store_has_gained(memory):
    for name, count in (("a", 100), ("b", 300)):
        plant_attack(memory, plant_model(memory, name), first(count))
    saved = harness.compare(save=True, store=memory).to_dict()
    plant_attack(memory, plant_model(memory, "c"), first(900))
    again = harness.compare(reproduce="last", store=memory).to_dict()
    assert again | {"notes": []} == saved | {"notes": []} and "the same samples, rates and R" in again["notes"][-1]
