"""`kgeflow.startup` for the other programs that the tests start, such as Prefect's and MLflow's."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
