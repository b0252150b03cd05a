import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest

import kgeflow
from kgeflow import TrainingError

from oracles import Oracle
from support import TINY, deactivate, read_labels, tables, train_in_process, write_source


def validation_curve(model):
    points = json.loads((model / "history.json").read_text())["validation"]
    return {point["step"]: point["mrr"] for point in points}


def test_every_model_learns_the_demo_graph(trained, demo):
    assert kgeflow.evaluate(trained, demo).mrr > 0.5


@pytest.mark.parametrize(
    "settings",
    [
        {"loss.name": "logsigmoid", "train.optimizer": "row_adagrad"},
        {"loss.name": "hinge", "loss.pairwise": True, "regularizer.name": "lp"},
        {"train.optimizer": "adam", "negatives.chunk": 1, "negatives.mask_known": True},
        {"negatives.from_batch": 16, "loss.subsampling": True, "train.workers": 2},
        {"loss.relation_weight": 0.5, "train.precision": "bf16"},
        {"model.reciprocal": False, "train.backend": "torch"},
        {"train.workers": 3, "partition.strategy": "relation"},
        {"train.workers": 2, "partition.strategy": "random", "train.threads": 2},
    ],
    ids=str,
)
@pytest.mark.slow
def test_other_settings_learn_it_too(demo, tmp_path, settings):
    train = kgeflow.train if "train.workers" in settings else train_in_process
    report = train(demo, tmp_path / "m", TINY | {"model.dim": 32, "train.epochs": 15} | settings)
    assert kgeflow.evaluate(report.path, demo).mrr > 0.5


def test_the_model_folder_follows_the_format(demo, tmp_path):
    settings = TINY | {
        "model.name": "rotate",
        "model.gamma": 6,
        "train.steps": 7,
        "train.workers": 2,
    }
    report = kgeflow.train(demo, tmp_path / "model", settings)
    manifest = json.loads((report.path / "model.json").read_text())
    entities = read_labels(demo / "entities.parquet")

    assert (report.steps, report.resumed_from_step, report.stopped_by) == (7, 0, "length")
    assert all(report.phase_seconds[p] > 0 for p in ("sample", "forward", "backward", "update"))
    assert manifest["format_version"] == 1
    assert manifest["model"].items() >= {"name": "RotatE", "dim": 16, "reciprocal": True}.items()
    assert manifest["phase_scale"] == pytest.approx(np.pi / ((6 + 2) / 8))
    assert manifest["tables"] == {"entity": [len(entities), 16], "relation": [2 * 9, 8]}
    for name, shape in manifest["tables"].items():
        table = np.load(report.path / f"{name}.npy")
        assert (list(table.shape), table.dtype) == (shape, np.float32)
    assert read_labels(report.path / "entities.parquet") == entities
    known = pq.read_table(report.path / "known.parquet")["trained"].to_pylist()
    sizes = json.loads((demo / "dataset.json").read_text())["triples"]
    assert (sum(known), len(known)) == (sizes["train"], sum(sizes.values()))


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.slow
def test_one_worker_with_a_seed_repeats_exactly_even_beside_other_runs(demo, tmp_path, backend):
    def train(name, seed):
        settings = {"train.seed": seed, "train.steps": 60, "train.backend": backend}
        return tables(kgeflow.train(demo, tmp_path / name, TINY | settings).path)

    alone = train("alone", 1)
    with ThreadPoolExecutor() as threads:
        again, other = threads.map(train, ["again", "other"], [1, 2])
    assert again == alone
    assert other != alone


def test_early_stopping_keeps_the_best_model(demo, tmp_path):
    settings = TINY | {"train.lr": 2, "train.lr_decay_share": 0}
    settings |= {"train.validate_every": 10, "train.patience": 2}
    report = train_in_process(demo, tmp_path / "stopped", settings | {"train.steps": 5000})
    curve = validation_curve(report.path)

    assert report.stopped_by == "patience"
    assert report.best_step == max(curve, key=curve.get) == report.steps - 20
    assert kgeflow.evaluate(report.path, demo, "valid").mrr == report.validation_mrr
    shorter = {"train.steps": report.best_step, "train.validate_every": 0}
    assert tables(train_in_process(demo, tmp_path / "m", settings | shorter).path) == tables(
        report.path
    )


