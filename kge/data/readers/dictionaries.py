"""Giving integer triples their labels, from the dictionaries beside them."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.data.readers import text
from kgeflow.data.readers.reading import Reading, shown
from kgeflow.errors import InputError

ID = "[0-9]{1,18}"
ORDERS = {
    "id-first": re.compile(rf"\s*(?P<id>{ID})(?:\t|[,;|]| +)(?P<label>.*\S.*)"),
    "label-first": re.compile(rf"(?P<label>.*?\S.*?)(?:\t|[,;|]| +)(?P<id>{ID})\s*"),
}
HEADER_OR_COUNT = re.compile(r"(?i)\s*\d+\s*|.*\b(\w+_)?(id|idx|index)\b.*")
CSV_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


@dataclass(frozen=True)
class Dictionary:
    origin: str
    ids: pa.Array
    labels: pa.Array

    def labels_of(self, column: pa.Array) -> pa.Array:
        """Null for what is not one of its ids."""
        numbers = pc.if_else(are_ids(column), column, None).cast(pa.int64())
        return self.labels.take(pc.index_in(numbers, self.ids))


def are_ids(column: pa.Array) -> pa.Array:
    return pc.match_substring_regex(column, f"^{ID}$")


def read_dictionary(reading: Reading) -> Dictionary:
    with text.opened(reading.file, text.find_encoding(reading)) as file:
        lines = [(number, line) for number, line in text.Lines(file, reading) if line.strip()]
    if lines and HEADER_OR_COUNT.fullmatch(first := lines[0][1]):
        lines = lines if any(order.fullmatch(first) for order in ORDERS.values()) else lines[1:]
    order = reading.options.dictionaries or _order([line for _, line in lines], reading)
    by_id: dict[int, int] = {}  # the line of each
    by_label: dict[str, int] = {}
    for number, line in lines:
        entry = ORDERS[order].fullmatch(line)
        if not entry or text.fault_in(line):
            raise _fault(reading, number, f"{shown(line)} is not an entry, {order}")
        quoted = "\t" not in line and CSV_QUOTED.fullmatch(entry["label"])
        label = quoted[1].replace('""', '"') if quoted else entry["label"]
        if (earlier := by_id.setdefault(int(entry["id"]), number)) != number:
            raise _fault(reading, number, f"the id {entry['id']} is repeated from line {earlier}")
        if (earlier := by_label.setdefault(label, number)) != number:
            raise _fault(
                reading, number, f"the label {shown(label)} is repeated from line {earlier}"
            )
    reading.format, reading.details = "dictionary", {"order": order}
    ids, labels = pa.array(by_id, pa.int64()), pa.array(by_label, pa.string())
    return Dictionary(str(reading.file), ids, labels)


def _order(lines: list[str], reading: Reading) -> str:
    """Where labels are numbers too, the ids are the column that counts without gaps."""
    found = {
        order: [entry["id"] for entry in map(pattern.fullmatch, lines) if entry]
        for order, pattern in ORDERS.items()
    }
    fitting = [order for order, ids in found.items() if len(ids) == max(map(len, found.values()))]
    counting = [order for order in fitting if _counts(found[order])]
    if len(fitting) == 1 or len(counting) == 1:
        return (counting or fitting)[0]
    if found["id-first"] == found["label-first"]:
        return "id-first"
    if re.search(r"(2|_to_)id\b", reading.file.name.name.lower()):
        return "label-first"
    raise reading.refuse(
        f"can be read in two ways: {shown(lines[0])} is an id and a label (--dictionaries "
        "id-first), or a label and an id (--dictionaries label-first)."
    )


def _counts(ids: list[str]) -> bool:
    return any(set(ids) == set(map(str, range(start, start + len(ids)))) for start in (0, 1))


def _fault(reading: Reading, line: int, cause: str) -> InputError:
    return InputError(
        f"{reading.file}:{line}: {cause}. Correct the dictionary, or pass --dictionaries ignore "
        "to take the numbers themselves for labels."
    )
