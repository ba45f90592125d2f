"""All that other packages need to know of an attack. Comparisons read it, so it does not import torch."""

from dataclasses import dataclass
from typing import Literal

from harness.core.behaviour import ACCESS_LEVELS, Access
from harness.core.budgets import Measure
from harness.core.fields import Record, Settings
from harness.core.roles import Role

Sight = Literal["gradients", "scores", "labels", "another model", "structure"]
# With fewer draws of a random model in a gradient, luck decides too much.
ENOUGH_DRAWS = 5


class Smoothing(Settings):
    """How a certificate was computed."""

    sigma: float
    draws: int
    selection_draws: int
    alpha: float
    clip: bool


class Method(Record):
    """The traits that analysis needs. They are stored with each run."""

    later_fields = ("from_python", "may_run_out", "proves", "evades_detection", "strong")

    # Follows the gradient for several steps, so that neither one step nor a black box should beat it.
    iterative: bool = False
    # Its loss does not depend on the scale of the logits, or it includes an attack whose loss does not.
    scale_free: bool = False
    # How many draws of a random model go into each gradient.
    draws: int = 1
    # Its settings switch off BPDA or EOT, which adapt a gradient to a defence.
    naive: bool = False
    # False where only a mean over the samples of a call is known.
    counts_queries: bool = True
    # The most queries that it may spend on a sample.
    query_limit: int | None = None
    # It may have tried all its changes before it reaches that limit.
    may_run_out: bool = False
    # Begins at a misclassified input, so without a budget it always succeeds.
    starts_adversarial: bool = False
    # A minimising attack that can leave a sample once it is within the budget.
    stops_early: bool = False
    # Where the query count of a success tells the step at which it came: the steps of one restart.
    steps_per_restart: int | None = None
    # It takes a sample that survived one budget to survive the smaller ones, untried.
    skips_survivors: bool = False
    # A larger budget means the same to it as this one.
    largest_budget: float | None = None
    # Only in older runs, in which every try that held is a proof. On reading, those tries become `settled`.
    proves: bool = False
    # It adapts its queries to a detector's refusals.
    evades_detection: bool = False
    # It is the best that we have for its threat and access, so its figure may be called a worst case.
    strong: bool = False
    # The ensemble that leaderboards accept.
    is_standard: bool = False
    # The name of the model on which it crafts its inputs, if that is not the attacked one.
    source: str | None = None
    # The kind of corruption that it applies.
    corruption: str | None = None
    smoothing: Smoothing | None = None
    # It is or holds an object that was handed over in Python, so no command can run it again.
    from_python: bool = False


@dataclass(frozen=True, kw_only=True)
class Traits:
    norm: Measure
    access: Sight
    # For an attack that uses what the model shows, up to `access`: the least with which it works.
    least_access: Sight | None = None
    targeted: bool = False
    deterministic: bool = False
    # Searches for the smallest perturbation, so that one run answers many budgets.
    minimises: bool = False
    # Draws from a global generator, so on the CPU it gets one seeded block of one repeat per call.
    wrapped: bool = False
    # Goes on after a success, instead of leaving the sample just beyond the decision boundary.
    runs_to_the_end: bool = False
    # Starts from other samples of the data, which are read only then.
    needs_pool: bool = False
    role: Role = Role.ATTACK
    method: Method = Method()  # noqa: RUF009 (immutable)

    @property
    def takes_many_passes(self) -> bool:
        """Return whether the attack searches on the model, and does not just take a step or two."""
        return self.queries_the_model("gradients") or (self.role.is_adversarial and self.method.iterative)

    def queries_the_model(self, offered: Access) -> bool:
        """Return whether a detector sees the attack's search.

        Any other attack works on a copy, and sends its result alone.
        """
        return self.role.is_adversarial and self.access_to(offered) in ("scores", "labels")

    def access_to(self, offered: Access) -> Sight:
        """Return what the attack sees of a model that shows this much."""
        return min(self.access, offered, key=ACCESS_LEVELS.index) if self.least_access else self.access
