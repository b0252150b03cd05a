import pytest

from kgeflow import InputError
from kgeflow.kernels import products
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.settings.overrides import flatten, merge_overrides, parse_assignment, read_config
from kgeflow.settings.schema import FIELDS
from kgeflow.settings.synonyms import SYNONYMS
from kgeflow.settings.trials import trial_settings

GRAPH = GraphSize(entities=15_000, train_triples=270_000, valid_triples=17_000)


def resolved(*layers, graph=GRAPH):
    return resolve(merge_overrides(*layers), graph)


def test_the_last_layer_wins_whether_nested_or_dotted(tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('model.name = "DistMult"\n[train]\nlr = 0.5\nseed = 3\n')
    overrides = merge_overrides(read_config(config), parse_assignment("train.lr=1e-2"))
    assert overrides == {"model.name": "DistMult", "train.lr": 0.01, "train.seed": 3}


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("model.name=rotate", "RotatE"),
        ("model.name='TRANSE_L2'", "TransE_l2"),
        ("model.reciprocal=false", False),
        ("train.steps=24_000", 24000),
        ("train.lr = 1", 1.0),
    ],
)
def test_values_need_no_quotes(assignment, value):
    assert list(merge_overrides(parse_assignment(assignment)).values()) == [value]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.bach_size": 5}, "'train.bach_size'.*Did you mean 'train.batch_size'"),
        ({"lr": 5}, "Did you mean 'train.lr'"),
        ({"model": {"dims": 5}}, "Did you mean 'model.dim'"),
        ({"model.name": "ConvE"}, "model.name cannot be 'ConvE'.*ComplEx"),
        ({"train.lr": "fast"}, "train.lr cannot be 'fast'.*number"),
        ({"train.lr": "nan"}, "train.lr cannot be 'nan'"),
        ({"train.workers": 0}, "train.workers cannot be 0"),
        ({"model.dim": 7, "model.name": "simple"}, "model.dim cannot be 7: SimplE"),
        ({"train.trials": 3, "train.max_seconds": 9}, "cannot both be set"),
        ({"train.optimizer": "per_use_adagrad", "regularizer.over": "tables"}, "over=rows"),
        ({"negatives": {"sampler": "stratified", "typed": 0.5}}, "'stratified' with.*typed"),
        ({"model.dim": 7}, "model.dim cannot be 7: ComplEx.*Use 8"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(settings, message):
    with pytest.raises(InputError, match=message):
        resolved(settings)


@pytest.mark.parametrize(("text", "message"), [("a = = 1", "line 1"), ("seed = 1", "train.seed")])
def test_a_mistake_in_a_config_file_names_the_file(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.toml.*{message}"):
        read_config(tmp_path / "bad.toml")


def test_of_steps_and_epochs_the_one_set_last_wins():
    train = resolved({"train.epochs": 3}, {"train.steps": 10}).train
    assert (train.steps, train.epochs) == (10, None)
    train = resolved({"train.steps": 10, "train.epochs": 3}).train
    assert (train.steps, train.epochs) == (None, 3)


def test_a_given_length_turns_early_stopping_off_unless_it_is_asked_for():
    assert resolved({}).train.patience > 0
    assert resolved({"train.steps": 10}).train.patience == 0
    assert resolved({"train.steps": 10, "train.patience": 2}).train.patience == 2


def test_a_model_does_not_inherit_anothers_regulariser():
    assert resolved({"model.name": "ComplEx"}).regularizer.weight > 0
    assert resolved({"model.name": "RotatE"}).regularizer.weight == 0


def test_a_model_gets_its_own_loss_unless_one_is_given():
    bilinear = ["ComplEx", "DistMult", "SimplE", "RESCAL"]
    distances = ["TransE_l1", "TransE_l2", "TransR", "RotatE", "pRotatE"]
    expected = dict.fromkeys(bilinear, "softmax") | dict.fromkeys(distances, "logsigmoid")
    for name, loss in expected.items():
        assert resolved({"model.name": name}).loss.name == loss, name
        assert resolved({"model.name": name, "loss.name": "hinge"}).loss.name == "hinge", name


@pytest.mark.parametrize(
    "overrides",
    [
        {"regularizer.weight": 0.1},
        {"train.epochs": 3},
        {"train.max_seconds": 60},
        {"train.validate_every": 0},
        {"model.name": "RotatE"},
    ],
)
def test_trials_run_only_where_the_user_left_room_for_them(overrides):
    assert resolved({}).train.trials > resolved(overrides).train.trials == 0


@pytest.mark.parametrize(
    ("has_amx", "model", "precision"),
    [
        (True, "ComplEx", "bf16"),
        (True, "TransE_l2", "fp32"),
        (False, "ComplEx", "fp32"),
    ],
)
def test_auto_precision_follows_the_processor_and_the_model(monkeypatch, has_amx, model, precision):
    monkeypatch.setattr(products, "HAS_AMX", has_amx)
    monkeypatch.setattr(products, "IS_AMD", False)
    assert resolved({"model.name": model}).train.precision == precision
    assert resolved({"model.name": model}, graph=GraphSize(9, 50, 5)).train.precision == "fp32"


def test_adam_does_not_inherit_adagrads_rate():
    assert resolved({"train.optimizer": "adam"}).train.lr < resolved({}).train.lr / 10


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_resolved_settings_resolve_to_themselves_on_any_graph(model_name, loss):
    settings = resolved({"model.name": model_name, "loss.name": loss})
    assert resolved(dict(flatten(settings.model_dump())), graph=GraphSize(3, 5, 1)) == settings


def test_validation_needs_a_validation_split():
    assert resolved({}, graph=GraphSize(3, 5, 0)).train.validate_every == 0
    with pytest.raises(InputError, match="no validation triples"):
        resolved({"train.validate_every": 5}, graph=GraphSize(3, 5, 0))


def test_only_a_huge_graphs_test_split_is_ranked_in_part():
    def share(graph, **train):
        return resolve(merge_overrides({"train": train}), graph).evaluation.share

    assert share(GraphSize(14_951, 483_142, 50_000, 59_071), steps=1) == 1
    huge = GraphSize(5 * 10**6, 10**8, 10**6, 10**6)
    assert share(huge, steps=1) == 0.001
    assert 0.001 < share(huge, epochs=1) < share(huge) < 1


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("train.learning_rate", "train.lr"),
        ("optimizer.learning-rate", "train.lr"),
        ("model.embedding_dim", "model.dim"),
        ("train.n_epochs", "train.epochs"),
        ("train.optimiser", "train.optimizer"),
        ("train.weight_decay", "regularizer.weight"),
        ("target.relation", "target.relations"),
        ("model", "model.name"),
    ],
)
def test_another_tools_name_for_a_setting_suggests_ours(typed, meant):
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        merge_overrides({typed: 1})


