import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from harness.models.twin.kernels import TiledConvolution


@settings(max_examples=150)
@given(
    channels=st.integers(1, 4),
    size=st.integers(1, 7),
    stride=st.integers(1, 4),
    padding=st.integers(0, 4),
    strides_a_tile=st.integers(1, 4),
    sides=st.tuples(st.integers(1, 15), st.integers(1, 15)),
)
def test_a_tiled_gradient_is_torchs_own_in_any_geometry(channels, size, stride, padding, strides_a_tile, sides):
    assume(min(sides) + 2 * padding >= size >= stride)
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(channels, 3, size, stride, padding)
    tiled = TiledConvolution(plain.weight, plain.bias, stride, padding, stride * strides_a_tile)
    images = torch.rand(2, channels, *sides, requires_grad=True)
    results = [layer(images) for layer in (plain, tiled)]
    weights = torch.randn_like(results[0])
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result, images, weights)[0] for result in results))
