"""Decompressing files and extracting archives, which are recognised by their first bytes.

What comes out is written under a number, never under its own name, so it cannot leave its folder.
"""

import bz2
import gzip
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, Any

import pyarrow as pa

from kgeflow.data.ingest.sources.files import File, Layout, infer_layout
from kgeflow.errors import InputError

# Limits against decompression bombs.
BYTES_ALWAYS_ALLOWED = 2**28
MAX_EXPANSION = 500  # times the packed size
MAX_DEPTH = 6  # of packing within packing
MAX_MEMBERS = 100_000

BYTES_PER_READ = 2**22
MAGIC_BYTES = 265  # tar's magic number ends there
DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": lambda raw: gzip.GzipFile(fileobj=raw),
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.BZ2File,
    rb"\xfd7zXZ\x00": lzma.LZMAFile,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
ZIP_MAGIC = rb"PK(\x03\x04|\x05\x06)"
TAR_MAGIC = rb"(?s).{257}ustar(\x00|  \x00)"
ZIP_LINK_TYPE = 0xA  # the top four bits of a member's attributes

DAMAGE_ERRORS = (
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    pa.ArrowException,
)
ZIP_UNSUPPORTED_ERRORS = (RuntimeError, NotImplementedError)  # a password; an unknown method


class Unpacker:
    """Unpacks a source's files into a scratch folder, within one budget of bytes for them all."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._file_numbers = count()
        self._bytes_left = BYTES_ALWAYS_ALLOWED

    def expand(self, layout: Layout) -> Layout:
        """Return the layout with plain files. A lone archive is replaced by its members' layout."""
        self._bytes_left += MAX_EXPANSION * sum(file.path.stat().st_size for file in layout.files)
        return self._unpack_layout(layout, depth=0)

    def _unpack_layout(self, layout: Layout, depth: int) -> Layout:
        if len(layout.files) == 1 and not layout.files[0].header:
            return self._unpack(layout.files[0], depth)
        return layout.map_files(lambda file: self._unpack_to_one_file(file, depth))

    def _unpack_to_one_file(self, file: File, depth: int) -> File:
        first, *others = self._unpack(file, depth).files
        if others:
            raise InputError(f"{file} holds several files. Give it alone, or unpack it.")
        if file.header:
            header = self._unpack_to_one_file(file.header, depth)
            return replace(first, path=self._join(header, first))
        return first

    def _join(self, header: File, data: File) -> Path:
        target = self._scratch / str(next(self._file_numbers))
        with data.explain_errors(), target.open("wb") as out, data.path.open("rb") as rows:
            out.write(header.read_start(BYTES_PER_READ).rstrip(b"\r\n") + b"\n")
            if rows.read(len(BOM_UTF8)) != BOM_UTF8:
                rows.seek(0)
            shutil.copyfileobj(rows, out)
        return target

    def _unpack(self, file: File, depth: int) -> Layout:
        if depth > MAX_DEPTH:
            raise InputError(f"{file} is packed more than {MAX_DEPTH} times over. Unpack it.")
        start = file.read_start(MAGIC_BYTES)
        for magic, decompressor in DECOMPRESSORS.items():
            if re.match(magic, start):
                with file.explain_errors(*DAMAGE_ERRORS), file.path.open("rb") as raw:
                    plain = self._copy(decompressor(raw), file, compressed=raw)
                return self._unpack(replace(file, path=plain), depth + 1)
        with file.explain_errors(*DAMAGE_ERRORS, *ZIP_UNSUPPORTED_ERRORS):
            if re.match(TAR_MAGIC, start):
                members = list(self._extract_tar(file))
            elif re.match(ZIP_MAGIC, start) and not self._is_workbook(file):
                members = list(self._extract_zip(file))
            else:
                return Layout.single(file)
        return self._unpack_layout(infer_layout(members, str(file)), depth + 1)

    def _extract_tar(self, file: File) -> Iterator[File]:
        with tarfile.open(file.path, "r:") as archive:
            for number, member in enumerate(archive):
                _check_member_count(file, number)
                if member.isfile() and (content := archive.extractfile(member)):
                    self._check_budget(file, member.size)
                    yield _member_file(file, member.name, self._copy(content, file))
            if file.path.stat().st_size < archive.offset + tarfile.BLOCKSIZE:
                raise EOFError("the archive is cut off")  # between two members, tarfile is silent

    def _extract_zip(self, file: File) -> Iterator[File]:
        with zipfile.ZipFile(file.path) as archive:
            for member in archive.infolist():
                is_link = member.external_attr >> 28 == ZIP_LINK_TYPE
                if not (member.is_dir() or is_link):
                    with archive.open(member) as content:
                        yield _member_file(file, member.filename, self._copy(content, file))

    def _is_workbook(self, file: File) -> bool:
        """Tell an .xlsx from any other zip, and hold either to the limits.

        The stated sizes are enough for that, because zipfile reads no more than they state.
        """
        with zipfile.ZipFile(file.path) as archive:
            _check_member_count(file, len(archive.infolist()))
            self._check_budget(file, sum(member.file_size for member in archive.infolist()))
            return "xl/workbook.xml" in archive.namelist()

    def _copy(self, content: IO[bytes], file: File, compressed: IO[bytes] | None = None) -> Path:
        """Write `content` to a new file. How far `compressed` has been read shows a bomb early."""
        target = self._scratch / str(next(self._file_numbers))
        with target.open("wb") as out:
            while block := content.read(BYTES_PER_READ):
                if compressed:
                    limit = max(BYTES_ALWAYS_ALLOWED, MAX_EXPANSION * compressed.tell())
                    if out.tell() > limit:
                        raise _too_large(file)
                self._check_budget(file, len(block))
                self._bytes_left -= out.write(block)
        return target

    def _check_budget(self, file: File, size: int) -> None:
        if size > self._bytes_left:
            raise _too_large(file)


@contextmanager
def open_unpacked(path: Path) -> Iterator[File]:
    """Yield one file, decompressed if need be. A decompressed copy is removed after the block."""
    source = File(path, PurePosixPath(path.name), str(path))
    with TemporaryDirectory() as scratch:
        with source.explain_errors():
            layout = Unpacker(Path(scratch)).expand(Layout.single(source))
        yield layout.files[0]


def _member_file(archive: File, name: str, path: Path) -> File:
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
    return File(path, PurePosixPath(*parts), f"{archive}/{'/'.join(parts)}")


def _check_member_count(file: File, members: int) -> None:
    if members > MAX_MEMBERS:
        raise InputError(f"{file} has over {MAX_MEMBERS:,} members. Unpack those that you need.")


def _too_large(file: File) -> InputError:
    return InputError(
        f"{file} expands to over {MAX_EXPANSION} times its size, which is the limit. If you "
        "trust it, unpack it yourself."
    )
