"""The count of what is sent, and its limit."""

from dataclasses import dataclass, field

# For a model that is asked over the network, where the user sets no `max_queries`.
DEFAULT_MAX_QUERIES = 100_000
METERED_BATCH_SIZE = 32
ASK_FOR_LESS = "lower protocol.samples, protocol.repeats or attack.queries"


@dataclass
class Traffic:
    """What one command has sent to its models. A query is one sample in one request."""

    queries: int = 0
    requests: int = 0
    repeated_queries: int = 0

    def count(self, queries: int, *, is_retry: bool = False) -> None:
        self.requests += 1
        self.queries += queries
        if is_retry:
            self.repeated_queries += queries

    def refusal(self, queries: int, max_queries: int | None) -> str | None:
        """Why a request of so many queries may not be sent."""
        if max_queries is None or self.queries + queries <= max_queries:
            return None
        return (
            f"The next request would pass max_queries={max_queries}. Raise it, or {ASK_FOR_LESS}; "
            "dry_run=true says how many are needed."
        )

    @property
    def text(self) -> str:
        retries = f", {self.repeated_queries:,} of them in retries" if self.repeated_queries else ""
        return f"Queries sent in all: {self.queries:,}{retries}. Requests: {self.requests:,}."


@dataclass
class Counts:
    """The traffic of one command, to models with a limit and without."""

    # To the models whose queries have a limit.
    limited: Traffic = field(default_factory=Traffic)
    unlimited: Traffic = field(default_factory=Traffic)
    # The `Network.load_id` of each function that has used the network.
    remote: set[str] = field(default_factory=set)
    # What `queries` was when the last evaluation ended. The next one is charged with the checks since.
    charged: int = 0

    @property
    def queries(self) -> int:
        return self.limited.queries + self.unlimited.queries
