"""Reading a file with one label on each line."""

from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from kgeflow.data.options import IngestOptions
from kgeflow.data.readers import text
from kgeflow.data.readers.reading import BadRows, Reading
from kgeflow.data.sources.files import File
from kgeflow.data.sources.layout import Layout
from kgeflow.data.sources.unpacking import Unpacker
from kgeflow.errors import InputError


def read_labels(path: Path) -> list[str]:
    with TemporaryDirectory() as scratch:
        given = File(path, PurePosixPath(path.name), str(path))
        with given.reading():
            file, *_ = Unpacker(Path(scratch)).expand(Layout({"train": [given]})).files
        lines = text.filled_lines(Reading(file, IngestOptions(), BadRows()))
    for number, line in lines:
        if fault := text.fault_in(line) or ("\t" in line and "it holds a tab"):
            raise InputError(f"{path}:{number}: {fault}. Put one label on each line, in UTF-8.")
    if not lines:
        raise InputError(f"{path} holds no labels. Put one on each line.")
    return [line for _, line in lines]
