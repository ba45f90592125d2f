"""The count of what is sent, and its limit."""

from dataclasses import dataclass, field

from harness.core.errors import HarnessError

# For a model that is asked over the network, where the user sets no `max_queries`.
DEFAULT_MAX_QUERIES = 100_000
METERED_BATCH_SIZE = 32
ASK_FOR_LESS = "lower protocol.samples, protocol.repeats or attack.queries"


class OutOfQueries(HarnessError):
    """The next request would pass `max_queries`."""


@dataclass
class Traffic:
    """What one command has sent to its models. A query is one sample in one request."""

    queries: int = 0
    requests: int = 0
    repeated_queries: int = 0
    # As chat servers report them.
    input_tokens: int = 0
    output_tokens: int = 0
    replies_without_usage: int = 0
    replies_without_class: int = 0

    def count(self, queries: int, *, is_retry: bool = False, requests: int = 1) -> None:
        """Count so many requests of `queries` each. A negative number takes them back."""
        self.requests += requests
        self.queries += requests * queries
        if is_retry:
            self.repeated_queries += requests * queries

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
        sentences = [f"Queries sent in all: {self.queries:,}{retries}.", f"Requests: {self.requests:,}."]
        if self.input_tokens:
            least = "at least " if self.replies_without_usage else ""
            sentences.append(f"Tokens: {least}{self.input_tokens:,} in, {self.output_tokens:,} out.")
        elif self.replies_without_usage:
            sentences.append("The server reports no tokens.")
        if self.replies_without_class:
            sentences.append(f"Refusals and other replies that name no class: {self.replies_without_class:,}.")
        return " ".join(sentences)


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
