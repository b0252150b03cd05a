"""Where MLflow is: embedded SQLite under KGEFLOW_HOME, unless MLFLOW_TRACKING_URI names a store.

This module imports neither MLflow nor Prefect, which are slow to import.
"""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlparse

from kgeflow.errors import InputError
from kgeflow.io.home import home

TRACKING_URI_VARIABLE = "MLFLOW_TRACKING_URI"
REGISTRY_URI_VARIABLE = "MLFLOW_REGISTRY_URI"
MLFLOW_URL_VARIABLE = "KGEFLOW_MLFLOW_URL"
WORKFLOW = "workflowType=machine_learning"  # or MLflow's UI shows its pages for language models
# MLflow's own schemes for Databricks and Unity Catalog, and the address of a workspace.
DATABRICKS_URI = re.compile(
    r"(databricks|databricks-uc|uc)(:|$)"
    r"|https://[^/]*\.(databricks\.com|azuredatabricks\.net)(:\d+)?([/?]|$)",
    re.IGNORECASE,
)


def is_mlflow_embedded() -> bool:
    return not os.environ.get(TRACKING_URI_VARIABLE)


def embedded_database() -> Path:
    return home() / "mlflow.db"


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def tracking_uri() -> str:
    return os.environ.get(TRACKING_URI_VARIABLE) or sqlite_uri(embedded_database())


def registry_uri() -> str:
    return os.environ.get(REGISTRY_URI_VARIABLE) or tracking_uri()


def is_database(uri: str) -> bool:
    return uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))


def is_bare_database() -> bool:
    """Whether MLflow is a database with no server, and so has no place for artifacts."""
    return is_database(tracking_uri())


def check_supported() -> None:
    """Refuse Databricks and Unity Catalog, which would fail only once a model is trained."""
    for variable in (TRACKING_URI_VARIABLE, REGISTRY_URI_VARIABLE):
        uri = os.environ.get(variable, "")
        if DATABRICKS_URI.match(uri):
            raise InputError(
                f"{variable} is {without_credentials(uri)}, but kgeflow cannot use Databricks or "
                "Unity Catalog: it finds versions by their tags, and its experiments' names are "
                "not workspace paths. Name an open-source MLflow server, or unset the variable."
            )


def mlflow_url() -> str:
    """MLflow's address as a browser reaches it."""
    return without_credentials(os.environ.get(MLFLOW_URL_VARIABLE) or tracking_uri()).rstrip("/")


def registry_page(name: str | None = None, number: int | str | None = None) -> str:
    """The place in MLflow's UI of the registry, of a model in it, or of one of its versions."""
    model = f"/{quote(name)}" if name else ""
    version = f"/versions/{number}" if number else ""
    return f"#/models{model}{version}?{WORKFLOW}"


def run_page(experiment_id: str, run_id: str, artifact: str | None = None) -> str:
    """The place in MLflow's UI of a run, or of one of its files."""
    file = f"/artifacts/{artifact}" if artifact else ""
    return f"#/experiments/{experiment_id}/runs/{run_id}{file}?{WORKFLOW}"


def download_page(run_id: str, artifact: str) -> str:
    return f"get-artifact?run_id={run_id}&path={artifact}"


def page_url(page: str) -> str | None:
    """The whole address of such a place, or None if MLflow has no server to show it."""
    base = mlflow_url()
    return f"{base}/{page}" if base.startswith("http") else None


def artifact_address(run_id: str, artifact_uri: str, name: str) -> str:
    """Where pandas or DuckDB can read one of a run's artifacts, without MLflow's client."""
    if artifact_uri.startswith("mlflow-artifacts:"):  # only the server can reach them
        return f"{mlflow_url()}/{download_page(run_id, name)}"
    if artifact_uri.startswith("file:"):
        artifact_uri = unquote(urlparse(artifact_uri).path)
    return without_credentials(f"{artifact_uri}/{name}")


def without_credentials(text: str) -> str:
    """The text, without the user and the password of any address in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
