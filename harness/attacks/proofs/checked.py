"""A classifier's network, which proves something only where it has agreed with the classifier."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from harness.attacks.proofs.decision import Decision
from harness.attacks.proofs.goals import with_goal
from harness.attacks.proofs.network.graph import Network, Relu
from harness.attacks.proofs.reading.classifiers import read_classifier
from harness.attacks.proofs.refusal import CannotBound
from harness.attacks.proofs.values import Value
from harness.core.dataset import Split
from harness.models.classifier import TILE, Classifier
from harness.protocol.goal import Goal

# The logits may differ by this share of the largest.
TOLERANCE = 1e-4
# And by this much where the classifier moves them to the side of the model's own answer.
SIDING = 3e-5
DIFFERS_FIX = "If it returns logits that look like probabilities, set model.returns=logits; else leave that key out."
Feed = Callable[[Tensor], Tensor]


class DecidedNetwork:
    """A network and the decision on its outputs. `feed` makes its inputs of a batch of the classifier's samples."""

    def __init__(self, model: Classifier, network: Network, decision: Decision, feed: Feed = Tensor.cpu) -> None:
        self._model, self._network, self._decision, self._feed = model, network, decision, feed

    @property
    def relus(self) -> int:
        return sum(self._network.sizes[layer.source] for layer in self._network.layers if isinstance(layer, Relu))

    def agreeing_on(self, goal: Goal, points: Tensor, least: float = 0) -> Network:
        """Return the network of one row's goal less `least`, unless it calls one of these samples safe that is not."""
        network = with_goal(self._network, self._decision, goal)
        network = (Value(network, network.output) - least).as_output()
        if ((network(self._feed(points)) > 0).all(1) & goal.reached(self._model.logits(points)).cpu()).any():
            raise CannotBound("a model that answers otherwise than its scores say", DIFFERS_FIX)
        return network

    def with_gradients(self) -> Classifier:
        """Return the classifier with the network in its place, for attacks on a model that gives no gradients."""

        def function(inputs: Tensor) -> Tensor:
            return self._decision.logits(self._network(self._feed(inputs))).to(inputs.device, torch.float32)

        model = replace(self._model, function=function, preprocess=lambda inputs, bpda: inputs)
        return replace(model, access="gradients", log_odds=None, padded=False)


class CheckedNetwork(DecidedNetwork):
    def __init__(self, model: Classifier, samples: Tensor, split: Split | None, feed: Feed = Tensor.cpu) -> None:
        """Read the model, and check it on a few of these samples. It raises `CannotBound`."""
        reading = read_classifier(model, samples[:1])
        decision = Decision.of(model, split, reading.network.sizes[-1], reading.activation)
        super().__init__(model, reading.network, decision, feed)
        self._largest = 0.0
        self._check(samples[:TILE])

    def for_goal(self, goal: Goal, lower: Tensor, upper: Tensor, points: Tensor) -> Network:
        """Return the network of one row's goal, once it has agreed with the model in this box.

        `points` are a batch in that box, on the model's device, to which random corners and inner points are added.
        """
        lots = torch.rand(TILE, *lower.shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        lots[::2] = lots[::2].round()
        return self.agreeing_on(goal, torch.cat([points, lower.lerp(upper, lots[len(points) :]).to(points)]))

    def agreeing_on(self, goal: Goal, points: Tensor, least: float = 0) -> Network:
        self._check(points)
        return super().agreeing_on(goal, points, least)

    @torch.no_grad()
    def _check(self, inputs: Tensor) -> None:
        decision, outputs = self._decision, self._network(self._feed(inputs))
        expected, is_clear = decision.logits(outputs), decision.is_clear(outputs)
        gaps = replace(self._model, postprocess=lambda logits: logits).logits(inputs).cpu() - expected
        if not decision.multi_label:
            gaps = gaps - gaps.gather(1, expected.argmax(1, keepdim=True))
        # Near a decision boundary, a single output is far smaller than the sums that round on the way to it.
        self._largest = max(self._largest, float(outputs.abs().max()), float((expected * is_clear).abs().max()))
        is_sided = decision.activation or decision.point or decision.multi_label
        gap = float(gaps.where(is_clear, 0).abs().max())
        if not gap <= TOLERANCE * self._largest + (SIDING if is_sided else 0):
            raise CannotBound(f"a model whose logits differ by {gap:.2g} from those of its layers", DIFFERS_FIX)
