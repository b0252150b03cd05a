"""Turning texts into vectors with a sentence-embedding model, and keeping them for the next run."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kgeflow.arrays import Floats, blocks
from kgeflow.devices.discovery import resolve_devices
from kgeflow.errors import InputError, WriteError, excerpt
from kgeflow.io.folders import absolute, file_digest, fingerprint_of
from kgeflow.io.home import home
from kgeflow.runtime.progress import Progress, log

CACHE_FOLDER = "texts"
MAX_TOKENS = 64  # the time grows with the length, and a description says most at its start
TEXTS_PER_BATCH = 64
TEXTS_PER_COMMIT = 512
LOCK_TIMEOUT_SECONDS = 600
CREATE_VECTORS = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)"


def encoder_fingerprint(encoder: str) -> str:
    """A hash of a folder's files, or of a name on a hub."""
    folder = absolute(encoder)
    if not folder.is_dir():
        return fingerprint_of([encoder, MAX_TOKENS])
    files = sorted(file for file in folder.rglob("[!.]*") if file.is_file())
    return fingerprint_of([list(map(file_digest, files)), MAX_TOKENS])


def encode(encoder: str, texts: Sequence[str | None]) -> Floats:
    """Give each text a vector of length 1, and None one of zeros: float16 [texts, width].

    The encoder is loaded only if the cache lacks some text. At least one must not be None.
    """
    with _open_cache(encoder) as cache:

        def look_up(text: str) -> bytes | None:
            row = cache.execute("SELECT vector FROM vectors WHERE key = ?", [_key(text)]).fetchone()
            return row[0] if row else None

        found = {text: look_up(text) for text in filter(None, texts)}
        # By length, so that a batch has little padding.
        missing = sorted((text for text in found if found[text] is None), key=len, reverse=True)
        log.info("Texts to encode: %s, of %s", f"{len(missing):,}", f"{len(found):,}")
        for own, vectors in _encode_in_blocks(encoder, missing) if missing else ():
            found |= zip(own, map(np.ndarray.tobytes, vectors), strict=True)
            with cache:
                rows = [(_key(text), found[text]) for text in own]
                cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
    zeros = bytes(len(next(iter(found.values())) or b""))
    joined = b"".join(found.get(text or "") or zeros for text in texts)
    return np.frombuffer(joined, np.float16).reshape(len(texts), -1)


def check_installed() -> None:
    """Refuse `text.encoder` now, and not after a training, if its library is missing."""
    from importlib.util import find_spec

    if not find_spec("sentence_transformers"):
        raise InputError(
            "text.encoder needs the library sentence-transformers. Install kgeflow with its extra "
            "`text`: run `pip install '.[text]'` in its clone."
        )


def _encode_in_blocks(encoder: str, texts: list[str]) -> Iterator[tuple[list[str], Floats]]:
    model = _load(encoder)
    with Progress("encode", len(texts), "texts") as progress:
        for block in blocks(len(texts), TEXTS_PER_COMMIT):
            vectors = model.encode(
                texts[block],
                batch_size=TEXTS_PER_BATCH,
                normalize_embeddings=True,
                show_progress_bar=False,
            )
            yield texts[block], vectors.astype(np.float16)
            progress.advance(len(vectors))


def _load(encoder: str) -> Any:
    check_installed()
    log.info("Loading the text encoder %s", encoder)
    from sentence_transformers import SentenceTransformer

    folder = absolute(encoder)
    source = str(folder) if folder.is_dir() else encoder
    try:
        model = SentenceTransformer(source, device=resolve_devices("auto")[0])
    except Exception as error:  # the hub's client and each kind of model raise their own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"The text encoder {excerpt(encoder)} cannot be loaded: {cause}. Set text.encoder to "
            "a model's name on the hub, such as sentence-transformers/all-MiniLM-L6-v2, or to its "
            "folder."
        ) from error
    model.max_seq_length = min(model.max_seq_length or MAX_TOKENS, MAX_TOKENS)
    return model


@contextmanager
def _open_cache(encoder: str) -> Iterator[sqlite3.Connection]:
    file = Path(home(), CACHE_FOLDER, f"{encoder_fingerprint(encoder)[:16]}.sqlite")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(file, timeout=LOCK_TIMEOUT_SECONDS)) as cache:
            cache.execute(CREATE_VECTORS)
            yield cache
    except sqlite3.Error as error:
        raise WriteError(
            f"The cache of encoded texts, {file}, cannot be used: {error}. Check that the disk has "
            "room, or delete the file."
        ) from error


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
