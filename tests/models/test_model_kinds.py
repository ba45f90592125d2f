"""More kinds of model that people have, each against FGSM by hand, sample by sample."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.checkpoint import checkpoint

from harness import HarnessError
from harness.training.frameworks.tensorflow import keras, tf
from tests.by_hand import EPS, IMAGES, LABELS, TRAIN_IMAGES, TRAIN_LABELS, Then, assert_matches, evaluate, fgsm, mlp

pytestmark = pytest.mark.filterwarnings("ignore")


class ShiftedViews(nn.Module):
    """Test-time augmentation: it stacks shifted copies into the batch, and averages their probabilities."""

    def __init__(self):
        super().__init__()
        self.network = mlp()

    def forward(self, images):
        views = torch.cat([images, 0.7 * images + 0.3 * images.roll(1, 3), 0.7 * images + 0.3 * images.roll(1, 2)])
        return self.network(views).softmax(1).unflatten(0, (3, -1)).mean(0)


class EarlyExit(nn.Module):
    """Only the samples that a first head is unsure of reach the second."""

    def __init__(self):
        super().__init__()
        self.first, self.second = mlp(0), mlp(1)

    def forward(self, images):
        probabilities = self.first(images).softmax(1)
        unsure = probabilities.amax(1) < 0.9
        if not unsure.any():
            return probabilities
        return probabilities.index_put((unsure,), self.second(images[unsure]).softmax(1))


class LowRankAdapter(nn.Module):
    """As in LoRA, eval() merges the adapter into the weights, and train() takes it out again."""

    def __init__(self):
        super().__init__()
        self.network, self.merged = mlp(), False
        self.update = nn.Parameter(0.2 * torch.randn(10, 1) @ torch.randn(1, 24))
        self.train()

    def train(self, mode=True):
        if mode == self.merged:
            self.network[-1].weight.data += -self.update.data if mode else self.update.data
            self.merged = not mode
        return super().train(mode)

    def forward(self, images):
        hidden = self.network[:-1](images)
        return self.network[-1](hidden) + (hidden @ self.update.T if self.training else 0)


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.network, self.reentrant = mlp(), reentrant

    def forward(self, images):
        return checkpoint(self.network, images, use_reentrant=self.reentrant)


class NearestPrototype(nn.Module):
    """Zero-shot style: cosine similarities, all of them between 0 and 1, beside the embedding."""

    def __init__(self):
        super().__init__()
        means = torch.stack([TRAIN_IMAGES[label == TRAIN_LABELS].mean(0).flatten() for label in range(10)])
        self.prototypes = nn.functional.normalize(means)

    def forward(self, images):
        embedding = nn.functional.normalize(images.flatten(1))
        return {"embedding": embedding, "logits": embedding @ self.prototypes.T}


@pytest.mark.parametrize("make", [ShiftedViews, EarlyExit])
def test_probabilities_from_several_passes(make):
    model = make()
    assert_matches(evaluate(model), fgsm(lambda images: model(images).log()))


def test_an_early_exit_that_no_probe_takes():
    """The final softmax is stripped, and then an attacked image leaves by a path that does not end in one."""

    def rarely_smoothed(logits):
        probabilities = logits.softmax(1)
        return 0.99 * probabilities + 0.001 if len(logits) > 16 else probabilities

    result = evaluate(Then(mlp(), rarely_smoothed))
    assert_matches(result, fgsm(lambda images: rarely_smoothed(mlp()(images)).log()))


def test_an_adapter_that_is_merged_by_eval_and_left_as_it_was():
    torch.manual_seed(0)
    model = LowRankAdapter()
    before = model.network[-1].weight.clone()
    result = evaluate(model)
    assert model.training and not model.merged and torch.allclose(model.network[-1].weight, before, atol=1e-5)
    assert_matches(result, fgsm(model.eval()))


def test_gradient_checkpointing():
    assert_matches(evaluate(Checkpointed(reentrant=False)), fgsm(mlp()))
    black_box = evaluate(Checkpointed(reentrant=True), attack="single_pixel", eps=1, samples=5)
    assert "use_reentrant=False" in black_box.notes[0]


def test_cosine_similarities_are_not_taken_for_probabilities():
    model = NearestPrototype()
    assert_matches(evaluate(model), fgsm(lambda images: model(images)["logits"]))


@pytest.mark.parametrize(
    "wrap",
    [nn.DataParallel, lambda network: torch.compile(network, backend="eager"), torch.fx.symbolic_trace],
    ids=["parallel", "compiled", "traced"],
)
def test_a_wrapped_module_that_ends_in_a_softmax(wrap):
    result = evaluate(wrap(nn.Sequential(mlp(), nn.Softmax(1))))
    assert_matches(result, fgsm(mlp()))
    assert len(result.notes) == 1


def test_a_function_that_expects_tensors_is_told_the_way():
    network = mlp()
    with pytest.raises(HarnessError, match=r"gets NumPy arrays.*nn\.Module"):
        evaluate(lambda images: network(images.clamp(0, 1)))


def test_a_keras_subclass_with_augmentation_and_one_sigmoid():
    class Binary(keras.Model):
        def __init__(self):
            super().__init__()
            self.prepare = keras.Sequential([keras.layers.RandomFlip(), keras.layers.Rescaling(2, -1)])
            self.head = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")])

        def call(self, images, training=False):
            return self.head(self.prepare(images, training=training))

    regression = LogisticRegression().fit(2 * TRAIN_IMAGES.flatten(1) - 1, TRAIN_LABELS < 5)
    model, labels = Binary(), (LABELS < 5).long()
    model(tf.zeros((1, 8, 8, 1)))
    model.head.set_weights([regression.coef_.T, regression.intercept_])

    # For a linear model, FGSM moves every pixel by the sign of its weight.
    step = EPS * np.sign(regression.coef_) * (1 - 2 * labels.numpy()[:, None])
    attacked = np.clip(IMAGES.flatten(1).numpy() + step, 0, 1)
    right, held = (regression.predict(2 * pixels - 1) == labels.numpy() for pixels in (IMAGES.flatten(1), attacked))
    assert_matches(evaluate(model, labels=labels), (right, right & held))
