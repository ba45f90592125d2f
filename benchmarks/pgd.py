"""PGD, 20 steps × 5 restarts over four budgets, beside Foolbox, ART and adv-lib.

All take steps of an eighth of the budget. Our times hold clean predictions and verification too.
Arguments choose cases by name, as in `python -m benchmarks.pgd lenet5`.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from benchmarks.beside_reference import adv_lib_attacks
from benchmarks.plain_foolbox import COMPARED, plain_foolbox
from benchmarks.scoreboard import Scoreboard, in_turns
from benchmarks.timing import BRIEF_RESNET, Trained, ours, rates_text, share_in_model, trained
from harness.attacks.gradient.fgsm import FGSM
from harness.attacks.gradient.pgd import PGD
from harness.attacks.wrappers.foolbox import foolbox
from harness.models.classifier import Classifier
from harness.training.frameworks import load_framework
from harness.training.frameworks.torch import build

STEPS = 20
RESTARTS = 5
STEP_SIZE = 0.125
MNIST_BUDGETS = [0.05, 0.1, 0.2, 0.3]
# How many times faster than each peer: by default, and when skipping survived budgets.
TARGETS = {"Foolbox": (3.5, 6), "adv-lib": (1.3, 2), "ART": (1, 1)}


@dataclass(frozen=True)
class Case:
    settings: tuple[str, ...]
    budgets: list[float]
    samples: int
    has_targets: bool = True


CASES = {
    "lenet5": Case(("dataset=mnist",), MNIST_BUDGETS, 470),
    "resnet20": Case(BRIEF_RESNET, [level / 255 for level in (1, 2, 4, 8)], 70),
    # Few samples leave early here, so what is left is the speed of the model itself.
    "robust-lenet5": Case(("dataset=mnist", "recipe=pgd", "train.epochs=1"), MNIST_BUDGETS, 200, has_targets=False),
}


def with_foolbox(framework: str, model: Trained, ids: np.ndarray, budgets: list[float]) -> Callable[[], np.ndarray]:
    attack = foolbox.attacks.LinfPGD(steps=STEPS, rel_stepsize=STEP_SIZE).repeat(RESTARTS)
    return partial(plain_foolbox(framework, model, ids).rates, attack, budgets)


def with_torch_peers(model: Trained, ids: np.ndarray, budgets: list[float]) -> dict[str, Callable[[], np.ndarray]]:
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    pgd_linf = adv_lib_attacks().pgd_linf
    network = build(model.architecture, model.weights).eval()
    inputs, labels = torch.from_numpy(model.test.inputs(ids)), torch.from_numpy(model.test.labels[ids])
    estimator = PyTorchClassifier(network, torch.nn.CrossEntropyLoss(), inputs.shape[1:], 10, clip_values=(0, 1))

    def adv_lib(budget: float) -> torch.Tensor:
        return pgd_linf(network, inputs, labels, budget, steps=STEPS, restarts=RESTARTS, relative_step_size=STEP_SIZE)

    def art(budget: float) -> torch.Tensor:
        settings = {"eps": budget, "eps_step": budget * STEP_SIZE, "max_iter": STEPS, "num_random_init": RESTARTS}
        attack = ProjectedGradientDescent(estimator, **settings, batch_size=256, verbose=False)
        return torch.from_numpy(attack.generate(inputs.numpy(), labels.numpy()))

    def rates(attack: Callable[[float], torch.Tensor]) -> np.ndarray:
        return np.array([(network(attack(budget)).argmax(1) != labels).float().mean().item() for budget in budgets])

    return {"adv-lib": partial(rates, adv_lib), "ART": partial(rates, art)}


def measure(board: Scoreboard, name: str, case: Case, framework: str) -> None:
    model = trained(*case.settings)
    classifier = load_framework(framework).classifier(model.architecture, model.weights, "cpu")
    ids = ours(classifier, model, FGSM(), case.budgets[:1], case.samples)[1]

    def run(skip: bool, classifier: Classifier = classifier) -> np.ndarray:
        attack = PGD(steps=STEPS, restarts=RESTARTS, step_size=STEP_SIZE, skip_survived=skip)
        return ours(classifier, model, attack, case.budgets, case.samples)[0]

    peers = {"Foolbox": with_foolbox(framework, model, ids, case.budgets)}
    if framework == "torch":
        peers |= with_torch_peers(model, ids, case.budgets)
    modes = {"default": partial(run, False), "skip_survived": partial(run, True)}
    # Ours runs before and after the peers, so that a drift of the machine cannot favour it.
    before, theirs, after = (in_turns(contenders, 1) for contenders in (modes, peers, modes))
    title = f"{name}, {framework}, {len(ids)} samples"
    for index, mode in enumerate(modes):
        seconds = (before[mode][0] + after[mode][0]) / 2
        rates = after[mode][1]
        for peer, (peer_seconds, peer_rates) in theirs.items():
            target = TARGETS[peer][index] if case.has_targets else 1
            board.add(
                f"{title}, {mode}, against {peer}",
                f"{peer_seconds / seconds:.1f}× ({seconds:.1f} s against {peer_seconds:.1f} s); "
                f"success {rates_text(rates)} against {rates_text(peer_rates)}",
                f"{target}×, at most 0.01 weaker",
                peer_seconds >= target * seconds and bool((rates >= peer_rates - 0.01).all()),
            )
    share = share_in_model(classifier, partial(run, False))
    board.add(f"{title}, time inside the model", f"{share:.0%}", "85%", share >= 0.85)


def main(names: list[str]) -> int:
    board = Scoreboard()
    torch.manual_seed(0)
    for name in names or CASES:
        for framework in COMPARED if CASES[name].has_targets else COMPARED[:1]:
            measure(board, name, CASES[name], framework)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
