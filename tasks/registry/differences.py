"""A version's record of how it differs from the champion of its day, in graph and in vectors."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from mlflow import MlflowClient

from kgeflow.data.changes import GraphChanges
from kgeflow.evaluation.drift import Drift
from kgeflow.tasks.registry.tracking import Point, log_points, read_json

ARTIFACT = "changes.json"
CHANGES_TAG = "changes"
DRIFT_TAG = "drift"


@dataclass(frozen=True)
class Differences:
    """How a new version differs from the champion. What cannot be measured is None."""

    champion: int | None  # its number, unless there was none or MLflow was down
    changes: GraphChanges | None
    drift: Drift | None

    @property
    def version_tags(self) -> dict[str, str]:
        """What a team that uses the registry can read without downloading anything."""
        tags = {CHANGES_TAG: self.changes.summary} if self.changes else {}
        if self.drift:
            tags[DRIFT_TAG] = json.dumps({"from_version": self.champion, **asdict(self.drift)})
        return tags


def log_differences(client: MlflowClient, run_id: str, differences: Differences) -> None:
    client.log_dict(run_id, asdict(differences), ARTIFACT)
    log_points(client, run_id, _points(differences))


def read_differences(client: MlflowClient, run_id: str) -> Differences | None:
    """Read a version's record back. An imported version, or an earlier release's, has none."""
    return read_json(client, run_id, ARTIFACT, Differences)


def _points(differences: Differences) -> Iterator[Point]:
    if changes := differences.changes:
        for name in ("added", "removed", "kept"):
            yield f"triples_{name}", getattr(changes, name), 0
        for name in ("gained", "lost"):
            yield f"entities_{name}", getattr(changes.entities, name), 0
    if drift := differences.drift:
        for name in ("cosine", "distance", "neighbours_kept"):
            if getattr(drift, name) is not None:
                yield f"drift_{name}", getattr(drift, name), 0
