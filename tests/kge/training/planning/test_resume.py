import json
import shutil

import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.training.checkpoint import CheckpointManager

from processes import cli_json
from support import TINY, checkpoints, step_of, tables, train_in_process, write_source

# Its learning rate is so high that it peaks at once and stops early, after two drops.
EVENTFUL = TINY | {
    "train.optimizer": "adam",
    "train.lr": 5,
    "train.steps": 400,
    "train.lr_drop_step": 7,
    "train.validate_every": 4,
    "train.patience": 6,
}


def interrupted(*arguments, when, **options):
    """Trains with a checkpoint after each step, and presses Ctrl-C once `when` holds for one."""
    dataset, out, settings = arguments

    def save(manager, record, save_tables):
        real_save(manager, record, save_tables)
        if when(record):
            raise KeyboardInterrupt

    real_save = CheckpointManager.save
    settings = settings | {"train.checkpoint_seconds": 1e-6}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CheckpointManager, "save", save)
        with pytest.raises(KeyboardInterrupt):
            train_in_process(dataset, out, settings, **options)


def at_step(step):
    return lambda record: record.steps == [step]


def story(model):
    history, manifest = (
        json.loads((model / f"{n}.json").read_text()) for n in ("history", "model")
    )
    facts = [manifest["report"][key] for key in ("steps", "stopped_by", "best_step")]
    return tables(model), history["validation"], history["trials"], manifest["fingerprint"], facts


@pytest.fixture(scope="module")
def undisturbed(demo, tmp_path_factory):
    return train_in_process(demo, tmp_path_factory.mktemp("undisturbed") / "model", EVENTFUL)


@pytest.fixture(scope="module")
def unfinished(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unfinished")
    interrupted(demo, folder / "model", EVENTFUL, when=at_step(10))
    return folder


@pytest.fixture
def model(unfinished, tmp_path):
    """With checkpoints at steps 9 and 10."""
    return shutil.copytree(unfinished, tmp_path / "out") / "model"


@pytest.mark.slow
def test_a_run_resumed_again_and_again_is_the_undisturbed_one(demo, tmp_path, undisturbed):
    assert undisturbed.stopped_by == "patience"
    model, stops = tmp_path / "model", sorted({undisturbed.best_step, 7, undisturbed.steps - 1})
    for step in stops:
        interrupted(demo, model, EVENTFUL, when=at_step(step), resume=True)
    assert cli_json("train", demo, "--out", model, "--resume")["resumed_from_step"] == stops[-1]
    assert story(model) == story(undisturbed.path)
    assert list(map(step_of, checkpoints(model))) == [undisturbed.steps]
    assert train_in_process(demo, model, resume=True).resumed_from_step == undisturbed.steps


@pytest.mark.slow
def test_the_trials_resume_too(demo, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("kgeflow.settings.trials.MIN_TRIAL_TRIPLES", 0)
    settings = TINY | {"train.batch_size": 10**4, "train.validate_every": 50}
    whole, model = train_in_process(demo, tmp_path / "whole", settings).path, tmp_path / "model"
    interrupted(demo, model, settings, when=lambda record: record.position == "step 2 of trial 2")
    interrupted(demo, model, settings, when=bool, resume=True)
    assert step_of(checkpoints(model)[-1]) == 3
    with caplog.at_level("INFO", "kgeflow"):
        caplog.clear()
        interrupted(demo, model, {}, when=lambda record: record.position == "step 9", resume=True)
        assert (
            train_in_process(
                demo, model, {"train.checkpoint_seconds": 0}, resume=True
            ).resumed_from_step
            == 9
        )
    assert story(model) == story(whole)
    assert caplog.text.count("the validation MRR is") == len(story(whole)[2]) - 1


def test_ctrl_c_during_the_last_checkpoint_loses_no_step(demo, tmp_path, monkeypatch):
    def save(manager, record, save_tables, save=CheckpointManager.save):
        if record.is_finished:
            raise KeyboardInterrupt
        save(manager, record, save_tables)

    model = tmp_path / "model"
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointManager, "save", save)
        with pytest.raises(KeyboardInterrupt):
            train_in_process(demo, model, TINY | {"train.steps": 12})
    assert train_in_process(demo, model, resume=True).resumed_from_step == 12


def test_a_resumed_runs_time_is_its_whole_time(demo, tmp_path, monkeypatch):
    settings = TINY | {"train.steps": 20}
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointManager, "wall_seconds", 10_000.0)
        interrupted(demo, tmp_path / "model", settings, when=lambda record: True)
    report = train_in_process(demo, tmp_path / "model", settings, resume=True)
    assert (report.resumed_from_step > 0, report.wall_seconds > 10_000) == (True, True)


