from harness.store.base import SEARCHES_BEFORE_LISTING
from harness.store.records.evaluations import find_evaluations
from tests.planted import first, plant_attack, plant_model


def test_many_lookups_find_what_searches_do_and_then_search_no_more(blank, monkeypatch):
    models = [plant_model(blank, name) for name in "abc"]
    for model in (models[0], models[1], models[0]):
        plant_attack(blank, model, first(5, 50))

    def look_up():
        return [find_evaluations(blank, model_hash=model.hash) for model in models]

    expected = look_up()
    search, searches = blank.runs, []
    monkeypatch.setattr(blank, "runs", lambda kind, **hashes: searches.append(kind) or search(kind, **hashes))
    with blank.only_reading():
        assert all(look_up() == expected for _ in range(SEARCHES_BEFORE_LISTING))
    assert len(searches) == SEARCHES_BEFORE_LISTING + 1

    plant_attack(blank, models[2], first(5, 50))
    assert list(map(len, look_up())) == [2, 1, 1]
