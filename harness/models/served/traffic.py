"""The count of what is sent."""

from dataclasses import dataclass


@dataclass
class Traffic:
    """What one command has sent to its served models. A query is one sample in one request."""

    queries: int = 0
    requests: int = 0
    repeated_queries: int = 0

    @property
    def text(self) -> str:
        retries = f", {self.repeated_queries:,} of them in retries" if self.repeated_queries else ""
        return f"Queries sent in all: {self.queries:,}{retries}. Requests: {self.requests:,}."
