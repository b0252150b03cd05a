"""Telling which rank is lost or stalled, and why, by heartbeats in torchrun's own store."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from torch.distributed import Store

from kgeflow.cluster.seat import Seat
from kgeflow.errors import KgeflowError, TrainingError, described, revived
from kgeflow.storage import Json

SECONDS_BETWEEN_BEATS = 0.25
SECONDS_TO_NOTICE = 3  # a rank whose connection closed is lost, if it is silent for so long
SECONDS_TO_PART = 2  # the store and the connections may go as soon as this process does
SECONDS_TO_STALL = 120.0  # unless the settings say otherwise


@dataclass
class Peer:
    """As this rank has last heard of it."""

    beat: Json = field(default_factory=dict)
    silent_seconds: float = 0.0
    idle_seconds: float = 0.0


class Pulse:
    """A thread carries the beats. The thread that made it judges them, as the store may hang too.

    A beat has that thread's processor time, which stands still if it is stuck in a call to the
    system. A rank that is only waiting for others keeps looking, and so uses some.
    """

    def __init__(self, store: Store, seat: Seat) -> None:
        self._store, self._seat, self.stall_seconds = store, seat, SECONDS_TO_STALL
        self._clock = time.pthread_getcpuclockid(threading.get_ident())
        self._peers = {rank: Peer() for rank in range(seat.size) if rank != seat.rank}
        self._keys = [f"pulse/{rank}" for rank in range(seat.size)]
        self._cause: Json | None = None
        self._has_ended = False
        self._beats, self._heard = 0, self._exchange(0)
        self._looked, self._has_store = time.monotonic(), True
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="kgeflow-pulse", daemon=True)
        self._thread.start()

    def name(self, rank: int) -> str:
        return "Rank {} (process {pid} on {host})".format(rank, **self._heard[rank])

    def heed(self) -> None:
        """Raise the first failure that a rank has told of, or that its beats show."""
        self._look()
        for beat in self._heard:
            if beat["cause"]:
                raise self._adopt(beat["cause"])
        remedy = "If it is only slow, raise train.stall_seconds."
        for rank, peer in self._peers.items():
            if peer.idle_seconds >= self.stall_seconds:
                what = f"made no progress for {self.stall_seconds:g} s"
                if peer.silent_seconds >= self.stall_seconds / 2:
                    what += ": it is stopped, or its host or the network is down"
                raise self._blame(f"{self.name(rank)} stalled. It {what}. {remedy}")

    def explain(self, broken: Exception) -> KgeflowError:
        """Why a connection broke. The ranks that noticed go on beating meanwhile."""
        for _ in range(round(SECONDS_TO_NOTICE / SECONDS_BETWEEN_BEATS)):
            self.heed()
            time.sleep(SECONDS_BETWEEN_BEATS)
        rank = max(self._peers, key=lambda rank: self._peers[rank].silent_seconds)
        if not self._has_store:
            rank = min(self._peers)  # the store was on the first host
        elif self._peers[rank].silent_seconds < SECONDS_TO_NOTICE / 2:
            return self._blame(f"The connection between the ranks broke: {broken}")
        return self._blame(
            f"{self.name(rank)} was lost: its connection closed, and it gave no reason. It was "
            "killed, or its host ran out of memory or went down."
        )

    def close(self, error: BaseException | None) -> None:
        """The other ranks hear of `error`."""
        if isinstance(error, KeyboardInterrupt | SystemExit):
            error = TrainingError("A signal to one of the ranks told it to stop.")
        if error:
            own = described(error)
            own["text"] = f"{self.name(self._seat.rank)} ended. {own['text']}"
            self._cause = self._cause or own
        self._has_ended, deadline = True, time.monotonic() + SECONDS_TO_PART
        while time.monotonic() < deadline and not all(beat["has_ended"] for beat in self._heard):
            time.sleep(SECONDS_BETWEEN_BEATS / 10)
        self._stopping.set()
        self._thread.join(SECONDS_TO_PART)

    def _blame(self, text: str) -> KgeflowError:
        return self._adopt(described(TrainingError(text)))

    def _adopt(self, cause: Json) -> KgeflowError:
        self._cause = self._cause or cause
        return revived(self._cause)

    def _look(self) -> None:
        # A longer gap means that we were busy or suspended, and perhaps the others with us.
        now = time.monotonic()
        elapsed, self._looked = min(now - self._looked, 2 * SECONDS_BETWEEN_BEATS), now
        for rank, peer in self._peers.items():
            beat = self._heard[rank]
            is_silent, is_idle = (beat[key] == peer.beat.get(key) for key in ("beats", "work"))
            peer.silent_seconds = peer.silent_seconds + elapsed if is_silent else 0
            peer.idle_seconds = peer.idle_seconds + elapsed if is_idle else 0
            peer.beat = beat

    def _beat(self) -> None:
        with suppress(RuntimeError):  # torch's, for a store that is gone
            while not self._stopping.wait(SECONDS_BETWEEN_BEATS):
                self._beats += 1
                self._heard = self._exchange(self._beats)
        self._has_store = False

    def _exchange(self, beats: int) -> list[Json]:
        own = {"host": socket.gethostname(), "pid": os.getpid(), "cause": self._cause}
        own |= {"beats": beats, "work": time.clock_gettime(self._clock)}
        own["has_ended"] = self._has_ended
        self._store.set(self._keys[self._seat.rank], json.dumps(own))
        return [json.loads(beat) for beat in self._store.multi_get(self._keys)]
