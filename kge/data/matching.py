"""Matching two streams of triples exactly, in bounded memory, by sorting them a bucket at a time.

Each triple becomes one integer key. From its highest bits to its lowest, a key has:

    the relation | the lower entity id | the higher id | whether that is the head | the graph

So in sorted order a triple is next to its match, or else next to its reverse. The buckets are files
in the temporary folder. A triple's bucket is the sum of its entity ids, modulo the number of
buckets. That stands in for the higher id's last bits, so any graph's keys fit in 64 bits.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Bools, Ints
from kgeflow.io.spilling import append_by_file

KEYS_PER_BUCKET = 2**22
KEY_BITS = 63
OLD, NEW = 0, 1  # the graph, in a key's last bit


class Matches(NamedTuple):
    """How some of two graphs' distinct triples compare."""

    kept: Ints  # [relations]: how many both graphs have
    removed: Ints  # [n, 3]: those that only the old graph has
    added: Ints  # [m, 3]: those that only the new graph has
    is_reversed: Bools  # [n]: whether a removed triple's reverse was added


def match_triples(
    old: Iterable[Ints], new: Iterable[Ints], entities: int, relations: int, triples: int
) -> Iterator[Matches]:
    """Compare two graphs that share their ids, and yield the result for each bucket.

    The counts of `entities` and `relations` bound the ids. `triples` is about how many both have.
    """
    entity_bits = entities.bit_length()
    excess_bits = relations.bit_length() + 2 * entity_bits + 2 - KEY_BITS
    bucket_bits = max(excess_bits, (triples // KEYS_PER_BUCKET).bit_length())
    layout = _KeyLayout(entity_bits, min(bucket_bits, entity_bits))
    with TemporaryDirectory(prefix="kgeflow-matching-") as scratch, ThreadPoolExecutor(1) as pool:
        pending: Future[None] = pool.submit(lambda: None)
        for graph, batches in {OLD: old, NEW: new}.items():
            for batch in batches:  # one is read while the one before it is written
                pending.result()
                pending = pool.submit(_append_to_buckets, Path(scratch), batch, graph, layout)
        pending.result()
        for file in Path(scratch).iterdir():
            yield _match_bucket(np.fromfile(file, np.int64), int(file.name), layout, relations)


@dataclass(frozen=True)
class _KeyLayout:
    """Turns triples into keys and buckets, and back."""

    entity_bits: int
    bucket_bits: int

    @property
    def low_shift(self) -> int:
        return 2 + self.entity_bits - self.bucket_bits

    @property
    def relation_shift(self) -> int:
        return self.low_shift + self.entity_bits

    def encode(self, triples: Ints, graph: int) -> tuple[Ints, Ints]:
        """Return each triple's key, and its bucket."""
        heads, relations, tails = triples.T
        keys = relations << self.relation_shift | graph
        keys |= np.minimum(heads, tails) << self.low_shift
        keys |= np.maximum(heads, tails) >> self.bucket_bits << 2
        keys |= (heads > tails) << 1
        return keys, (heads + tails) & (2**self.bucket_bits - 1)

    def decode(self, keys: Ints, bucket: int) -> Ints:
        lows = (keys >> self.low_shift) % 2**self.entity_bits
        highs = (keys % 2**self.low_shift) >> 2 << self.bucket_bits
        highs |= (bucket - lows) % 2**self.bucket_bits
        heads = np.where(keys & 2, highs, lows)
        return np.stack([heads, keys >> self.relation_shift, lows + highs - heads], axis=1)


def _append_to_buckets(folder: Path, triples: Ints, graph: int, layout: _KeyLayout) -> None:
    keys, buckets = layout.encode(triples, graph)
    append_by_file(folder, buckets, keys)


def _match_bucket(keys: Ints, bucket: int, layout: _KeyLayout, relations: int) -> Matches:
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    is_kept = _has_partner(keys, differing=0b01)
    last_keys = (np.arange(1, relations + 1) << layout.relation_shift) - 1  # of each relation
    kept = np.diff(np.searchsorted(keys[is_kept], last_keys, side="right"), prepend=0) // 2

    changed = keys[~is_kept]
    is_new = (changed & 1) == NEW
    return Matches(
        kept=kept,
        removed=layout.decode(changed[~is_new], bucket),
        added=layout.decode(changed[is_new], bucket),
        is_reversed=_has_partner(changed, differing=0b11)[~is_new],
    )


def _has_partner(keys: Ints, differing: int) -> Bools:
    """Which sorted keys have a neighbour that differs from them in exactly the bits `differing`."""
    is_pair = (keys[1:] ^ keys[:-1]) == differing
    has_partner = np.zeros(len(keys), bool)
    has_partner[1:] = is_pair
    has_partner[:-1] |= is_pair
    return has_partner
