"""Samples the memory and the disk that a command uses while it runs, and limits its memory."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import psutil

from harness import note

# The memory mappings that hold embeddings or optimiser state.
TABLE = re.compile(r"(memfd:kgeflow-|/)(entity|relation|projection|rows|state)(\.state|\.npy| |$)")
LIBRARY = re.compile(r"\.so(\.[\d.]+)?$")


class Reading(NamedTuple):
    """One sample. In its memory, a page that the processes share counts once."""

    time: float
    memory: int
    tables: int  # the part of it that is embeddings and optimiser state
    disk: int


def watch(command: Sequence[str], folder: Path, every: float) -> tuple[Any, list[Reading]]:
    """Run a command, with a reading `every` so many seconds and one after its end.

    Return its JSON and the readings. The disk that it uses is the size of `folder`.
    """
    readings = []
    with TemporaryFile("w+") as result, TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=result, stderr=log, stdin=subprocess.DEVNULL)
        while process.poll() is None:
            readings.append(Reading(time.time(), *_memory(process), size_of(folder)))
            time.sleep(every)
        result.seek(0)
        log.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{log.read()[-4000:]}")
        printed = json.loads(result.read() or "null")  # under torchrun, only the first rank prints
        return printed, [*readings, Reading(time.time(), 0, 0, size_of(folder))]


@contextmanager
def memory_limit(limit: float) -> Iterator[list[str]]:
    """Yield the words that start a command in a control group of its own, below this process's.

    Its limit counts the page cache too. Where no such group can be made, there are no words.
    """
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = {controller: path for _, controller, path in (own.split(":", 2) for own in lines)}
    controller, file = ("memory", "limit_in_bytes") if "memory" in groups else ("", "max")
    group = Path("/sys/fs/cgroup", controller, groups[controller][1:], f"kgeflow-{os.getpid()}")
    try:
        group.mkdir()
        (group / f"memory.{file}").write_text(str(int(limit)))
        words = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    except OSError as error:
        note(f"The memory is measured, but not limited: {error}")
        words = []
    try:
        yield words
    finally:
        with suppress(OSError):
            group.rmdir()


def peak(readings: Sequence[Reading]) -> Reading:
    """Return the reading with the most memory that lasted for two readings.

    A single one may count a process twice, as it starts or ends.
    """
    lasting = (min(pair, key=lambda r: r.memory) for pair in pairwise(readings))
    return max(lasting, key=lambda reading: reading.memory)


def size_of(folder: Path) -> int:
    """The bytes of a folder's files. One with several names counts once."""
    sizes = {}
    with suppress(FileNotFoundError):  # files come and go
        for status in map(Path.stat, folder.rglob("*")):
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def _memory(parent: psutil.Process) -> tuple[int, int]:
    """The bytes that the processes hold, and the tables' part of them.

    A library's own pages count once and in full. Their proportional size would shrink whenever
    another program, such as a test beside this one, has loaded the library too.
    """
    maps = []
    with suppress(psutil.Error):  # and so do processes
        for process in [parent, *parent.children(recursive=True)]:
            maps += process.memory_maps()
    total = 0
    libraries: dict[str, int] = {}
    for mapping in maps:
        if LIBRARY.search(mapping.path):
            total += mapping.anonymous
            from_file = mapping.rss - mapping.anonymous
            libraries[mapping.path] = max(from_file, libraries.get(mapping.path, 0))
        else:
            total += mapping.pss
    return total + sum(libraries.values()), sum(m.pss for m in maps if TABLE.search(m.path))
