"""What the jobs of one command or call share, so that nothing is opened, loaded or asked twice."""

from __future__ import annotations

import gc
import secrets
import tempfile
import time
from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from harness.models.served.memory import Answers
from harness.models.served.traffic import Counts

if TYPE_CHECKING:
    from harness.core.dataset import Dataset
    from harness.core.origin import Origin
    from harness.core.specs import AttackSpec, Spec
    from harness.domains.defences import CheckedDefence
    from harness.models.adapt import Adapted
    from harness.models.classifier import Classifier
    from harness.models.loaders.bundle import Bundle
    from harness.models.network import Network
    from harness.models.served.client import Client
    from harness.models.served.endpoint import Endpoint
    from harness.protocol.attack import Attack
    from harness.store.base import Store
    from harness.store.records.sources import ResolvedModel

Value = TypeVar("Value")
# The model under attack, and the source of a transfer attack.
Slot = Literal["model", "source"]
# A garbage collection takes half a second once the frameworks are imported, which is longer than a small model's job.
SECONDS_BETWEEN_COLLECTIONS = 3
MODELS_KEPT_IN_STEPS = 6


class Cache(dict[Hashable, Value]):
    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self:
            self[key] = make()
        return self[key]


class Latest(Generic[Value]):
    """A cache of one value or a few, so that memory does not grow over a sweep."""

    def __init__(self, size: int = 1) -> None:
        self._size = size
        self._kept: Cache[Value] = Cache()
        self._collected = time.monotonic()

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if len(self._kept) >= self._size and key not in self._kept:
            # Where values are used in turn, the newest is the last to be needed again.
            self._kept.popitem()
            # Graphs hold their weights in reference cycles. What was loaded and used in less time is small.
            if time.monotonic() - self._collected >= SECONDS_BETWEEN_COLLECTIONS:
                gc.collect()
                self._collected = time.monotonic()
        return self._kept.once(key, make)


class Servers:
    """What a session knows of served models. It is kept over all the jobs, since it has cost queries."""

    def __init__(self) -> None:
        # One client serves all the jobs, so that they keep to its limits together.
        self.clients: Cache[Client] = Cache()
        self.endpoints: Cache[Endpoint] = Cache()
        self.answers = Answers()
        self.identified: Cache[tuple[Bundle, Origin, Adapted | None]] = Cache()
        self.still_serves: Cache[bool] = Cache()
        self.classifiers: Cache[Classifier] = Cache()
        # The spec that is charged with the queries that identify a model.
        self.first_specs: Cache[Spec] = Cache()
        # The `model.version` of a model whose answers cannot identify it.
        self.version = f"{time.strftime('%Y-%m-%d')}-{secrets.token_hex(4)}"


class Session:
    """The connections, data and models of one command or call.

    Args:
        sweep: Groups the session's runs in the MLflow UI.
        training_threads: In a parallel sweep, the threads that a serial one would train with.
        user_attacks: Completes an attack from the config folder that the user has named.
        counts: The queries that have been sent already, and count towards `max_queries`.
        in_steps: Whether the work comes in small steps on all the models, and is of use wherever a limit ends it.
    """

    def __init__(
        self,
        *,
        sweep: str | None = None,
        training_threads: int | None = None,
        user_attacks: Callable[[AttackSpec], AttackSpec] | None = None,
        counts: Counts | None = None,
        in_steps: bool = False,
    ) -> None:
        kept = MODELS_KEPT_IN_STEPS if in_steps else 1
        self.in_steps = in_steps
        # Set only while a job runs that may do with the brief checks. See `runner.brief_checks`.
        self.checks_briefly = False
        self.sweep = sweep
        self.training_threads = training_threads
        self.user_attacks = user_attacks
        self.counts = counts or Counts()
        self.said: set[str] = set()
        self.stores: Cache[Store] = Cache()
        self.datasets: Cache[Dataset] = Cache()
        # By the id of a spec, which is kept too so that its id stays in use.
        self.completed_attacks: Cache[tuple[AttackSpec, AttackSpec]] = Cache()
        self.attacks: Cache[tuple[AttackSpec, Attack]] = Cache()
        self.model_uris: Cache[ResolvedModel] = Cache()
        self.downloads: Cache[Path] = Cache()
        self.has_whole_files: Cache[bool] = Cache()
        self.network_from_files: Latest[Network] = Latest(kept)
        self.origin_of_files: Latest[Origin] = Latest(kept)
        self.networks_of_objects: Cache[Network] = Cache()
        self.origins_of_objects: Cache[Origin] = Cache()
        self.classifiers: dict[Slot, Latest[Classifier]] = {"model": Latest(kept), "source": Latest()}
        self.drafts: Cache[None] = Cache()
        self.fits: Cache[None] = Cache()
        self.servers = Servers()
        # Each with the hash of the files that it reads.
        self.defences: Cache[tuple[Callable[..., Any], str | None]] = Cache()
        self.checked_defences: Cache[CheckedDefence] = Cache()
        self.false_alarms: Cache[tuple[int, int]] = Cache()

    def scratch(self) -> Path:
        """Make an empty folder that lasts as long as the session."""
        return Path(tempfile.mkdtemp(dir=self._temporary.name))

    @cached_property
    def _temporary(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True)


def sweep_label() -> str:
    return time.strftime("sweep %Y-%m-%d %H:%M:%S")
