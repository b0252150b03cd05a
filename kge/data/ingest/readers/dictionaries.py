"""Reading id dictionaries, such as entities.dict, which give integer triples their labels."""

import csv
import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.data.ingest.readers import text
from kgeflow.data.ingest.readers.context import ReadContext
from kgeflow.data.ingest.readers.dialects import QUOTED_FIELD
from kgeflow.data.ingest.readers.text import NumberedLine
from kgeflow.errors import InputError, excerpt
from kgeflow.runtime.progress import log

ID = "[0-9]{1,18}"  # it fits in int64
ENTRY_BY_ORDER = {
    "id-first": re.compile(rf'\s*"?(?P<id>{ID})"?(?:\t|[,;|] *| +)(?P<label>[^\t]*\S[^\t]*)'),
    "label-first": re.compile(rf'(?P<label>[^\t]*?\S[^\t]*?)(?:\t|[,;|] *| +)"?(?P<id>{ID})"?\s*'),
}
HEADER_OR_COUNT = re.compile(r"(?i)\s*\d+\s*|.*\b(\w+_)?(id|idx|index)\b.*")
ID_COLUMN = re.compile(r"(?i)(\w+_)?(id|idx|index)")
LABEL_COLUMNS = ("name", "label", "entity", "relation")  # the likeliest first


@dataclass(frozen=True)
class Dictionary:
    """Maps the integer ids in a source's triples to the labels of entities, or of relations."""

    origin: str  # its file, for messages
    ids: pa.Array
    labels: pa.Array

    def look_up(self, column: pa.Array) -> pa.Array:
        """Return the labels of a text column of ids, with null for what is not one of the ids."""
        numbers = pc.if_else(are_ids(column), column, None).cast(pa.int64())
        return self.labels.take(pc.index_in(numbers, self.ids))

    def applies_to(self, column: pa.Array) -> bool:
        """Tell whether the numbers in `column` are its ids, rather than its labels."""
        known_ids = len(column) - self.look_up(column).null_count
        known_labels = pc.is_in(column, self.labels).true_count
        return bool(known_ids >= known_labels)


def are_ids(column: pa.Array) -> pa.Array:
    """Tell which values of a text column are non-negative integers."""
    return pc.match_substring_regex(column, f"^{ID}$")


def read_dictionary(context: ReadContext) -> Dictionary | None:
    """Read a file with an id and a label on each line. Return None for one that has no ids."""
    lines = text.read_lines(context)
    order: str | None = context.options.dictionaries
    if lines and _is_header_or_count(lines[0][1]):
        _, header = lines.pop(0)
        if len(re.findall("[\t,;]", header)) > 1:
            lines = _select_id_and_label(header, lines, context)
            order = "id-first"
    if not any(_is_entry(line) for _, line in lines):
        log.warning("%s has no ids beside labels, and is passed over", context.file)
        return None
    order = order or _detect_order([line for _, line in lines], context)
    line_of_id: dict[int, int] = {}
    line_of_label: dict[str, int] = {}
    for number, line in lines:
        entry = ENTRY_BY_ORDER[order].fullmatch(line)
        if not entry or text.encoding_problem(line):
            raise _error(context, number, f"{excerpt(line)} is not an entry, {order}")
        label = entry["label"] if "\t" in line else _unquote(entry["label"])
        first = line_of_id.setdefault(int(entry["id"]), number)
        if first != number:
            raise _error(context, number, f"the id {entry['id']} is repeated from line {first}")
        first = line_of_label.setdefault(label, number)
        if first != number:
            raise _error(
                context, number, f"the label {excerpt(label)} is repeated from line {first}"
            )
    context.format = "dictionary"
    context.details = {"order": order}
    ids = pa.array(line_of_id, pa.int64())
    labels = pa.array(line_of_label, pa.string())
    return Dictionary(str(context.file), ids, labels)


def _is_header_or_count(line: str) -> bool:
    return bool(HEADER_OR_COUNT.fullmatch(line)) and not _is_entry(line)


def _is_entry(line: str) -> bool:
    starts_with_id = bool(re.match(r"\d+\t", line))
    return starts_with_id or any(entry.fullmatch(line) for entry in ENTRY_BY_ORDER.values())


def _unquote(field: str) -> str:
    return field[1:-1].replace('""', '"') if QUOTED_FIELD.fullmatch(field) else field


def _select_id_and_label(
    header: str, lines: list[NumberedLine], context: ReadContext
) -> list[NumberedLine]:
    """Reduce the lines of a dictionary with further columns to an id, a tab and a label."""
    delimiter = max("\t,;", key=header.count)

    def split(line: str) -> list[str]:
        if delimiter == "\t":
            return line.split("\t")
        return next(csv.reader([line], delimiter=delimiter))

    names = [name.strip().lower() for name in split(header)]
    id_columns = [index for index, name in enumerate(names) if ID_COLUMN.fullmatch(name)]
    label_columns = [names.index(name) for name in LABEL_COLUMNS if name in names]
    if len(id_columns) != 1 or not label_columns:
        raise _error(context, 1, f"{excerpt(header)} does not name one id and a name or a label")
    padding = [""] * len(names)  # for a row that is too short
    rows = ((number, split(line) + padding) for number, line in lines)
    return [(number, f"{row[id_columns[0]]}\t{row[label_columns[0]]}") for number, row in rows]


def _detect_order(lines: list[str], context: ReadContext) -> str:
    """Pick the order that fits most lines. Among numeric labels, the ids count without gaps."""
    ids = {
        order: [entry["id"] for entry in map(pattern.fullmatch, lines) if entry]
        for order, pattern in ENTRY_BY_ORDER.items()
    }
    most = max(map(len, ids.values()))
    fitting = [order for order in ids if len(ids[order]) == most]
    if len(fitting) == 1:
        return fitting[0]
    gapless = [order for order in fitting if _count_without_gaps(ids[order])]
    if len(gapless) == 1:
        return gapless[0]
    if ids["id-first"] == ids["label-first"]:
        return "id-first"
    if re.search(r"(2|_to_)id\b", context.file.name.name.lower()):  # as in entity2id.txt
        return "label-first"
    raise context.error(
        f"can be read in two ways: {excerpt(lines[0])} is an id and a label (--dictionaries "
        "id-first), or a label and an id (--dictionaries label-first)."
    )


def _count_without_gaps(ids: list[str]) -> bool:
    return any(set(ids) == set(map(str, range(start, start + len(ids)))) for start in (0, 1))


def _error(context: ReadContext, line: int, cause: str) -> InputError:
    return InputError(
        f"{context.file}:{line}: {cause}. Correct the dictionary, or pass --dictionaries ignore "
        "to take the numbers themselves for labels."
    )
