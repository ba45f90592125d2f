"""Figures and names as the text of a table's cell or of a sentence."""

from collections.abc import Sequence

from harness.analysis.comparison import AttackRow, StoredAttackRow, StoredRanking
from harness.analysis.rank.ranking import ModelRow
from harness.core.attack_word import AttackWord
from harness.core.words import Words, capitalised, fine_percent
from harness.stats.estimates import Bounded, Bounds, Estimate, Interval, NoEstimate, bounds_text
from harness.store.records.attacks import AttackRecord

MISSING = "-"
WARNING_MARK = "?"
MOST_NAMES = 8


def percent(bounds: Bounds, interval: Interval | None = None) -> str:
    """Write a share in percent, such as `12.5`, or `12.5 to 50.0 [9.1, 55.2]`."""
    text = bounds_text(100 * bounds[0], 100 * bounds[1], "z.1f")
    if interval:
        text += f" [{100 * interval[0]:z.1f}, {100 * interval[1]:z.1f}]"
    return text


def value_text(figure: Bounded | NoEstimate) -> str:
    """Write a figure in percent, without its interval."""
    return MISSING if isinstance(figure, NoEstimate) else percent(figure.bounds)


def estimate_text(estimate: Estimate | NoEstimate) -> str:
    """Write an estimate in percent, with its interval."""
    return MISSING if isinstance(estimate, NoEstimate) else percent(estimate.bounds, estimate.interval)


def estimate_in_words(estimate: Estimate) -> str:
    """Write an estimate for a sentence, where no caption gives the unit."""
    low, high = estimate.interval
    return f"{percent(estimate.bounds)}% [{100 * low:.1f}, {100 * high:.1f}]"


def rate_text(rate: Estimate | NoEstimate, unit: str = "", *, interval: bool = True) -> str:
    """Write a false-positive rate in percent, by default with its interval."""
    if isinstance(rate, NoEstimate):
        return "unknown"
    text = f"{rate_bounds_text(rate.bounds)}{unit}"
    return f"{text} [{', '.join(map(fine_percent, rate.interval))}]" if interval else text


def rate_bounds_text(bounds: Bounds) -> str:
    return " to ".join(dict.fromkeys(map(fine_percent, bounds)))


def rounded_in_words(bounds: Bounds) -> str:
    """Write bounds in whole percent, so that they read well after "from" and "to"."""
    low, high = (f"{end:.0%}" for end in bounds)
    return low if low == high else f"between {low} and {high}"


def points(bounds: Bounds | None) -> str:
    """A difference in percentage points, with its sign."""
    if bounds is None:
        return MISSING
    # Adding zero turns -0.0 into 0.0.
    return bounds_text(100 * bounds[0] + 0, 100 * bounds[1] + 0, "+.1f")


def success_text(model: ModelRow, label: str, *, with_interval: bool = True) -> str:
    rate = model.success_rate[label]
    interval = model.success_rate_interval[label] if with_interval else None
    return warning_mark(model, [label]) + percent((rate, rate + model.attack_failed_rate[label]), interval)


def warning_mark(model: ModelRow, labels: Sequence[str]) -> str:
    """The prefix of a figure that rests on these attacks, if each of them has a masking warning."""
    return f"{WARNING_MARK} " if model.has_warnings_on_all(labels) else ""


def over_repeats(words: Words) -> str:
    """Return a sentence for the caption of a table that has both figures, which then do not add up."""
    robust = capitalised(words.robust)
    return f"A success rate is the mean over the repeats. {robust} counts the samples that no repeat broke."


def at_most(is_worst_case: bool) -> str:
    """The prefix of a robust accuracy, unless a strong attack is behind it."""
    return "" if is_worst_case else "at most "


def ranks_text(ranks: tuple[int, int] | None) -> str:
    """Write a range of ranks, such as `1`, or `2 to 4`."""
    return bounds_text(*ranks, "d") if ranks else MISSING


def in_words(names: Sequence[str], most: int = MOST_NAMES) -> str:
    """Join names as in `a, b and c`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def heading(attack: AttackRow) -> str:
    """An attack's name with any changed settings, so that a weakened attack cannot pass for the usual one."""
    if not isinstance(attack, StoredAttackRow):
        return attack.label
    return f"{attack_name(attack.record)}, {threat_text(attack)}"


def attack_name(record: AttackRecord) -> str:
    """Name an attack beside its threat, which says the norm already. A solver's time limit is put in words."""
    changed = {key: value for key, value in record.changed.items() if key != "norm"}
    seconds = None if record.is_users else changed.pop("seconds", None)
    word = AttackWord.in_reports(record.label, changed)
    return f"{word} ({float(seconds):g} s a sample)" if seconds else str(word)


def threat_text(attack: StoredAttackRow) -> str:
    """A corruption's figures hold at its severity alone, and an attack's up to its budget."""
    return f"severity {attack.budget:g}" if attack.record.method.corruption else attack.threat_title


def threat_heading(ranking: StoredRanking, name: str) -> str:
    """The plain name of the threat with this key, for a heading or a cell."""
    return capitalised(ranking.threat_title(name))
