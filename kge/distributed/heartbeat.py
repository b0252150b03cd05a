"""Finding which rank is lost or stalled, and why, by heartbeats in torchrun's key-value store."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from torch.distributed import Store

from kgeflow.distributed.env import DistributedEnv
from kgeflow.errors import KgeflowError, TrainingError, error_from_json, error_to_json
from kgeflow.io.folders import Json
from kgeflow.runtime.linux import thread_clock

SECONDS_BETWEEN_BEATS = 0.25
SECONDS_UNTIL_LOST = 3  # of silence, for a rank whose connection has closed
SECONDS_TO_CLOSE = 2  # for the others to hear this rank's last beat, before the store may go
DEFAULT_STALL_SECONDS = 120.0


@dataclass
class Peer:
    """Another rank's last heartbeat, and how long it has not changed."""

    beat: Json = field(default_factory=dict)
    silent_seconds: float = 0.0  # without a beat
    idle_seconds: float = 0.0  # without using the processor


class Heartbeat:
    """Sends this rank's heartbeats from a thread, and checks those of the other ranks.

    The checks run in the thread that made this object, because a call to the store can hang. A
    beat carries that thread's processor time, which stands still if it is stuck in a system call.
    A rank that only waits for others keeps polling, and so does use some.
    """

    def __init__(self, store: Store, env: DistributedEnv) -> None:
        self.stall_seconds = DEFAULT_STALL_SECONDS
        self._store = store
        self._rank = env.rank
        self._cpu_clock = thread_clock()
        self._peers = {rank: Peer() for rank in range(env.size) if rank != env.rank}
        self._keys = [f"heartbeat/{rank}" for rank in range(env.size)]
        self._failure: Json | None = None  # the first that this rank met or heard of
        self._has_ended = False
        self._has_store = True
        self._latest = self._exchange(count=0)
        self._checked_at = time.monotonic()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="kgeflow-heartbeat", daemon=True)
        self._thread.start()

    def name(self, rank: int) -> str:
        """A rank as a message names it, with its process and host."""
        return "Rank {} (process {pid} on {host})".format(rank, **self._latest[rank])

    def check(self) -> None:
        """Raise the first failure that a rank has reported, or that its heartbeats show."""
        self._update_peers()
        for beat in self._latest:
            if beat["failure"]:
                raise self._record(beat["failure"])
        for rank, peer in self._peers.items():
            if peer.idle_seconds >= self.stall_seconds:
                what = f"made no progress for {self.stall_seconds:g} s"
                if peer.silent_seconds >= self.stall_seconds / 2:
                    what += ": it is stopped, or its host or the network is down"
                raise self._fail(
                    f"{self.name(rank)} stalled. It {what}. If it is only slow, raise "
                    "train.stall_seconds."
                )

    def explain(self, broken: Exception) -> KgeflowError:
        """Find out why a connection broke. The ranks that are alive go on beating meanwhile."""
        for _ in range(round(SECONDS_UNTIL_LOST / SECONDS_BETWEEN_BEATS)):
            self.check()
            time.sleep(SECONDS_BETWEEN_BEATS)
        rank = max(self._peers, key=lambda rank: self._peers[rank].silent_seconds)
        if not self._has_store:
            rank = min(self._peers)  # the store was on the first host
        elif self._peers[rank].silent_seconds < SECONDS_UNTIL_LOST / 2:
            return self._fail(f"The connection between the ranks broke: {broken}")
        return self._fail(
            f"{self.name(rank)} was lost: its connection closed, and it gave no reason. It was "
            "killed, or its host ran out of memory or went down."
        )

    def close(self, error: BaseException | None) -> None:
        """Tell the other ranks that this one has ended, and with what error, and stop beating."""
        if isinstance(error, KeyboardInterrupt | SystemExit):
            error = TrainingError("A signal to one of the ranks told it to stop.")
        if error:
            failure = error_to_json(error)
            failure["text"] = f"{self.name(self._rank)} ended. {failure['text']}"
            self._record(failure)
        self._has_ended = True
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        while time.monotonic() < deadline and not all(beat["has_ended"] for beat in self._latest):
            time.sleep(SECONDS_BETWEEN_BEATS / 10)
        self._stopping.set()
        self._thread.join(SECONDS_TO_CLOSE)

    def _fail(self, text: str) -> KgeflowError:
        return self._record(error_to_json(TrainingError(text)))

    def _record(self, failure: Json) -> KgeflowError:
        """Keep the first failure, which the next beats pass on, and return it."""
        self._failure = self._failure or failure
        return error_from_json(self._failure)

    def _update_peers(self) -> None:
        now = time.monotonic()
        # A longer gap means that we were busy or suspended, and perhaps the others with us.
        elapsed = min(now - self._checked_at, 2 * SECONDS_BETWEEN_BEATS)
        self._checked_at = now
        for rank, peer in self._peers.items():
            beat = self._latest[rank]
            is_silent = beat["count"] == peer.beat.get("count")
            is_idle = beat["cpu_seconds"] == peer.beat.get("cpu_seconds")
            peer.silent_seconds = peer.silent_seconds + elapsed if is_silent else 0
            peer.idle_seconds = peer.idle_seconds + elapsed if is_idle else 0
            peer.beat = beat

    def _beat(self) -> None:
        count = 0
        with suppress(RuntimeError):  # torch raises it for a store that is gone
            while not self._stopping.wait(SECONDS_BETWEEN_BEATS):
                count += 1
                self._latest = self._exchange(count)
        self._has_store = False

    def _exchange(self, count: int) -> list[Json]:
        """Store this rank's beat, and read every rank's latest."""
        beat = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "count": count,
            "cpu_seconds": self._cpu_clock(),
            "failure": self._failure,
            "has_ended": self._has_ended,
        }
        self._store.set(self._keys[self._rank], json.dumps(beat))
        return [json.loads(each) for each in self._store.multi_get(self._keys)]