def test_a_finished_run_is_trained_further(demo, tmp_path):
    settings = TINY | {"train.lr_decay_share": 0, "train.validate_every": 0}
    model = train_in_process(demo, tmp_path / "model", settings | {"train.epochs": 1}).path
    first = step_of(checkpoints(model)[0])
    further = train_in_process(demo, model, {"train.steps": 90}, resume=True)
    assert (further.resumed_from_step, further.steps) == (first, 90)
    at_once = train_in_process(demo, tmp_path / "at once", settings | {"train.steps": 90}).path
    assert tables(model) == tables(at_once)

    with pytest.raises(InputError, match="from step 90: the length is 50 steps"):
        train_in_process(demo, model, {"train.steps": 50}, resume=True)
    shutil.rmtree(checkpoints(model)[0])
    with pytest.raises(InputError, match="has no checkpoint"):
        train_in_process(demo, model, {"train.steps": 99}, resume=True)


@pytest.mark.parametrize("repeated", [{}, EVENTFUL])
def test_a_raised_length_goes_on_after_an_early_stop(demo, undisturbed, tmp_path, repeated):
    model = shutil.copytree(undisturbed.path.parent, tmp_path / "out") / "model"
    further = train_in_process(
        demo, model, repeated | {"train.steps": undisturbed.steps + 9}, resume=True
    )
    assert (further.stopped_by, further.steps) == ("length", undisturbed.steps + 9)
    assert further.validation_mrr >= undisturbed.validation_mrr


def test_another_dataset_or_setting_is_refused_by_name(demo, model, tmp_path):
    saved, source = checkpoints(model), write_source(tmp_path / "source", [("a", "r", "b")])
    other = kgeflow.ingest(source, tmp_path / "other").path
    with pytest.raises(InputError, match=r"trained on another dataset.*other starts"):
        train_in_process(other, model, resume=True)
    with pytest.raises(InputError, match=r"model.dim is 16, not 32; its train.seed is 0, not 1"):
        train_in_process(demo, model, EVENTFUL | {"model.dim": 32, "train.seed": 1}, resume=True)
    assert checkpoints(model) == saved


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-9] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("entity.state.npy", flip_a_bit),
        ("run.json", flip_a_bit),
        ("relation.npy", lambda file: file.unlink()),
        ("checkpoint.json", lambda file: file.write_text("")),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    demo, model, undisturbed, tmp_path, caplog, name, damage
):
    damage(checkpoints(model)[-1] / name)
    ruined = shutil.copytree(model.parent, tmp_path / "ruined") / "model"
    assert train_in_process(demo, model, resume=True).resumed_from_step == 9
    assert f"{name} is missing or damaged" in caplog.text
    assert story(model) == story(undisturbed.path)

    damage(checkpoints(ruined)[0] / name)
    with pytest.raises(InputError, match=f"{name} is missing or damaged.*No other checkpoint"):
        train_in_process(demo, ruined, resume=True)


def test_forgetting_to_resume_costs_no_checkpoint(demo, model, undisturbed, caplog):
    shutil.copytree(checkpoints(undisturbed.path)[0], f"{model}.checkpoints/0-step-999")
    interrupted(demo, model, EVENTFUL, when=at_step(5))
    assert "With --resume" in caplog.text
    assert list(map(step_of, checkpoints(model))) == [10, 4, 5]
    assert train_in_process(demo, model, resume=True).resumed_from_step == 10


def test_an_earlier_run_can_be_resumed_until_it_is_overtaken(demo, model, tmp_path):
    interrupted(demo, model, EVENTFUL | {"train.seed": 1}, when=at_step(3))
    twin = shutil.copytree(model.parent, tmp_path / "twin") / "model"
    assert train_in_process(demo, twin, {"train.seed": 0}, resume=True).resumed_from_step == 10

    interrupted(demo, model, {}, when=at_step(13), resume=True)
    with pytest.raises(InputError, match=r"its train\.seed is 1, not 0"):
        train_in_process(demo, model, {"train.seed": 0}, resume=True)
    assert list(map(step_of, checkpoints(model))) == [12, 13]


def test_a_finished_run_does_not_stand_in_for_a_damaged_one(demo, undisturbed, tmp_path):
    model = shutil.copytree(undisturbed.path.parent, tmp_path / "out") / "model"
    interrupted(demo, model, EVENTFUL | {"train.seed": 1}, when=at_step(3))
    for checkpoint in checkpoints(model)[-2:]:
        flip_a_bit(checkpoint / "entity.npy")
    with pytest.raises(InputError, match=r"checksum is wrong\. No other checkpoint is whole"):
        train_in_process(demo, model, resume=True)


def test_training_further_resumes_though_the_model_beside_it_is_finished(demo, tmp_path):
    settings = TINY | {"train.batch_size": 10**4, "train.trials": 0, "train.validate_every": 0}
    first = train_in_process(demo, tmp_path / "model", settings)
    longer = {"train.steps": first.steps + 9}
    interrupted(demo, first.path, longer, when=at_step(first.steps + 2), resume=True)
    further = train_in_process(demo, first.path, settings, resume=True)
    assert (further.resumed_from_step, further.steps) == (first.steps + 2, first.steps + 9)
