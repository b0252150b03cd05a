"""Reading the column that --time names, as numbers that put the rows in order.

A column of numbers is taken as it is, whether they are years, epoch seconds or a counter. A date
becomes seconds since 1970, in UTC unless it names a zone. Whether 01/02/2024 is in January or in
February may show only far down the file, so such dates are read in every way until the end.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.arrays import Bools, Floats
from kgeflow.data.ingest.readers.context import SAMPLE_ROWS, ReadContext, parse_numbers
from kgeflow.errors import InputError, excerpt

TIME = "time"  # the role of the column
NUMBER = "number"  # one reading of a time; the others are the keys of ORDERED_FORMATS

# strptime's formats, for a date whose numbers and words have been joined by spaces.
FORMATS = (
    *("%Y %m %d", "%Y%m%d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"),
    *("%Y %m", "%m %Y", "%b %Y", "%Y"),
)
ORDERED_FORMATS = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d%m%Y"),
    "mdy": ("%m %d %Y", "%m %d %y", "%m%d%Y"),
    "ymd": ("%y %m %d",),
}
FILLER = re.compile("mon|tue|wed|thu|fri|sat|sun|st|nd|rd|th|of|at|t|z|年|月|日")
DOTTED_DATE = re.compile(r"\d+\. ?\d+\. ?\d+")  # where dates have dots, the day comes first
ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"ist": 5.5, "jst": 9, "aest": 10, "aedt": 11},
}
ZONES = "|".join(ZONE_HOURS)
# The time of day is read for all rows at once. What is left is a date, and those are few.
TIME_OF_DAY = (
    r"^(?P<before>.*?\D|)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    rf"[\s\pZ]*(?P<half>[ap]\.?m\.?)?\s*(?P<zone>{ZONES})?"
    rf"\s*(?:(?P<offset>[+-]\d\d?(?::?\d\d)?)\b(?: (?:{ZONES}))?)?(?P<after>\D.*|)$"
)
WITHOUT_COLONS = r"(\d)[t ](\d\d)\.?(\d\d)\.?(\d\d)(\D|$)"  # as in 20240131T093000Z
NUMERAL_WITH_YEAR_LAST = r"^\s*(\d\d?\.|\d{3,4})(19|20)\d\d\s*$"  # 01.2024 or 31012024
TIME_NAME = re.compile(r"(?i)time|date|stamp|created|updated|(^|[\W_])(ts|at|year|day|when)$")


class TimeReader:
    """Reads the times of all a source's rows, and then tells which reading suited them all."""

    def __init__(self, date_order: str | None) -> None:
        self._date_orders = [date_order] if date_order else list(ORDERED_FORMATS)
        self._readings: list[str] = []  # until the first rows are seen
        self._ruled_out: dict[str, str] = {}  # by reading: the first row that it cannot read
        self._ambiguous: tuple[str, str] | None = None  # the first place and text that read twice
        self._extremes: list[Floats] = []  # each batch's earliest and latest times, by reading

    @property
    def columns(self) -> list[str]:
        """The names that the columns of `read` may have."""
        return [NUMBER, *self._date_orders]

    @property
    def problem(self) -> str:
        """Why a value that has no reading is refused."""
        if self._readings == [NUMBER]:
            return "is not a number, as the other times are"
        return "is not a date, such as 2024-01-31, 31 Jan 2024 or 2024-01-31 09:30:00+01:00"

    def read(
        self, texts: pa.Array, lines: Sequence[int], context: ReadContext
    ) -> tuple[dict[str, pa.Array], Bools]:
        """Return a column for each reading, by its name, and which rows have any reading."""
        texts = texts.fill_null("")
        if not self._readings:
            sample = texts[:SAMPLE_ROWS]
            has_numbers = parse_numbers(sample, context).null_count < len(sample)
            are_numbers = has_numbers and not _are_mostly_dates(sample, context)
            self._readings = [NUMBER] if are_numbers else self._date_orders
        if self._readings == [NUMBER]:
            times = parse_numbers(texts, context).to_numpy(zero_copy_only=False)[None]
        else:
            times = parse_dates(texts, self._readings)
        is_readable = np.isfinite(times).any(axis=0)

        for reading, own in zip(self._readings, times, strict=True):
            for row in np.flatnonzero(is_readable & np.isnan(own))[:1]:
                place = f"{context.file}:{lines[row]} has {excerpt(texts[row].as_py())}"
                self._ruled_out.setdefault(reading, place)
        for row in np.flatnonzero(np.fmax.reduce(times) > np.fmin.reduce(times))[:1]:
            self._ambiguous = self._ambiguous or (f"{context.file}:{lines[row]}", str(texts[row]))
        self._extremes += [np.fmin.reduce(times, axis=1), np.fmax.reduce(times, axis=1)]
        return dict(zip(self._readings, map(pa.array, times), strict=True)), is_readable

    def choose_reading(self) -> str:
        """Name the reading that suited every row, or refuse the source if none or both did."""
        possible = [reading for reading in self._readings if reading not in self._ruled_out]
        if not possible:
            raise InputError(
                f"The dates are written in two orders: {self._ruled_out['mdy']}, with the day "
                f"first, and {self._ruled_out['dmy']}, with the month first. Write them alike."
            )
        if len(possible) == 1 or not self._ambiguous:
            return possible[0]
        place, text = self._ambiguous
        if DOTTED_DATE.search(text) and possible[:2] == ["dmy", "mdy"]:
            possible.remove("mdy")
        # Any two-digit year may be a day. If the days are taken for years, they span decades.
        extremes = np.array(self._extremes)
        widths = np.fmax.reduce(extremes) - np.fmin.reduce(extremes)
        spans = dict(zip(self._readings, widths, strict=True))
        if "ymd" in possible and spans["ymd"] >= spans[possible[0]] / 2:
            possible.remove("ymd")
        if len(possible) > 1:
            raise InputError(
                f"{place}: the date {excerpt(text)} can be read in more than one way, and no other "
                f"row settles it. Pass --date-order {' or '.join(possible)}, for the order of its "
                "day, month and year."
            )
        return possible[0]


