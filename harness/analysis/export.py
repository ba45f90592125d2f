"""Which of one model's samples an export is about."""

from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.evidence import Column, Evidence, Scope
from harness.analysis.select.gather import gather
from harness.core.fields import Settings
from harness.core.outcomes import Status
from harness.core.source import ClassNames


class ExportRequest(Settings):
    # A stored model, by name, run id or a glob that matches one.
    name: str
    # Empty stands for every attack that has run on it.
    attacks: tuple[str, ...] = ()
    dataset: str | None = None
    evade: ClassNames = ()
    protocol: Scope = Scope()

    def evidence(self, catalogue: Catalogue) -> Evidence:
        models = [catalogue.one_model(self.name)]
        evidence = gather(catalogue, models, self.attacks, self.protocol, self.dataset, self.evade)
        evidence.require_attacks()
        return evidence


class Attacked:
    """What one attack did to the first `limit` samples of the order, or with None to all that it ran on."""

    def __init__(self, column: Column, limit: int | None) -> None:
        self.column = column
        (outcomes,) = column.outcomes
        (covered,) = column.covered(column.choice.budget)
        self.samples = min(covered, limit or covered)
        status = outcomes.status(column.choice.budget, column.repeats_wanted)[:, : self.samples]
        broken = (status == Status.BROKEN).any(0)
        unanswered = outcomes.unanswered[: self.samples]
        # The ids of the broken samples, ascending.
        self.broken: list[int] = sorted(outcomes.samples["id"][: self.samples][broken].tolist())
        self.clean_errors = int(((status[0] == Status.CLEAN_ERROR) & ~unanswered).sum())
        self.unknown = int((((status == Status.FAILED).any(0) & ~broken) | unanswered).sum())
        self.held = self.samples - len(self.broken) - self.clean_errors - self.unknown
