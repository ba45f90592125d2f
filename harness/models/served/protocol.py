"""The contract of a serving protocol, and its helpers. `core.serving.PROTOCOLS` lists the protocols."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import date, time
from typing import Any, TypeAlias

import numpy as np
import pandas
from numpy.typing import NDArray

from harness.core.errors import HarnessError, suggest
from harness.core.origin import Interface
from harness.core.serving import Served
from harness.models.network import Network
from harness.models.served.client import Client
from harness.models.served.memory import Memory

# A batch as a function in Python would get it: an array, a list of texts or of pairs, or a DataFrame.
Batch: TypeAlias = NDArray[Any] | list[Any] | pandas.DataFrame
# As transformers calls them.
TEXT_NAMES = ("text", "text_pair")
# Replicas on other hardware round differently. For probabilities, this applies to their logarithms.
ROUNDING = 1e-4


class BadReply(Exception):
    """A reply that cannot be read. The text goes on from "The reply"."""


class ServingProtocol(ABC):
    # Of the first input, where the server declares it. None stands for a side of any length.
    input_shape: tuple[int | None, ...] | None = None
    input_type: np.dtype[Any] | None = None
    # Whether a request can hold several samples.
    has_batches = True
    # The `difference` up to which a fingerprint's answer still counts as the same, and how many may differ by more.
    tolerance = 0.0
    misses = 0

    def __init__(self, served: Served, client: Client, interface: Interface) -> None:
        """A protocol may ask the server for its metadata through `client`."""
        self.client = client
        # Where requests go.
        self.url = served.url
        # The server's names for its inputs, where the user or the server gives them.
        self.names = served.inputs

    @abstractmethod
    def request(self, batch: Batch) -> dict[str, Any]:
        """The JSON that asks for predictions."""

    @abstractmethod
    def outputs(self, reply: Any) -> dict[str, NDArray[Any]]:
        """Return the reply's outputs by their names, or raise BadReply."""

    def reply(self, request: dict[str, Any], rows: int) -> Any:
        """Send a request that holds so many samples. Several threads may call this at once."""
        return self.client.post(self.url, request, rows)

    def completed(self, network: Network, memory: Memory) -> Network:
        """Return the model, given a network whose function returns what `outputs` does."""
        return network

    def difference(self, then: NDArray[Any], now: NDArray[Any]) -> float:
        """Return how far two outputs for one request lie apart, beyond rounding."""
        if then.shape != now.shape or "U" in (then.dtype.kind, now.dtype.kind):
            return 0 if np.array_equal(then, now) else np.inf
        both = np.array([then, now], np.float64)
        if ((both >= 0) & (both <= 1)).all():
            both = np.log(both.clip(np.finfo(np.float32).tiny))
        return 0 if np.allclose(both[0], both[1], rtol=ROUNDING, atol=ROUNDING, equal_nan=True) else np.inf

    def has_untyped_column(self, rows: pandas.DataFrame) -> bool:
        """Whether the server would have to guess a column's type from nothing but gaps."""
        return False

    def version(self, reply: Any) -> str | None:
        """Return the version of the model that answered, if the reply names it."""
        return None


def as_columns(batch: list[Any] | pandas.DataFrame, names: Sequence[str]) -> pandas.DataFrame:
    """Texts under these names, or those columns of a table."""
    if isinstance(batch, pandas.DataFrame):
        labels = {str(label): label for label in batch}
        if absent := [name for name in names if name not in labels]:
            raise HarnessError(
                f"The served model takes {absent[0]}, which is no feature of the data. {suggest(absent[0], labels)}"
            )
        return batch[[labels[name] for name in names]] if names else batch
    frame = pandas.DataFrame(batch, dtype=object)
    require_inputs(names, frame.shape[1])
    return frame.set_axis(list(names or TEXT_NAMES[: frame.shape[1]]), axis=1)


def require_inputs(names: Sequence[str], count: int) -> None:
    if len(names) not in (0, count):
        raise HarnessError(
            f"The served model's inputs are {', '.join(names)}, and a sample fills {count}. "
            "Name those that get it in model.inputs."
        )


def json_values(values: pandas.DataFrame | pandas.Series) -> list[Any]:
    return np.frompyfunc(_json_value, 1, 1)(values.astype(object).to_numpy()).tolist()


def _json_value(cell: Any) -> Any:
    """A gap becomes null, since JSON has no NaN."""
    if pandas.isna(cell):
        return None
    if isinstance(cell, date | time | pandas.Timedelta):
        return cell.isoformat()
    if isinstance(cell, np.number | np.bool_):
        return cell.item()
    return cell if isinstance(cell, int | float | str) else str(cell)


def as_array(values: Any) -> NDArray[Any]:
    """Read JSON that holds only numbers or only texts, in rows of one length. Among numbers, null stands for NaN."""
    cells = np.array(values, dtype=object)
    kinds = set(map(type, cells.flat))
    if kinds in ({str}, {bool}, {int}):
        return np.array(values)
    if kinds and kinds <= {int, float, type(None)}:
        return cells.astype(np.float64)
    raise BadReply("holds no array of scores or of labels")


def field(reply: Any, key: str) -> Any:
    if not isinstance(reply, Mapping) or key not in reply:
        raise BadReply(f"has no '{key}'")
    return reply[key]
