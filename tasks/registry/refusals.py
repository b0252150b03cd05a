"""Telling an MLflow server that refuses kgeflow, which is the user's to mend, from an outage."""

from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from kgeflow.data.ingest.sources.outages import is_outage_status

TIMEOUT_SECONDS = 10
CREDENTIALS = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
REMEDIES = {
    401: f"Set {CREDENTIALS}, to credentials that it accepts",
    403: f"Check that the user of {CREDENTIALS}, may write experiments and models, and that the "
    "server's --allowed-hosts has this address",
}


def find_refusal(uri: str, variable: str, endpoint: str) -> str | None:
    """Repeat a request that failed, and explain the answer unless it is an outage's.

    MLflow's exceptions leave the status out when a proxy has answered in JSON.
    """
    try:
        response = http_request(
            get_default_host_creds(uri),
            endpoint,
            "GET",
            params={"max_results": 1},
            max_retries=0,
            raise_on_status=False,
            timeout=TIMEOUT_SECONDS,
        )
    except MlflowException:
        return None
    status = response.status_code
    if is_outage_status(status) or (response.ok and response.text.lstrip().startswith("{")):
        return None
    answer = f"answers {status} {response.reason}"
    if response.history:
        target = response.url.partition("?")[0]  # a login's query may hold a secret
        answer = f"redirects ({response.history[0].status_code}) to {target}, which {answer}"
    check_address = f"Check that {variable} is the server's own address"
    if response.ok:
        return (
            f"MLflow at {uri} {answer} with a web page, such as a login page, and not with its "
            f"API. {check_address}, and set {CREDENTIALS}."
        )
    return f"MLflow at {uri} {answer}. {REMEDIES.get(status, check_address)}."
