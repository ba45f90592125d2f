"""Users' models as attacks see them without a store, and some that are hard to tell apart."""

import torch
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from harness.core.origin import Origin
from harness.core.source import MEMORY
from harness.domains.registry import DEFAULT_DOMAIN
from harness.domains.settings import DataSettings, ModelSettings
from harness.models.loaders.bundle import saved_model
from harness.runner.models.loading import adapt_to, from_object, load_network
from tests.by_hand import IMAGES, LABELS, TRAIN_IMAGES, TRAIN_LABELS, mlp


def dataset_of(images=IMAGES, labels=LABELS, /, **settings):
    return DEFAULT_DOMAIN.data.from_python(images, labels, DataSettings(name=MEMORY, **settings))


def adapted(model, batch_size=None, dataset=None, *, briefly=False, **settings):
    network = from_object(model, None, "cpu")
    return adapt_to(dataset or dataset_of(), network, ModelSettings(**settings), batch_size, briefly=briefly)


def loaded(path, images=IMAGES, labels=LABELS, trust=False, **settings):
    bundle = saved_model(path)
    origin = Origin(format=bundle.format, files_hash="", interface=ModelSettings(**settings), runs_code=trust)
    return adapt_to(dataset_of(images, labels), load_network(bundle, origin, "cpu"), origin.interface, None)


class Noisy(nn.Module):
    def __init__(self, sigma):
        super().__init__()
        self.network, self.sigma = mlp(), sigma

    def forward(self, images):
        return self.network(images + self.sigma * torch.randn_like(images))


class BlindToDigits(nn.Module):
    """Whatever `shift` is, it gives the same outputs on noise, whose pixels are never zero."""

    def __init__(self, shift):
        super().__init__()
        self.network, self.shift = mlp(), shift

    def forward(self, images):
        return self.network(images + self.shift * (images == 0))


def tree(depth):
    return DecisionTreeClassifier(max_depth=depth, random_state=0).fit(TRAIN_IMAGES.flatten(1), TRAIN_LABELS)
