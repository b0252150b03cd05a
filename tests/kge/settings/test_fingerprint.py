"""The literal hashes are the released commit's. Breaking one would make needless versions."""

import json

import pytest
from pydantic import create_model

from kgeflow.data.dataset import Dataset
from kgeflow.settings import fingerprint
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.settings.fingerprint import (
    hashed_settings,
    is_later_setting,
    neutral_value,
    request_fingerprint,
    with_later_settings,
)
from kgeflow.settings.overrides import merge_overrides
from kgeflow.settings.schema import FIELDS, Settings, TrainSettings
from kgeflow.training.planning.plan import plan_training

from support import REPOSITORY

STORED = REPOSITORY / "tests/released/v1"
GRAPH = GraphSize(entities=100, train_triples=1000, valid_triples=100)

# Add each new training setting here, with the value that trains as kgeflow did without it.
LATER_SETTINGS = {
    "train.staleness": 0,
    "target.relations": None,
    "negatives.typed": 0,
    "text.encoder": None,
    "negatives.sampler": "uniform",
    "negatives.known_false": None,
    "negatives.known_false_weight": 1,
    "train.buckets": 1,
    "train.buckets_in_memory": 1,
}


def test_the_released_settings_give_the_released_fingerprint():
    run = json.loads((STORED / "model.checkpoints/1-step-20/run.json").read_text())
    plan = plan_training(Dataset.open(STORED / "dataset"), with_later_settings(run["settings"]))
    assert plan.fingerprint == run["fingerprint"]


def test_every_later_setting_keeps_its_neutral_value():
    """If a default has changed, list the old one in NEUTRAL_VALUES."""
    later = filter(is_later_setting, FIELDS)
    assert {key: neutral_value(key) for key in later} == LATER_SETTINGS


@pytest.fixture
def with_a_new_setting(monkeypatch):
    """Makes the settings that a release with `train.momentum` would have."""
    train = create_model("Train", __base__=TrainSettings, momentum=(float, 0.0))
    later = create_model("Later", __base__=Settings, train=(train, ...))
    monkeypatch.setitem(FIELDS, "train.momentum", train.model_fields["momentum"])

    def make(settings, **new):
        values = settings.model_dump()
        return later.model_validate(values | {"train": values["train"] | new})

    return make


def test_a_new_setting_counts_only_where_it_is_used(request):
    today = resolve({}, GRAPH)
    later = request.getfixturevalue("with_a_new_setting")
    assert hashed_settings(later(today)) == hashed_settings(today)
    assert hashed_settings(later(today, momentum=0.9))["train"]["momentum"] == 0.9


def test_a_checkpoint_from_before_a_setting_goes_on_without_its_effect(
    with_a_new_setting, monkeypatch
):
    assert with_later_settings({"train": {"lr": 1}})["train.momentum"] == 0.0
    monkeypatch.setitem(fingerprint.NEUTRAL_VALUES, "train.momentum", 0.5)
    assert with_later_settings({"train": {"lr": 1}})["train.momentum"] == 0.5
    assert with_later_settings({"train": {"momentum": 0.9}})["train.momentum"] == 0.9


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "f605884d4fc2278a04f2914a9293c007dba3a4855f3f2c12290c1ad7791700fc"),
        (
            {"gate.floor": 0.1, "train.recoveries": 1, "evaluation.share": 0.5, "cluster.port": 1},
            "f605884d4fc2278a04f2914a9293c007dba3a4855f3f2c12290c1ad7791700fc",
        ),
        (
            {"model.name": "rotate", "train.lr": "1", "cluster.hosts": "a, b"}
            | {"publish.known_triples": "false", "retrain.warm_start": False},
            "0c1af38333abac19994ea59d10a02c8eba907e80eba26cd94557f4ba0b5ac9b1",
        ),
    ],
)
def test_a_request_has_the_released_fingerprint(overrides, expected):
    assert request_fingerprint("d" * 64, merge_overrides(overrides)) == expected
