import gc
import json
import multiprocessing
import time
import tracemalloc
import weakref
from collections import Counter
from concurrent.futures import CancelledError, ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import kgeflow
from kgeflow import InputError, KgeflowError
from kgeflow.data.dataset import Dataset
from kgeflow.errors import DivergedError, error_from_json, error_to_json
from kgeflow.evaluation import evaluator, queries
from kgeflow.evaluation.baseline import PopularityRanker
from kgeflow.evaluation.job import EvaluationJob, _open, merge_shards, rank_shard
from kgeflow.evaluation.metrics import Metrics, average_precision
from kgeflow.models.definitions import MODELS
from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import EvaluationSettings

from in_process import cli, cli_json
from oracles import Oracle
from support import (
    TINY,
    deactivate,
    random_splits,
    read_split,
    train_in_process,
    write_model,
    write_source,
)

SPLITS = random_splits(seed=0, entities=30, relations=4, triples=300)
KNOWN = [triple for split in SPLITS.values() for triple in split]
ENTITIES = [f"e{n}" for n in range(30)]
RELATIONS = [f"r{n}" for n in range(4)]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    return kgeflow.ingest(write_source(folder / "source", **SPLITS), folder / "dataset").path


def tied_model(folder, name="DistMult", entities=ENTITIES, scale=1.0):
    """Random, with duplicated rows, and with its ids in another order than the dataset's."""
    generator = np.random.default_rng(1)
    entity = scale * generator.normal(size=(12, 8))[generator.integers(0, 12, len(entities))]
    _, *shapes = Scorer.create(MODELS[name], 8, 6, False, 4).table_shapes(0).items()
    others = {table: generator.normal(size=shape) for table, shape in shapes}
    labels = {"entities": entities, "relations": RELATIONS[::-1]}
    return write_model(folder / "model", name, entity, **others, **labels)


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
    monkeypatch.setattr(evaluator, "TRIPLES_PER_FILTER", 13)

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


def test_triples_are_counted_under_the_degree_of_their_rarer_entity(demo, tmp_path):
    model = train_in_process(demo, tmp_path / "model", TINY | {"train.steps": 50}).path
    splits = [read_split(demo, split) for split in ("train", "valid", "test")]
    degrees = Counter(entity for head, _, tail in splits[0] for entity in (head, tail))
    rarer = np.array([min(degrees[head], degrees[tail]) for head, _, tail in splits[2]])
    ranks = Oracle(model).ranks(splits[2], [triple for split in splits for triple in split])

    report = kgeflow.evaluate(model, demo, shards=3, baseline=True)
    assert (
        list(report.by_degree)[:4]
        == list(report.baseline.by_degree)[:4]
        == ["0", "1-2", "3-9", "10-29"]
    )
    assert sum(own.queries for own in report.by_degree.values()) == report.queries
    for name, (least, most) in {"0": (0, 0), "1-2": (1, 2), "3-9": (3, 9)}.items():
        assert_summarises(report.by_degree[name], ranks[(least <= rarer) & (rarer <= most)])


def test_chosen_relations_are_ranked_as_in_the_whole_and_shown_by_side(dataset, tmp_path):
    model = tied_model(tmp_path)
    whole = kgeflow.evaluate(model, dataset, baseline=True)
    chosen = kgeflow.evaluate(model, dataset, shards=7, relations=["r1", "r3"], baseline=True)
    assert chosen.by_relation == {name: whole.by_relation[name] for name in ("r1", "r3")}
    assert chosen.baseline.by_relation["r1"] == whole.baseline.by_relation["r1"]
    ranks = Oracle(model).ranks([triple for triple in SPLITS["test"] if triple[1] == "r3"], KNOWN)
    assert_summarises(chosen.by_relation_and_side["r3"]["head"], ranks[:, 1])
    printed = cli("evaluate", model, dataset, "--relation=r1", "--relation=r3", "--baseline").stdout
    assert all(row in printed for row in ("'r3' only", "r3, head", "by popularity, tail"))
    with pytest.raises(InputError, match=r"no relation 'r9'.*The relations are 'r0', 'r1'"):
        kgeflow.evaluate(model, dataset, relations="r9")


