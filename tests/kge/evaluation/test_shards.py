import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import kgeflow
from kgeflow import InputError, KgeflowError
from kgeflow.evaluation import shards
from kgeflow.models.scorer import Scorer

from support import Oracle, deactivate, random_splits, write_model, write_source

SPLITS = random_splits(seed=0, entities=30, relations=4, triples=300)
KNOWN = [triple for split in SPLITS.values() for triple in split]
ENTITIES, RELATIONS = [f"e{n}" for n in range(30)], [f"r{n}" for n in range(4)]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    return kgeflow.ingest(write_source(folder / "source", **SPLITS), folder / "dataset").path


def tied_model(folder, name="DistMult", entities=ENTITIES, scale=1.0):
    """Random, with duplicated rows, and with its ids in another order than the dataset's."""
    generator = np.random.default_rng(1)
    entity = scale * generator.normal(size=(12, 8))[generator.integers(0, 12, len(entities))]
    relation = generator.normal(
        size=Scorer.create(name, 8, 6, False, 4).table_shapes(0)["relation"]
    )
    return write_model(folder / "model", name, entity, relation, entities, RELATIONS[::-1])


def assert_summarises(metrics, ranks):
    assert metrics.queries == ranks.size
    assert metrics.mr == pytest.approx(ranks.mean(), rel=1e-14)
    assert metrics.mrr == pytest.approx((1 / ranks).mean(), rel=1e-14)
    for k in (1, 3, 10):
        assert getattr(metrics, f"hits_at_{k}") == (ranks <= k).mean()


def test_metrics_match_brute_force_for_any_number_of_shards(
    model_name, dataset, tmp_path, monkeypatch
):
    model = tied_model(tmp_path, model_name)
    ranks = Oracle(model).ranks(SPLITS["test"], KNOWN)
    assert (ranks % 1 == 0.5).any()
    monkeypatch.setattr(shards, "TRIPLES_PER_FILTER", 13)

    reports = [
        replace(kgeflow.evaluate(model, dataset, shards=n), seconds=0) for n in (1, 2, 7, 99)
    ]
    report = reports[0]
    assert reports == [report] * 4
    assert_summarises(report, ranks)
    assert_summarises(report.by_side["tail"], ranks[:, 0])
    assert_summarises(report.by_side["head"], ranks[:, 1])
    for relation in RELATIONS:
        own = [triple[1] == relation for triple in SPLITS["test"]]
        assert_summarises(report.by_relation[relation], ranks[own])


def test_a_model_that_scores_everything_alike_ranks_in_the_middle(dataset, tmp_path):
    report = kgeflow.evaluate(tied_model(tmp_path, scale=0), dataset, "valid")
    assert 14 < report.mr <= 15.5
    assert report.hits_at_10 == 0


def test_scores_that_overflow_are_an_error_and_never_rank_one(model_name, dataset, tmp_path):
    with pytest.raises(KgeflowError, match="not finite"):
        kgeflow.evaluate(tied_model(tmp_path, model_name, scale=1e30), dataset)


def test_triples_with_a_label_that_the_model_lacks_are_counted(dataset, tmp_path):
    model = tied_model(tmp_path, entities=[*ENTITIES[3:], "elsewhere"])
    shared = [(h, r, t) for h, r, t in SPLITS["test"] if not {h, t} & {*ENTITIES[:3]}]
    report = kgeflow.evaluate(model, dataset)
    assert report.skipped_triples == len(SPLITS["test"]) - len(shared) > 0
    assert_summarises(report, Oracle(model).ranks(shared, KNOWN))


def test_an_inactive_entity_is_no_candidate(dataset, tmp_path):
    model = tied_model(tmp_path, entities=[*ENTITIES, "gone"])
    deactivate(model / "entities.parquet", {"gone"})
    as_known = [triple for h, r, t in KNOWN for triple in (("gone", r, t), (h, r, "gone"))]
    ranks = Oracle(model).ranks(SPLITS["test"], KNOWN + as_known)
    assert_summarises(kgeflow.evaluate(model, dataset), ranks)


def test_a_triple_whose_entity_is_absent_from_train_is_kept_and_counted(tmp_path):
    source = write_source(
        tmp_path / "s", [("a", "r", "b")], test=[("b", "r", "a"), ("a", "r", "c")]
    )
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    model = kgeflow.train(dataset, tmp_path / "model", {"train.steps": 2}).path
    report = kgeflow.evaluate(model, dataset)
    assert (report.queries, report.unseen_triples) == (4, 1)
    with pytest.raises(InputError, match=r"valid split .* is empty"):
        kgeflow.evaluate(model, dataset, "valid")


def test_a_model_of_another_graph_is_refused(demo, tmp_path):
    with pytest.raises(InputError, match="shares no labels"):
        kgeflow.evaluate(tied_model(tmp_path), demo)


def test_the_callers_blas_threads_are_restored(dataset, tmp_path):
    model = tied_model(tmp_path)
    kgeflow.evaluate(model, dataset, shards=1)  # loads every library
    before = threadpool_info()
    kgeflow.evaluate(model, dataset, shards=2)
    assert threadpool_info() == before


def test_memory_grows_with_neither_queries_nor_entities(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "TRIPLES_PER_FILTER", 1024)

    def peak(entities, split):
        folder = tmp_path / f"{entities}-{split}"
        splits = random_splits(0, entities, 4, 60_000)
        source = write_source(folder / "s", splits["train"], splits["valid"][:1024], splits["test"])
        dataset = kgeflow.ingest(source, folder / "dataset").path
        model = kgeflow.train(dataset, folder / "m", {"train.steps": 0, "model.dim": 8}).path
        kgeflow.evaluate(model, dataset, "valid")  # compiles
        tracemalloc.start()
        try:
            kgeflow.evaluate(model, dataset, split, shards=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Twelve times the queries and ten times the entities: their product is 2 GB of scores.
    assert peak(20_000, "test") < 1.2 * peak(2_000, "valid")
