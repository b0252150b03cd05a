"""The ranks of one torchrun, acting together through torch.distributed.

Only numbers and JSON travel, never pickles. Every rank must make the same calls in the same order.
"""

import ctypes
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from numpy.typing import NDArray

from kgeflow.arrays import stretch
from kgeflow.cluster.pulse import SECONDS_BETWEEN_BEATS, Pulse
from kgeflow.cluster.seat import Seat
from kgeflow.errors import InputError, TrainingError

Array = NDArray[Any]
Wait = Callable[[], None]

TO_JOIN = timedelta(minutes=2)  # torchrun has gathered the hosts by then
LONGEST_WAIT = timedelta(hours=6)  # for a rank that is busy all the while, as in joining shards
BETWEEN_LOOKS = timedelta(seconds=SECONDS_BETWEEN_BEATS)


class Team:
    def __init__(self, seat: Seat, group: distributed.ProcessGroupGloo, pulse: Pulse) -> None:
        self.seat, self.rank, self.size, self.pulse = seat, seat.rank, seat.size, pulse
        self._group: Any = group  # torch's types lack its methods
        self.underway: set[distributed.Work] = set()

    def stretch_of(self, total: int) -> slice:
        return stretch(total, self.rank, self.size)

    def exchange(
        self, sent: Array, sent_counts: Sequence[int], into: Array, counts: Sequence[int]
    ) -> Wait:
        """Start sending each rank its stretch of rows. Neither array may be used until the wait."""
        tensors = torch.from_numpy(into), torch.from_numpy(sent)
        options = distributed.AllToAllOptions()
        options.timeout = LONGEST_WAIT
        work = self._group.alltoall_base(*tensors, list(counts), list(sent_counts), options)
        self.underway.add(work)
        return partial(self._wait, work)

    def stacked(self, own: Array) -> Array:
        """Every rank's array, all of one shape."""
        each, ones = np.empty((self.size, *own.shape), own.dtype), [1] * self.size
        self.exchange(np.repeat(own[None], self.size, axis=0), ones, each, ones)()
        return each

    def joined(self, own: Array) -> list[Array]:
        """Every rank's rows, however many each has."""
        counts = self.stacked(np.array(len(own))).tolist()
        rows = np.empty((sum(counts), *own.shape[1:]), own.dtype)
        self.exchange(np.concatenate([own] * self.size), [len(own)] * self.size, rows, counts)()
        return np.split(rows, np.cumsum(counts)[:-1])

    def sum(self, own: float) -> float:
        return float(self.stacked(np.array(own, np.float64)).sum())

    def gather(self, value: object) -> list[Any]:
        """Every rank's JSON value."""
        texts = self.joined(np.frombuffer(json.dumps(value).encode(), np.uint8))
        return [json.loads(text.tobytes()) for text in texts]

    def check_same(self, what: str, value: object) -> None:
        values = self.gather(value)
        if others := [rank for rank, each in enumerate(values) if each != values[0]]:
            raise InputError(
                f"{self.pulse.name(others[0])} has another {what} than rank 0: {values[others[0]]}"
                f", not {values[0]}. Give every host the same."
            )

    def _wait(self, work: distributed.Work) -> None:
        while True:
            had_ended = work.is_completed()
            try:
                work.wait(BETWEEN_LOOKS)
                break
            except RuntimeError as error:  # torch's, for time being up as for a failure
                if had_ended:
                    raise self.pulse.explain(error) from error
            if not work.is_completed():
                self.pulse.heed()
        self.underway.remove(work)


@contextmanager
def joining(seat: Seat) -> Iterator[Team]:
    """An exception that leaves the block ends the other ranks too, with its cause."""
    team = _join(seat)
    try:
        yield team
    except BaseException as error:
        team.pulse.close(error)
        if team.underway:  # gloo cannot cancel it, and freeing the group would wait for it
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(team))
        raise
    team.pulse.close(None)


def _join(seat: Seat) -> Team:
    """gloo carries rows from a GPU's rank too: they live in host memory, which NCCL cannot send."""
    try:
        whole, *_ = next(distributed.rendezvous("env://", timeout=TO_JOIN))
        # The store outlives a restart, with the keys of the ranks that failed.
        attempt = whole.add(f"kgeflow/attempts/{seat.rank}", 1)
        store = distributed.PrefixStore(f"kgeflow/{attempt}", whole)
        with ExitStack() as restore:
            if "GLOO_SOCKET_IFNAME" not in os.environ and (interface := seat.interface()):
                os.environ["GLOO_SOCKET_IFNAME"] = interface
                restore.callback(os.environ.pop, "GLOO_SOCKET_IFNAME")
            group = distributed.ProcessGroupGloo(store, seat.rank, seat.size, TO_JOIN)
        return Team(seat, group, Pulse(store, seat))
    except RuntimeError as error:
        raise TrainingError(
            f"Rank {seat.rank} of {seat.size} could not reach the others through {seat.address}: "
            f"{str(error).splitlines()[0]}\nSee what they printed. Give --master-addr an address "
            "that every host can reach, or name the network's interface in GLOO_SOCKET_IFNAME."
        ) from error