def test_the_baseline_does_not_depend_on_the_models_ids(dataset, tmp_path):
    found = kgeflow.evaluate(tied_model(tmp_path), dataset, baseline=True).baseline
    graph = Dataset.open(dataset)
    own = queries.Queries.with_known_answers(next(graph.stream("test")), graph.stream_known())
    assert_summarises(found, PopularityRanker(graph.stream("train")).ranks(own, np.arange(30)))


def test_a_file_of_candidates_ranks_the_queries_whose_answer_it_has(dataset, tmp_path):
    model = tied_model(tmp_path)
    listed = ENTITIES[:10]
    (tmp_path / "listed").write_text("\n".join(listed))
    report = cli_json("evaluate", model, dataset, "--candidates", tmp_path / "listed")
    others = [(h, r, other) for h, r, _ in SPLITS["test"] for other in ENTITIES[10:]]
    asked = [triple for triple in SPLITS["test"] if triple[2] in listed]
    assert_summarises(
        Metrics(**report["by_side"]["tail"]), Oracle(model).ranks(asked, KNOWN + others)[:, 0]
    )
    assert (report["listed_candidates"], report["queries"] + report["skipped_queries"]) == (10, 120)


def test_unseen_relations_are_counted_and_few_triples_get_a_warning(citations, demo, tmp_path):
    report = kgeflow.evaluate(citations, citations.with_name("dataset"))
    assert (report.unseen_triples, "only 3 triples" in report.warning) == (2, True)
    assert (
        "only 1 triple,"
        in cli("evaluate", citations, citations.with_name("dataset"), "--split=valid").stdout
    )
    model = train_in_process(demo, tmp_path / "model", {"model.dim": 4, "train.steps": 0}).path
    assert kgeflow.evaluate(model, demo).warning is None


def test_a_model_that_scores_everything_alike_ranks_in_the_middle(dataset, tmp_path):
    report = kgeflow.evaluate(tied_model(tmp_path, scale=0), dataset, "valid")
    assert 14 < report.mr <= 15.5
    assert report.hits_at_10 == 0


def test_scores_that_overflow_are_an_error_and_never_rank_one(model_name, dataset, tmp_path):
    model = tied_model(tmp_path, model_name, scale=1e30)
    if model_name == "pRotatE":  # whose entities are angles
        np.save(model / "modulus.npy", np.full((1, 1), 3e38, np.float32))
    if model_name == "PairRE":  # whose entities' lengths do not count
        np.save(model / "relation.npy", np.full_like(np.load(model / "relation.npy"), 3e38))
    with pytest.raises(KgeflowError, match="not finite") as raised:
        kgeflow.evaluate(model, dataset)
    # A worker that validates sends it like this, and the flow retries any other kind.
    assert isinstance(error_from_json(error_to_json(raised.value)), DivergedError)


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
    model = train_in_process(dataset, tmp_path / "model", {"train.steps": 2}).path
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
    with threadpool_limits(2, user_api="blas"):
        before = threadpool_info()
        kgeflow.evaluate(model, dataset, shards=2)
        assert threadpool_info() == before


