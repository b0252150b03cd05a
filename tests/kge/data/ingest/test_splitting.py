import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kgeflow
from kgeflow.data.ingest import splitting

from support import random_splits, read_split, write_source

GRAPH = [triple for split in random_splits(0, 100, 5, 4000).values() for triple in split]


def split(triples, out, **options):
    frame = pd.DataFrame(triples, columns=["head", "relation", "tail"])
    report = kgeflow.ingest(frame, out, **options)
    return {name: set(read_split(report.path, name)) for name in report.triples}


def labels(triples):
    return {end for h, _, t in triples for end in (h, t)}, {r for _, r, _ in triples}


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(5, 200), st.integers(1, 40), st.randoms())
def test_train_has_every_label_and_the_order_of_rows_does_not_matter(
    seed, entities, relations, random
):
    drawn = random_splits(seed, entities, relations, min(150, entities**2))
    triples = [triple for each in drawn.values() for triple in each]
    with tempfile.TemporaryDirectory() as scratch:
        found, shuffled = (
            split(rows, Path(scratch, "out"), held_out=0.3, split_seed=seed)
            for rows in (triples, random.sample(triples * 2, 2 * len(triples)))
        )
    assert found == shuffled
    assert sorted(triple for each in found.values() for triple in each) == sorted(triples)
    assert labels(found["train"]) == labels(triples)


def test_a_twentieth_goes_to_each_and_stays_there_as_the_graph_grows(tmp_path):
    part, whole = split(GRAPH[:3000], tmp_path / "a"), split(GRAPH, tmp_path / "b")
    assert all(part[name] <= whole[name] for name in whole)
    assert all(160 < len(whole[name]) < 240 for name in ("valid", "test"))
    assert len(split(GRAPH, tmp_path / "c", split_seed=1)["test"] & whole["test"]) < 30


def test_held_out_sets_stop_at_a_useful_size(tmp_path, monkeypatch):
    monkeypatch.setattr(splitting, "MAX_HELD_OUT", 50)
    assert list(map(len, split(GRAPH, tmp_path / "out").values())) == [3900, 50, 50]


def test_what_the_previous_dataset_trained_on_stays_in_train(tmp_path):
    before = split([("a", "gone", "b"), *GRAPH[:3000]], tmp_path / "out", split_seed=1)
    after = split(GRAPH, tmp_path / "out", previous=tmp_path / "out")
    assert before["train"] & set(GRAPH) <= after["train"]
    assert after["valid"]
    assert after["test"]


def test_given_splits_are_kept_unless_a_share_is_asked_for(tmp_path):
    source = write_source(tmp_path / "source", GRAPH[:3000], test=GRAPH[2990:])
    kept = kgeflow.ingest(source, tmp_path / "out")
    assert (kept.triples["test"], "has no valid triples" in kept.split) == (1010, True)
    pooled = kgeflow.ingest(source, tmp_path / "out", held_out=0)
    assert (list(pooled.triples.values()), pooled.duplicates["train"]) == ([4000, 0, 0], 10)


def test_a_graph_that_cannot_be_split_is_told_why(tmp_path, caplog):
    assert not split([("hub", "r", str(leaf)) for leaf in range(200)], tmp_path / "out")["test"]
    assert "too sparse to split: of 200 triples" in caplog.text
    assert not split(GRAPH[:2], tmp_path / "out")["test"]
    assert "too small to split: of 2 triples" in caplog.text


def test_the_report_names_leaks_overlap_and_unseen_entities(tmp_path, caplog):
    pairs = [(f"p{i}", f"c{i}") for i in range(20)]
    train = GRAPH + [(p, "parent", c) for p, c in pairs]
    test = [(c, "child\x1b", p) for p, c in pairs[:9]] + [("new", "child\x1b", "p0")]
    source = write_source(
        tmp_path / "source", train, [GRAPH[0], ("e1", "r9", "e2")], test + GRAPH[:1]
    )
    report = kgeflow.ingest(source, tmp_path / "out")
    leak = {"relation": "child\x1b", "inverse": "parent", "triples": 10, "share": 0.9}
    assert (report.inverse_leaks, report.in_valid_and_test, report.unseen_entities) == (
        [leak],
        1,
        1,
    )
    assert report.examples == list(map(list, GRAPH[:3]))
    assert "'child\\x1b': 90% of 10, through 'parent'" in caplog.text


def timed(triples, times, **columns):
    frame = pd.DataFrame(triples, columns=["head", "relation", "tail"])
    return frame.assign(day=list(times), **columns)


@settings(max_examples=8)
@given(days=st.integers(1, 400), random=st.randoms(use_true_random=True))
def test_the_newest_are_held_out_by_their_first_time_in_any_order_of_rows(
    tmp_path_factory, days, random
):
    events = [(random.choice(GRAPH[:200]), random.randrange(days)) for _ in range(400)]
    first = dict(sorted(events, key=lambda event: -event[1]))
    found = []
    for rows in (events, random.sample(events, len(events))):
        out = tmp_path_factory.mktemp("out") / "dataset"
        kgeflow.ingest(timed(*zip(*rows, strict=True)), out, time="day")
        found.append([read_split(out, name) for name in ("train", "valid", "test")])
    assert found[0] == found[1]
    train, valid, test = ([first[triple] for triple in each] for each in found[0])
    assert len(valid) == len(test) == len(first) // 20
    assert max(train) <= min(valid) <= max(valid) <= min(test)


def test_what_a_predecessor_trained_on_is_not_held_out_however_new(tmp_path):
    first = kgeflow.ingest(timed(GRAPH[:990], range(990)), tmp_path / "a", time="day", held_out=0)
    options = {"time": "day", "previous": first.path}
    report = kgeflow.ingest(timed(GRAPH[:1000], range(1000)), tmp_path / "b", **options)
    assert set(read_split(report.path, "valid")) == set(GRAPH[990:995])
    assert set(read_split(report.path, "test")) == set(GRAPH[995:1000])
    assert "valid is from 990 to 994; test is from 995 to 999" in report.split
    report = kgeflow.ingest(timed(GRAPH[:990], range(990)), tmp_path / "c", **options)
    assert (report.triples["test"], "trained on before" in report.split) == (0, True)
    late = timed(GRAPH[:1000], [*range(990), *range(10)])
    assert set(read_split(kgeflow.ingest(late, tmp_path / "d", **options).path, "test")) == set(
        GRAPH[995:1000]
    )


@pytest.mark.parametrize(
    ("duplicates", "has_weights", "expected"),
    [
        (None, True, [4, 1.5]),
        ("sum", True, [6.5, 1.5]),
        ("count", True, [3, 1]),
        ("sum", False, [3, 1]),
        ("count", False, [3, 1]),
    ],
)
def test_repeated_events_make_the_weight(tmp_path, duplicates, has_weights, expected):
    weights = {"weight": [2, 4, 1.5, 0.5]} if has_weights else {}
    events = timed([("a", "r", tail) for tail in "bbcb"], range(4), **weights)
    report = kgeflow.ingest(events, tmp_path / "out", time="day", held_out=0, duplicates=duplicates)
    assert pd.read_parquet(report.path / "train")["weight"].tolist() == expected
    assert (report.duplicates["train"], report.adds_duplicates) == (2, bool(duplicates))
