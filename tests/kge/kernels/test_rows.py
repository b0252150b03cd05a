import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kgeflow.kernels.rows import assign_slots


@given(st.lists(st.integers(0, 30) | st.integers(0, 2**31 - 1), max_size=300))
def test_each_distinct_id_gets_one_slot(ids):
    distinct, slots = assign_slots(np.array(ids, np.int64))
    assert distinct.tolist() == list(dict.fromkeys(ids))
    assert distinct[slots].tolist() == ids
