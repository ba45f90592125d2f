"""On a GPU: agreement with the CPU, the attacks beside their peers, and proofs.

It makes its own model and data, and needs neither Hydra, MLflow nor TensorFlow. An argument names the device; `cpu`
tries out the benchmark itself, on few samples.
"""

import copy
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from pyautoattack.autopgd_base import APGDAttack
from torch import nn

from benchmarks.beside_reference import Flags, outcomes_of, survivors, survivors_of_autoattack, tensors_for
from benchmarks.plain_patch_rs import patch_rs
from benchmarks.scoreboard import Scoreboard, in_turns
from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.pgd import PGD
from harness.core.outcomes import Status
from harness.domains.image.attacks.camera.attacks import Patch, Spatial
from harness.domains.image.attacks.exact import ExactOnImages
from harness.domains.image.attacks.square import Square
from harness.domains.image.attacks.strongest import StrongestOnImages
from harness.domains.image.dataset import ImageSplit

CLASSES = 10
BUDGET = 2 / 255
STEPS = 20
PATCH = 3
PATCH_QUERIES = 10_000
# Each with its budget.
COMPARED = (
    (FGSM(), BUDGET),
    (PGD(), BUDGET),
    (Square(queries=200), BUDGET),
    (StrongestOnImages(), BUDGET),
    (StrongestOnImages(norm="l2"), 0.3),
    (StrongestOnImages(norm="l1"), 4),
    (StrongestOnImages(norm="l0"), 2),
    (StrongestOnImages(access="scores", queries=200), BUDGET),
    (StrongestOnImages(access="labels", queries=200), BUDGET),
    (Patch(), PATCH),
    (Spatial(), 5),
)


def patterns(count: int, seed: int) -> ImageSplit:
    """Each class is a faint smooth pattern under noise, at a strength that varies, so that only some samples break."""
    coarse = torch.randn(CLASSES, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    templates = nn.functional.interpolate(coarse, 32, mode="bilinear")
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (count,), generator=generator)
    strengths = 0.01 + 0.05 * torch.rand(count, 1, 1, 1, generator=generator)
    images = 0.5 + strengths * templates[labels] + 0.05 * torch.randn(count, 3, 32, 32, generator=generator)
    return ImageSplit((255 * images.clamp(0, 1)).byte().numpy(), labels.numpy())


def pooled_network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 16, CLASSES))


def provable_network() -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 64, CLASSES))


def trained(build: Callable[[], nn.Module], device: str) -> nn.Module:
    torch.manual_seed(0)
    network = build().to(device)
    optimiser = torch.optim.Adam(network.parameters(), 0.002)
    train = patterns(6400, seed=1)
    for ids in np.arange(len(train)).reshape(-1, 64):
        inputs, labels = (torch.from_numpy(values).to(device) for values in (train.inputs(ids), train.labels[ids]))
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        optimiser.step()
    return network.eval().requires_grad_(False)


def agreement(board: Scoreboard, network: nn.Module, split: ImageSplit) -> None:
    on_cpu = copy.deepcopy(network).cpu()
    for attack, budget in COMPARED:
        first, again, expected = (survivors(module, attack, split, budget) for module in (network, network, on_cpu))
        board.add(
            f"{attack.label} in {attack.traits.norm} on {attack.traits.access}, {len(split)} samples",
            f"robust {first.mean():.1%}; {(first != expected).sum()} differ from the CPU, "
            f"{(first != again).sum()} from a second run",
            "2% at most, and none",
            (first != expected).mean() <= 0.02 and (first == again).all(),
        )


def survivors_of_apgd(network: nn.Module, split: ImageSplit) -> Flags:
    inputs, labels = tensors_for(network, split)
    found = APGDAttack(network, n_iter=STEPS, eps=BUDGET, seed=0, device=inputs.device).perturb(inputs, labels)
    return (network(found).argmax(1) == labels).cpu().numpy()


def survivors_of_patch_rs(network: nn.Module, split: ImageSplit) -> Flags:
    inputs, labels = tensors_for(network, split)
    with inputs.device:
        return patch_rs(network, inputs, labels, PATCH, PATCH_QUERIES).cpu().numpy()


def speed(board: Scoreboard, network: nn.Module, split: ImageSplit) -> None:
    whole_suite = partial(survivors_of_autoattack, network, split, "linf", BUDGET, len(split))
    apgd, patched = (partial(peer, network, split) for peer in (survivors_of_apgd, survivors_of_patch_rs))
    cases = (
        ("PGD against APGD-CE, 20 steps", PGD(steps=STEPS), BUDGET, apgd, 1, 0.01),
        ("strongest against AutoAttack", StrongestOnImages(), BUDGET, whole_suite, 4, 0.005),
        ("patch against Patch-RS", Patch(), PATCH, patched, 5, 0),
    )
    for title, attack, budget, reference, target, slack in cases:
        contenders = {"ours": partial(survivors, network, attack, split, budget), "theirs": reference}
        (seconds, ours), (their_seconds, theirs) = in_turns(contenders, 1).values()
        board.add(
            f"{title}, {len(split)} samples",
            f"{their_seconds / seconds:.1f}× ({seconds:.1f} s against {their_seconds:.1f} s); "
            f"robust {ours.mean():.1%} against {theirs.mean():.1%}",
            f"{target}×, at most {100 * slack:g} points above",
            their_seconds >= target * seconds and ours.mean() <= theirs.mean() + slack,
        )


def proofs(board: Scoreboard, network: nn.Module, split: ImageSplit) -> None:
    """The prover computes on the CPU wherever the model is, so only the attack before it can gain."""
    modules = {"here": network, "on the CPU": copy.deepcopy(network).cpu()}
    runs = {name: partial(outcomes_of, module, ExactOnImages(), split, BUDGET) for name, module in modules.items()}
    (seconds, here), (cpu_seconds, on_cpu) = in_turns(runs, 1).values()
    trials = [outcomes.trials[BUDGET][0] for outcomes in (here, on_cpu)]
    proved, expected = ((each["status"] == Status.HELD) & each["settled"] for each in trials)
    broken = ~survivors_of_apgd(network, split)[here.samples["id"]]
    board.add(
        f"exact, {len(split)} samples",
        f"proved {proved.mean():.1%} in {seconds:.1f} s, and on the CPU {expected.mean():.1%} in {cpu_seconds:.1f} s; "
        f"APGD breaks {(proved & broken).sum()} of them",
        "some proved, at most 2% differ, and none",
        proved.any() and (proved != expected).mean() <= 0.02 and not (proved & broken).any(),
    )


def main(device: str = "cuda") -> int:
    if device.startswith("cuda") and not torch.cuda.is_available():
        print("torch sees no GPU. To try out the benchmark without one, add the argument cpu.", file=sys.stderr)
        return 2
    print(torch.cuda.get_device_name(device) if device.startswith("cuda") else device, "with torch", torch.__version__)
    board, network = Scoreboard(), trained(pooled_network, device)
    checked, timed = (8, 4) if device == "cpu" else (200, 1000)
    agreement(board, network, patterns(checked, seed=2))
    speed(board, network, patterns(timed, seed=3))
    proofs(board, trained(provable_network, device), patterns(checked, seed=2))
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
