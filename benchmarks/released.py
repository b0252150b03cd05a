"""The released commit, unpacked from git's history so that it can run beside the working tree."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

COMMIT = "cb79da6a8227907adcb3b2ce45a75da96a3b3634"
REPOSITORY = Path(__file__).parents[1]
PACKAGES = {"kge": "kgeflow", "tasks": "kgeflow/tasks", "flows": "kgeflow/flows"}


def is_in_history(commit: str = COMMIT) -> bool:
    """Whether git has the commit. A shallow clone or a source archive does not."""
    line = ["git", "-C", str(REPOSITORY), "cat-file", "-e", commit]
    return subprocess.run(line, capture_output=True).returncode == 0


def folder_for(commit: str = COMMIT) -> Path:
    """Where the benchmarks keep a commit, with its compiled kernels and its results."""
    return REPOSITORY / "build" / "commits" / commit


def unpack(folder: Path, commit: str = COMMIT) -> dict[str, str]:
    """Put the commit's package in `folder`. Return the variables that make Python import it."""
    for source, package in PACKAGES.items():
        if not (folder / package / "__init__.py").exists():
            line = ["git", "-C", str(REPOSITORY), "archive", f"{commit}:{source}"]
            with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(line))) as archive:
                archive.extractall(folder / package)
    paths = [str(folder), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
