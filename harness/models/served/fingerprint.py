"""A few requests to a served model with their answers, by which it is told from other weights behind its URL."""

import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from harness.core.serving import Served
from harness.models.classifier import Classifier

if TYPE_CHECKING:
    from harness.models.served.protocol import ServingProtocol

# Scores with no more decimals than this may be rounded, or the votes of a few trees.
COARSE_DECIMALS = 4
# Other weights could stay within a wider tolerance.
WIDEST_TOLERANCE = 2


@dataclass(frozen=True)
class Exchange:
    request: dict[str, Any]
    outputs: NDArray[Any]


_RECORDED: ContextVar[list[Exchange] | None] = ContextVar("recorded", default=None)


@contextmanager
def recording() -> Iterator[list[Exchange]]:
    """Collect the block's exchanges with any served model. Each sample gets a request that suits any `batch_size`."""
    exchanges: list[Exchange] = []
    token = _RECORDED.set(exchanges)
    try:
        yield exchanges
    finally:
        _RECORDED.reset(token)


def recorded() -> list[Exchange] | None:
    """Return the list to which exchanges are added, if they are being recorded."""
    return _RECORDED.get()


class Server(Protocol):
    """What a fingerprint needs of an endpoint."""

    served: Served
    protocol: "ServingProtocol"
    version: str | None

    def answers(self, requests: Iterable[dict[str, Any]], rows: Sequence[int]) -> list[NDArray[Any]]: ...


@dataclass(frozen=True)
class Fingerprint:
    address: list[Any]
    # What the replies call the model's version, if anything.
    version: str | None
    random: bool
    exchanges: list[Exchange]
    # See `ServingProtocol`.
    tolerance: float = 0
    misses: int = 0

    @classmethod
    def of(cls, endpoint: Server, model: Classifier, probes: Tensor) -> Self:
        with recording() as exchanges:
            model.logits(probes)
        address, protocol = list(endpoint.served.address), endpoint.protocol
        return cls(address, endpoint.version, model.random, exchanges, protocol.tolerance, protocol.misses)

    @property
    def is_telling(self) -> bool:
        """Whether other weights would show in it. They could well give the same labels, or the same rounded scores."""
        outputs = np.concatenate([exchange.outputs[:1].reshape(1, -1) for exchange in self.exchanges])
        if self.random or self.tolerance > WIDEST_TOLERANCE or outputs.dtype.kind != "f":
            return False
        outputs = np.unique(np.nan_to_num(outputs).astype(np.float32), axis=0)
        is_fine = ~np.isclose(outputs, outputs.round(COARSE_DECIMALS), rtol=1e-6, atol=0)
        return bool(is_fine.any(1).sum() > len(self.exchanges) / 2)

    def drift(self, endpoint: Server) -> float | None:
        """Ask again, and return the largest difference, or None as soon as the answers show another model.

        Of a random model, only the version can be compared.
        """
        exchanges, at_once = self.exchanges[: 1 if self.random else None], endpoint.served.concurrency
        differences: list[float] = []
        for start in range(0, len(exchanges), at_once):
            asked = exchanges[start : start + at_once]
            answers = endpoint.answers((one.request for one in asked), [len(one.outputs) for one in asked])
            if not self.random:
                differences += map(endpoint.protocol.difference, (one.outputs for one in asked), answers)
            if sum(difference > self.tolerance for difference in differences) > self.misses:
                return None
        return max(differences, default=0) if endpoint.version == self.version else None

    def to_bytes(self) -> bytes:
        exchanges = [[exchange.request, exchange.outputs.tolist()] for exchange in self.exchanges]
        fields = {name: value for name, value in vars(self).items() if value or name not in ("tolerance", "misses")}
        content = json.dumps(fields | {"exchanges": exchanges})
        # Without a time in it, the same answers give the same file.
        return gzip.compress(content.encode(), compresslevel=1, mtime=0)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        fields = json.loads(gzip.decompress(content))
        exchanges = [Exchange(request, np.array(outputs)) for request, outputs in fields["exchanges"]]
        return cls(**fields | {"exchanges": exchanges})
