import gzip
import json
import random
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kgeflow
from kgeflow import InputError
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest import numbering, stage
from kgeflow.data.ingest.readers.text import MAX_LINE_CHARACTERS
from kgeflow.runtime.machine import usable_memory

from support import random_splits, read_labels, read_split, write_source

TRAIN = [("007", "is", "7"), ("1.10", "is", "1.1"), ("NA", "null", "#tag"), ('"a', "b, c", 'é"')]
CLEAN = "".join("\t".join(triple) + "\n" for triple in TRAIN)

labels = st.text(st.characters(codec="utf-8", exclude_characters="\t\r\n\0\ufeff"), max_size=4)
triples = st.tuples(*[labels.filter(str.strip)] * 3)


def ingest_train(tmp_path, content, name="train.txt"):
    source = write_source(tmp_path / "source", [])
    (source / "train.txt").unlink()
    (source / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return kgeflow.ingest(source, tmp_path / "out" / "dataset")


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(triples, min_size=1), st.lists(triples), st.randoms())
def test_any_labels_survive_and_ids_ignore_the_order_of_rows(train, test, shuffler):
    with tempfile.TemporaryDirectory() as scratch:
        reports = [
            kgeflow.ingest(
                write_source(Path(scratch, name), rows, test=test),
                Path(scratch, name * 2),
                header=0,  # a row such as 0 1 2 could be one
                columns="1,2,3",
            )
            for name, rows in {"a": train, "b": shuffler.sample(train * 2, 2 * len(train))}.items()
        ]
        entities = sorted({label for h, _, t in train + test for label in (h, t)}, key=str.encode)
        for report in reports:
            assert read_labels(report.path / "entities.parquet") == entities
            assert sorted(read_split(report.path, "train")) == sorted(set(train))
            assert sorted(read_split(report.path, "test")) == sorted(set(test))
        assert reports[0].digest == reports[1].digest


