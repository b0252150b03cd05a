"""`kgeflow doctor`."""

import json

from kgeflow.devices import probing

from in_process import cli
from services import create_registry


def test_a_sound_machine_passes(shared_prefect, monkeypatch):
    create_registry()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PREFECT_API_URL", shared_prefect.environment["PREFECT_API_URL"])
    done = cli("doctor")
    assert done.returncode == 0, done.stdout
    assert "ok       cpu: The kernels' training steps agree" in done.stdout
    assert "numba: " in done.stdout.partition("For a bug report")[2]


def test_each_failure_says_what_to_do_and_no_secret_is_shown(web, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    private = web.url.replace("//", "//me:s3cret@")
    monkeypatch.setenv("KGEFLOW_STORE", str(tmp_path / "file/store"))
    monkeypatch.setenv("PREFECT_API_URL", private)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", private)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "s3cret")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"{web.url}/?token=s3cret")
    monkeypatch.setenv("KGEFLOW_SOURCE_CREDENTIALS", f"{private}?token=s3cret")
    monkeypatch.setattr(probing, "COMMAND", ["false"])
    done = cli("doctor", "--json")
    report = json.loads(done.stdout)
    failed = {own["name"]: own["detail"] for own in report["checks"] if own["status"] == "failed"}
    advice = {
        "store": "set KGEFLOW_STORE",
        "cpu": "Delete the kernel cache",
        "Prefect": "PREFECT_API_URL ends in /api",
        "MLflow": "MLFLOW_TRACKING_URI",
    }
    assert (done.returncode, report["ok"], failed.keys()) == (1, False, advice.keys())
    assert all(advice[name] in detail for name, detail in failed.items()), failed
    assert report["system"]["MLFLOW_TRACKING_URI"] == web.url
    assert "s3cret" not in done.stdout + done.stderr
