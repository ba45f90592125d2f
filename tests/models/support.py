"""Users' models as attacks see them, without a store."""

from harness.core.origin import Interface, Origin
from harness.core.source import MEMORY, DataSource
from harness.domains.registry import DEFAULT_DOMAIN
from harness.models.loaders.bundle import saved_model
from harness.runner.loading import from_object, load_network
from harness.runner.samples import adapt_to
from tests.by_hand import IMAGES, LABELS


def dataset_of(images=IMAGES, labels=LABELS, /, **settings):
    return DEFAULT_DOMAIN.from_python(images, labels, DataSource(name=MEMORY, **settings))


def adapted(model, batch_size=None, dataset=None, **settings):
    return adapt_to(dataset or dataset_of(), from_object(model, None, "cpu"), Interface(**settings), batch_size)


def loaded(path, images=IMAGES, labels=LABELS, trust=False, **settings):
    bundle = saved_model(path)
    origin = Origin(format=bundle.format, files_hash="", interface=Interface(**settings), runs_code=trust)
    return adapt_to(dataset_of(images, labels), load_network(bundle, origin, "cpu"), origin.interface, None)