@pytest.mark.slow
def test_memory_grows_with_neither_queries_nor_entities(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluator, "TRIPLES_PER_FILTER", 1024)

    def peak(entities, split):
        folder = tmp_path / f"{entities}-{split}"
        splits = random_splits(0, entities, 4, 60_000)
        source = write_source(folder / "s", splits["train"], splits["valid"][:1024], splits["test"])
        dataset = kgeflow.ingest(source, folder / "dataset").path
        model = train_in_process(dataset, folder / "m", {"train.steps": 0, "model.dim": 8}).path
        kgeflow.evaluate(model, dataset, "valid")  # compiles
        tracemalloc.start()
        try:
            kgeflow.evaluate(model, dataset, split, shards=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Twelve times the queries and ten times the entities: their product is 2 GB of scores.
    assert peak(20_000, "test") < 1.2 * peak(2_000, "valid")


def test_unfiltered_ranks_let_all_but_the_answer_compete(model_name, dataset, tmp_path):
    model = tied_model(tmp_path, model_name)
    oracle = Oracle(model)
    ranks = np.vstack([oracle.ranks([triple], [triple]) for triple in SPLITS["test"]])
    report = kgeflow.evaluate(model, dataset, filtered=False)
    assert_summarises(report, ranks)
    assert report.caveats == ["unfiltered"]


def test_sampled_ranks_are_among_the_drawn_for_any_number_of_shards(dataset, tmp_path, monkeypatch):
    model = tied_model(tmp_path)
    triples = read_split(dataset, "test")
    monkeypatch.setattr(queries, "TRIPLES_PER_DRAW", 7)
    oracle = Oracle(model)
    ranks = []
    draws = set()
    for rows, drawn in queries.draw_candidates(
        np.arange(60), np.arange(30), 10, np.zeros(1, int), 0
    ):
        draws.add(frozenset(drawn))
        left_out = [ENTITIES[e] for e in range(30) if e not in drawn]
        for h, r, t in (triples[row] for row in rows):
            tails, heads = [(h, r, e) for e in left_out], [(e, r, t) for e in left_out]
            tail, head = (oracle.ranks([(h, r, t)], KNOWN + out)[0] for out in (tails, heads))
            ranks.append([tail[0], head[1]])
    assert [len(drawn) for drawn in draws] == [10] * 9

    for count in (1, 4):
        report = kgeflow.evaluate(model, dataset, shards=count, candidates=10)
        assert_summarises(report, np.array(ranks))
        assert (report.candidates, report.caveats) == (10, ["sampled"])
    assert kgeflow.evaluate(model, dataset, candidates=30).caveats == []


def test_further_candidates_are_drawn_in_proportion_to_their_degree():
    positions = queries.TRIPLES_PER_DRAW * np.arange(2000)
    degrees = np.array([0, 1, 3, 0, 6])
    draws = queries.draw_candidates(positions, 10 + np.arange(5), 0, degrees.cumsum(), 1)
    counts = np.bincount(np.concatenate([drawn for _, drawn in draws]) - 10)
    assert counts / 2000 == pytest.approx(degrees / 10, rel=0.15)


def test_candidates_drawn_by_degree_join_the_uniform_ones(dataset, tmp_path):
    model = tied_model(tmp_path)
    few, more, everyone = (
        kgeflow.evaluate(model, dataset, candidates=3, plus_by_degree=n) for n in (0, 5, 10**4)
    )
    assert few.mr < more.mr < everyone.mr == kgeflow.evaluate(model, dataset).mr
    assert (more.candidates, more.plus_by_degree, more.caveats) == (3, 5, ["sampled"])


def test_a_share_ranks_each_chosen_triple_once(dataset, tmp_path):
    model = tied_model(tmp_path)
    chosen = queries.is_in_sample(np.arange(60), 15, 60)
    ranks = Oracle(model).ranks(read_split(dataset, "test"), KNOWN)[chosen]
    for count in (1, 7):
        report = kgeflow.evaluate(model, dataset, shards=count, share=0.25)
        assert_summarises(report, ranks)
        assert (report.queries, report.caveats) == (30, ["partial"])
    assert kgeflow.evaluate(model, dataset, share=1e-9).queries == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"plus_by_degree": 5}, "Give evaluation.candidates"),
        ({"share": 10}, "share cannot be 10"),
        ({"candidates": 0}, "candidates cannot be 0"),
        ({"auc_pr_tails": ["e1", "asia"]}, "no entity 'asia'"),
        ({"auc_pr_tails": []}, "No triple ends in one"),
    ],
)
def test_an_impossible_protocol_is_refused(dataset, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        kgeflow.evaluate(tied_model(tmp_path), dataset, **options)


def mean_precision_at_each_true(scores, is_true):
    return np.mean([is_true[scores >= score].mean() for score in scores[is_true]])


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans())), st.integers(0, 5))
def test_average_precision_takes_ties_as_one_step(pairs, true_score):
    scores, is_true = map(np.array, zip(*pairs, (true_score, True), strict=True))
    expected = mean_precision_at_each_true(scores, is_true)
    assert average_precision(scores, is_true) == pytest.approx(expected)


