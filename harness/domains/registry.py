"""The domains that there are."""

from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.source import DataSource
from harness.domains.image.domain import IMAGES
from harness.domains.table.domain import TABLES
from harness.domains.text.domain import TEXTS
from harness.protocol.domain import Domain

DOMAINS: dict[str, Domain] = {domain.name: domain for domain in [IMAGES, TEXTS, TABLES]}
# Of data that names none.
DEFAULT_DOMAIN = DOMAINS[DataSource.model_fields["domain"].default]


def domain_of(data: DataSource) -> Domain:
    return DOMAINS[data.domain]


def domain_on(dataset: Dataset) -> Domain:
    """Whatever makes batches or runs models needs this one."""
    return domain_of(dataset.source).bound_to(dataset)


def corrupted(clean: Dataset, source: DataSource) -> Dataset:
    return domain_on(clean).corrupted(clean, source)


def require_keys_of_its_domain(data: DataSource) -> None:
    for domain in DOMAINS.values():
        foreign = [key for key in domain.keys if key not in domain_of(data).keys]
        if given := [key for key in foreign if getattr(data, key) != DataSource.model_fields[key].default]:
            raise HarnessError(f"dataset.{given[0]} is for {domain.name}s, not {data.domain}s. Leave it out.")


def class_names_of(dataset: Dataset, model: Behaviour) -> tuple[str, ...]:
    """For showing: the data's names for the classes, or else the model's."""
    return dataset.class_names or domain_of(dataset.source).class_names(dataset.source) or model.class_names
