"""The options that say how to read a source and split it.

Each is a flag, a keyword of `kgeflow.ingest` and a field of the flow. `kgeflow --help` imports this
module, so it must import nothing heavy.
"""

import codecs
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from kgeflow.data.ingest.readers.formats import FORMATS
from kgeflow.errors import check_known, invalid_value
from kgeflow.settings.lists import LabelList

if TYPE_CHECKING:
    Format = str
else:
    Format = Literal[*FORMATS]

DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "spaces": " "}
DELIMITER_ALIASES = {"\\t": "\t", "space": " "}

# The options that say how to read a file of triples, and not what to make of them.
READING_OPTIONS = (
    *("columns", "header", "format", "delimiter", "quotes", "encoding", "table", "query"),
    "skip_bad_rows",
)
ENTITY_OPTIONS = ("entities", "entity_columns", "entity_table")


class IngestOptions(BaseModel):
    """How to read a source and split it. What is left unset is inferred from the content."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    columns: str | None = Field(
        None,
        description="the columns of the head, the relation, the tail and any weight, by name or "
        "by number from 1, as in drug,effect,gene or head=2,tail=1,weight=score",
    )
    header: int | None = Field(None, ge=0, description="the header's line; 0 if there is none")
    format: Format | None = Field(None, description="the format, whatever the file looks like")
    delimiter: str | None = Field(None, description=f"{', '.join(DELIMITERS)}, or any character")
    quotes: Literal["csv", "literal"] | None = Field(
        None, description="whether double quotes enclose fields, or belong to the labels"
    )
    encoding: str | None = Field(None, description="of text, as in cp1251 or shift_jis")
    table: str | None = Field(None, description="the table of a database, or a workbook's sheet")
    query: str | None = Field(
        None, description="a SELECT to run on a PostgreSQL, DuckDB or SQLite database"
    )
    dictionaries: Literal["id-first", "label-first", "ignore"] | None = Field(
        None, description="how to read the dictionaries beside integer triples"
    )
    time: str | None = Field(
        None,
        description="the column of dates or timestamps, by name or by number from 1; the newest "
        "triples are then held out, in place of any splits that the source has",
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="the order of day, month and year in dates such as 01/02/03"
    )
    duplicates: Literal["max", "sum", "count"] | None = Field(
        None,
        description="the weight of a triple that is in several rows: their largest weight, the sum "
        "of their weights, or how many they are (default: max)",
    )
    skip_bad_rows: bool = Field(False, description="go on after a bad row, and list it")
    join_labels: bool = Field(
        False,
        description="make one label of those that differ only in letter case, surrounding spaces "
        "or Unicode form",
    )
    entities: str | None = Field(
        None,
        description="a table with a header, which has each entity's label as its `id`, and any of "
        "its `type`, its `name` and its `description`; or a graph whose nodes have those",
    )
    entity_columns: str | None = Field(
        None,
        description="the entities file's columns, if named otherwise, as in id=sku,name=title",
    )
    entity_table: str | None = Field(None, description="the entities file's table or sheet")
    held_out: float | None = Field(
        None,
        ge=0,
        lt=0.5,
        description="the share for valid, and again for test, in place of any splits that the "
        "source has; 0 trains on everything (default: 0.05, if it has none)",
    )
    target_relations: LabelList = Field(
        None,
        description="hold out only triples of these relations, with commas between them (default: "
        "the setting target.relations in `run`, and otherwise all)",
    )
    split_seed: int = Field(0, ge=0, description="another seed gives another split")
    previous: str | None = Field(
        None,
        description="an earlier dataset or model, whose labels keep their ids and whose training "
        "triples stay in train",
    )

    @classmethod
    def parse(cls, /, **options: Any) -> Self:
        """Build the options, or raise an InputError that names the flag."""
        for name in options:
            check_known("option", name, cls.model_fields)
        try:
            return cls(**options)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            raise invalid_value(flag(name), options[name], problem) from error

    @model_validator(mode="before")
    @classmethod
    def _take_time_from_columns(cls, options: Any) -> Any:
        """Take time=DATE among --columns for --time DATE."""
        columns = cls._join_columns(options.get("columns")) if isinstance(options, dict) else None
        words = columns.split(",") if isinstance(columns, str) else []
        times = [word for word in words if word.partition("=")[0].strip() == "time" and "=" in word]
        if not times:
            return options
        others = ",".join(word for word in words if word not in times)
        return options | {"columns": others or None, "time": times[0].partition("=")[2].strip()}

    @field_validator("columns", "entity_columns", mode="before")
    @classmethod
    def _join_columns(cls, columns: object) -> object:
        """Accept a list or a dict in the place of comma-separated text."""
        if isinstance(columns, dict):
            columns = [f"{role}={column}" for role, column in columns.items()]
        return ",".join(map(str, columns)) if isinstance(columns, list | tuple) else columns

    @field_validator("previous", "entities", mode="before")
    @classmethod
    def _path_to_text(cls, path: object) -> str | None:
        return None if path is None else str(path)

    @field_validator("delimiter")
    @classmethod
    def _parse_delimiter(cls, name: str | None) -> str | None:
        if name is None:
            return None
        character = (DELIMITERS | DELIMITER_ALIASES).get(name, name)
        if len(character) != 1 or character in '"\r\n':
            raise ValueError(f"it should be {', '.join(DELIMITERS)}, or one character")
        return character

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError("it should be one that Python knows, such as cp1251") from None
        return name and codecs.lookup(name).name


def flag(option: str) -> str:
    """Spell an option as the command line does: held_out becomes --held-out."""
    return f"--{option.replace('_', '-')}"
