"""One thin Prefect task for each stage, and everything that touches MLflow."""

import os

# Prefect and MLflow read these when they are imported. What the user has set stays.
for _name, _value in {
    "DO_NOT_TRACK": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Or a uv.lock in the working directory would be copied into the registered model.
    "MLFLOW_LOG_UV_FILES": "false",
    # Or a server that is down would block each call for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}.items():
    os.environ.setdefault(_name, _value)
