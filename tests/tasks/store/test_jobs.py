import logging
import socket

from kgeflow.tasks.store.champion import find_champion
from kgeflow.tasks.store.jobs import TrainingJob, find_earlier_work
from kgeflow.tasks.store.leases import take_lease
from kgeflow.tasks.store.paths import dataset_folder, model_folder, remember_champion


def test_an_outage_is_waited_for_once_and_the_last_champion_stands_in(monkeypatch, caplog):
    champion = model_folder("graph", "1" * 16)
    champion.mkdir(parents=True)
    remember_champion("graph", champion)
    job = TrainingJob("graph", "request", dataset_folder("2" * 16))
    caplog.set_level(logging.DEBUG, "kgeflow")
    with socket.socket() as refusing, take_lease() as lease:
        refusing.bind(("127.0.0.1", 0))  # bound, so that it is ours, and not listening
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        found = find_champion("graph", lease)
        assert (found.folder, find_earlier_work(job, found, {}, lease)) == (champion, job)
    [warning] = [message for message in caplog.messages if "Going on" in message]
    assert f"from the last champion seen, {champion}" in warning
