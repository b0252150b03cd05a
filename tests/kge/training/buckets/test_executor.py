import json
import shlex
from collections import Counter

import numpy as np
import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.data.dataset import Dataset
from kgeflow.models.scorer import Side
from kgeflow.training.buckets.epoch import Epoch
from kgeflow.training.buckets.layout import BucketLayout
from kgeflow.training.planning.plan import plan_training
from kgeflow.training.planning.warm_start import WarmStartSource
from kgeflow.training.step.numba_backend import NumbaBackend

from drill import Drill, Fault
from gauges import peak, watch
from harness import command
from services import with_a_small_file_system
from support import (
    TINY,
    InterruptAt,
    demo_triples,
    random_splits,
    tables,
    train_in_process,
    write_source,
    write_triples,
)

BUCKETS = {"train.buckets": 6, "train.buckets_in_memory": 3}
ON_DISK = TINY | BUCKETS | {"train.epochs": 2, "train.trials": 0}
LEARNING = {"model.dim": 32, "train.epochs": 30, "train.validate_every": 0}


@pytest.fixture
def steps(monkeypatch):
    """Each step's batch, with the entity of each of the buffer's rows at that moment."""
    taken, ids = [], []
    read, step = Epoch.read, NumbaBackend.step

    def noting_read(epoch, state):
        subgraph = read(epoch, state)
        ids[:] = [subgraph.ids]
        return subgraph

    def noting_step(backend, batch, lr):
        taken.append((batch, ids[0]))
        step(backend, batch, lr)

    monkeypatch.setattr(Epoch, "read", noting_read)
    monkeypatch.setattr(NumbaBackend, "step", noting_step)
    return taken


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"train.workers": 3, "partition.strategy": "relation", "train.batch_size": 37},
        {"train.workers": 2, "train.buckets": 40, "train.buckets_in_memory": 2},
        {"train.buckets_in_memory": 6, "negatives.sampler": "stratified"},
    ],
)
def test_an_epoch_presents_each_triple_once_for_each_side(tmp_path, steps, more):
    source = write_source(tmp_path / "source", **random_splits(0, 90, 4, 900))
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    settings = ON_DISK | {"model.reciprocal": False} | more
    report = train_in_process(dataset, tmp_path / "model", settings)

    seen = Counter()
    for batch, ids in steps:
        assert 0 < len(batch) <= settings.get("train.batch_size", 250)
        assert (ids[batch.negatives] >= 0).all()
        ends = [ids[batch.anchors], ids[batch.answers]][:: 1 if batch.side is Side.TAIL else -1]
        seen.update(
            (batch.side, *row) for row in zip(ends[0], batch.relations, ends[1], strict=True)
        )
    [triples] = Dataset.open(dataset).stream("train")
    assert seen == {(side, *triple): 2 for side in Side for triple in triples.tolist()}
    assert report.steps == len(steps)


