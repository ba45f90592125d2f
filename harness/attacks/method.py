"""The traits of an attack that analysis needs. They are stored with each run, and readable without torch."""

from harness.core.fields import Record, Settings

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
    # A sample holds under it only if it is proved safe.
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
