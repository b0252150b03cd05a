import errno
import os
from contextlib import closing

import numpy as np
import pytest

from kgeflow.training.buckets.buffer import BucketBuffer, map_table
from kgeflow.training.buckets.layout import EMPTY, BucketLayout
from kgeflow.training.local.shared_memory import SharedArrays
from kgeflow.training.tables import Table


@pytest.fixture(params=[1000, 200_000], ids=["buffered", "direct"])
def parts(request, tmp_path):
    layout = BucketLayout(request.param, buckets=6, held=3)
    with closing(SharedArrays(tmp_path)) as shared:
        widths = {"rows": 3, "state": 1}
        memory = Table(*(shared.zeros(n, (layout.buffer_rows, w), "f4") for n, w in widths.items()))
        with closing(BucketBuffer(layout, memory, tmp_path)) as buffer:
            buffer.create_files()
            files = Table(
                *(map_table(tmp_path, n, layout.padded_rows, w) for n, w in widths.items())
            )
            files.rows[:] = np.arange(layout.padded_rows)[:, None]
            buffer.clear()
            yield layout, memory, buffer, files


def rows_of(layout, blocks):
    return (blocks[:, None] * layout.block_rows + np.arange(layout.block_rows)).ravel()


def test_no_update_is_lost_in_any_order_of_states_and_groupings(parts):
    layout, memory, buffer, files = parts
    generator = np.random.default_rng(0)
    updates = np.zeros(layout.padded_rows)
    for _ in range(3):
        blocks = layout.shuffle_blocks(generator)
        count = len(layout.states) - 1
        for state in [*range(count), *generator.integers(count, size=5)]:
            now, later = (
                {slot: blocks[bucket] for slot, bucket in enumerate(own) if bucket != EMPTY}
                for own in layout.states[state : state + 2]
            )
            buffer.hold(now, {slot: own for slot, own in later.items() if slot not in now})
            for slot, own in now.items():
                place = slice(slot * layout.bucket_rows, (slot + 1) * layout.bucket_rows)
                ids = rows_of(layout, own)
                assert np.array_equal(memory.rows[place, 2], ids)
                assert np.array_equal(memory.state[place, 0], updates[ids])
                memory.state[place] += 1
                updates[ids] += 1
    buffer.flush()
    assert np.array_equal(files.state[:, 0], updates)


def test_a_bucket_that_could_not_be_written_is_kept(parts, monkeypatch):
    layout, memory, buffer, files = parts
    blocks = layout.shuffle_blocks(np.random.default_rng(0))
    buffer.hold({0: blocks[0]}, {})
    memory.state[:] = 7

    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwritev", refuse)
        buffer.hold({1: blocks[1]}, later={0: blocks[2]})
        with pytest.raises(OSError, match="No space"):
            buffer.hold({0: blocks[2]}, {})
    buffer.flush()
    assert (files.state[rows_of(layout, blocks[0])] == 7).all()
