"""Reading a file as text: detecting its encoding, and taking its lines a block at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TextIO

from kgeflow.data.ingest.readers.context import ReadContext
from kgeflow.data.ingest.sources.files import File
from kgeflow.errors import InputError, excerpt
from kgeflow.runtime.progress import log

BLOCK_CHARACTERS = 2**22
MAX_LINE_CHARACTERS = 2**22
UNICODE_ENCODINGS = ("utf-32", "utf-16", "utf-16-le", "utf-16-be", "utf-8-sig", "utf-8")
WESTERN = "cp1252"
# Other single-byte encodings cannot be told from cp1252 by a few labels, so they must be named.
DETECTED_ENCODINGS = (*UNICODE_ENCODINGS, WESTERN)
UNDECODABLE = re.compile("[\0\ud800-\udfff]")
# Western words have their accents one by one, and never as UTF-8's sequences of bytes.
RUN_OF_HIGH_BYTES = re.compile(rb"[\x80-\xff]{4}")
UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
WORD_BEYOND_ASCII = re.compile(r"[^\s,;|\"]{0,20}[^\0-\x7f][^\s,;|\"]{0,20}")
LINE_END = re.compile("\r\n?|\n")

NumberedLine = tuple[int, str]  # with its line number, from 1


def detect_encoding(sample: bytes, among: Sequence[str] | None = DETECTED_ENCODINGS) -> str:
    if sample.isascii() and b"\0" not in sample:  # which saves importing chardet
        return "utf-8"
    import chardet

    found = chardet.detect(
        sample,
        max_bytes=len(sample),
        compat_names=False,
        include_encodings=among,
        no_match_encoding=among[-1] if among else WESTERN,
    )
    return found["encoding"] or "utf-8"  # for a binary file


def detect_unicode(start: bytes) -> str:
    """Tell Unicode's encodings apart by the first characters, since a later NUL proves nothing."""
    return detect_encoding(start[:32], UNICODE_ENCODINGS)


def find_encoding(context: ReadContext) -> str:
    """Return the given encoding, or else detect it. If that is no Unicode, show a word as read."""
    unusual = (block for block in read_raw(context.file) if not block.isascii() or b"\0" in block)
    sample = next(unusual, b"")
    encoding = context.options.encoding or detect_encoding(sample)
    if encoding == WESTERN and not context.options.encoding:
        for block in chain([sample], unusual):
            if RUN_OF_HIGH_BYTES.search(UTF8_SEQUENCE.sub(b" ", block)):
                raise _not_western(block, context)
            if UTF8_SEQUENCE.search(block):  # so the rows with other bytes are bad rows
                return "utf-8-sig"
    if not (encoding.startswith("utf") or sample.isascii()):
        context.details["encoding"] = encoding
        log.warning(
            "%s is not Unicode. It is read as %s, which gives %s. If that is wrong, name its "
            "--encoding.",
            context.file,
            encoding,
            excerpt(_first_word(sample, encoding)),
        )
    return "utf-8-sig" if encoding == "utf-8" else encoding


def _not_western(block: bytes, context: ReadContext) -> InputError:
    guess = detect_encoding(block, among=None)
    return context.error(
        f"is neither Unicode nor Western European text. If {excerpt(_first_word(block, guess))} "
        f"is in a label, pass --encoding {guess}. Otherwise name the encoding that it was saved in."
    )


def _first_word(sample: bytes, encoding: str) -> str | None:
    word = WORD_BEYOND_ASCII.search(sample.decode(encoding, "replace"))
    return word[0] if word else None


def read_raw(file: File) -> Iterator[bytes]:
    """Yield a file's bytes in blocks, for a quick scan of the whole of it."""
    with file.explain_errors(), file.path.open("rb") as content:
        while block := content.read(2**18):
            yield block


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[TextIO]:
    """Open a file as text. Undecodable bytes become lone surrogates: see `encoding_problem`."""
    with (
        file.explain_errors(UnicodeError),
        file.path.open(encoding=encoding, errors="surrogateescape", newline="") as text,
    ):
        yield text


def encoding_problem(text: str) -> str | None:
    """Return the cause to reject a row for, if its text could not be decoded."""
    if UNDECODABLE.search(text):
        return "it holds a NUL, or bytes that do not fit the file's encoding (see --encoding)"
    return None


class Lines:
    """Reads text in blocks of whole lines, and counts them. A line that is too long is an error."""

    def __init__(self, file: TextIO, context: ReadContext) -> None:
        self.count = 0  # of the lines read so far
        self._file = file
        self._context = context
        self._endings: dict[int, str] = {}  # of the current lines, if a quoted field may hold one

    def read(self, size: int | None = None) -> str:
        """Return about `size` characters, or "" at the end. Every line ends in a line feed."""
        block = self._file.read(size or BLOCK_CHARACTERS)
        last_line_length = len(block) - max(block.rfind("\n"), block.rfind("\r")) - 1
        rest_of_line = self._file.readline(MAX_LINE_CHARACTERS)
        if last_line_length + len(rest_of_line) >= MAX_LINE_CHARACTERS:
            line = self.count + block.count("\n") + 1
            raise InputError(
                f"{self._context.file}:{line}: the line has {MAX_LINE_CHARACTERS:,} characters or "
                "more, which is the limit. Put one triple on each line."
            )
        block += rest_of_line
        if "\r" in block:
            if '"' in block or size == 1:  # one line is asked for to finish a quoted field
                self._endings |= enumerate(LINE_END.findall(block), self.count + 1)
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        if block and not block.endswith("\n"):
            block += "\n"
        self.count += block.count("\n")
        return block

    def ending(self, line: int) -> str:
        """How a line of the current block, or of one that was read after it, ended in the file."""
        return self._endings.get(line, "\n")

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Yield the remaining blocks, each with the number of its first line."""
        while True:
            first_line = self.count + 1
            self._endings.clear()
            block = self.read()
            if not block:
                return
            yield first_line, block

    def non_blank(self) -> Iterator[NumberedLine]:
        """Yield the remaining lines that are not blank."""
        for first_line, block in self.blocks():
            for number, line in enumerate(block.split("\n"), first_line):
                if line.strip():
                    yield number, line


class Utf8Stream:
    """Gives text to a parser as UTF-8, without an XML declaration that might say otherwise."""

    def __init__(self, file: TextIO) -> None:
        start = re.sub(r"^<\?xml.*?\?>", "", file.read(1024))
        self._file = file
        self._buffer = start.encode(errors="surrogateescape")

    def read(self, size: int) -> bytes:
        if len(self._buffer) < size:
            self._buffer += self._file.read(size).encode(errors="surrogateescape")
        chunk = self._buffer[:size]
        self._buffer = self._buffer[size:]
        return chunk


def read_lines(context: ReadContext) -> list[NumberedLine]:
    """Return the lines that are not blank, of a file that fits in memory."""
    with open_text(context.file, find_encoding(context)) as file:
        return list(Lines(file, context).non_blank())