def test_the_buckets_are_grouped_anew_for_each_epoch(demo, tmp_path, steps):
    train_in_process(demo, tmp_path / "model", ON_DISK)
    first, second = (set(steps[index][1]) for index in (0, len(steps) // 2))
    assert len(first & second) < 0.8 * len(first)


def test_a_bucket_has_as_large_a_share_of_the_negatives_as_of_the_answers(tmp_path):
    source = write_source(tmp_path / "source", **random_splits(0, 3000, 4, 100_000))
    dataset = Dataset.open(kgeflow.ingest(source, tmp_path / "dataset").path)
    plan = plan_training(dataset, {"train.buckets": 16, "train.buckets_in_memory": 4})
    layout = BucketLayout.of(3000, plan.settings.train)
    _, copies, triples, _ = Epoch(plan, layout, 0, tmp_path / "epoch").read(5)
    answers = np.bincount(triples[:, [0, 2]].ravel() // layout.bucket_rows, minlength=5)
    negatives = copies.reshape(5, -1).sum(axis=1)
    assert answers.max() > 0.4 * answers.sum()
    assert negatives / negatives.sum() == pytest.approx(answers / answers.sum(), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"train.workers": 2},
        {"train.backend": "torch", "train.staleness": 1, "train.epochs": 12},
        {"model.name": "RotatE", "train.optimizer": "adam"},
        pytest.param({"train.device": "cuda"}, marks=pytest.mark.gpu),
    ],
)
def test_it_learns_about_as_well_as_in_memory(demo, tmp_path, more):
    train = kgeflow.train if more.keys() & {"train.workers", "train.device"} else train_in_process
    memory, disk = (
        kgeflow.evaluate(train(demo, tmp_path / name, LEARNING | more | own).path, demo).mrr
        for name, own in {"memory": {}, "disk": BUCKETS}.items()
    )
    assert disk > max(0.2, memory - 0.06)


def test_it_starts_from_the_same_rows_and_validates_on_the_whole_table(demo, tmp_path):
    settings = TINY | {"train.steps": 0}
    in_memory = train_in_process(demo, tmp_path / "memory", settings).path
    assert tables(train_in_process(demo, tmp_path / "disk", settings | BUCKETS).path) == tables(
        in_memory
    )
    report = train_in_process(demo, tmp_path / "model", ON_DISK | {"train.validate_every": 7})
    assert report.validation_mrr == kgeflow.evaluate(report.path, demo, split="valid").mrr
    assert {file.name for file in report.path.iterdir()} == {f.name for f in in_memory.iterdir()}


def test_it_is_not_validated_just_before_its_end(demo, tmp_path):
    settings = ON_DISK | {"train.steps": 41, "train.validate_every": 20}
    history = train_in_process(demo, tmp_path / "model", settings).path / "history.json"
    assert [point["step"] for point in json.loads(history.read_text())["validation"]] == [20, 41]


@pytest.mark.parametrize("step", [1, 9, 30, 47])
def test_a_resumed_run_ends_with_the_same_tables(demo, tmp_path, step):
    settings = ON_DISK | {"train.validate_every": 8}
    whole = train_in_process(demo, tmp_path / "whole", settings).path
    with pytest.raises(KeyboardInterrupt):
        train_in_process(demo, tmp_path / "model", settings, callbacks=[InterruptAt(step)])
    report = train_in_process(demo, tmp_path / "model", resume=True)
    assert report.resumed_from_step == step
    assert tables(report.path) == tables(whole)


@pytest.mark.parametrize(
    ("first", "then", "buckets"), [({}, BUCKETS, 6), (BUCKETS, {"train.tables": "host"}, 1)]
)
def test_a_run_can_move_between_memory_and_disk(demo, tmp_path, first, then, buckets):
    settings = TINY | {"train.steps": 60, "train.workers": 2}
    with pytest.raises(KeyboardInterrupt):
        train_in_process(demo, tmp_path / "model", settings | first, callbacks=[InterruptAt(25)])
    report = train_in_process(demo, tmp_path / "model", then, resume=True)
    assert (report.resumed_from_step, report.steps) == (25, 60)
    assert json.loads((report.path / "model.json").read_text())["train"]["buckets"] == buckets


@pytest.mark.parametrize(
    ("first", "then", "buckets"),
    [
        ({}, {"train.buckets": 16}, 16),
        ({"train.buckets": 16}, {"train.tables": "host"}, 1),
        ({"train.buckets": 16}, {"train.buckets_in_memory": 8}, 16),
    ],
)
def test_a_run_that_moves_still_trains_all_its_epochs(demo, tmp_path, first, then, buckets):
    settings = TINY | {"train.epochs": 4, "train.validate_every": 20} | first
    plan = plan_training(Dataset.open(demo), settings)
    halfway = InterruptAt(plan.settings.train.length_for(plan.graph.train_triples) // 2)
    with pytest.raises(KeyboardInterrupt):
        train_in_process(demo, tmp_path / "model", settings, callbacks=[halfway])
    report = train_in_process(demo, tmp_path / "model", then, resume=True)
    assert round(report.seconds * report.triples_per_second) == 4 * 2 * plan.graph.train_triples
    manifest = json.loads((report.path / "model.json").read_text())
    assert manifest["train"]["buckets"] == buckets
    assert manifest["fingerprint"] != plan.fingerprint
    assert WarmStartSource.open(report.path, plan.dataset).epochs == 4 or buckets == 1


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_a_warm_start_keeps_what_was_learned(demo, tmp_path, optimizer):
    settings = LEARNING | {"train.optimizer": optimizer}
    old = train_in_process(demo, tmp_path / "old", settings).path
    brief = settings | BUCKETS | {"train.epochs": 1}
    warm = train_in_process(demo, tmp_path / "warm", brief, warm_start=old)
    assert tables(warm.path) != tables(old)
    assert kgeflow.evaluate(warm.path, demo).mrr > kgeflow.evaluate(old, demo).mrr - 0.03


def test_weights_types_and_inactive_entities_hold_as_in_memory(tmp_path, steps):
    triples = demo_triples()
    gone = triples[0][0]
    first = kgeflow.ingest(write_triples(tmp_path / "first.tsv", triples), tmp_path / "first").path
    rows = [(h, r, t, 1 + len(r)) for h, r, t in triples if gone not in (h, t)]
    source = tmp_path / "second.csv"
    source.write_text(
        "head,relation,tail,weight\n" + "\n".join(",".join(map(str, r)) for r in rows)
    )
    entities = tmp_path / "entities.csv"
    entities.write_text("id,type\n" + "\n".join({f"{h},{h[:3]}" for h, *_ in rows}))
    path = kgeflow.ingest(source, tmp_path / "second", previous=first, entities=entities).path
    settings = ON_DISK | {"negatives.typed": 0.5, "model.reciprocal": False}
    model = train_in_process(path, tmp_path / "model", settings).path

    dataset = Dataset.open(path)
    for batch, ids in steps:
        assert dataset.entities.active[ids[batch.negatives]].all()
        expected = [1 + len(label) for label in dataset.relations.at(batch.relations)]
        assert batch.weights / batch.unit_weight == pytest.approx(expected)
    assert not np.load(model / "entity.npy")[dataset.entities.id_of(gone)].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.buckets_in_memory": 1}, "two buckets. Use 2 or more"),
        ({"train.optimizer": "dense_adam"}, "needs the whole graph"),
        ({"negatives.mask_known": True}, "needs the whole graph"),
    ],
)
def test_what_buckets_cannot_do_is_refused(demo, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        kgeflow.train(demo, tmp_path / "model", ON_DISK | settings)


@pytest.mark.slow
def test_tables_that_do_not_fit_go_to_disk_and_the_run_stays_within_its_memory(tmp_path):
    chain = [(f"e{i}", "next", f"e{i + 1}") for i in range(40_000)]
    source = write_source(tmp_path / "source", chain, valid=[("e1", "next", "e3")])
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    settings = {"model.dim": 2048, "negatives.count": 4, "train.epochs": 1, "train.workers": 1}
    settings |= {"train.precision": "fp32", "train.batch_size": 200}
    kgeflow.train(dataset, tmp_path / "compiled", settings | {"model.dim": 8})
    assert kgeflow.plan(dataset, settings, timed=False).settings["train"]["tables"] == "host"

    settings["train.memory_gb"] = 0.65  # which the tables alone would fill
    planned = kgeflow.plan(dataset, settings, timed=False)
    assert (planned.problem, planned.settings["train"]["tables"]) == (None, "disk")
    out = tmp_path / "out"
    line = command("train", dataset, "--out", out / "model", "--json", settings=settings)
    _, readings = watch(line, out, every=0.02)
    assert peak(readings).memory < 0.65e9
    assert max(reading.disk for reading in readings) <= planned.peak_disk_bytes

    in_memory = kgeflow.plan(dataset, settings | {"train.tables": "host"}, timed=False)
    assert "It would fit with train.tables=disk, train.buckets=" in in_memory.problem


@pytest.mark.slow
def test_a_disk_that_fills_up_stops_the_run_and_it_can_be_resumed(demo, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    train, saved = ("train", demo, "--out", disk / "model"), f"{disk}/model.checkpoints"
    endless = ON_DISK | {"train.epochs": 10**6, "train.checkpoint_seconds": 0.2}
    script = f"""{{
        timeout 200 {shlex.join(command(*train, settings=endless))} &
        for _ in $(seq 2000); do ls -d {saved}/[0-9]* >/dev/null 2>&1 && break; sleep 0.1; done
        while kill -0 $! 2>/dev/null; do cat /dev/zero >> {disk}/filler 2>/dev/null; done
        wait $!; echo "status $?"; rm {disk}/filler; ls -A {disk}
        steps=$(ls {saved} | sed 's/.*-//' | sort -n | tail -1)
        {shlex.join(command(*train))} --resume --set train.steps=$((steps + 1))
    }}"""
    done = with_a_small_file_system(disk, "8m", script)
    assert "status 1\n" in done.stdout
    assert "draft" not in done.stdout
    assert "Resumed from step" in done.stdout, done.stderr
    assert "No space left" in done.stderr


@pytest.mark.slow
def test_a_killed_worker_or_trainer_costs_no_update(tmp_path):
    drill = Drill(tmp_path, is_on_disk=True)
    for victim in ("worker", "supervisor"):
        assert drill.verdict(Fault("kill", victim, 1, in_checkpoint=False, moment=0.6)) is None
