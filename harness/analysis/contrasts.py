"""What the order of groups that several keys form says of one key alone. It adds no test, so it adds no error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

from harness.analysis.standings import Standings


@dataclass(frozen=True)
class Contrast:
    """The groups that differ in one key only, set against each other."""

    standings: Standings
    # Each group's value of the key, in the order of the standings.
    values: list[str]
    # The indices of such groups, each pair in both orders.
    pairs: list[tuple[int, int]]

    @property
    def winner(self) -> str | None:
        """The value that is established ahead of the others, wherever the key varies."""
        better = self.standings.order.better
        behind = {worse for first, worse in self.pairs if better[first, worse]}
        unbeaten = {self.values[index] for index, _ in self.pairs if index not in behind}
        if len(unbeaten) != 1:
            return None
        (value,) = unbeaten
        return value if all(better[pair] for pair in self._pairs_of(value)) else None

    def rivals(self, value: str) -> list[str]:
        return list(dict.fromkeys(self.values[rival] for _, rival in self._pairs_of(value)))

    def smallest_lead(self, value: str) -> float:
        return float(min(self.standings.leads[pair] for pair in self._pairs_of(value)))

    @property
    def is_open(self) -> bool:
        """Whether no pair is ordered."""
        return not any(self.standings.order.better[pair] for pair in self.pairs)

    @property
    def widest_gap(self) -> float:
        """The largest difference that remains possible."""
        return min(1.0, float(max(self.standings.order.bounds[pair] for pair in self.pairs)))

    def _pairs_of(self, value: str) -> list[tuple[int, int]]:
        return [(first, rival) for first, rival in self.pairs if self.values[first] == value]


def contrast(key: str, settings: Sequence[Mapping[str, str]], standings: Standings) -> Contrast | None:
    """`settings` are those of the groups in the standings. None unless the key varies under all the other settings."""
    others = [[value for name, value in group.items() if name != key] for group in settings]
    pairs = [pair for pair in permutations(range(len(settings)), 2) if others[pair[0]] == others[pair[1]]]
    covers_all = {first for first, _ in pairs} == set(range(len(settings)))
    others_vary = any(other != others[0] for other in others)
    return Contrast(standings, [group[key] for group in settings], pairs) if covers_all and others_vary else None
