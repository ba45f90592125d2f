"""Other people's attacks on a subject. Their results are cached, and judged here on the queries that they made."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from pyautoattack.square import SquareAttack
from torch import Tensor, nn

from benchmarks.beside_reference import adv_lib_attacks, autoattack
from benchmarks.grid.clock import Clock
from benchmarks.grid.subjects import CACHE, Subject
from harness.core.behaviour import Access
from harness.core.budgets import NORM_NAMES, Norm, within
from harness.core.hashing import digest
from harness.domains.image.threats import DISTANCES

# Of every black-box attack, ours too.
QUERIES = 1000
# Of the random search, where the attacker has gradients and so no limit.
LONG_SEARCH = 5000
ART_NORMS = {"linf": np.inf, "l2": 2}
# Takes the model, and the images that it gets right with their labels. Returns the changed images.
Peer = Callable[[nn.Module, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Found:
    # Per norm and sample, the distance of the nearest mistake, which is 0 for a clean one.
    distances: dict[str, list[float]]
    # See `Clock`.
    cost: float

    def survivors(self, norm: Norm, budget: float) -> int:
        return int((~within(np.array(self.distances[norm]), budget)).sum())


def references(subject: Subject, norm: Norm, budget: float, access: Access) -> dict[str, Found]:
    """By name. An attacker who sees scores can also run an attack on labels."""
    at = f"{norm}@{budget:.6g}"
    peers: dict[str, Peer]
    if access == "gradients" and norm == "l0":
        peers = {"sigma-zero": _sigma_zero, f"long random search {at}": partial(_random_search, budget, LONG_SEARCH)}
    elif access == "gradients":
        peers = {f"AutoAttack {at}": partial(autoattack, norm, budget)}
    else:
        peers = {
            name: partial(_foolbox, name) for name in ("HopSkipJump l2", "HopSkipJump linf", "Boundary", "Pointwise")
        }
        peers |= {f"ART's HopSkipJump {each}": partial(_art_hop_skip_jump, each) for each in ART_NORMS}
    if access == "scores" and norm == "l0":
        peers[f"random search {at}"] = partial(_random_search, budget, QUERIES)
    elif access == "scores":
        height, width = subject.split.pixels.shape[2:]
        peers[f"Square {at}"] = partial(
            _art_square if norm != "l1" and height == width else _first_square, norm, budget
        )
    return {name.removesuffix(f" {at}"): _cached(subject, name, peer) for name, peer in peers.items()}


def _cached(subject: Subject, name: str, peer: Peer) -> Found:
    weights = [tensor.numpy() for tensor in subject.module.state_dict().values()]
    path = CACHE / f"{digest(*weights, subject.split.pixels, QUERIES)[:12]} {name}.json"
    if path.exists():
        return Found(**json.loads(path.read_text()))
    images, labels = torch.from_numpy(subject.split.inputs(slice(None))), torch.from_numpy(subject.split.labels)
    right = subject.module(images).argmax(1) == labels
    torch.manual_seed(0)
    np.random.seed(0)
    clock = Clock(subject)
    changed = peer(_Ticking(subject.module, clock).eval(), images[right], labels[right]).detach()
    cost = clock.cost()
    # A peer may return several tries for each image.
    tries = changed.view(-1, *images[right].shape)
    fooled = torch.stack([subject.module(each).argmax(1) != labels[right] for each in tries])
    distances = {}
    for norm, distance in DISTANCES.items():
        sizes = torch.stack([distance.lengths(each - images[right]) for each in tries]).where(fooled, torch.inf)
        distances[str(norm)] = torch.zeros(len(images)).masked_scatter(right, sizes.amin(0)).tolist()
    found = Found(distances, cost)
    CACHE.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(asdict(found)))
    return found


def _sigma_zero(module: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return adv_lib_attacks().sigma_zero(module, images, labels)


def _random_search(budget: float, queries: int, module: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Each query moves one of the changed pixels, all of whose channels go to their far ends."""
    pixels = images.flatten(2)
    places = torch.rand(len(images), pixels.shape[2]).argsort(1)[:, : int(budget)]

    def changed(rows: Tensor, where: Tensor) -> Tensor:
        where = where[:, None].expand(-1, pixels.shape[1], -1)
        return pixels[rows].scatter(2, where, (pixels[rows].gather(2, where) < 0.5).float()).view(-1, *images.shape[1:])

    rows = everyone = torch.arange(len(images))
    margins = torch.full((len(images),), torch.inf)
    for _ in range(queries):
        moved = torch.randint(places.shape[1], (len(rows), 1))
        tried = places[rows].scatter(1, moved, torch.randint(pixels.shape[2], (len(rows), 1)))
        logits, own = module(changed(rows, tried)), labels[rows, None]
        margin = logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).amax(1)
        better = margin < margins[rows]
        places[rows[better]], margins[rows[better]] = tried[better], margin[better]
        rows = rows[margins[rows] >= 0]
        if not len(rows):
            break
    return changed(everyone, places)


