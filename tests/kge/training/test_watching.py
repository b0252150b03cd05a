"""The public callbacks, and a result's history."""

import json

import pytest

import kgeflow

from support import TINY, tables

pytestmark = pytest.mark.slow

SETTINGS = TINY | {"train.steps": 400, "train.validate_every": 100}


class Watcher(kgeflow.Callback):
    def __init__(self, last_loss=None, last_validation=None):
        self.losses, self.mrrs = {}, {}
        self.last_loss, self.last_validation = last_loss, last_validation

    def on_loss(self, step, loss):
        self.losses[step] = loss
        return step == self.last_loss

    def on_validation(self, step, metrics):
        self.mrrs[step] = metrics.mrr
        return step == self.last_validation


def test_a_callback_sees_the_history_of_the_main_fit_and_changes_nothing(demo, tmp_path):
    watcher = Watcher()
    settings = SETTINGS | {"train.trials": 2}
    report = kgeflow.train(demo, tmp_path / "watched", settings, callbacks=[watcher])
    assert json.loads((report.path / "history.json").read_text())["trials"]
    assert list(watcher.losses) == list(range(4, 401, 4))
    assert list(watcher.mrrs) == [100, 200, 300, 400]
    history = report.history.set_index("step")
    assert history["loss"].to_dict() == watcher.losses
    assert history["mrr"].dropna().to_dict() == watcher.mrrs
    assert tables(kgeflow.train(demo, tmp_path / "alone", settings).path) == tables(report.path)


def test_a_stopped_run_is_a_model_and_can_be_finished(demo, tmp_path):
    out = tmp_path / "model"
    early = kgeflow.train(demo, out, SETTINGS, callbacks=[Watcher(last_loss=36)])
    assert (early.steps, early.best_step, early.stopped_by) == (36, 36, "callback")
    assert kgeflow.load_model(out).predict(head="town/07", relation="located_in")

    later = kgeflow.train(demo, out, SETTINGS, callbacks=[Watcher(last_validation=200)])
    assert (later.steps, later.resumed_from_step) == (200, 0)
    whole = kgeflow.train(demo, out, SETTINGS, resume=True)
    assert (whole.steps, whole.resumed_from_step, whole.stopped_by) == (400, 200, "length")
    assert early.history["step"].max() == 36  # though its folder holds another model by now


@pytest.mark.parametrize("callbacks", [Watcher(), [Watcher], [print]])
def test_anything_but_a_list_of_callbacks_is_refused(demo, tmp_path, callbacks):
    with pytest.raises(kgeflow.InputError, match=r"list of instances of kgeflow\.Callback"):
        kgeflow.train(demo, tmp_path / "model", callbacks=callbacks)
