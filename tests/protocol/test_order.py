from hypothesis import given
from hypothesis import strategies as st

from harness.protocol.order import blocks, sample_order


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_blocks_tile_the_order_and_do_not_move(size, more):
    assert [position for block in blocks(size) for position in range(size)[block]] == list(range(size))
    assert blocks(size)[:-1] == blocks(size + more)[: len(blocks(size)) - 1]


@given(st.integers(0, 2**32 - 1))
def test_the_order_is_a_shuffle_even_of_a_file_sorted_by_class(seed):
    order = sample_order(1000, seed)
    assert sorted(order) == list(range(1000))
    assert len(set(order[:200] // 100)) == 10
