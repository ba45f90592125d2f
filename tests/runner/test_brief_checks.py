"""What the brief checks miss on a few images, the step itself or the next job finds."""

import pytest
import torch
from torch import nn

import harness
from harness import HarnessError
from harness.store.copying import copy_runs
from harness.store.memory import MemoryStore
from harness.store.records.evaluations import find_evaluations
from harness.store.records.models import all_models
from tests.by_hand import IMAGES, LABELS, Then, evaluate, mlp

SOME = IMAGES[:48], LABELS[:48]
PGD = "pgd:steps=2"


class RareNoise(nn.Module):
    """Its own generator adds noise to a `share` of the digits. A test sets that to 0 for a run of luck."""

    share = 0.08

    def __init__(self):
        super().__init__()
        self.network, self.generator = mlp(), torch.Generator().manual_seed(9)

    def forward(self, images):
        is_hit = torch.rand(len(images), 1, 1, 1, generator=self.generator) < RareNoise.share
        is_digit = images[:, :, :1, :1] < 1e-3
        return self.network(images + is_hit * is_digit * torch.randn(images.shape, generator=self.generator) / 10)


def false_on_some(factor):
    """The gradient has this factor, except on sevens, with which the order begins."""

    def head(logits):
        is_true = logits.argmax(1, keepdim=True) == 7
        return logits.where(is_true, logits.detach() + factor * (logits - logits.detach()))

    return Then(mlp(), head)


def trapping_some():
    """Starts of unbounded PGD are of class 1. Where one dark pixel begins bright, a ripple hides the way out."""

    def logits(images):
        pixels = images[..., 1:-1]
        pixels = pixels + (images[:, :, :1, :1] > 0.4) * (1000 * pixels + 1).sin() / 10
        lead = 10 * (pixels.mean((1, 2, 3)) - 0.3)
        return torch.stack([-lead, lead], 1)

    return Then(nn.Identity(), logits)


def attacked(store, model, attack="fgsm", data=SOME, **options):
    """Return the stored model. Its version keeps a test's changes out of its identity."""
    labels = data[1] if isinstance(model, RareNoise) else model(data[0]).argmax(1)
    result = evaluate(model, data[0], labels, attack, 0.01, store=store, model_settings={"version": "1"}, **options)
    return next(stored for stored in all_models(store) if stored.name == result.name)


def lucky(store, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr(RareNoise, "share", 0)
        return attacked(store, RareNoise(), **options)


CATCHES = {
    "rare noise": (RareNoise, lambda model: model.behaviour.random),
    "a gradient that is false on some": (
        lambda: false_on_some(0.25),
        lambda model: model.facts["gradient_error"] > 0.3,
    ),
    "partial survival": (trapping_some, lambda model: 0.1 < model.facts["unbounded_survival"] < 0.5),
}


@pytest.mark.parametrize("kind", CATCHES)
def test_an_attack_of_several_steps_gets_every_catch_on_few_images(memory, kind):
    make, is_caught = CATCHES[kind]
    assert is_caught(attacked(memory, make(), PGD))


@pytest.mark.parametrize("kind", ["a gradient that is false on some", "partial survival"])
def test_a_later_job_finds_what_the_brief_checks_missed_and_keeps_the_step(memory, kind):
    make, is_caught = CATCHES[kind]
    brief = attacked(memory, make())
    assert brief.behaviour.checked_briefly and not is_caught(brief)
    full = attacked(memory, make(), PGD)
    assert is_caught(full) and not full.behaviour.checked_briefly and full.run_id == brief.run_id
    assert [run.attack.kind for run in find_evaluations(memory)] == ["fgsm", "pgd"]
    assert all(memory.metrics(full.run_id)[key][-1] == value for key, value in full.facts.items())


def test_the_step_itself_shows_rare_noise(memory):
    assert attacked(memory, RareNoise()).behaviour.random
    assert [run.attack.deterministic for run in find_evaluations(memory)] == [False]


@pytest.mark.parametrize("factor", [0, -1])
def test_the_step_itself_shows_a_gradient_that_leads_nowhere_on_some(memory, factor):
    assert attacked(memory, false_on_some(factor)).facts["gradient_error"] > 0.3


@pytest.mark.parametrize("later", [{}, {"name": "other"}, {"data": (IMAGES[:40], LABELS[:40])}])
def test_a_model_that_proves_random_keeps_no_run_that_took_it_for_deterministic(memory, monkeypatch, later):
    brief = lucky(memory, monkeypatch)
    assert not brief.behaviour.random and len(find_evaluations(memory)) == 1
    monkeypatch.setattr(RareNoise, "share", 0.2)
    attacked(memory, RareNoise(), PGD, **later)
    assert all(model.behaviour.random and model.hash == brief.hash for model in all_models(memory))
    assert all_models(memory)[0].facts["test_samples"] == 48
    assert [run.attack.kind for run in find_evaluations(memory)] == ["pgd"]
    # The finding stands even where the noise does not show again.
    lucky(memory, monkeypatch, name="third")
    assert not any(run.attack.deterministic for run in find_evaluations(memory))


def test_a_copy_does_not_bring_those_runs_back(memory, monkeypatch):
    brief, target = lucky(memory, monkeypatch), MemoryStore()
    attacked(target, RareNoise(), PGD)
    with pytest.raises(HarnessError, match="than the brief ones"):
        copy_runs(memory, target, [brief], {run.run_id for run in find_evaluations(memory)})


OTHER_JOBS = {
    "a search for the budget": lambda store: evaluate(mlp(), *SOME, eps=float("inf"), store=store),
    "a black box": lambda store: evaluate(mlp(), *SOME, "square:queries=20", store=store),
    "a cascade": lambda store: evaluate(mlp(), *SOME, "cascade:stages=[fgsm,square:queries=20]", store=store),
    "a card": lambda store: harness.card(mlp(), *SOME, attacks=["fgsm@0.1"], store=store),
    "a gate": lambda store: harness.gate(mlp(), mlp(1), *SOME, attacks=["fgsm@0.1"], max_drop=0.1, store=store),
}


@pytest.mark.parametrize("job", OTHER_JOBS)
def test_any_other_job_gets_the_full_checks(memory, job):
    evaluate(mlp(), *SOME, store=memory)
    assert all_models(memory)[0].behaviour.checked_briefly
    OTHER_JOBS[job](memory)
    assert not any(model.behaviour.checked_briefly for model in all_models(memory))
