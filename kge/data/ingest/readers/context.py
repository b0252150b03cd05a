"""What every reader takes and gives: the context of the file that it reads, and batches of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.readers.nodes import Nodes
from kgeflow.data.ingest.sources.files import File
from kgeflow.errors import InputError, excerpt
from kgeflow.io.folders import Json

SAMPLE_ROWS = 1000  # from which a file's delimiter, header and columns are inferred
BATCH_ROWS = 2**16
MAX_BAD_ROWS_LISTED = 1000
MAX_NAMES_LISTED = 40
DECIMAL_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"

Row = Sequence[str]
NumberedRow = tuple[int, Row]  # with its line number, from 1
ColumnMap = dict[str, int]  # each role's column, from 0


class Batch(NamedTuple):
    """Holds rows as text columns, before they are checked: any value may be empty or null."""

    columns: dict[str, pa.Array]  # by role, such as head, relation and tail
    lines: Sequence[int]  # each row's line, from 1, or its number in a format without lines

    def first(self, count: int | None) -> "Batch":
        return Batch({role: own[:count] for role, own in self.columns.items()}, self.lines[:count])


class Roles(Protocol):
    """Knows the columns of one kind of table: that of triples, or that of entities."""

    table_flag: str  # which chooses among a file's sheets or tables

    def looks_like_header(self, row: Row, sample: Sequence[Row], context: "ReadContext") -> bool:
        """Tell whether a row names columns. The other rows of `sample` settle a doubtful case."""

    def map_columns(
        self, header: Row | None, width: int, sample: Sequence[Row], context: "ReadContext"
    ) -> ColumnMap:
        """Find each role's column, and record it in `context`. `sample` has rows of `width`."""


def _triple_roles() -> Roles:
    from kgeflow.data.ingest.readers.columns.triples import TripleColumns  # it imports this

    return TripleColumns()


@dataclass
class BadRows:
    """Counts the rows that --skip-bad-rows left out of a source, and lists the first ones."""

    count: int = 0
    listed: list[Json] = field(default_factory=list)


@dataclass
class ReadContext:
    """The context in which one file is read: the options, and what its reader finds out."""

    file: File
    options: IngestOptions = field(default_factory=IngestOptions)
    bad_rows: BadRows = field(default_factory=BadRows)  # shared by a source's files
    file_index: int = 0  # among the source's files
    is_split_file: bool = False  # programs write such files, so odd first rows are seldom headers
    roles: Roles = field(default_factory=_triple_roles)
    wants_only_nodes: bool = False  # as for an entities file
    nodes: Nodes = field(default_factory=Nodes)  # shared by a source's files
    id_spaces: set[str] = field(default_factory=set)  # Neo4j's, in the headers of all those files

    # The reader fills in the rest, for the report and for the checks across files.
    format: str = ""
    details: dict[str, str] = field(default_factory=dict)  # such as the encoding
    column_names: dict[str, str] = field(default_factory=dict)  # by role, as the user knows them
    column_order: list[str] = field(default_factory=list)  # the triple's roles, from left to right
    unused_times: list[str] = field(default_factory=list)  # columns that --time could name
    literal_count: int = 0  # RDF statements that were left out
    negated_count: int = 0  # rows that say that their edge does not hold
    has_padded_numbers: bool = False  # its labels are numbers, whose spaces mean nothing
    is_property_graph: bool = False  # so a column with another name is just a property
    end_names: tuple[str, str] | None = None  # of the head and the tail, if the format has them
    assumes_column_order: bool = False  # nothing said which column is which
    assumes_no_header: bool = False  # the first row was taken for a triple, and nothing said so

    def reject(self, line: int, cause: str) -> None:
        """Report a bad row: raise an InputError, or under --skip-bad-rows record it and return."""
        line -= self.file.header is not None  # which was put before the file's own lines
        if not self.options.skip_bad_rows:
            raise InputError(
                f"{self.file}:{line}: {cause}. Correct it, or pass --skip-bad-rows to leave out "
                "such rows."
            )
        self.bad_rows.count += 1
        if len(self.bad_rows.listed) < MAX_BAD_ROWS_LISTED:
            self.bad_rows.listed.append({"file": str(self.file), "line": line, "cause": cause})

    def error(self, problem: str) -> InputError:
        """Build an error about the whole file. `problem` follows its name, as in "is empty"."""
        return InputError(f"{self.file} {problem}")

    def choose_table(self, names: Sequence[str], has_header: Callable[[str], bool]) -> str:
        """Pick the sheet or table that was asked for, or else the only one with a header."""
        listed = list_names(names) or "none"
        flag = self.roles.table_flag
        wanted = self.file.table or self.options.table
        if wanted is not None:
            found = [name for name in names if name == wanted]
            found = found or [name for name in names if name.lower() == wanted.lower()]
            if not found:
                raise self.error(f"has no table {wanted!r}: it has {listed}. Correct {flag}.")
        elif not names:
            raise self.error("is empty: it holds no table.")
        else:
            found = list(names) if len(names) == 1 else list(filter(has_header, names))
            if len(found) != 1:
                raise self.error(f"has the tables {listed}. Choose one with {flag}.")
        self.details["table"] = found[0]
        return found[0]


def are_blank(column: pa.Array) -> pa.Array:
    """Tell which values are empty or only white space. A null stays null."""
    return pc.or_(pc.equal(pc.binary_length(column), 0), pc.utf8_is_space(column))


def parse_numbers(column: pa.Array, context: ReadContext) -> pa.Array:
    """Parse text as float64, with null for what is no number."""
    texts = pc.utf8_trim_whitespace(column)
    if context.details.get("delimiter") == "semicolon":  # such files have decimal commas
        texts = pc.replace_substring(texts, ",", ".")
    is_number = pc.match_substring_regex(texts, DECIMAL_NUMBER)
    return pc.if_else(is_number, pc.utf8_ltrim(texts, "+"), None).cast(pa.float64())


def list_names(names: Sequence[str]) -> str:
    """Quote the first names of a file's columns or tables, for a message."""
    return ", ".join(map(excerpt, names[:MAX_NAMES_LISTED]))
