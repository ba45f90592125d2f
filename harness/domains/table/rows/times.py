"""Dates, times and durations, which a batch holds as whole days, seconds or parts of a second."""

import datetime
import math
import reprlib
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pandas

from harness.domains.table.rows.forms import Form

TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, pandas.Period, np.datetime64, np.timedelta64)
# In nanoseconds, from the coarsest.
UNITS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True, eq=False, kw_only=True)
class Times(Form):
    # A cell of the data, which shows their class and time zone.
    sample: Any
    unit: str

    @property
    def per_day(self) -> int:
        return UNITS["D"] // UNITS[self.unit]

    @property
    def identity(self) -> list[Any]:
        return [*super().identity, self.unit, str(getattr(self.sample, "tzinfo", None))]

    def value(self, number: float, *, is_whole: bool) -> str:
        cell = self.cell(number)
        if isinstance(self.sample, datetime.timedelta | np.timedelta64):
            return str(pandas.Timedelta(cell))
        return str(cell)

    def number(self, value: Any) -> float:
        cell = self._parsed(value)
        if cell is pandas.NaT:
            raise ValueError("it is no time")
        return self._number_of(cell)

    def _number_of(self, cell: Any) -> float:
        if not isinstance(cell, TIME_TYPES):
            raise ValueError(f"{reprlib.repr(cell)}, which is no time. Keep the column's type.")
        if cell in self._numbers:
            return self._numbers[cell]
        return float(Fraction(nanoseconds(cell), UNITS[self.unit]) - self.origin)

    def _cell(self, amount: float) -> Any:
        ticks = round(amount)
        match self.sample:
            case pandas.Period():
                return pandas.Period(ordinal=ticks, freq=self.sample.freq)
            case datetime.time():
                since_midnight = datetime.timedelta(microseconds=ticks * UNITS[self.unit] // UNITS["us"])
                return (datetime.datetime.min + since_midnight).time()
            case datetime.timedelta() | np.timedelta64():
                duration = pandas.Timedelta(np.timedelta64(ticks, self.unit))  # type: ignore[call-overload]
                return duration.to_pytimedelta() if type(self.sample) is datetime.timedelta else duration
        moment = pandas.Timestamp(np.datetime64(ticks, self.unit))  # type: ignore[call-overload]
        if zone := getattr(self.sample, "tzinfo", None):
            moment = moment.tz_localize("UTC").tz_convert(zone)
        if type(self.sample) is datetime.date:
            return moment.date()
        return moment.to_pydatetime() if type(self.sample) is datetime.datetime else moment

    def _parsed(self, text: str) -> Any:
        match self.sample:
            case pandas.Period():
                return pandas.Period(text, freq=self.sample.freq)
            case datetime.time():
                return datetime.time.fromisoformat(text)
            case datetime.timedelta() | np.timedelta64():
                return pandas.Timedelta(text)
        moment = pandas.to_datetime(text, format="ISO8601")
        return moment if moment.tzinfo else moment.tz_localize(getattr(self.sample, "tzinfo", None))


def nanoseconds(cell: Any) -> int:
    """Count the nanoseconds since 1970 in UTC, or since midnight. A period counts as a day, however long it is."""
    if isinstance(cell, pandas.Period):
        return int(cell.ordinal) * UNITS["D"]
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date(1970, 1, 1), cell, tzinfo=None)
    is_duration = isinstance(cell, datetime.timedelta | np.timedelta64)
    time = pandas.Timedelta(cell) if is_duration else pandas.Timestamp(cell)
    return int(time.asm8.view(np.int64)) * UNITS[time.unit]


def coarsest_unit(counts: list[int], sample: Any) -> str:
    """The one in which all these nanoseconds are whole, so that a date stays at midnight."""
    step = math.gcd(*counts, UNITS["s"] if isinstance(sample, datetime.time) else 0)
    return next(unit for unit, size in UNITS.items() if step % size == 0)
