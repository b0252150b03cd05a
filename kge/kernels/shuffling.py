"""Keyed permutations that are computed and never stored.

A shuffled pass over a billion triples takes no memory, and any step's batch follows from the
seed and the step's number alone. The permutation is a Feistel network over the next power of two,
applied again until the result is in range (cycle walking; Black and Rogaway 2002).
"""

import hashlib

import numpy as np
from numpy import uint64

from kgeflow.arrays import Ints
from kgeflow.kernels import inline, kernel


def key_for(*purpose: int | str) -> int:
    """Derive an independent 62-bit key for each `purpose`. Respelling one changes its results."""
    return int.from_bytes(hashlib.blake2b(repr(purpose).encode(), digest_size=8).digest()) >> 2


@inline
def _scramble(value: uint64) -> uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    value = (value ^ (value >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> uint64(27))) * uint64(0x94D049BB133111EB)
    return value ^ (value >> uint64(31))


@kernel
def permute(indices: Ints, size: int, key: int) -> Ints:
    """Send each of `indices` through the permutation of range(size) that `key` selects."""
    bits = 2
    while (1 << bits) < size:
        bits += 1
    low_bits = uint64(bits // 2)
    low_mask = uint64((1 << bits // 2) - 1)
    high_mask = uint64((1 << bits - bits // 2) - 1)
    round_keys = [_scramble(_scramble(uint64(key)) + uint64(number)) for number in range(6)]

    permuted = np.empty(len(indices), np.int64)
    for i in range(len(indices)):
        value = uint64(indices[i])
        while True:
            high, low = value >> low_bits, value & low_mask
            for number in range(0, 6, 2):
                high = (high + _scramble(low ^ round_keys[number])) & high_mask
                low = (low + _scramble(high ^ round_keys[number + 1])) & low_mask
            value = high << low_bits | low
            if value < uint64(size):
                break
        permuted[i] = value
    return permuted


@kernel
def draw(samples: int, count: int, size: int, key: int) -> Ints:
    """Draw independent samples of range(size): [samples, count]. None repeats before it has to."""
    drawn = np.empty((samples, count), np.int64)
    first = np.arange(count) % size
    for sample in range(samples):
        permuted = permute(first, size, key + sample)
        for i in range(count):
            drawn[sample, i] = permuted[i]
    return drawn


@kernel
def draw_in_passes(first: int, count: int, size: int, key: int) -> Ints:
    """Take `count` values, from the `first` on, of endless passes over a reshuffled range(size)."""
    drawn = np.empty(count, np.int64)
    done = 0
    while done < count:
        number, start = divmod(first + done, size)
        for value in permute(np.arange(start, min(size, start + count - done)), size, key + number):
            drawn[done] = value
            done += 1
    return drawn
