"""The stages as Prefect tasks, the store that they write to, and all code that uses MLflow.

The names in `__all__` are public, for flows of your own. They are listed in the order in which the
pipeline calls them. Give each task the same `settings`. What one returns is for passing on to later
ones, and only the attributes that are named here are public.
"""

import os
import warnings
from typing import TYPE_CHECKING

from kgeflow.lazy import lazy_getattr

if TYPE_CHECKING:
    from kgeflow.tasks.sharded import evaluate, recommend
    from kgeflow.tasks.stages import (
        align_dataset,
        check,
        choose_job,
        find_champion,
        gate,
        index,
        ingest,
        measure_drift,
        partition,
        publish,
        refine,
        refit,
        report,
        train,
    )
    from kgeflow.tasks.store.leases import take_lease

__all__ = [  # noqa: RUF022 - in the pipeline's order
    "take_lease",
    "ingest",
    "find_champion",
    "check",
    "choose_job",
    "align_dataset",
    "partition",
    "train",
    "refit",
    "refine",
    "index",
    "evaluate",
    "measure_drift",
    "publish",
    "gate",
    "recommend",
    "report",
]

if not TYPE_CHECKING:  # Prefect is slow to import. The first module that lists a name has it.
    __getattr__ = lazy_getattr(
        __name__,
        {"store.leases": ["take_lease"], "sharded": ["evaluate", "recommend"], "stages": __all__},
    )

# Prefect and MLflow read these when they are imported. What the user has set stays.
_ENVIRONMENT_DEFAULTS = {
    "DO_NOT_TRACK": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Otherwise a uv.lock in the working directory would be copied into the registered model.
    "MLFLOW_LOG_UV_FILES": "false",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # Otherwise a server that is down would block each call for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
for _name, _value in _ENVIRONMENT_DEFAULTS.items():
    os.environ.setdefault(_name, _value)
# In a notebook, importing MLflow would advise ipywidgets, for bars that kgeflow never shows.
warnings.filterwarnings("ignore", "IProgress not found")
