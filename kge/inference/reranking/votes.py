"""Adding up and ranking a block of queries' many votes for entities, by sorting single integers.

numpy sorts integers several times faster than it finds their order. So a query, an id and a rounded
value are packed into one. That allows 256 queries, and values from 0 to 1.
"""

import numpy as np

from ...arrays import Floats, Ints
from ..search import Pairs

VALUE_BITS = 24
ID_BITS = 31
LARGEST_VALUE = 2**VALUE_BITS - 1
LARGEST_ID = 2**ID_BITS - 1


def add_up(pairs: Pairs, values: Floats) -> tuple[Pairs, Floats]:
    """The distinct pairs, sorted, and the sum of the values of each."""
    rounded = (values * LARGEST_VALUE).astype(np.int64)
    packed = np.sort((pairs.queries << ID_BITS | pairs.ids) << VALUE_BITS | rounded)
    keys = packed >> VALUE_BITS
    firsts = run_starts(keys)
    sums = np.add.reduceat(packed & LARGEST_VALUE, firsts) / LARGEST_VALUE
    return Pairs(keys[firsts] >> ID_BITS, keys[firsts] & LARGEST_ID), sums


def strongest(pairs: Pairs, strengths: Floats, top: int) -> Ints:
    """The positions of each query's `top` strongest pairs. Strengths may be above 1 here."""
    # The bits of a positive float rise with it, and the first 24 keep five digits.
    rounded = strengths.astype(np.float32).view(np.int32) >> 31 - VALUE_BITS
    packed = (pairs.queries << VALUE_BITS | LARGEST_VALUE - rounded) << ID_BITS
    order: Ints = np.sort(packed | np.arange(len(packed))) & LARGEST_ID
    return order[pairs.take(order).places < top]


def run_starts(values: Ints) -> Ints:
    """Where each run of equal values starts. No value may be negative."""
    return np.flatnonzero(np.diff(values, prepend=-1))
