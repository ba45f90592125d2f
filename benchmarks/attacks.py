"""FGSM, Boundary, HopSkipJump and single pixel beside plain Foolbox, on LeNet-5 and MNIST.

Our times hold the whole protocol: clean predictions, the attack and verification. Arguments choose frameworks.
"""

import sys
from functools import partial

from benchmarks.plain_foolbox import COMPARED, plain_foolbox
from benchmarks.scoreboard import Scoreboard, in_turns
from benchmarks.timing import Trained, ours, peak_megabytes, rates_text, trained
from harness.attacks.black_box.boundary import Boundary
from harness.attacks.black_box.hop_skip_jump import HopSkipJump
from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.wrappers.foolbox import foolbox
from harness.domains.image.attacks.single_pixel import SinglePixel
from harness.training.frameworks import load_framework

FGSM_BUDGETS = [0.05, 0.1, 0.2, 0.3]
BOUNDARY_BUDGET = 2.0


def beside_foolbox(board: Scoreboard, framework: str, model: Trained) -> None:
    classifier = load_framework(framework).classifier(model.architecture, model.weights, "cpu")
    # Foolbox's default start, from uniform noise, raises for the whole batch when it fails on one sample.
    start = foolbox.attacks.LinearSearchBlendedUniformNoiseAttack(steps=50, directions=20_000)
    cases = [
        (FGSM(), foolbox.attacks.FGSM(), FGSM_BUDGETS, 1000, 7),
        (Boundary(steps=5000), foolbox.attacks.BoundaryAttack(start, steps=5000), [BOUNDARY_BUDGET], 100, 1),
    ]
    if framework == "torch":
        # Sixteen of Foolbox's steps take about our default of 5,000 queries.
        cases.append((HopSkipJump(), foolbox.attacks.HopSkipJumpAttack(start, steps=16), [BOUNDARY_BUDGET], 100, 1))
    for attack, theirs, budgets, samples, rounds in cases:
        sample_ids = ours(classifier, model, FGSM(), budgets[:1], samples)[1]
        peer = plain_foolbox(framework, model, sample_ids)
        contenders = {
            "ours": partial(ours, classifier, model, attack, budgets, samples),
            "foolbox": partial(peer.rates, theirs, budgets),
        }
        (seconds, (rates, _)), (peer_seconds, peer_rates) = in_turns(contenders, rounds).values()
        board.add(
            f"{attack.label}, {framework}, {len(sample_ids)} samples",
            f"{peer_seconds / seconds:.1f}× ({seconds:.2f} s against {peer_seconds:.2f} s); "
            f"success {rates_text(rates)} against {rates_text(peer_rates)}",
            "2×, no weaker",
            peer_seconds >= 2 * seconds and bool((rates >= peer_rates - 1e-9).all()),
        )
    contenders = {
        str(repeats): partial(ours, classifier, model, SinglePixel(), [1.0], 200, repeats) for repeats in (1, 10)
    }
    (once, _), (ten_times, _) = in_turns(contenders, 2).values()
    measured = f"{ten_times / once:.2f}× ({ten_times:.1f} s against {once:.1f} s)"
    board.add(f"single_pixel, {framework}, ten repeats against one", measured, "1.5× at most", ten_times <= 1.5 * once)


def peak_memory(board: Scoreboard) -> None:
    """One process that trains in TensorFlow and attacks in both. Boundary's memory does not depend on its steps."""
    sweep = ["framework=torch,tensorflow", "dataset=mnist", "attack=fgsm,single_pixel,boundary", "attack.steps=50"]
    gigabytes = peak_megabytes("evaluate", "-m", *sweep, "force=true") / 1000
    board.add("peak memory, 1,000 samples × 10 repeats", f"{gigabytes:.2f} GB", "3 GB", gigabytes < 3)


def main(frameworks: list[str]) -> int:
    board, model = Scoreboard(), trained("dataset=mnist")
    peak_memory(board)
    for framework in frameworks or COMPARED:
        beside_foolbox(board, framework, model)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
