"""A stateful defence, which refuses a query that is too like an earlier one."""

from abc import ABC, abstractmethod

from torch import Tensor


class History(ABC):
    """The queries that a detector has seen."""

    @abstractmethod
    def add(self, batch: Tensor) -> list[bool]:
        """Say for each sample in turn whether it is flagged. Flagged ones are remembered too."""


class Detector(ABC):
    @abstractmethod
    def empty_history(self) -> History: ...