@pytest.mark.parametrize(
    ("content", "name"),
    [
        pytest.param(CLEAN, "train.tsv", id="plain"),
        pytest.param(gzip.compress(CLEAN.encode()), "train.txt.gz", id="gzip"),
        pytest.param(gzip.compress(CLEAN.encode()), "train.txt", id="gzip under a plain name"),
        pytest.param(CLEAN, "Train.txt.gz", id="plain under a gzip name"),
        pytest.param("\ufeff" + CLEAN, "train.txt", id="BOM"),
        pytest.param(CLEAN.replace("\n", "\r\n", 2), "train.txt", id="mixed line ends"),
        pytest.param(CLEAN.rstrip(), "train.txt", id="no final newline"),
        pytest.param("\n" + CLEAN.replace("\n", "\n\n \n\t\t\n"), "train.txt", id="blank rows"),
        pytest.param("\nHead\tRelation\tTail\n" + CLEAN, "train.txt", id="header"),
        pytest.param(
            "object\tsubject\tpredicate\n" + "".join(f"{t}\t{h}\t{r}\n" for h, r, t in TRAIN),
            "train.txt",
            id="header in another order",
        ),
    ],
)
def test_ways_of_saving_a_file_give_the_same_triples(tmp_path, content, name):
    assert sorted(read_split(ingest_train(tmp_path, content, name).path, "train")) == sorted(TRAIN)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"a\tb", "found 2"),
        (b"a\tb\tc\td", "found 4"),
        (b"a\tb\tc\t", "found 4"),
        (b"a b c", "found 1"),
        (b"a\t\tc", "the relation is empty"),
        (b"a\tb\t ", "the tail is empty"),
        (b"caf\xe9\tb\tc", "do not fit the file's encoding"),
        (b"caf\xe9\tb", "do not fit the file's encoding"),
        pytest.param(
            b"a\tb\t" + b"c" * 3 * MAX_LINE_CHARACTERS, "characters or more", id="endless line"
        ),
    ],
)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_malformed_line_is_named_and_nothing_is_written(tmp_path, line, cause, compress):
    with pytest.raises(InputError, match=rf"train\.txt:6: .*{cause}"):
        ingest_train(tmp_path, compress(CLEAN.encode() + b"\n" + line + b"\n" + CLEAN.encode()))
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.slow
def test_a_fault_far_into_a_file_leaves_the_earlier_dataset_whole(tmp_path):
    before = ingest_train(tmp_path, CLEAN)
    repeats = 2 * MAX_LINE_CHARACTERS // len(CLEAN)
    with pytest.raises(InputError, match=rf"train\.txt:{4 * repeats + 1}: "):
        ingest_train(tmp_path, CLEAN * repeats + "cut\toff")
    assert Dataset.open(before.path).digest == before.digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no triples"),
        (b"head\trelation\ttail\n", "holds no triples"),
        (gzip.compress(random.Random(0).randbytes(9999).hex().encode())[:-99], r"train\.txt"),
        (gzip.compress(CLEAN.encode())[:-4], r"Cannot read .*train\.txt"),
    ],
    ids=["empty", "only a header", "cut in the data", "cut in the trailer"],
)
def test_an_unusable_file_is_explained(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        ingest_train(tmp_path, content)


def test_duplicates_are_dropped_and_counted_and_overlap_is_reported(tmp_path):
    source = write_source(tmp_path / "s", TRAIN + TRAIN[:3], TRAIN[:1] * 2, [("new", "is", "7")])
    report = kgeflow.ingest(source, tmp_path / "dataset")
    assert (report.entities, report.relations) == (9, 3)
    assert report.triples == {"train": 4, "valid": 1, "test": 1}
    assert report.duplicates == {"train": 3, "valid": 1, "test": 0}
    assert report.also_in_train == {"valid": 1, "test": 0}
    entities = pq.read_table(report.path / "entities.parquet").to_pylist()
    degrees = {row["label"]: row["train_degree"] for row in entities}
    assert (degrees["7"], degrees["new"]) == (1, 0)


def test_a_header_in_one_file_cannot_turn_the_others_round(tmp_path):
    source = write_source(tmp_path / "s", [("tail", "relation", "head"), *TRAIN], valid=TRAIN)
    with pytest.raises(InputError, match=r"train\.txt as tail, relation, head but .*valid\.txt"):
        kgeflow.ingest(source, tmp_path / "dataset")


def test_the_digest_tells_splits_apart(tmp_path):
    one = write_source(tmp_path / "one", TRAIN[:2], valid=TRAIN[2:])
    other = write_source(tmp_path / "other", TRAIN[:2], test=TRAIN[2:])
    assert (
        kgeflow.ingest(one, tmp_path / "a").digest != kgeflow.ingest(other, tmp_path / "b").digest
    )


def test_paths_are_never_patterns_partitions_or_sql(tmp_path):
    awkward = tmp_path / "head=9" / "it's g[1]; --*"
    report = kgeflow.ingest(write_source(awkward / "source", TRAIN), awkward / "dataset")
    [stored] = Dataset.open(report.path).stream("train")
    assert len(set(stored[:, 0])) == 4
    assert sorted(read_split(report.path, "train")) == sorted(TRAIN)


def test_an_unchanged_source_is_skipped_and_a_changed_one_is_not(tmp_path):
    manifest = ingest_train(tmp_path, CLEAN).path / "dataset.json"
    written = manifest.stat().st_mtime_ns
    ingest_train(tmp_path, CLEAN)
    assert manifest.stat().st_mtime_ns == written
    notes = manifest.parent / "train" / "notes.txt"
    notes.write_text("mine")
    ingest_train(tmp_path, CLEAN + "x\ty\tz\n")
    assert notes.read_text() == "mine"
    assert json.loads(manifest.read_text())["triples"]["train"] == 5


def test_folders_that_cannot_be_used_are_explained(tmp_path):
    source = write_source(tmp_path / "source", TRAIN)
    with pytest.raises(InputError, match="does not exist"):
        kgeflow.ingest(tmp_path / "absent", tmp_path / "out")
    with pytest.raises(InputError, match="will not be replaced"):
        kgeflow.ingest(source, source)
    (source / "test.tsv").touch()
    with pytest.raises(InputError, match=r"several test files: test\.tsv and test\.txt"):
        kgeflow.ingest(source, tmp_path / "out")


def test_a_name_is_looked_up_under_kgeflow_data(tmp_path, monkeypatch):
    write_source(tmp_path / "graphs" / "mine", TRAIN)
    monkeypatch.setenv("KGEFLOW_DATA", str(tmp_path / "graphs"))
    assert kgeflow.ingest("mine", tmp_path / "out").triples["train"] == 4


def test_an_id_without_a_label_never_reaches_a_kernel(tmp_path):
    dataset = ingest_train(tmp_path, CLEAN).path
    triples = pa.table({"head": [0, 0, 0, 99], "relation": [0] * 4, "tail": [1] * 4})
    pq.write_table(triples, dataset / "train" / "part-0.parquet")
    with pytest.raises(InputError, match=r"part-0\.parquet.*an id that has no label"):
        kgeflow.train(dataset, tmp_path / "model")


def test_wordnet_keeps_its_zero_padded_labels(graph, tmp_path):
    report = kgeflow.ingest(graph("wn18rr"), tmp_path / "dataset")
    assert (report.entities, report.relations) == (40_943, 11)
    assert report.triples == {"train": 86_835, "valid": 3_034, "test": 3_134}
    assert {len(label) for label in read_labels(report.path / "entities.parquet")} == {8}


WEIGHTED = "weight\tHead\trelation\ttail\n2\ta\tr\tb\n0.5\tb\tr\ta\n3\ta\tr\tb\n"


def test_a_header_names_the_weights_and_a_repeated_triple_keeps_its_largest(tmp_path):
    report = ingest_train(tmp_path, WEIGHTED)
    [(triples, weights)] = Dataset.open(report.path).stream_weighted()
    assert (report.weighted, report.duplicates["train"]) == (True, 1)
    assert (triples.tolist(), weights.tolist()) == ([[0, 0, 1], [1, 0, 0]], [3, 0.5])
    assert ingest_train(tmp_path, WEIGHTED.replace("0.5", "0.6")).digest != report.digest


@pytest.mark.parametrize("weight", ["0", "-1", "nan", "inf", "1e99", "heavy", "0,5"])
def test_a_weight_that_is_no_positive_number_is_named_with_its_line(tmp_path, weight):
    with pytest.raises(InputError, match=rf"train\.txt:3: the weight '{weight}'"):
        ingest_train(tmp_path, WEIGHTED.replace("0.5", weight))


def test_a_fourth_column_is_never_guessed_to_be_a_weight(tmp_path):
    with pytest.raises(InputError, match=r"train\.txt has 4 columns .*--columns 1,2,3,4"):
        ingest_train(tmp_path, "a\tr\tb\t2014\n")


@pytest.mark.parametrize("folder", ["split=test/head=x", "a[1]*?", "it's"])
def test_the_name_of_the_output_folder_means_nothing(tmp_path, folder):
    (tmp_path / "graph.tsv").write_text(CLEAN)
    report = kgeflow.ingest(tmp_path / "graph.tsv", tmp_path / folder / "dataset", held_out=0)
    assert sorted(read_split(report.path, "train")) == sorted(TRAIN)


def test_repeats_are_dropped_alike_in_any_number_of_parts(tmp_path, monkeypatch):
    source = write_source(tmp_path / "source", random_splits(0, 50, 3, 500)["train"] * 2)
    whole = kgeflow.ingest(source, tmp_path / "whole", duplicates="count")
    load_rows = stage.load_rows
    monkeypatch.setattr(stage, "load_rows", lambda *given: load_rows(*given) + 2 * usable_memory())
    monkeypatch.setattr(numbering, "BYTES_PER_GROUPED_ROW", usable_memory() // 600)
    in_parts = kgeflow.ingest(source, tmp_path / "parts", duplicates="count")
    assert (in_parts.digest, in_parts.triples["train"]) == (whole.digest, 300)
