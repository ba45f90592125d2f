"""What every store offers. A run is written whole once its work is done, and its results never change."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import ValidationError

from harness.core.errors import HarnessError, first_line
from harness.store.damage import Damaged, DamageLog
from harness.store.location import Location, without_credentials
from harness.store.runs import MetricPoint, NewRun, Run

Parsed = TypeVar("Parsed")
CHOOSE_ANOTHER = "Choose another with store=FOLDER."
# Listing every run of a team's store takes longer than a few searches, so a small command never does it.
SEARCHES_BEFORE_LISTING = 10


class Store(ABC):
    """A store of runs, each with a kind, a record, tags, metrics and files. Opening and reading change nothing."""

    # Whether it outlasts this process, so that other processes and people can open it.
    persistent: ClassVar[bool]

    def __init__(self, location: Location) -> None:
        self.location = location
        self.damage = DamageLog()
        self._hidden: set[str] = set()
        self._snapshot: Snapshot | None = None

    @property
    def exists(self) -> bool:
        return True

    @property
    def writable(self) -> bool:
        return True

    def experiment_name(self, experiment_id: str) -> str:
        return self.location.experiment

    def experiment_of(self, run_id: str) -> str:
        """Return the id of the experiment that holds the run."""
        return "0"

    def name_runs_without_kind(self) -> None:  # noqa: B027 (only a database can lose a tag)
        """Warn of runs that have lost the tag with their kind. No other search finds them."""

    @abstractmethod
    def runs(self, kind: str, **hashes: str) -> list[Run]:
        """The finished runs of a kind that have these hashes, oldest first.

        A run whose tags cannot be read is named in a warning and left out.
        """

    @abstractmethod
    def tags(self, run_id: str) -> Mapping[str, str]: ...

    @abstractmethod
    def history(self, run_id: str, suffix: str = "") -> list[MetricPoint]:
        """Every value of the metrics whose keys end in `suffix`, in the order of their steps."""

    @abstractmethod
    def read(self, run_id: str, name: str) -> bytes:
        """The content of a run's file. Raises `Damaged` unless it is as it was written."""

    @abstractmethod
    def has_whole(self, run_id: str, names: Iterable[str]) -> bool:
        """Whether these files of the run are as they were written. If not, a warning names the run."""

    @abstractmethod
    def fetch(self, run_id: str, name: str, scratch: Path) -> Path:
        """A run's file or folder on disk: where it lies if the store is a folder, or else a copy in `scratch`."""

    @abstractmethod
    def write(self, run: NewRun) -> str:
        """Add a run and return its id. The first write creates the store."""

    @abstractmethod
    def add_points(self, run_id: str, points: Sequence[MetricPoint]) -> None:
        """Add values to the metrics of a run that is written already."""

    @abstractmethod
    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None: ...

    @abstractmethod
    def delete(self, run_id: str) -> None: ...

    @property
    def unfinished(self) -> Path | None:
        """The folder for checkpoints and locks. A store that ends with this process needs neither."""
        return self.location.unfinished if self.persistent else None

    def run_link(self, run_id: str) -> str:
        """The run's page, as a link within the store's MLflow UI."""
        return f"#/experiments/{self.experiment_of(run_id)}/runs/{run_id}"

    def other_experiment_of(self, run_id: str) -> str | None:
        """The name of the run's experiment, unless that is the one that runs are written to."""
        name = self.experiment_name(self.experiment_of(run_id))
        return None if name == self.location.experiment else name

    def short_name(self, run_id: str) -> str:
        """The run for a message, with its experiment if that is not the one that runs are written to."""
        experiment = self.other_experiment_of(run_id)
        return f"{run_id[:8]} in the experiment '{experiment}'" if experiment else run_id[:8]

    def require(self) -> None:
        if not self.exists:
            raise HarnessError(
                f"There is no store at {self.location}. Point store=FOLDER at one, or run: harness evaluate"
            )

    def require_writable(self, advice: str = CHOOSE_ANOTHER) -> None:
        if not self.writable:
            raise HarnessError(f"The store {self.location} is read-only. {advice}")

    def records(self, kind: str, parse: Callable[[Run], Parsed], **hashes: str) -> list[Parsed]:
        """The runs as `parse` reads them. One for which it raises a ValueError is named in a warning and left out."""
        records = []
        search = self._snapshot.runs if self._snapshot else self.runs
        for run in search(kind, **hashes):
            try:
                records.append(parse(run))
            except ValidationError as error:
                field = ".".join(map(str, error.errors()[0]["loc"]))
                self._note_unreadable(run.id, f"its tag harness.record cannot be read at {field}")
            except ValueError as error:
                self._note_unreadable(run.id, str(error))
        return records

    def metrics(self, run_id: str) -> dict[str, list[float]]:
        """The values of each metric, in the order of their steps."""
        metrics: dict[str, list[float]] = {}
        for point in self.history(run_id):
            metrics.setdefault(point.key, []).append(point.value)
        return metrics

    def damaged(self, run_id: str, name: str, error: Exception) -> Damaged:
        """The error to raise for a run's file that `error` has shown to be unusable."""
        cause = getattr(error, "strerror", None) or without_credentials(first_line(error))[:200]
        problem = f"{name or 'its folder'} cannot be used ({cause})"
        return Damaged(self.location, run_id, self.tags(run_id), problem)

    @contextmanager
    def hiding(self, run_id: str) -> Iterator[None]:
        """Hide a run from this object's searches, within the block."""
        self._hidden.add(run_id)
        try:
            yield
        finally:
            self._hidden.remove(run_id)

    @contextmanager
    def only_reading(self) -> Iterator[None]:
        """Make searches cheap in a block that writes nothing. It may miss runs that others add meanwhile."""
        self._snapshot = Snapshot(self.runs)
        try:
            yield
        finally:
            self._snapshot = None

    def _note_unreadable(self, run_id: str, problem: str) -> None:
        tags = self.tags(run_id)
        self.damage.unreadable[run_id] = tags
        self.damage.warn(Damaged(self.location, run_id, tags, problem))


class Snapshot:
    def __init__(self, search: Callable[..., list[Run]]) -> None:
        self._search = search
        self._searches = Counter[str]()
        self._listed: dict[str, list[Run]] = {}

    def runs(self, kind: str, **hashes: str) -> list[Run]:
        self._searches[kind] += 1
        if self._searches[kind] <= SEARCHES_BEFORE_LISTING:
            return self._search(kind, **hashes)
        if kind not in self._listed:
            self._listed[kind] = self._search(kind)
        return [run for run in self._listed[kind] if run.has(**hashes)]
