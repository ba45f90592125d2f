"""The domains that there are."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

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


def _domains_with(key: str) -> list[Domain]:
    return [domain for domain in DOMAINS.values() if key in domain.data.settings.model_fields]


# The keys of `dataset.*` that choose their domain, since no other has them.
TELLING_KEYS = {
    key: domain
    for domain in DOMAINS.values()
    for key in domain.data.settings.model_fields
    if domain is not DEFAULT_DOMAIN and _domains_with(key) == [domain]
}


def domain_of(data: DataSource) -> Domain:
    return DOMAINS[data.domain]


def domain_on(dataset: Dataset) -> Domain:
    """Whatever makes batches or runs models needs this one."""
    return domain_of(dataset.source).bound_to(dataset)


def corrupted(clean: Dataset, source: DataSource) -> Dataset:
    return domain_on(clean).corrupted(clean, source)


def domain_for_data(x: Any, settings: Mapping[str, Any]) -> Domain:
    """Return the domain of samples or a path from Python, which come with these keys of `dataset.*`."""
    named = (domain for key, domain in TELLING_KEYS.items() if key in settings)
    recognising = (domain for domain in DOMAINS.values() if domain.data.recognises(x, settings))
    return next(chain(named, recognising), DEFAULT_DOMAIN)


def require_keys_of_its_domain(data: DataSource) -> None:
    if foreign := data.keys_beyond(domain_of(data).data.settings):
        owner = _domains_with(foreign[0])[0]
        raise HarnessError(f"dataset.{foreign[0]} is for {owner.name}s, not {data.domain}s. Leave it out.")


def class_names_of(dataset: Dataset, model: Behaviour) -> tuple[str, ...]:
    """Return the names to show for the classes: the data's, or else the model's."""
    return dataset.class_names or domain_of(dataset.source).data.class_names(dataset.source) or model.class_names
