"""Reading a Parquet file of triples."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kgeflow.data.dataset import TRIPLES_PER_READ, WEIGHT
from kgeflow.data.delimited import HEAVIEST, LIGHTEST, columns_named_by
from kgeflow.errors import InputError

MAGIC = b"PAR1"


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(MAGIC) + 1)
    # PAR1 is also a protein, and may start a line. In Parquet, what follows is not text.
    return start[:-1] == MAGIC and start[-1:] < b" " and start[-1:] != b"\t"


def read_labelled_triples(path: Path, on_bytes: Callable[[int], None]) -> Iterator[pa.Table]:
    """As `delimited.read_labelled_triples`. Integers are labels too."""
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            found, first = file.schema_arrow.names, 1
            if not (names := columns_named_by(found)):
                raise InputError(
                    f"{path} has the columns {', '.join(found)}. It needs head, relation and "
                    "tail, and may have weight."
                )
            for batch in file.iter_batches(TRIPLES_PER_READ):
                columns = zip(names, batch.columns, strict=True)
                yield pa.table({name: _checked(c, name, path, first) for name, c in columns})
                first += len(batch)
        on_bytes(path.stat().st_size)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {path} as Parquet: {error}. Check that the file is whole."
        ) from error


def _checked(column: pa.Array, name: str, path: Path, first_row: int) -> pa.Array:
    if name == WEIGHT:
        column = column.cast(pa.float32(), safe=False)
        is_sound = pc.and_(pc.greater_equal(column, LIGHTEST), pc.less_equal(column, HEAVIEST))
        fault = f"is not a number from {LIGHTEST:g} to {HEAVIEST:g}"
    elif pa.types.is_floating(column.type):
        raise InputError(f"{path}: the {name} column holds floats. Store labels as text.")
    else:
        column = column.cast(pa.string())
        is_sound, fault = pc.not_equal(pc.utf8_trim_whitespace(column), ""), "is empty"
    if (row := pc.index(is_sound.fill_null(False), False).as_py()) >= 0:
        raise InputError(f"{path}, row {first_row + row}: the {name} {fault}. Correct this row.")
    return column