def test_every_synonym_names_a_setting():
    assert SYNONYMS.keys() <= FIELDS.keys()


@pytest.mark.parametrize(
    ("overrides", "graph", "expected"),
    [
        ({}, GRAPH, ("stratified", 7, 1000, 250)),
        ({}, GraphSize(40_000, 80_000, 3000), ("stratified", 21, 500, 125)),
        ({}, GraphSize(500_000, 2_000_000, 3000), ("stratified", 10, 1000, 250)),
        ({}, GraphSize(1000, 30_000, 3000), ("uniform", 80, 500, 125)),
        ({"train.tables": "sharded", "train.workers": 2}, GRAPH, ("stratified", 7, 1000, 500)),
        ({"train.tables": "sharded", "train.workers": 8}, GRAPH, ("stratified", 7, 1000, 250)),
        ({"negatives.count": 512}, GRAPH, ("uniform", 12, 500, 125)),
        ({"negatives.from_batch": 9}, GRAPH, ("uniform", 12, 500, 125)),
        ({"loss.name": "logsigmoid"}, GRAPH, ("uniform", 12, 500, 125)),
        ({"negatives": {"count": 9, "sampler": "stratified"}}, GRAPH, ("stratified", 7, 1000, 250)),
    ],
)
def test_the_length_and_the_batches_suit_the_negatives(overrides, graph, expected):
    settings = resolved(overrides, graph=graph)
    train, negatives = settings.train, settings.negatives
    assert (negatives.sampler, train.epochs, train.batch_size, negatives.chunk) == expected


@pytest.mark.parametrize(
    ("graph", "steps"),
    [
        (GraphSize(100, 1000, 100), 640),  # the whole run
        (GRAPH, 7 * 540 // 5),
        (GraphSize(20_000, 5_000_000, 1000), 4000),  # 200 triples for each entity
    ],
)
def test_a_trial_is_a_fifth_of_the_run_within_limits(graph, steps):
    assert trial_settings(resolved({}, graph=graph), graph)["train.steps"] == steps
