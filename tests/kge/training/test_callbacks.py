import pytest

import kgeflow
from kgeflow.training.callbacks import TrainerCallback

from support import TINY, InterruptAt, checkpoints, step_of, tables, train_in_process

BRIEF = TINY | {"train.steps": 20, "train.validate_every": 10}


class Recorder(TrainerCallback):
    def __init__(self, pause=None):
        self.calls, self.pause = [], pause

    def on_train_start(self, plan):
        self.calls.append("train start")

    def on_fit_start(self, trainer):
        self.calls.append(f"{trainer.title} from {trainer.step}")

    def on_workers_start(self, trainer):
        self.calls.append("workers start")

    def next_pause(self, trainer):
        return self.pause if self.pause and trainer.step < self.pause else None

    def on_round_end(self, trainer):
        self.calls.append(f"round to {trainer.step}")

    def on_validation_end(self, trainer, metrics):
        assert metrics.mrr == trainer.state.validation_curve[-1]["mrr"]
        self.calls.append(f"validated {trainer.step}")

    def on_workers_end(self, trainer, error):
        self.calls.append(f"workers end {error!r}")

    def on_fit_end(self, trainer, error):
        self.calls.append(f"fit end {error!r}")

    def on_train_end(self, error):
        self.calls.append(f"train end {error!r}")


def test_hooks_come_in_order_and_a_pause_changes_no_table(demo, tmp_path):
    recorder = Recorder(pause=13)
    watched = train_in_process(demo, tmp_path / "watched", BRIEF, callbacks=[recorder])
    assert recorder.calls == [
        *("train start", "train from 0", "workers start"),
        *("round to 10", "validated 10", "round to 13", "round to 20", "validated 20"),
        *("workers end None", "fit end None", "train end None"),
    ]
    assert tables(watched.path) == tables(train_in_process(demo, tmp_path / "alone", BRIEF).path)


def test_a_repeat_calls_no_hook(demo, tmp_path):
    recorder = Recorder()
    train_in_process(demo, tmp_path / "model", BRIEF)
    train_in_process(demo, tmp_path / "model", BRIEF, callbacks=[recorder])
    assert recorder.calls == []


def test_each_trial_is_a_fit(demo, tmp_path):
    recorder = Recorder()
    train_in_process(demo, tmp_path / "model", BRIEF | {"train.trials": 2}, callbacks=[recorder])
    fits = [call for call in recorder.calls if " from " in call]
    assert fits == ["trial 1 of 2 from 0", "trial 2 of 2 from 0", "train from 0"]


def test_a_callback_that_raises_leaves_a_checkpoint_and_ends_the_others(demo, tmp_path):
    recorder = Recorder()
    with pytest.raises(KeyboardInterrupt):
        train_in_process(demo, tmp_path / "model", BRIEF, callbacks=[recorder, InterruptAt(7)])
    ends = [f"{part} end KeyboardInterrupt()" for part in ("workers", "fit", "train")]
    assert recorder.calls[-3:] == ends
    assert list(map(step_of, checkpoints(tmp_path / "model"))) == [7]


def test_a_worker_process_gives_the_tables_that_this_process_does(demo, tmp_path):
    here = train_in_process(demo, tmp_path / "here", BRIEF)
    assert tables(kgeflow.train(demo, tmp_path / "there", BRIEF).path) == tables(here.path)
