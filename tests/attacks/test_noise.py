import numpy as np
import torch

from harness.attacks.noise import gaussian_rows
from harness.core.seeds import keyed_seeds


def test_noise_is_standard_normal_and_belongs_to_its_row():
    seeds, like = keyed_seeds("noise", np.arange(400)), torch.empty(400, 1, 28, 28)
    first, second = (gaussian_rows(seeds, draw, like).flatten(1) for draw in (1, 2))
    assert abs(first.mean()) < 0.01 and abs(first.std() - 1) < 0.01
    assert abs((first * second).mean()) < 0.01 and abs((first[1:] * first[:-1]).mean()) < 0.01
    assert torch.equal(gaussian_rows(seeds[7:9], 1, like[7:9]).flatten(1), first[7:9])
