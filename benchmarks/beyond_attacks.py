"""Corruptions and certificates on ResNet-20: the share of time inside the model, and memory at ten times the work."""

import sys
from collections.abc import Callable

from benchmarks.scoreboard import Scoreboard
from benchmarks.timing import BRIEF_RESNET, peak_megabytes, share_in_model, trained
from harness.attacks.proofs.certify import Certify
from harness.core.budgets import SEVERITIES
from harness.core.specs import Protocol
from harness.domains.image.attacks.corruption import Corruption
from harness.domains.image.corruptions import KINDS
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol.run import run_protocol
from harness.training.frameworks import load_framework

COMMAND = ("evaluate", *BRIEF_RESNET, "force=true")
# Allocators and page caches alone move the peak by a few per cent.
FLAT = 1.1


def main() -> int:
    board, model = Scoreboard(), trained(*BRIEF_RESNET)
    cases = {
        "corruption, 5,000 samples against 500": [
            ("attack=corruption", "attack.name=fog", f"protocol.samples={each}") for each in (500, 5000)
        ],
        "certificate, 3,000 draws against 300": [
            ("attack=certify", "protocol.samples=25", f"attack.draws={each}") for each in (300, 3000)
        ],
    }
    for case, sizes in cases.items():
        small, large = (peak_megabytes(*COMMAND, *words) for words in sizes)
        board.add(
            f"memory of a {case}",
            f"{large / small:.2f}× ({large:.0f} MB against {small:.0f} MB)",
            f"{FLAT}× at most",
            large <= FLAT * small,
        )

    classifier = load_framework("torch").classifier(model.architecture, model.weights, "cpu")

    def corruptions(classifier: Classifier) -> None:
        for kind in KINDS:
            run_protocol(
                IMAGES, lambda: classifier, Corruption(name=kind), model.test, Protocol(samples=200), SEVERITIES
            )

    def certificates(classifier: Classifier) -> None:
        run_protocol(IMAGES, lambda: classifier, Certify(draws=1000), model.test, Protocol(samples=25), [0.0])

    corruptions(classifier)
    runs: dict[str, Callable[[Classifier], None]] = {
        "15 corruptions, cache warm": corruptions,
        "certificates": certificates,
    }
    for case, run in runs.items():
        share = share_in_model(classifier, run)
        board.add(f"time inside the model, {case}", f"{share:.0%}", "80%", share >= 0.8)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main())
