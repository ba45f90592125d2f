"""The domains that there are."""

from harness.attacks.domain import Domain
from harness.core.source import DataSource
from harness.domains.image.domain import IMAGES

DOMAINS: dict[str, Domain] = {domain.name: domain for domain in [IMAGES]}
# Of data that names none.
DEFAULT_DOMAIN = DOMAINS[DataSource.model_fields["domain"].default]


def domain_of(data: DataSource) -> Domain:
    return DOMAINS[data.domain]
