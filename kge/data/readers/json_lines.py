"""Reading JSON Lines: an object or an array on each line. Numbers are labels, as they are typed."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from kgeflow.data.readers import grids, text
from kgeflow.data.readers.grids import Grid, Numbered
from kgeflow.data.readers.reading import ROWS_IN_A_SAMPLE, Batch, Reading, shown
from kgeflow.data.readers.roles import assign

DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
Record = dict[str, Any] | list[Any]


def read(reading: Reading) -> Iterator[Batch]:
    with text.opened(reading.file, text.find_encoding(reading)) as file:
        records = _records(text.Lines(file, reading), reading)
        first = list(islice(records, ROWS_IN_A_SAMPLE))
        if not first:
            return
        keys = [key for _, record in first if isinstance(record, dict) for key in record]
        names = list(dict.fromkeys(keys))
        sample = [(line, list(map(_text, _values(record, names)))) for line, record in first]
        if names:
            whole = [row for _, row in sample if len(row) == len(names)]
            grid = Grid(1, len(names), len(names), assign(names, len(names), whole, reading), None)
        else:
            grid = grids.understand([row for row in sample if any(row[1])] or sample, reading)
        yield from grids.batches(_rows(chain(first, records), names, grid, reading), grid, reading)


def _records(lines: text.Lines, reading: Reading) -> Iterator[tuple[int, Record]]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            record = DECODER.decode(line)
        except json.JSONDecodeError as error:
            cause = f"this is not one whole JSON value, as JSON Lines needs ({error.msg})"
            reading.reject(number, cause)
        except RecursionError:
            reading.reject(number, "it is nested deeper than the limit of about 1,000 levels")
        else:
            if record and isinstance(record, dict | list):
                yield number, record
            else:
                reading.reject(number, f"{shown(line)} is no object or array of labels")


def _rows(
    records: Iterator[tuple[int, Record]], names: list[str], grid: Grid, reading: Reading
) -> Iterator[Numbered]:
    for line, record in records:
        values = _values(record, names)
        used = [values[place] for place in grid.roles.values() if place < len(values)]
        if any(isinstance(value, dict | list) for value in used) or not any(map(_text, used)):
            reading.reject(line, f"{shown(record)} has no plain labels where the others do")
        elif fault := text.fault_in("".join(map(_text, used))):
            reading.reject(line, fault)
        else:
            yield line, list(map(_text, values))


def _values(record: Record, names: list[str]) -> list[Any]:
    return [record.get(name) for name in names] if isinstance(record, dict) else record


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        return "…"
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)
