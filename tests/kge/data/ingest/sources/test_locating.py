"""Local sources: folders, patterns, compression, archives, and tables in Python."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.data.ingest.sources import unpacking

from processes import cli
from support import AWKWARD, delimited

CSV = delimited(AWKWARD).encode()
ONE, TWO = (delimited(AWKWARD[:count]).encode() for count in (1, 2))
RECORDS = [dict(zip(("Subject", "Predicate", "Object"), row, strict=True)) for row in AWKWARD]
SIZES = {"train": 5, "valid": 1, "test": 2}
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, lambda b: pa.compress(b, "zstd", True)]


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression_is_known_by_content_and_a_cut_is_noticed(ingested, compress):
    assert ingested(compress(CSV[:30]) + compress(CSV[30:])).triples == AWKWARD
    assert ingested(compress(tarred({"README": b"x", "a/b.csv": compress(CSV)}))).triples == AWKWARD
    with pytest.raises(InputError, match="Cannot read"):
        ingested(compress(CSV)[:-5])


LAYOUTS = [
    ("train.txt", "valid.txt", "test.txt", "train.json", "entity_labels.tsv"),
    ("a/b/Training.csv", "a/b/dev.csv", "a/b/TEST.csv", "README.md", "__MACOSX/a/b/._dev.csv"),
    ("wn-train.txt", "wn-val.txt", "wn-test.txt", "wn-definitions.txt", "train.py"),
    ("train.tsv", "validation.tsv", "test.tsv", "valid_negatives.tsv", "old/train.tsv"),
    ("train/part-0.csv", "valid/part-0.csv", "test/part-0.csv", "train/_SUCCESS"),
    ("fb.train", "fb.valid", "fb.test", "base.pth"),
    ("license_train.txt", "license_valid.txt", "license_test.txt", "LICENSE"),
    ("train.txt", "valid.txt", "test.txt", "dev.txt"),
    ("split=train/part-0", "split=valid/part-0", "split=test/part-0"),
    ("data/train-00000-of-00001", "data/validation-00000-of-00001", "data/test-00000-of-00001"),
]


@pytest.mark.parametrize("names", LAYOUTS, ids=lambda names: names[0])
@pytest.mark.parametrize("pack", [None, zipped, tarred])
def test_splits_are_found_among_other_files(tmp_path, names, pack):
    files = dict.fromkeys(names, b"unrelated") | dict(zip(names, (CSV, ONE, TWO), strict=False))
    source = written(tmp_path / "source", {"archive": pack(files)} if pack else files)
    assert kgeflow.ingest(source, source / "dataset").triples == SIZES
    # The dataset inside the source is not taken for a part of it.
    assert kgeflow.ingest(source, source / "dataset").triples == SIZES


@pytest.mark.parametrize(
    ("names", "told"),
    [
        (
            ["a/train.txt", "a/test.txt", "b/train.txt"],
            "several graphs: a/train.txt and b/train.txt",
        ),
        (["train_routes.csv", "bus_routes.csv"], "no train file, and several others"),
        (["nodes.csv", "relations.csv"], "several others: nodes.csv and relations.csv"),
        (["train.txt", "test_triples.txt"], "differ in more than the split"),
        (["train.txt", "x_valid.txt", "x_test.txt"], "has train.txt and x_test.txt, whose"),
        (["train/part-0.jsonl", "train/notes.txt"], "several train files"),
        (["README.md"], "holds no file of triples"),
    ],
)
def test_a_folder_that_leaves_a_choice_is_refused(tmp_path, names, told):
    with pytest.raises(InputError, match=told):
        kgeflow.ingest(written(tmp_path / "source", dict.fromkeys(names, CSV)), tmp_path / "out")


def test_a_pattern_reads_its_matches_as_one_graph_unless_it_is_a_name(ingested, tmp_path):
    files = {"x/train.csv": TWO, "y/g1.csv": delimited(AWKWARD[2:]).encode(), "y/g[1].txt": ONE}
    written(tmp_path, files)
    assert ingested(tmp_path / "**/*.csv").triples == AWKWARD
    assert ingested(tmp_path / "y/g[1].txt").triples == AWKWARD[:1]
    with pytest.raises(InputError, match="No file matches"):
        ingested(tmp_path / "*.none")


def test_a_partitions_folder_gives_the_relation(ingested, tmp_path):
    files = {f"relation={name}/part-0.csv": b"head,tail\na,b\n" for name in ("r", "s%2Ft")}
    assert ingested(written(tmp_path / "source", files)).triples == [
        ("a", "r", "b"),
        ("a", "s/t", "b"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_standard_input(tmp_path, name):
    done = cli("ingest", name, "--out", tmp_path / "out", "--json", input=CSV.decode())
    assert json.loads(done.stdout)["triples"]["train"] == 5
    assert "too small to split" in done.stderr


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_writes_nothing_outside_its_folder(ingested, tmp_path, pack):
    files = {"../../../../train.csv": CSV, f"{tmp_path}/notes.md": b"x", "..\\..\\x.md": b"x"}
    assert ingested(pack(files)).triples == AWKWARD
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph", "out"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["dataset"]


def test_a_link_in_an_archive_is_not_followed(ingested, tmp_path):
    written(tmp_path, {"mine.csv": CSV})
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        link = tarfile.TarInfo("train.csv")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "mine.csv")
        archive.addfile(link)
    with pytest.raises(InputError, match="holds no file of triples"):
        ingested(tmp_path / "links.tar")


def test_a_tar_that_is_cut_between_members_is_noticed(ingested):
    with pytest.raises(InputError, match="cut off"):
        ingested(tarred({"train.csv": CSV, "test.csv": TWO})[:1024])


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lambda zeros: zipped({"a": zeros})])
def test_expansion_has_a_limit(ingested, monkeypatch, pack):
    monkeypatch.setattr(unpacking, "BYTES_ALWAYS_ALLOWED", 2**20)
    with pytest.raises(InputError, match="expands to over 500 times"):
        ingested(pack(bytes(2**24)))


def test_packing_within_packing_has_a_limit(ingested):
    content = CSV
    for _ in range(7):
        content = zipped({"inner": content})
    with pytest.raises(InputError, match="packed more than 6 times"):
        ingested(content)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "triples"),
    [
        ("aifb_stripped.nt.gz", 20_338),
        ("kgx-mody.ttl", 1993),
        ("kgx-monarch-tiny_edges.tsv", 341),
        ("hetionet-edges-5k.sif.gz", 99_676),
        ("ras_machine_triples.tsv", 7747),
    ],
)
def test_files_from_the_wild_need_no_flags_and_repeat(graph, tmp_path, name, triples):
    one, other = (kgeflow.ingest(graph("../wild") / name, tmp_path / out) for out in "ab")
    assert sum(one.triples.values()) == triples
    assert all(one.triples.values())
    assert one.digest == other.digest


@pytest.mark.parametrize(
    "table",
    [
        pa.Table.from_pylist(RECORDS),
        pd.DataFrame(RECORDS, index=range(5, 10)).assign(note=[[1], "x", 2.5, None, {}]),
        pd.DataFrame(AWKWARD, dtype="category"),
        pd.DataFrame([[7 if label == "7" else label for label in row] for row in AWKWARD]),
        pd.DataFrame(RECORDS).set_index("Predicate"),
    ],
    ids=["arrow", "pandas", "categories without names", "numbers among text", "a named index"],
)
def test_a_table_in_python(ingested, table):
    assert ingested(table).triples == AWKWARD


@pytest.mark.parametrize("source", [7, pd.Series(["a"])])
def test_what_is_no_table_is_refused(ingested, source):
    with pytest.raises(InputError, match="cannot be a source"):
        ingested(source)
