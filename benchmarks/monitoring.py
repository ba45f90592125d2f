"""The query detector on CIFAR-10: its false alarms, its cost as the history grows, and Square with and without it."""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from benchmarks.scoreboard import Scoreboard
from benchmarks.timing import BRIEF_RESNET, Trained, trained
from harness.core.outcomes import Records, Status
from harness.core.specs import Protocol
from harness.domains.image.attacks.adaptive_square import AdaptiveSquare
from harness.domains.image.attacks.square import Square
from harness.domains.image.domain import IMAGES
from harness.domains.image.models.blacklight import Blacklight
from harness.models.classifier import Classifier, Detector, History
from harness.protocol.attack import Attack
from harness.protocol.monitoring import false_alarms
from harness.protocol.run import run_protocol
from harness.training.frameworks import load_framework

DETECTOR = Blacklight(25)
BUDGETS = {"2/255": 2 / 255, "8/255": 8 / 255}
SAMPLES = 100
QUERIES = 1000
HISTORIES = (500, 5000)
TIMED = 500
FLAT = 1.25


def trials_of(classifier: Classifier, model: Trained, attack: Attack, budget: float, samples: int) -> Records:
    protocol = Protocol(samples=samples, repeats=1)
    outcomes = run_protocol(IMAGES, lambda: classifier, attack, model.test, protocol, [budget], metered=True).outcomes
    return outcomes.trials[budget][0, outcomes.correct]


class Recorder(Detector, History):
    """Keeps the queries of one try, as the detector judges them."""

    def __init__(self) -> None:
        self.queries: list[torch.Tensor] = []
        self._history = DETECTOR.empty_history()

    def empty_history(self) -> History:
        return self

    def add(self, batch: torch.Tensor) -> list[bool]:
        self.queries.append(batch.clone())
        return self._history.add(batch)


def streams(classifier: Classifier, model: Trained) -> Iterator[tuple[str, torch.Tensor]]:
    length = max(HISTORIES) + TIMED
    yield "clean images", IMAGES.batch(model.test, np.arange(length), torch.device("cpu"))

    def never_fooled(images: torch.Tensor) -> torch.Tensor:
        logits = classifier.function(images)
        return logits + 1000 * torch.nn.functional.one_hot(torch.tensor(label), logits.shape[1])

    label = int(model.test.labels[0])
    for attack in (Square(queries=length), AdaptiveSquare(queries=length)):
        recorder = Recorder()
        trials_of(replace(classifier, function=never_fooled, detector=recorder), model, attack, BUDGETS["8/255"], 1)
        yield attack.label, torch.cat(recorder.queries)


def milliseconds_per_query(stream: torch.Tensor) -> list[float]:
    """At each length of the history. They take turns, so that the machine's drift falls on both."""
    histories = [DETECTOR.empty_history() for _ in HISTORIES]
    for history, length in zip(histories, HISTORIES, strict=True):
        history.add(stream[:length])
    seconds = np.zeros((len(HISTORIES), TIMED))
    for step in range(TIMED):
        for index, (history, length) in enumerate(zip(histories, HISTORIES, strict=True)):
            start = time.perf_counter()
            history.add(stream[length + step][None])
            seconds[index, step] = time.perf_counter() - start
    return (1000 * seconds.mean(1)).tolist()


def cost(board: Scoreboard, plain: Classifier, model: Trained) -> None:
    flagged, sent = false_alarms(IMAGES, DETECTOR, model.test)
    board.add("false alarms", f"{flagged} of {sent}", "0.1% at most", flagged <= 0.001 * sent)

    for name, stream in streams(plain, model):
        short, long = milliseconds_per_query(stream)
        measured = f"{long / short:.2f}× ({long:.3f} ms against {short:.3f} ms)"
        board.add(f"a query at ten times the history of {name}", measured, f"{FLAT}× at most", long <= FLAT * short)


def attacks(board: Scoreboard, plain: Classifier, model: Trained) -> None:
    for name, budget in BUDGETS.items():
        for attack in (Square(queries=QUERIES), AdaptiveSquare(queries=QUERIES)):
            unwatched = trials_of(plain, model, attack, budget, SAMPLES)
            watched = trials_of(replace(plain, detector=DETECTOR), model, attack, budget, SAMPLES)
            before, after = ((trials["status"] == Status.BROKEN).mean() for trials in (unwatched, watched))
            alarms = watched["first_alarm"][watched["first_alarm"] > 0]
            print(
                f"{attack.label} at {name}: success {before:.0%} without the detector and {after:.0%} with it; "
                f"{len(alarms) / len(watched):.0%} detected, first at a median of query {np.median(alarms):g}"
            )
            if not attack.traits.method.evades_detection:
                measured = f"{np.median(alarms):g} ({(alarms <= 5).mean():.0%} within 5, the latest {alarms.max()})"
                board.add(f"median first alarm of Square at {name}", measured, "5 at most", np.median(alarms) <= 5)


def main(names: list[str]) -> int:
    board, model = Scoreboard(), trained(*BRIEF_RESNET)
    plain = load_framework("torch").classifier(model.architecture, model.weights, "cpu")
    cases = {"cost": cost, "attacks": attacks}
    for name in names or cases:
        cases[name](board, plain, model)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