def parse_dates(texts: pa.Array, orders: Sequence[str]) -> Floats:
    """Seconds since 1970 in each order of day and month, or NaN: texts [n] -> [orders, n]."""
    distinct = pc.dictionary_encode(texts)
    texts = pc.utf8_lower(distinct.dictionary)
    texts = pc.replace_substring_regex(texts, WITHOUT_COLONS, r"\1t\2:\3:\4\5")
    parts = pc.extract_regex(texts, TIME_OF_DAY)

    def part(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> Floats:
        digits = pc.utf8_lpad(pc.replace_substring(part(name), ",", "."), 1, "0")
        return np.asarray(digits.cast(pa.float64()))

    hours = number("hour")
    hours_added = _map_distinct(part("half"), lambda half: 12 * ("p" in half) if half else np.nan)
    hours = np.where(np.isnan(hours_added) | (hours > 12), hours, hours % 12 + hours_added)
    hours[hours > 24] = np.nan
    hours -= _map_distinct(part("zone"), lambda zone: ZONE_HOURS.get(zone, 0))
    hours -= _map_distinct(part("offset"), _offset_hours)
    seconds = 3600 * hours + 60 * number("minute") + number("second")

    around = pc.binary_join_element_wise(part("before"), part("after"), " ")
    dates = pc.if_else(parts.is_valid(), around, texts)
    midnights = [_map_distinct(dates, partial(_midnight, order=order)) for order in orders]
    times: Floats = (np.array(midnights) + seconds)[:, distinct.indices]
    return times


def format_time(time: float, reading: str) -> str:
    """Write a time for a person: a number as it is, and a date in UTC."""
    if reading == NUMBER:
        return f"{time:.15g}"
    return str(np.datetime64(int(time), "s")).replace("T", " ").removesuffix(" 00:00:00")


def looks_like_times(name: str, values: Sequence[str], context: ReadContext) -> bool:
    """Tell whether a column holds dates, or numbers under a name such as "timestamp"."""
    texts = pa.array([value for value in values if value.strip()][:20], pa.string())
    are_numbers = parse_numbers(texts, context).null_count < len(texts) / 2
    return _are_mostly_dates(texts, context) or (are_numbers and bool(TIME_NAME.search(name)))


def _are_mostly_dates(texts: pa.Array, context: ReadContext) -> bool:
    """A year, or 20240131, is both a number and a date. If all rise with time, they are numbers."""
    numbers = len(texts) - parse_numbers(texts, context).null_count
    has_year_last = pc.all(pc.match_substring_regex(texts, NUMERAL_WITH_YEAR_LAST)).as_py()
    if numbers == len(texts) and not has_year_last:
        return False
    dates = np.isfinite(parse_dates(texts, list(ORDERED_FORMATS))).any(axis=0).sum()
    return bool(dates > numbers or dates == len(texts))


def _map_distinct(texts: pa.Array, parse: Callable[[str], float]) -> Floats:
    """Call `parse` once for each distinct text, and give each row its result."""
    distinct = pc.dictionary_encode(texts)
    results: Floats = np.array([parse(text) for text in distinct.dictionary.to_pylist()], float)
    return results.take(np.asarray(distinct.indices))


def _offset_hours(offset: str) -> float:
    """Read +1, +01, -0530 or -05:30 as hours."""
    digits = offset[1:].replace(":", "")
    hours = int(digits[:-2]) + int(digits[-2:]) / 60 if len(digits) > 2 else int(digits or 0)
    return -hours if offset.startswith("-") else hours


@lru_cache(maxsize=2**16)
def _midnight(date: str, order: str) -> float:
    """The seconds from 1970 to the start of a date, or NaN."""
    date = re.sub(r"\[.*\]|\(.*\)", "", date)  # a zone's name, after its offset
    parts = [part if part.isdecimal() else part[:3] for part in re.findall(r"\d+|[^\W\d_]+", date)]
    text = " ".join(part for part in parts if not FILLER.fullmatch(part))
    if text.isdecimal() and len(text) == 7:  # a spreadsheet has dropped its first zero
        text = f"0{text}"
    for pattern in (*FORMATS, *ORDERED_FORMATS[order]):
        with suppress(ValueError):
            return datetime.strptime(text, pattern).replace(tzinfo=UTC).timestamp()
    return np.nan
