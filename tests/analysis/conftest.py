import pytest

from harness.store.memory import MemoryStore


@pytest.fixture
def memory():
    return MemoryStore()
