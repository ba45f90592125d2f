"""The domains that there are."""

from harness.attacks.domain import Domain
from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset
from harness.core.source import DataSource
from harness.domains.image.domain import IMAGES

DOMAINS: dict[str, Domain] = {domain.name: domain for domain in [IMAGES]}
# Of data that names none.
DEFAULT_DOMAIN = DOMAINS[DataSource.model_fields["domain"].default]


def domain_of(data: DataSource) -> Domain:
    return DOMAINS[data.domain]


def class_names_of(dataset: Dataset, model: Behaviour) -> tuple[str, ...]:
    """For showing: the data's names for the classes, or else the model's."""
    return dataset.class_names or domain_of(dataset.source).class_names(dataset.source) or model.class_names
