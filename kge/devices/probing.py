"""Trying a GPU before any work is given to it, and doing without the features that fail on it.

Each try is a process of its own. A failure in CUDA spoils the process that meets it, and in
exclusive mode a process that has used a GPU keeps the workers off it.
"""

import json
import os
import signal
import subprocess
from functools import cache
from typing import NamedTuple

from kgeflow.runtime.processes import python_module
from kgeflow.runtime.progress import log

WITHOUT_VARIABLE = "KGEFLOW_GPU_WITHOUT"
TRITON = "triton"
GRAPHS = "graphs"
FEATURES = {TRITON: "Triton's kernels", GRAPHS: "CUDA graphs"}
FALLBACKS = ((), (TRITON,), (GRAPHS,), (TRITON, GRAPHS))  # what each try does without
COMMAND = python_module("kgeflow.training.step.probe_main")
TIMEOUT_SECONDS = 300  # the first try compiles kernels
MAX_CAUSE_LENGTH = 300


class Probe(NamedTuple):
    """How a few training steps went on a device."""

    works: bool
    failure: str | None = None  # of the first try
    without: tuple[str, ...] = ()  # the features that had to be turned off
    description: str = ""
    free_bytes: int = 0

    @property
    def fallback(self) -> str:
        """What a device that works has to do without, and why, in a sentence."""
        features = " and ".join(FEATURES[feature] for feature in self.without)
        return f"It runs without {features}, which is slower, since with them {self.failure}."


@cache
def probe(device: str) -> Probe:
    """Try a GPU. What fails is turned off for this process, and for those that it starts."""
    log.info("Trying a few steps on %s", device)
    failure = None
    for without in FALLBACKS:
        turned_off = ",".join(sorted({*without, *_turned_off()}))
        found = try_steps(device, {WITHOUT_VARIABLE: turned_off})
        failure = failure or found.failure
        if found.works:
            found = found._replace(failure=failure, without=without)
            if without:
                os.environ[WITHOUT_VARIABLE] = turned_off
                log.warning("The GPU %s is not fully usable. %s", device, found.fallback)
            return found
    return Probe(False, failure)


def try_steps(device: str, variables: dict[str, str]) -> Probe:
    """Take the steps in a process that also has these environment variables."""
    try:
        done = subprocess.run(
            [*COMMAND, device],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Probe(False, f"a few steps did not end within {TIMEOUT_SECONDS} s")
    log.debug("The steps on %s printed: %s", device, done.stderr)
    if done.returncode < 0:
        return Probe(False, f"a step crashed with {signal.Signals(-done.returncode).name}")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2][:MAX_CAUSE_LENGTH].rstrip(".")
        return Probe(False, f"a step failed with {cause}")
    return Probe(True, **json.loads(done.stdout.splitlines()[-1]))


def is_turned_off(feature: str) -> bool:
    return feature in _turned_off()


def _turned_off() -> list[str]:
    return os.environ.get(WITHOUT_VARIABLE, "").lower().replace(",", " ").split()
