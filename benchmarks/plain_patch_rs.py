"""Patch-RS as Croce et al. 2022 describe it, https://arxiv.org/abs/2006.12834, on a batch of the unbroken images."""

import bisect

import torch
from torch import Tensor, nn

FIRST_SHARE = 0.4
# The share of the patch that one step recolours is halved after each of these queries, out of 10,000.
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
MOVE_EVERY = 4


@torch.no_grad()
def patch_rs(module: nn.Module, images: Tensor, labels: Tensor, side: int, queries: int) -> Tensor:
    """Return, per image, whether the module is right and stays so."""
    count, channels, height, width = images.shape
    last = torch.tensor([height - side, width - side])
    offsets = torch.arange(images[0].numel()).view(images.shape[1:])[:, :side, :side].flatten()
    rows = (module(images).argmax(1) == labels).nonzero()[:, 0]
    places = (torch.rand(len(rows), 2) * (last + 1)).long()
    patches = torch.randint(2, (len(rows), channels, 1, side)).float().repeat(1, 1, side, 1)
    best = torch.full((len(rows),), torch.inf)
    for query in range(queries):
        new_places, new_patches = places, patches.clone()
        if query % MOVE_EVERY == 0:
            reach = max(1, int(0.75 * height * (1 - query / queries)))
            new_places = (places + torch.randint(-reach, reach + 1, places.shape)).clamp_min(0).minimum(last)
        else:
            share = FIRST_SHARE / 2 ** bisect.bisect_left(HALVINGS, query * 10_000 / queries)
            size = max(1, int(side * share**0.5))
            top, left = torch.randint(side - size + 1, (2,)).tolist()
            square = new_patches[:, :, top : top + size, left : left + size]
            if size == 1 and query > queries / 2:
                channel = int(torch.randint(channels, ()))
                square[:, channel] = 1 - square[:, channel]
            else:
                square[:] = torch.randint(2, (len(rows), channels, 1, 1))
        positions = (new_places[:, :1] * width + new_places[:, 1:]) + offsets
        tries = images[rows].flatten(1).scatter_(1, positions, new_patches.flatten(1))
        logits, truth = module(tries.view(-1, channels, height, width)), labels[rows, None]
        margins = logits.gather(1, truth)[:, 0] - logits.scatter(1, truth, -torch.inf).amax(1)
        better = margins < best
        places[better], patches[better], best[better] = new_places[better], new_patches[better], margins[better]
        held = best >= 0
        rows, places, patches, best = rows[held], places[held], patches[held], best[held]
        if not len(rows):
            break
    return torch.zeros(count, dtype=torch.bool).index_fill_(0, rows, True)
