"""Which of MLflow's failures are the user's mistakes, and which are outages."""

import pytest

from kgeflow.errors import InputError
from kgeflow.tasks.registry.addresses import check_supported, tracking_uri
from kgeflow.tasks.registry.client import SEARCH_MODELS, MlflowDownError, mlflow_client

LOGIN_PAGE = b"<html><form>Sign in</form></html>"


@pytest.fixture
def server(web, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", web.url.replace("//", "//me:secret@"))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    return web


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (401, "answers 401 Unauthorized. Set MLFLOW_TRACKING_TOKEN"),
        ((401, b'{"error": "from a proxy"}'), "answers 401 Unauthorized"),
        (403, "answers 403 Forbidden.*--allowed-hosts"),
        (404, "answers 404 Not Found. Check that MLFLOW_TRACKING_URI"),
        (LOGIN_PAGE, "answers 200 OK with a web page"),
        ("/login?state=secret", r"redirects \(302\) to \S+/login, which answers 200 OK with a web"),
    ],
)
def test_a_refusal_is_a_mistake_that_names_the_status(server, answer, told):
    server.files |= {SEARCH_MODELS: answer, "/login?state=secret": LOGIN_PAGE}
    with pytest.raises(InputError, match=told) as failure, mlflow_client():
        pass
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize("answer", [429, 500, (503, LOGIN_PAGE)])
def test_a_failing_or_busy_server_is_down(server, answer):
    server.files[SEARCH_MODELS] = answer
    with pytest.raises(MlflowDownError), mlflow_client():
        pass


def test_a_user_who_may_only_read_is_refused_at_the_first_write(server):
    server.files |= {SEARCH_MODELS: b"{}", "/api/2.0/mlflow/registered-models/create": 403}
    with pytest.raises(InputError, match=r"403.*may write"), mlflow_client() as client:
        client.create_registered_model("mine")


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_of_a_separate_store_and_registry_the_wrong_one_is_named(web, monkeypatch, variable):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", tracking_uri())
    monkeypatch.setenv(variable, web.url)
    with pytest.raises(InputError, match=f"404 Not Found. Check that {variable}"), mlflow_client():
        pass


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_databricks_and_unity_catalog_are_refused(monkeypatch, variable):
    """No client is made, so that nothing is contacted even if this fails."""
    workspaces = ["https://mine.cloud.databricks.com", "https://adb-1.2.azuredatabricks.net/?o=1"]
    for uri in ["databricks", "databricks://profile", "databricks-uc", "uc:http://uc", *workspaces]:
        monkeypatch.setenv(variable, uri)
        with pytest.raises(InputError, match=f"{variable} is .* cannot use Databricks or Unity"):
            check_supported()
    for uri in ["http://databricks:5000", "https://mlflow/a.databricks.com", "sqlite:///uc"]:
        monkeypatch.setenv(variable, uri)
        check_supported()
