import numpy as np

from kgeflow.testing import check_model


def test_hole():
    check_model("HolE", lambda h, r, t: sum(r[k] * h @ np.roll(t, -k) for k in range(len(r))))
