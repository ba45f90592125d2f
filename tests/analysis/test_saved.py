"""Saved comparisons."""

from tests.planted import first, plant_attack, plant_model
from tests.support import aggregate


def test_extending_notes_what_moved(blank):
    for name, count in (("a", 100), ("b", 300), ("c", 500)):
        plant_attack(blank, plant_model(blank, name), first(count))
    aggregate("exclude=c")
    notes = aggregate("extend=last", "models=c")["notes"]
    assert [note for note in notes if note.startswith("Moved")] == ["Moved: b, R 1.00 to 0.50, rank 2 to 2."]
