from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import harness
from harness.core.outcomes import Status
from harness.core.specs import AttackSpec
from harness.domains.catalogue import build_attack
from harness.domains.image.dataset import ImageSplit
from harness.domains.image.domain import IMAGES
from harness.domains.image.models.blacklight import Blacklight
from harness.models.classifier import Classifier, Detector, History
from harness.protocol.monitoring import watched_proposals
from harness.training.frameworks.torch import build
from tests.support import TINY_MODEL, aggregate, attacked, run, targets_of

ATTACKS = [
    "square:queries=30",
    "adaptive_square:queries=30",
    "spsa:queries=27:directions=4",
    "hop_skip_jump:queries=60:norm=linf",
    "cascade:stages=[square:queries=10,adaptive_square:queries=20]",
]
NORMAL = torch.randn(3, 10, 10, generator=torch.Generator().manual_seed(0))


def score(images):
    return ((images - 0.5) * NORMAL).flatten(1).sum(1)


LINEAR = Classifier(lambda images: torch.stack([-score(images), score(images)], 1))
PIXELS = np.random.default_rng(0).integers(80, 176, (12, 3, 10, 10), np.uint8)
SPLIT = ImageSplit(PIXELS, (score(torch.from_numpy(PIXELS) / 255) > 0).long().numpy())


class Scripted(Detector):
    """Flags the queries whose numbers it is told to, and keeps those that it let through."""

    def __init__(self, is_flagged):
        self.is_flagged = is_flagged
        self.answered = []

    def empty_history(self):
        detector, seen = self, []

        class Counting(History):
            def add(self, batch):
                seen.extend(batch)
                flags = [detector.is_flagged(len(seen) - len(batch) + index + 1) for index in range(len(batch))]
                detector.answered += [image.clone() for image, flag in zip(batch, flags, strict=True) if not flag]
                return flags

        return Counting()


def trials_under(text, detector, budget=0.03, **options):
    attack = build_attack(AttackSpec.parse(text), IMAGES)
    return attacked(replace(LINEAR, detector=detector), attack, SPLIT, [budget], **options).trials[budget][0]


@pytest.mark.parametrize("attack", ATTACKS)
def test_a_detector_that_flags_nothing_changes_no_outcome(attack):
    watched, plain = (trials_under(attack, detector) for detector in (Scripted(lambda number: False), None))
    assert (plain["status"] == Status.BROKEN).any()
    for field in ("status", "queries", "first_alarm"):
        assert watched[field].tolist() == plain[field].tolist()


@pytest.mark.parametrize("attack", ATTACKS)
def test_every_success_is_a_query_that_was_answered(attack):
    detector, successes = Scripted(lambda number: number % 3 == 0), []

    def observe(batch, proposal, trials, budget):
        successes.extend(proposal.change[trials["status"] == Status.BROKEN])

    trials = trials_under(attack, detector, 0.06, observe=observe)
    assert successes and all(any(image.equal(asked) for asked in detector.answered) for image in successes)
    assert trials["first_alarm"].tolist() == np.where(trials["queries"] >= 3, 3, 0).tolist()
    assert Status.FAILED not in trials["status"]


@pytest.mark.parametrize("attack", ATTACKS[:4])
def test_an_attack_that_is_starved_of_answers_has_met_the_defence_and_not_failed(attack):
    trials = trials_under(attack, Scripted(lambda number: number > 1))
    assert set(trials["status"][trials["first_alarm"] > 0]) == {Status.HELD}


def test_a_result_that_was_never_sent_must_still_pass_the_detector():
    def knows_the_answer(model, images, labels, eps):
        model(images)
        return images + eps * NORMAL.sign() * (1 - 2 * labels.view(-1, 1, 1, 1))

    attack = build_attack(AttackSpec(name="own", function=knows_the_answer, settings={"access": "labels"}), IMAGES)
    for is_flagged, status in ((lambda number: False, Status.BROKEN), (lambda number: number > 1, Status.HELD)):
        outcomes = attacked(replace(LINEAR, detector=Scripted(is_flagged)), attack, SPLIT, [0.1])
        assert set(outcomes.trials[0.1]["status"][0]) == {status}


def test_a_sample_fares_the_same_beside_a_copy_of_itself():
    attack = build_attack(AttackSpec.parse("square:queries=40"), IMAGES)
    model = replace(LINEAR, detector=Blacklight(25))
    image, label = torch.from_numpy(SPLIT.inputs(np.array([0]))), torch.from_numpy(SPLIT.labels[:1])
    (alone,) = watched_proposals(model, attack, targets_of(image, label, image), [0.002])
    twice = targets_of(image.repeat(2, 1, 1, 1), label.repeat(2), image, sample_ids=[0, 0])
    (together,) = watched_proposals(model, attack, twice, [0.002])
    assert together.first_alarm.tolist() == 2 * alone.first_alarm.tolist() == [2, 2]
    assert together.change.equal(alone.change.repeat(2, 1, 1, 1))


def test_the_adaptive_attack_nears_the_closed_form_where_plain_square_is_stopped():
    distances = score(torch.from_numpy(PIXELS) / 255).abs() / NORMAL.abs().sum()
    assert distances.max() < 0.6 * 0.04
    plain, adaptive = (
        trials_under(f"{kind}:queries=300", Blacklight(25), 0.04) for kind in ("square", "adaptive_square")
    )
    assert (adaptive["status"] == Status.BROKEN).all() and not (plain["status"] == Status.BROKEN).all()


def test_false_alarms_are_the_repeated_images_of_clean_data():
    repeated = np.concatenate([PIXELS, PIXELS[:3]])
    result = harness.evaluate(
        lambda images: LINEAR.logits(torch.from_numpy(images)),
        repeated,
        np.concatenate([SPLIT.labels, SPLIT.labels[:3]]),
        attack="square:queries=5@0.001",
        defence="detector",
        repeats=1,
    )
    assert result.false_alarm_rate == 3 / 15
    assert result.outcomes["first_alarm"].max() == 2 and "does not adapt" in result.warnings[0]


def test_a_tuned_model_with_small_batches_takes_single_queries(lenet, digits):
    images, labels = digits.test.inputs(np.arange(0, 1000, 100)), digits.test.labels[::100]
    options = {"attack": "square:queries=5@0.01", "batch_size": 3, "repeats": 1}
    assert harness.evaluate(build(*lenet), images, labels, defence="detector", **options).robust_accuracy > 0.5


@pytest.mark.integration
def test_a_report_warns_until_an_adaptive_attack_has_run_and_then_where_that_does_better(store):
    words = ("evaluate", *TINY_MODEL, "defence=detector", "protocol.samples=25", "protocol.repeats=1")
    first = run(*words, "attack=square@0.2", "attack.queries=60").ok()
    assert "attack=adaptive_square:queries=60@0.2" in first.out
    run(*words, "attack=adaptive_square@0.2", "attack.queries=2").ok()
    report = aggregate("models=*detector*", "attacks=square")
    assert [warning["check"] for warning in report["warnings"]] == ["detector not attacked adaptively"]
    (plain,) = report["detections"]
    assert f"flagged {plain['detected']:.1%} of the tries" in first.out
    assert report["false_alarms"][0]["samples"] == 1000

    run(*words, "attack=adaptive_square@0.2", "attack.queries=200").ok()
    report = aggregate("models=*detector*", "attacks=square")
    assert [warning["check"] for warning in report["warnings"]] == ["detector evaded"]
    run("card", "name=*detector*", "out=card.md").ok()
    card = Path("card.md").read_text(encoding="utf-8")
    assert "Refusing flagged queries is not enough" in card and "clean samples flagged" in card
