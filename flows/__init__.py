"""The pipeline as a Prefect flow, and the command line."""

import kgeflow.tasks  # noqa: F401 - turns telemetry off before anything here imports Prefect
