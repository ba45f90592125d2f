import pytest
import torch

from harness.attacks.proofs.network.cuts import Cuts
from harness.attacks.proofs.network.forms import Forms, Neurons


@pytest.mark.parametrize("seed", range(5))
def test_a_plane_is_above_the_relu_at_every_corner_and_touches_it_at_its_own(seed):
    torch.manual_seed(seed)
    weights, centre, radius = torch.randn(40, 6).double(), torch.randn(6, 1).double(), torch.rand(6, 1).double()
    bias = torch.randn(40).double() - weights @ centre[:, 0]
    cuts = Cuts(Neurons(Forms(weights, bias, 0 * bias), -bias.abs(), bias.abs()), centre, radius)
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0]).double()] * 6).T
    values = weights @ (centre + radius * corners) + bias[:, None]

    def above(corner):
        planes = cuts.at(corner)
        tilted = weights.abs() @ (corner * radius * corners)
        return cuts.height + planes.slope * (values - cuts.middle) - planes.tilt * tilted - values.relu()

    for index in range(64):
        own = corners[:, index : index + 1]
        assert above(own)[:, index].max() < 1e-3
        assert above(own).min() > -1e-12
        assert above(own * torch.rand(6, 1)).min() > -1e-12
