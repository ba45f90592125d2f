"""A few requests to a served model with their answers, by which it is told from other weights behind its URL."""

import gzip
import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from harness.core.serving import Served
from harness.models.classifier import Classifier

# Replicas on other hardware round differently. For probabilities, this applies to their logarithms.
TOLERANCE = 1e-4
# Scores with no more decimals than this may be rounded, or the votes of a few trees.
COARSE_DECIMALS = 4


@dataclass(frozen=True)
class Exchange:
    request: dict[str, Any]
    outputs: NDArray[Any]


_RECORDED: ContextVar[list[Exchange] | None] = ContextVar("recorded", default=None)


@contextmanager
def recording() -> Iterator[list[Exchange]]:
    """Collects the block's exchanges with any served model."""
    exchanges: list[Exchange] = []
    token = _RECORDED.set(exchanges)
    try:
        yield exchanges
    finally:
        _RECORDED.reset(token)


def record(exchange: Exchange) -> None:
    if (exchanges := _RECORDED.get()) is not None:
        exchanges.append(exchange)


class Server(Protocol):
    """What a fingerprint needs of an endpoint."""

    served: Served
    version: str | None

    def answer(self, request: dict[str, Any], rows: int) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Fingerprint:
    address: list[Any]
    # What the replies call the model's version, if anything.
    version: str | None
    random: bool
    exchanges: list[Exchange]

    @classmethod
    def of(cls, endpoint: Server, model: Classifier, probes: Tensor) -> Self:
        """Send each probe in a request of its own, so that it can be sent again under any `batch_size`."""
        with recording() as exchanges:
            for probe in probes.split(1):
                model.logits(probe)
        return cls(list(endpoint.served.address), endpoint.version, model.random, exchanges)

    @property
    def is_telling(self) -> bool:
        """Whether other weights would show in it. They could well give the same labels, or the same rounded scores."""
        outputs = np.concatenate([exchange.outputs[:1].reshape(1, -1) for exchange in self.exchanges])
        if self.random or outputs.dtype.kind != "f":
            return False
        outputs = np.unique(np.nan_to_num(outputs).astype(np.float32), axis=0)
        is_fine = ~np.isclose(outputs, outputs.round(COARSE_DECIMALS), rtol=1e-6, atol=0)
        return bool(is_fine.any(1).sum() > len(self.exchanges) / 2)

    def matches(self, endpoint: Server) -> bool:
        """Ask again, up to the first answer that differs. Of a random model, only the version can be compared."""
        for exchange in self.exchanges[: 1 if self.random else None]:
            outputs = endpoint.answer(exchange.request, len(exchange.outputs))
            if endpoint.version != self.version or not (self.random or _agree(exchange.outputs, outputs)):
                return False
        return True

    def to_bytes(self) -> bytes:
        exchanges = [[exchange.request, exchange.outputs.tolist()] for exchange in self.exchanges]
        content = json.dumps(vars(self) | {"exchanges": exchanges})
        # Without a time in it, the same answers give the same file.
        return gzip.compress(content.encode(), compresslevel=1, mtime=0)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        fields = json.loads(gzip.decompress(content))
        exchanges = [Exchange(request, np.array(outputs)) for request, outputs in fields["exchanges"]]
        return cls(**fields | {"exchanges": exchanges})


def _agree(then: NDArray[Any], now: NDArray[Any]) -> bool:
    if then.shape != now.shape or "U" in (then.dtype.kind, now.dtype.kind):
        return np.array_equal(then, now)
    both = np.array([then, now], np.float64)
    if ((both >= 0) & (both <= 1)).all():
        both = np.log(both.clip(np.finfo(np.float32).tiny))
    return np.allclose(both[0], both[1], rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)
