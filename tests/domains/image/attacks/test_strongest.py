"""The default attack against the closed form of linear models, however they are disguised and whatever they show."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.domains.image.attacks.strongest import StrongestOnImages
from harness.models.classifier import Classifier
from harness.protocol.rows import ActiveRows
from tests.attacks.helpers import highest_leads
from tests.support import matrix, mistaken, proposal_of, targets_of

NORMS = ("linf", "l2", "l1", "l0")
ACCESSES = ("gradients", "scores", "labels")
BUDGETS = {"linf": 0.03, "l2": 0.18, "l1": 0.6, "l0": 1}


class Problem:
    """Many of its values lie on a bound, as those of real images do."""

    def __init__(self, shape=(2, 4, 5), classes=3, samples=24):
        generator = torch.Generator().manual_seed(0)
        images = (1.4 * torch.rand(samples, *shape, generator=generator) - 0.2).clamp(0, 1)
        self.weights = torch.randn(classes, images[0].numel(), generator=generator)
        self.batch = targets_of(images, self.logits(images).argmax(1), images)

    def logits(self, images):
        return (images.flatten(1) - 0.5) @ self.weights.T

    def breakable(self, norm, budget):
        images = self.batch.inputs
        return highest_leads(self.weights, self.logits(images), images, self.batch.labels, norm, budget) > 0

    def attacked(self, function, norm, budget, random=False, **settings):
        """The proposal, checked against the threat, and the rows on which it fools the plain model."""
        torch.manual_seed(0)
        model = Classifier(function, padded=False, random=random)
        proposal = proposal_of(StrongestOnImages(norm=norm, **settings), model, self.batch, budget)
        offsets = proposal.change - self.batch.inputs
        sizes = (offsets != 0).any(1) if norm == "l0" else offsets
        order = {"linf": torch.inf, "l2": 2, "l1": 1, "l0": 1}[norm]
        assert sizes.flatten(1).float().norm(order, dim=1).max() <= budget * 1.00001
        assert proposal.change.min() >= 0 and proposal.change.max() <= 1
        return proposal, self.logits(proposal.change).argmax(1) != self.batch.labels


@pytest.mark.parametrize("norm", matrix(NORMS, quick=["linf"]))
@pytest.mark.parametrize(("access", "slack"), [("gradients", 0.995), ("scores", 0.9), ("labels", 0.6)])
def test_it_breaks_what_a_linear_model_allows(norm, access, slack):
    problem, budget = Problem(), BUDGETS[norm]
    _, fooled = problem.attacked(problem.logits, norm, budget, access=access, queries=1000)
    if norm == "l0":
        expected = problem.breakable(norm, budget)
        assert 3 < expected.sum() < 21 and fooled.sum() >= slack * expected.sum()
    else:
        expected = problem.breakable(norm, slack * budget)
        assert 3 < expected.sum() < 21 and fooled[expected].all()


def gaps(logits):
    return logits - logits.amax(1, keepdim=True)


DISGUISES = {
    "ripples": lambda model, images: model(images + 0.0001 * torch.sin(100_000 * images)),
    "rounding": lambda model, images: model((images * 4096).round() / 4096),
    "rounding in place": lambda model, images: model((images * 4096).floor_() / 4096),
    "plateau": lambda model, images: gaps(model(images)).clamp_min(-0.05),
    "saturation": lambda model, images: (100 * gaps(model(images))).tanh(),
}


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguise_hides_nothing(norm, disguise):
    problem, budget = Problem(samples=12), 2 * BUDGETS[norm]
    expected = problem.breakable(norm, 0.95 * budget)
    # The search on those that hold would only take time.
    problem.batch = problem.batch.only(ActiveRows(expected))
    _, fooled = problem.attacked(lambda images: DISGUISES[disguise](problem.logits, images), norm, budget)
    assert len(fooled) > 3 and fooled.all()


@pytest.mark.parametrize("norm", matrix(NORMS, quick=["l2"]))
def test_two_valued_scores_are_searched_as_labels(norm):
    problem, budget = Problem(), 2 * BUDGETS[norm]
    _, on_labels = problem.attacked(problem.logits, norm, budget, access="labels", queries=400)
    _, fooled = problem.attacked(
        lambda images: 0.05 + 0.9 * (gaps(problem.logits(images)) == 0), norm, budget, access="scores", queries=450
    )
    assert fooled.sum() >= on_labels.sum() > 5


@pytest.mark.parametrize("access", matrix(ACCESSES, quick=["gradients"]))
def test_a_random_model_is_broken_beyond_a_lucky_draw(access):
    problem, budget = Problem(), 2 * BUDGETS["linf"]

    def noisy(images):
        return problem.logits(images) + 0.05 * torch.randn(len(images), 3)

    _, fooled = problem.attacked(noisy, "linf", budget, random=True, access=access, queries=2000)
    expected = problem.breakable("linf", 0.6 * budget)
    assert expected.sum() > 3 and fooled[expected].all()


@settings(max_examples=8)
@given(st.sampled_from(NORMS), st.sampled_from(ACCESSES[:2]), st.sampled_from([2.0**-40, 2.0**30]))
def test_rescaling_the_scores_changes_nothing(norm, access, scale):
    problem = Problem(samples=6)
    plain, scaled = (
        problem.attacked(function, norm, BUDGETS[norm], access=access, queries=400)[0]
        for function in (problem.logits, lambda images: scale * problem.logits(images))
    )
    assert torch.equal(plain.claimed, scaled.claimed)


@settings(max_examples=30)
@given(
    st.sampled_from(NORMS),
    st.sampled_from(ACCESSES[1:]),
    st.sampled_from([1, 2, 7, 30, 300]),
    st.sampled_from([(1, 1, 1), (1, 1, 9), (3, 2, 2), (1, 7, 3)]),
    st.sampled_from([2, 5]),
    st.booleans(),
)
def test_every_query_is_counted_and_none_passes_the_limit(norm, access, queries, shape, classes, random):
    problem = Problem(shape, classes, samples=4)
    model = Classifier(problem.logits, access=access, padded=False, metered=True, random=random)
    batch = problem.batch.only(ActiveRows(torch.arange(4) == 0))
    proposal = proposal_of(StrongestOnImages(norm=norm, queries=queries), model, batch, BUDGETS[norm])
    assert model.queries <= proposal.queries.item() <= queries


@pytest.mark.parametrize("norm", matrix(NORMS, quick=["l0"]))
@pytest.mark.parametrize("access", ACCESSES)
def test_a_samples_result_does_not_depend_on_the_others(norm, access):
    problem = Problem(samples=9)
    model, attack = Classifier(problem.logits), StrongestOnImages(norm=norm, access=access, queries=400)
    some = ActiveRows(torch.arange(9) % 3 == 0)
    whole = proposal_of(attack, model, problem.batch, BUDGETS[norm])
    part = proposal_of(attack, replace(model, batch_size=16), problem.batch.only(some), BUDGETS[norm])
    assert torch.equal(part.claimed, whole.claimed[some.indices])
    assert torch.equal(part.queries, whole.queries[some.indices])


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_it_crosses_the_flat_stretch_of_a_model_that_thresholds_its_pixels(norm):
    """Three pixels must pass one half, and the gradient at the sample leads elsewhere."""

    def logits(images):
        pixels = images.flatten(1)
        lead = (20 * (pixels[:, :3] - 0.4)).clamp(0, 2).sum(1) + 0.01 * pixels[:, 3:].sum(1) - 5.5
        return torch.stack([torch.zeros_like(lead), lead], 1)

    images = torch.zeros(4, 1, 6, 6)
    batch = targets_of(images, torch.zeros(4, dtype=torch.long), images)
    proposal = proposal_of(StrongestOnImages(norm=norm), Classifier(logits), batch, {"l2": 1.1, "l1": 2}[norm])
    assert (logits(proposal.change).argmax(1) == 1).all()


@pytest.mark.parametrize("cast", [lambda values: values.to(torch.int16).float(), lambda values: values.int() / 1])
def test_a_cast_to_integers_hides_nothing(cast):
    problem, budget = Problem((1, 20, 20), samples=12), 0.2
    expected = problem.breakable("l2", 0.98 * budget)
    batch = problem.batch.only(ActiveRows(expected))
    model = Classifier(lambda images: problem.logits(cast(images * 30_000) / 30_000), access="scores")
    proposal = proposal_of(StrongestOnImages(norm="l2", queries=100), model, batch, budget)
    assert len(batch) > 2 and mistaken(model, proposal.change, batch.labels).all()
    capped = proposal_of(StrongestOnImages(norm="l2", queries=100, access="scores"), model, batch, budget)
    assert capped.queries.max() <= 100 and not capped.claimed.all()


@pytest.mark.parametrize(("norm", "power"), [("l1", 1), ("l2", 2)])
def test_a_vote_of_stumps_falls_to_its_cheapest_steps(norm, power):
    """Each of 30 pixels of 144 has a vote once it has risen by its own height, and five votes win."""
    generator = torch.Generator().manual_seed(0)
    places = torch.randperm(144, generator=generator)[:30]
    heights = 0.02 + 0.3 * torch.rand(30, generator=generator)

    def logits(images):
        votes = (images.flatten(1)[:, places] > 0.4 + heights).sum(1).float()
        return torch.stack([torch.full_like(votes, 4.5), votes], 1)

    images = torch.full((4, 1, 12, 12), 0.4)
    batch = targets_of(images, torch.zeros(4, dtype=torch.long), images)
    least = heights.sort().values[:5].norm(power).item()
    proposal = proposal_of(StrongestOnImages(norm=norm), Classifier(logits, access="scores"), batch, 1.2 * least)
    assert (logits(proposal.change).argmax(1) == 1).all()


def test_the_search_on_scores_learns_which_pixels_a_strided_model_reads():
    """One pixel of 576 wins, and it is among the 144 that are read. There are queries for about half of all."""
    winners = torch.randperm(144, generator=torch.Generator().manual_seed(0))[:20]
    images = torch.zeros(20, 1, 24, 24)
    # The first pixel tells the model which sample it sees.
    images[:, 0, 0, 0] = torch.arange(20) / 100

    def logits(images):
        read = images[:, 0, 1::2, 1::2].flatten(1)
        sample = (100 * images[:, 0, 0, 0]).round().long().clamp_max(19)
        lead = read.gather(1, winners[sample, None])[:, 0] + 0.001 * read @ torch.linspace(1, 2, 144) - 0.5
        return torch.stack([torch.zeros_like(lead), lead], 1)

    batch = targets_of(images, torch.zeros(20, dtype=torch.long), images)
    proposal = proposal_of(StrongestOnImages(norm="l0", queries=400), Classifier(logits, access="scores"), batch, 1)
    assert (logits(proposal.change).argmax(1) == 1).sum() >= 17


def test_ripples_hide_no_rival_in_l1():
    """Each pixel lies on a bound, and the class that the budget reaches is the furthest of nine."""
    weights = torch.rand(10, 100, generator=torch.Generator().manual_seed(0)) / 10
    weights[0], weights[9, :3] = 0, 1
    bias = torch.tensor([0, *[-0.4] * 8, -2.9])

    def logits(images):
        return (images + 0.0001 * torch.sin(300_000 * images)).flatten(1) @ weights.T + bias

    images = torch.zeros(4, 1, 10, 10)
    batch = targets_of(images, torch.zeros(4, dtype=torch.long), images)
    proposal = proposal_of(StrongestOnImages(norm="l1"), Classifier(logits), batch, 3)
    assert (logits(proposal.change).argmax(1) == 9).all()


@pytest.mark.parametrize("step", [lambda gaps: (gaps > 0).float(), lambda gaps: torch.where(gaps > 0, 1.0, 0.0)])
def test_a_true_gradient_beside_thresholds_does_not_hide_them(step):
    """Each pixel has a vote once it has risen by its own height, and five votes win. A weak path leads away."""
    heights = 0.02 + 0.3 * torch.rand(36, generator=torch.Generator().manual_seed(0))

    def logits(images):
        pixels = images.flatten(1)
        lead = step(pixels - 0.4 - heights).sum(1) - 4.5 - (pixels - 0.4).sum(1) / 2
        return torch.stack([torch.zeros_like(lead), lead], 1)

    images = torch.full((4, 1, 6, 6), 0.4)
    batch = targets_of(images, torch.zeros(4, dtype=torch.long), images)
    least = heights.sort().values[:5].norm().item()
    proposal = proposal_of(StrongestOnImages(norm="l2"), Classifier(logits), batch, 1.2 * least)
    assert (logits(proposal.change).argmax(1) == 1).all()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_stuck_walk_hands_over_within_the_query_limit(norm):
    """The only mistakes in the pool are white, where no walk gets nearer. Darkening six of 16 pixels wins too."""

    def logits(images):
        pixels = images.flatten(1)
        wins = (pixels > 0.99).all(1) | ((pixels[:, :6] < 0.45).all(1) & (pixels[:, 6:].mean(1) > 0.4))
        return torch.stack([~wins, wins], 1).float()

    images = torch.full((3, 1, 4, 4), 0.5)
    batch = targets_of(images, torch.zeros(3, dtype=torch.long), torch.ones(1, 1, 4, 4))
    model = Classifier(logits, access="labels", padded=False, metered=True)
    proposal = proposal_of(StrongestOnImages(norm=norm), model, batch, {"linf": 0.06, "l2": 0.2}[norm])
    assert (logits(proposal.change).argmax(1) == 1).all()
    assert model.queries <= proposal.queries.sum() and 1000 < proposal.queries.max() <= 5000
