"""Ranks as threads on real gloo, against the same steps taken on whole tables."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
import torch.distributed as distributed
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kgeflow
from kgeflow.data.dataset import Dataset
from kgeflow.distributed.env import DistributedEnv
from kgeflow.distributed.group import ProcessGroup
from kgeflow.distributed.heartbeat import Heartbeat
from kgeflow.evaluation.metrics import RankSums
from kgeflow.evaluation.ranking import Ranker
from kgeflow.settings.hardware import shard_over_ranks
from kgeflow.training.executor import EmbeddingTables
from kgeflow.training.loading import load_train_data, load_validation_sample
from kgeflow.training.planning.plan import plan_training
from kgeflow.training.sharded.ownership import merge_shards, owners_of
from kgeflow.training.sharded.worker import ShardWorker
from kgeflow.training.status import WorkerStatus
from kgeflow.training.step.backend import RowGradients, optimizer_step
from kgeflow.training.step.numba_backend import NumbaBackend
from kgeflow.training.step.sampler import Sampler
from kgeflow.training.tables import Table, all_rows, allocate_tables, embeddings, scorer_for

from steps import USUAL, any_settings, even
from support import random_splits, read_split, write_source, write_triples

LRS = [0.02, 0.03, 0.01, 0.02, 0.01]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    source = write_source(folder / "source", **random_splits(0, 23, 5, 200))
    return Dataset.open(kgeflow.ingest(source, folder / "dataset").path)


@pytest.fixture(scope="module")
def on_each_rank():
    """Runs a function on three ranks, on loopback."""

    def join(rank):
        group = distributed.ProcessGroupGloo(store, rank, 3, timedelta(seconds=60))
        env = DistributedEnv(rank, 3, rank, 3, "127.0.0.1", 0)
        return ProcessGroup(env, group, Heartbeat(store, env))

    store = distributed.HashStore()
    with ThreadPoolExecutor(3) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        joined = list(pool.map(join, range(3)))
        yield lambda work: list(pool.map(work, joined))
        list(pool.map(lambda group: group.heartbeat.close(None), joined))


def on_whole_tables(plan, counts):
    """A borrowed row is half the staleness old, rounded up. Its gradient takes the other half."""
    settings, entities, owners = plan.settings, len(plan.dataset.entities), owners_of(plan)
    ahead, behind = -(-settings.train.staleness // 2), settings.train.staleness // 2
    scorer = scorer_for(settings, len(plan.dataset.relations))
    tables = allocate_tables(scorer, entities, settings)
    EmbeddingTables(plan, tables, all_rows(tables), None).initialize()
    for table in tables.values():
        table.state[:] = 1  # the first steps from 0 would magnify rounding

    def is_own(name, ids, rank):
        return owners[name].locate(ids)[0] == rank

    def gradients_of(rank, step):
        seen = {}
        for name, (rows, state) in tables.items():
            own = is_own(name, np.arange(len(rows)), rank)[:, None]
            seen[name] = Table(np.where(own, rows, past[max(0, step - ahead)][name]), state)
        part = load_train_data(plan, *plan.partition.spans[rank])
        batch = Sampler(part, scorer, settings, rank).batch(step)
        return (
            NumbaBackend(seen, entities, scorer, settings, WorkerStatus()).gradients(batch).tables
        )

    def apply(step, at_owner):
        for rank, by_table in found[step].items():
            for name, (ids, values, summed) in by_table.items():
                chosen = is_own(name, ids, rank) == at_owner
                part = RowGradients(ids[chosen], values[chosen], chosen[:summed].sum())
                optimizer_step(tables, {name: part}, LRS[step], scorer, settings)

    past, found = [], []
    for step in range(len(LRS) + behind):
        if step < len(LRS):
            past.append({name: table.rows.copy() for name, table in tables.items()})
            found.append({r: gradients_of(r, step) for r, most in enumerate(counts) if step < most})
            apply(step, at_owner=True)
        if step >= behind:
            apply(step - behind, at_owner=False)
    return scorer, embeddings(tables)


def check(on_each_rank, dataset, folder, overrides, counts):
    plan = plan_training(dataset, shard_over_ranks(3, USUAL | {"train.tables": "auto"} | overrides))

    def work(group):
        worker = ShardWorker(group, plan, folder)
        worker.tables.initialize()
        for table in worker.tables.tables.values():
            table.state[:] = 1
        steps, *_ = worker.train([[]] * 3, counts, LRS)
        worker.tables.save_best()
        return steps, RankSums(*worker.validate())

    steps, sums = zip(*on_each_rank(work), strict=True)
    assert list(steps) == counts
    scorer, expected = on_whole_tables(plan, counts)
    joined = {}
    for name, owners in owners_of(plan).items():
        merge_shards(folder, name, owners, 3)
        joined[name] = np.load(folder / f"{name}.npy")
        assert_allclose(joined[name], expected[name], atol=2e-4)
    ranker = Ranker(scorer, joined)
    ranks = ranker.ranks(load_validation_sample(plan), np.arange(len(dataset.entities)))
    assert set(sums) == {RankSums.of(ranks)}


@settings(max_examples=4)
@given(
    any_settings.filter(
        lambda s: s["train.optimizer"] != "dense_adam" and s["regularizer.over"] != "tables"
    ),
    st.integers(0, 4),
    st.sampled_from(["relation", "random"]),
    st.permutations([5, 3, 0]) | st.just([5, 5, 5]),
)
@pytest.mark.slow
def test_ranks_take_the_steps_that_whole_tables_would(
    on_each_rank, dataset, tmp_path_factory, model_name, overrides, staleness, strategy, counts
):
    overrides = even(overrides, model_name) | {
        "model.name": model_name,
        "partition.strategy": strategy,
    }
    if overrides["negatives.known_false"]:
        file = tmp_path_factory.mktemp("false") / "false.tsv"
        write_triples(file, read_split(dataset.path, "valid"))
        overrides["negatives.known_false"] = str(file)
    folder = tmp_path_factory.mktemp("shards")
    check(on_each_rank, dataset, folder, overrides | {"train.staleness": staleness}, counts)


@pytest.mark.parametrize("name", ["ComplEx", "TransR"])
def test_the_torch_back_end_takes_them_too(on_each_rank, dataset, tmp_path, device, name):
    overrides = {"model.name": name, "train.backend": "torch", "train.device": device}
    check(on_each_rank, dataset, tmp_path, overrides | {"negatives.mask_known": True}, [5, 4, 5])


def test_negatives_that_are_too_many_to_hold(on_each_rank, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("kgeflow.training.step.limits.MAX_NEGATIVES_HELD", 50)
    check(on_each_rank, dataset, tmp_path, {"negatives.chunk": 1, "negatives.count": 4}, [5, 5, 5])


def test_a_relation_that_is_whole_in_a_part_belongs_to_its_rank(dataset):
    plan = plan_training(dataset, shard_over_ranks(2, {"model.name": "TransR"}))
    assert all(plan.partition.whole_relations)
    for rank, relations in enumerate(plan.partition.whole_relations):
        rows = np.concatenate([relations, np.add(relations, len(dataset.relations))])
        for table in ("relation", "projection"):
            assert_array_equal(owners_of(plan)[table].locate(rows)[0], rank)