@pytest.mark.slow
def test_a_given_length_runs_in_full_and_is_validated_on_a_sample(demo, tmp_path):
    settings = {"train.steps": 205, "train.validate_every": 10, "train.validation_triples": 30}
    report = kgeflow.train(demo, tmp_path / "m", TINY | settings | {"train.workers": 3})
    points = json.loads((report.path / "history.json").read_text())["validation"]
    assert [point["step"] for point in points] == [*range(10, 205, 10), 205]
    assert {point["queries"] for point in points} == {60}


def test_a_time_limit_ends_the_run_with_a_model(demo, tmp_path):
    settings = {"train.steps": 10**9, "train.max_seconds": 0.5, "train.validate_every": 10**8}
    report = train_in_process(demo, tmp_path / "model", TINY | settings)
    assert report.stopped_by == "max_seconds"
    assert list(validation_curve(report.path)) == [report.steps]


@pytest.mark.parametrize("held_out", [[], [("a", "r", "c")]])
@pytest.mark.slow
def test_more_workers_than_triples(tmp_path, held_out):
    source = write_source(tmp_path / "source", [("a", "r", "b"), ("b", "s", "c")], held_out)
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    report = kgeflow.train(dataset, tmp_path / "model", {"train.workers": 4, "train.epochs": 30})
    assert report.steps == 2 * 2 * 30
    assert (report.validation_mrr is None) == (not held_out)


@pytest.mark.slow
def test_twenty_workers_with_uneven_and_empty_parts_meet_at_every_step(tmp_path):
    triples = [(f"h{n}", f"r{n * n // 50}", f"t{n}") for n in range(16)]
    source = write_source(tmp_path / "source", triples, triples[:3])
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    train = {"workers": 20, "steps": 203, "sync_interval": 1, "validate_every": 50}
    # Most of them wait, to start or for each other, for far longer than that.
    train |= {"stall_seconds": 5, "recoveries": 0}
    settings = TINY | {"train": train, "partition.strategy": "relation"}
    report = kgeflow.train(dataset, tmp_path / "model", settings)
    assert list(validation_curve(report.path)) == [50, 100, 150, 200, 203]


@pytest.mark.parametrize(
    ("batch_size", "negatives", "workers"),
    [(1, {"count": 1}, 1), (3, {"count": 50, "chunk": 2}, 2), (999, {"from_batch": 9}, 7)],
)
def test_five_triples_are_each_trained_on_with_any_shape_of_step(
    tmp_path, batch_size, negatives, workers
):
    source = write_source(tmp_path / "source", [(f"h{n}", f"r{n}", f"t{n}") for n in range(5)])
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    train = {"batch_size": batch_size, "workers": workers}
    start, end = (
        train_in_process(
            dataset, tmp_path / f"m{n}", {"negatives": negatives, "train": train | length}
        )
        for n, length in enumerate([{"steps": 0}, {"epochs": 1}])
    )
    # A relation's row, and its inverse's, move only when its one triple is presented.
    before, after = (np.load(report.path / "relation.npy") for report in (start, end))
    assert (before != after).any(axis=1).tolist() == [True] * 10
    assert round(end.triples_per_second * end.seconds) == 10


@pytest.mark.parametrize("edge_weights", [True, False])
@pytest.mark.slow
def test_a_heavier_edge_becomes_likelier_whichever_worker_has_it(tmp_path, edge_weights):
    source = write_source(tmp_path / "source", [])
    rows = [f"h\tr{r}\tt{t}\t{9 if t == r else 1}\n" for r in range(4) for t in range(4)]
    (source / "train.txt").write_text("".join(["head\trelation\ttail\tweight\n", *rows]))
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    settings = {"loss.edge_weights": edge_weights, "train.workers": 2, "train.epochs": 300}
    model = kgeflow.load_model(kgeflow.train(dataset, tmp_path / "m", TINY | settings).path)
    scores = model.score([("h", f"r{r}", f"t{t}") for r in range(4) for t in range(4)])
    heavy, light = scores[::5], np.delete(scores, np.s_[::5]).reshape(4, 3).mean(1)
    assert heavy - light == pytest.approx(np.log(9) if edge_weights else 0, abs=0.3)


