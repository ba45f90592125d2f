"""What a session keeps of the models that a sweep has passed."""

import gc
import weakref
from types import SimpleNamespace

from harness.runner import session


class Graph:
    def __init__(self):
        self.cycle = self


def test_quick_jobs_share_a_collection_and_a_slow_jobs_model_is_freed_before_the_next_is_loaded(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(session, "time", clock)
    now, made, alive_at_each_load = 0, [], []
    latest = session.Latest()

    def load():
        alive_at_each_load.append(sum(reference() is not None for reference in made))
        made.append(weakref.ref(graph := Graph()))
        return graph

    gc.disable()
    try:
        for key, seconds in enumerate([0, 0, session.SECONDS_BETWEEN_COLLECTIONS, 0]):
            now += seconds
            assert latest.once(key, load) is latest.once(key, load)
    finally:
        gc.enable()
    assert alive_at_each_load == [0, 1, 0, 1]
