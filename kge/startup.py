"""Starting and ending kgeflow's own processes quickly. None of this is done to a user's program."""

import atexit
import gc

OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Python's own is 700


def collect_seldom() -> None:
    """Large libraries make a million lasting objects. Searching them for garbage, as they are
    imported and again at exit, takes half of a short command's time."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