def test_a_drop_divides_the_rate_and_empties_the_optimiser(demo, tmp_path):
    settings = TINY | {"train.optimizer": "dense_adam", "train.lr": 0.01, "train.lr_drop_step": 5}
    settings |= {"train.lr_decay_share": 0, "train.validate_every": 0, "model.init": "uniform"}
    before, after = (
        np.load(
            train_in_process(demo, tmp_path / "m", settings | {"train.steps": n}).path
            / "entity.npy"
        )
        for n in (5, 6)
    )
    moves = abs(after - before)  # Adam's first step is as long as its lr, or 0 without a gradient
    assert moves.max() == pytest.approx(0.001, rel=1e-3)
    assert (moves == 0).any()


def test_an_inactive_entity_is_never_a_negative(tmp_path):
    source = write_source(tmp_path / "source", [("a", "r", "b")], test=[("gone", "r", "kept")])
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    deactivate(dataset / "entities.parquet", {"gone"})
    start, end = (
        Oracle(train_in_process(dataset, tmp_path / f"m{n}", {"train.steps": n}).path)
        for n in (0, 10)
    )
    gone, kept = map(start.entities.index, ("gone", "kept"))
    assert (start.entity[gone] == end.entity[gone]).all()
    assert (start.entity[kept] != end.entity[kept]).any()


@pytest.mark.parametrize("validate_every", [0, 1])
@pytest.mark.slow
def test_a_diverging_run_fails_with_advice_and_keeps_the_earlier_model(
    demo, tmp_path, validate_every
):
    settings = TINY | {"train.steps": 20, "train.validate_every": validate_every}
    model = kgeflow.train(demo, tmp_path / "out" / "model", settings).path
    before = tables(model)
    with pytest.raises(TrainingError, match=r"not finite.*train\.lr"):
        kgeflow.train(demo, model, settings | {"train.lr": 1e30})
    assert tables(model) == before
    assert sorted(path.name for path in model.parent.iterdir()) == ["model", "model.checkpoints"]


def test_an_unchanged_run_is_skipped_unless_its_model_is_damaged(demo, tmp_path):
    settings = TINY | {"train.steps": 5}
    first = train_in_process(demo, tmp_path / "model", settings)
    moved = shutil.copytree(demo, tmp_path / "moved")
    assert train_in_process(moved, first.path, settings) == first
    (first.path / "entity.npy").unlink()
    assert train_in_process(demo, first.path, settings) != first
    assert train_in_process(demo, first.path, settings | {"train.steps": 6}).steps == 6


@pytest.mark.slow
def test_tables_on_disk_give_the_same_model(demo, tmp_path, monkeypatch):
    settings = TINY | {"train.steps": 20}
    in_memory = kgeflow.train(demo, tmp_path / "memory", settings).path
    monkeypatch.setattr("kgeflow.runtime.linux.memory_file", None)
    settings["train.tables"] = "disk"
    assert tables(kgeflow.train(demo, tmp_path / "files", settings).path) == tables(in_memory)


@pytest.mark.slow
def test_a_plain_script_needs_no_main_guard_and_loads_no_orchestration(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, kgeflow\n"
        "print('started')\n"
        "dataset = kgeflow.ingest('demo', 'dataset').path\n"
        "kgeflow.train(dataset, 'model', {'train': {'steps': 4, 'workers': 2}})\n"
        "print(kgeflow.evaluate('model', dataset).queries)\n"
        "print(sorted({'prefect', 'mlflow', 'torch'} & set(sys.modules)))\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["started", "800", "[]"], done.stderr


@pytest.mark.slow
def test_the_default_reaches_its_figure_on_umls(graph, tmp_path):
    dataset = kgeflow.ingest(graph("umls"), tmp_path / "dataset").path
    assert kgeflow.evaluate(kgeflow.train(dataset, tmp_path / "model").path, dataset).mrr >= 0.93
