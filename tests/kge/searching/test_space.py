import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgeflow import InputError
from kgeflow.data.dataset import Dataset
from kgeflow.searching.default_space import default_space, first_trials
from kgeflow.searching.space import describe_space, holds, read_space, tidy
from kgeflow.training.planning.plan import plan_training

EXPECTED = {
    "train.lr": {"low": 0.001, "high": 1.0, "log": True},
    "model.name": ["ComplEx", "RotatE"],
    "train.epochs": {"low": 2, "high": 10, "log": False, "step": 2},
    "model.dim": [64],
}
QUOTED = """
"train.lr" = {low = 1e-3, high = 1.0, log = true}
"model.name" = ["ComplEx", "RotatE"]
"train.epochs" = {low = 2, high = 10, step = 2}
"model.dim" = [64]
"""
IN_SECTIONS = """
model = {name = ["complex", "ROTATE", "rotate"], dim = 64}
[train]
epochs = {low = 2.0, high = 1e1, step = 2}
[train.lr]
low = "0.001"
high = 1
log = true
"""


@pytest.mark.parametrize(
    "text",
    [QUOTED, QUOTED.replace('\n"', "\n").replace('" =', " ="), IN_SECTIONS, "\ufeff" + QUOTED],
)
def test_every_way_to_write_a_space_gives_the_same(tmp_path, text):
    (tmp_path / "space.toml").write_text(text, encoding="utf-8", newline="\r\n")
    space = read_space(tmp_path / "space.toml")
    assert describe_space(space) == EXPECTED
    assert read_space(describe_space(space)) == space


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("", "has no setting"),
        ("train.lr = [0.1", "is not TOML"),
        ("train.lrr = [0.1]", "Did you mean 'train.lr'"),
        ("lr = {low = 0.1, high = 1}", "Did you mean 'train.lr'"),
        ("train.lr = []", "has no choices"),
        ("train.lr = [0.1, -1]", "train.lr cannot be -1"),
        ("train.lr = {low = 0.1}", "The range of train.lr cannot be"),
        ("train.lr = {low = 0.1, hihg = 1}", "Did you mean 'high'"),
        ("train.lr = {low = 1, high = 0.1}", "`low` must not be above `high`"),
        ("train.lr = {low = 0.1, high = 1, log = 'no'}", "The range of train.lr cannot be"),
        ("regularizer.weight = {low = 0, high = 1, log = true}", "keep `low` above 0"),
        ("model.dim = {low = 8, high = 32, step = 0.5}", "Give a whole number that leads from 8"),
        ("train.lr = {low = 0.1, high = 1, step = 0.4}", "from 0.1 to 1.0 in equal steps"),
        ("train.lr = {low = 0.1, high = 1, step = nan}", "The step of train.lr cannot be nan"),
        ("model.name = {low = 'ComplEx', high = 'RotatE'}", "no number"),
        ("model.name = ['ComplEx', 'Rotat']", "the models are ComplEx"),
        ("gate.floor = [0, 1]", "cannot be searched"),
        ("train.validation_triples = [10, 1000]", "cannot be searched"),
        ("train = {steps = [1], epochs = [1]}", "cannot have both"),
    ],
)
def test_a_mistake_is_explained_with_its_file(tmp_path, line, problem):
    (tmp_path / "space.toml").write_text(line)
    with pytest.raises(InputError, match=f"space.toml.*{problem}"):
        read_space(tmp_path / "space.toml")


@given(st.integers(16, 2048), st.floats(0.01234, 0.9996))
def test_tidy_values_stay_near_and_within_their_ranges(dim, lr):
    space = read_space(
        {"model.dim": {"low": 16, "high": 2048}, "train.lr": {"low": 0.01234, "high": 0.9996}}
    )
    point = {"model.dim": dim, "train.lr": lr}
    tidied = tidy(point, space)
    assert tidied == pytest.approx(point, rel=0.125)
    assert all(holds(space[key], value) for key, value in tidied.items())
    assert tidied["model.dim"] % 4 == 0


def test_the_default_space_holds_the_defaults_and_leaves_given_settings_alone(demo, model_name):
    default = plan_training(Dataset.open(demo), {"model.name": model_name, "train.steps": 5})
    space = default_space(default)
    assert space.keys() >= {"model.dim", "train.lr"}
    assert "train.epochs" not in space
    usual, *_, larger = first_trials(default, space, is_default_space=True)
    assert usual == {key: default.settings.flat()[key] for key in space}
    assert larger.keys() == space.keys()
    assert larger["model.dim"] > usual["model.dim"]
