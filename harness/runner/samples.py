"""The samples of a dataset that models and defences are tried on."""

import torch

from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset
from harness.core.origin import Interface
from harness.domains.registry import domain_on
from harness.models.adapt import Adapted, adapt
from harness.models.classifier import TILE
from harness.models.network import Network
from harness.models.samples import Samples
from harness.protocol.order import sample_order


def samples_of(dataset: Dataset, known: Behaviour | None = None) -> Samples:
    ids = sample_order(len(dataset.test), 0)[:TILE]
    batch = domain_on(dataset).batch(dataset.test, ids, torch.device("cpu"))
    labels = dataset.test.labels[ids].tolist()
    return Samples(batch, labels, dataset.classes, dataset.class_names, known, dataset.source.resize is not None)


def adapt_to(
    dataset: Dataset, network: Network, interface: Interface, batch_size: int | None, known: Behaviour | None = None
) -> Adapted:
    """`known` is what the store has recorded of the model."""
    return adapt(domain_on(dataset).adapter, network, interface, samples_of(dataset, known), batch_size)