def test_auc_pr_pools_every_triple_with_every_listed_tail(dataset, tmp_path):
    model = tied_model(tmp_path)
    tails = ENTITIES[:9]
    oracle = Oracle(model)
    pairs = [(oracle.score(h, r, x), x == t) for h, r, t in SPLITS["test"] for x in tails]
    expected = mean_precision_at_each_true(*map(np.array, zip(*pairs, strict=True)))
    assert kgeflow.evaluate(model, dataset, auc_pr_tails=tails).auc_pr == pytest.approx(expected)


def another_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def job_for(model, dataset, shards):
    return EvaluationJob.create(model, dataset, "test", shards, EvaluationSettings(share=1), "cpu")


@pytest.mark.slow
def test_the_shards_of_a_job_can_run_in_another_process(dataset, tmp_path):
    model = tied_model(tmp_path)
    expected = kgeflow.evaluate(model, dataset)
    job = job_for(model, dataset, shards=3)
    started = time.time()
    with another_process() as pool:
        tallies = list(pool.map(rank_shard, [job] * 3, range(3)))
    ranking_seconds = time.time() - started

    report = merge_shards(job, tallies)
    assert replace(report, seconds=0) == replace(expected, seconds=0)
    assert report.seconds >= ranking_seconds


@pytest.mark.slow
def test_another_process_reports_a_diverged_or_a_replaced_model(dataset, tmp_path):
    model = tied_model(tmp_path, scale=1e30)
    job = job_for(model, dataset, shards=1)
    with another_process() as pool, pytest.raises(DivergedError, match="not finite"):
        pool.submit(rank_shard, job, 0).result()

    manifest = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(manifest | {"report": {"steps": 1}}))
    with another_process() as pool, pytest.raises(InputError, match="was replaced"):
        pool.submit(rank_shard, job, 0).result()


def test_in_one_process_a_job_reads_the_labels_once_and_shows_progress(dataset, tmp_path, capsys):
    model = tied_model(tmp_path)
    job = job_for(model, dataset, shards=3)
    (model / "entities.parquet").unlink()
    with job.running():
        tallies = [rank_shard(job, shard) for shard in range(job.shards)]
    assert merge_shards(job, tallies).queries == 120
    assert "120/120 queries" in capsys.readouterr().err


def test_shards_that_run_side_by_side_get_one_blas_thread(dataset, tmp_path, monkeypatch):
    model = tied_model(tmp_path)
    ranks = evaluator.Ranker.ranks
    threads = []

    def watched_ranks(*arguments):
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        threads.append(max(pool["num_threads"] for pool in pools))
        return ranks(*arguments)

    monkeypatch.setattr(evaluator.Ranker, "ranks", watched_ranks)
    with threadpool_limits(2, user_api="blas"):
        for shards in (1, 2):
            rank_shard(job_for(model, dataset, shards), 0)
    assert threads == [2, 1]


def test_shards_give_up_once_their_job_is_interrupted(dataset, tmp_path):
    job = job_for(tied_model(tmp_path), dataset, shards=2)
    with pytest.raises(KeyboardInterrupt), job.running():
        raise KeyboardInterrupt
    with pytest.raises(CancelledError):
        rank_shard(job, 1)


def test_twin_jobs_are_not_cancelled_together(dataset, tmp_path, monkeypatch):
    model = tied_model(tmp_path)
    monkeypatch.setattr(time, "time", lambda: 1e9)
    finished, other = (job_for(model, dataset, shards=1) for _ in range(2))
    with finished.running():
        pass
    assert merge_shards(other, [rank_shard(other, 0)]).queries == 120


def test_the_opened_model_is_freed_with_its_job(dataset, tmp_path):
    job = job_for(tied_model(tmp_path), dataset, shards=1)
    opened = weakref.ref(_open(job))
    del job
    gc.collect()
    assert opened() is None


def test_a_job_checks_its_request_when_it_is_created(dataset, tmp_path):
    with pytest.raises(InputError, match="cannot be 0 shards"):
        job_for(tied_model(tmp_path), dataset, shards=0)