def _art_square(norm: Norm, budget: float, module: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """ART asks for its present point again at each step. Those queries are free here."""
    from art.attacks.evasion import SquareAttack as ArtSquare

    model = _for_art(module, module(images[:1]).shape[1], images)
    attack = ArtSquare(model, ART_NORMS[norm], max_iter=QUERIES - 1, eps=budget, verbose=False)
    return torch.from_numpy(attack.generate(images.numpy(), labels.numpy()))


def _art_hop_skip_jump(norm: Norm, module: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """ART attacks one image at a time, so each gets a meter of its own."""
    from art.attacks.evasion import HopSkipJump

    classes = module(images[:1]).shape[1]
    nearest = []
    for image, label, start in zip(images.split(1), labels.split(1), _starts(images, labels).split(1), strict=True):
        metered = _Metered(module, image, label)
        attack = HopSkipJump(_for_art(metered, classes, images), norm=ART_NORMS[norm], verbose=False)
        with suppress(_Spent):
            attack.generate(image.numpy(), label.numpy(), x_adv_init=start.numpy())
        nearest.append(metered.nearest)
    return torch.cat(nearest, 1)


def _for_art(module: nn.Module, classes: int, images: Tensor) -> Any:
    from art.estimators.classification import PyTorchClassifier

    return PyTorchClassifier(module, nn.CrossEntropyLoss(), images.shape[1:], classes, clip_values=(0, 1))


def _starts(images: Tensor, labels: Tensor) -> Tensor:
    """The nearest image of another class, which the attacks on labels get for free."""
    gaps = torch.cdist(images.flatten(1), images.flatten(1)).masked_fill(labels[:, None] == labels, torch.inf)
    return images[gaps.argmin(1)]


def _first_square(norm: Norm, budget: float, module: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Its authors' own. Foolbox has none, and ART's works neither in L1 nor on an image that is not square."""
    square = SquareAttack(module, NORM_NAMES[norm], n_queries=QUERIES - 1, eps=budget, seed=0, device=images.device)
    return square.perturb(images, labels)


class _Ticking(nn.Module):
    def __init__(self, module: nn.Module, clock: Clock) -> None:
        super().__init__()
        self.module, self.clock = module, clock

    def forward(self, images: Tensor) -> Tensor:
        self.clock.tick()
        return self.module(images)


class _Spent(Exception):
    """The queries are used up."""


class _Metered(nn.Module):
    """Keeps each image's nearest mistake in every norm. A call must ask about all the images equally often."""

    def __init__(self, module: nn.Module, images: Tensor, labels: Tensor) -> None:
        super().__init__()
        self.module, self.images, self.labels = module, images, labels
        self.calls = 0
        self.nearest = images.repeat(len(DISTANCES), 1, 1, 1, 1)
        self.sizes = torch.full((len(DISTANCES), len(images)), torch.inf)

    def forward(self, queries: Tensor) -> Tensor:
        if self.calls >= QUERIES:
            raise _Spent
        # Some of Foolbox's probes leave the box.
        queries = queries.float().clamp(0, 1)
        logits = self.module(queries)
        tries = queries.view(-1, *self.images.shape)[: QUERIES - self.calls]
        self.calls += len(tries)
        fooled = logits.argmax(1).view(-1, len(self.images))[: len(tries)] != self.labels
        for nearest, least, distance in zip(self.nearest, self.sizes, DISTANCES.values(), strict=True):
            sizes = distance.lengths((tries - self.images).flatten(0, 1)).view_as(fooled)
            sizes, best = sizes.where(fooled, torch.inf).min(0)
            nearer = sizes < least
            nearest[nearer], least[nearer] = tries[best[nearer], nearer], sizes[nearer]
        return logits


def _foolbox(name: str, module: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    import foolbox

    attack = {
        "HopSkipJump l2": foolbox.attacks.HopSkipJumpAttack(),
        "HopSkipJump linf": foolbox.attacks.HopSkipJumpAttack(constraint="linf"),
        "Boundary": foolbox.attacks.BoundaryAttack(),
        "Pointwise": foolbox.attacks.PointwiseAttack(),
    }[name]
    metered = _Metered(module, images, labels).eval()
    model = foolbox.PyTorchModel(metered, (0, 1), device="cpu")
    with suppress(_Spent):
        attack.run(model, images, labels, starting_points=_starts(images, labels))
    return metered.nearest
