"""Sources on a real PostgreSQL server, and on a real S3-compatible one."""

import os
import socket
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.data.ingest.sources.outages import SourceDownError

from in_process import cli, cli_json
from services import Service, free_port, postgres_server, program
from support import described, read_split, texts_under

pytestmark = pytest.mark.slow

PASSWORD = "p@ss/w:rd-9"
TRIPLES = [("007", "bought", "é, 1"), ("7", "rated", "NA")]
SCHEMA = """
    CREATE TABLE "Odd; name" (subject text, predicate text, object text, at date);
    INSERT INTO "Odd; name" VALUES
        ('007', 'bought', 'é, 1', '2024-01-01'), ('7', 'rated', 'NA', '2024-01-02');
    CREATE TABLE things (id text, name text, type text[]);
    INSERT INTO things VALUES ('007', 'James', '{spy,person}');
    CREATE FUNCTION clear() RETURNS text AS 'DELETE FROM things RETURNING id' LANGUAGE sql;
"""


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    """The database's URL, and a function that runs psql."""
    port = free_port()
    with postgres_server(port, "me", PASSWORD, tmp_path_factory.mktemp("pg") / "log") as (_, psql):
        psql("-c", SCHEMA).check_returncode()
        yield f"postgresql://me:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres", psql


def test_a_query_or_a_table_is_read_and_the_password_is_kept_nowhere(postgres, tmp_path):
    url, _ = postgres
    entities = ("--entities", url, "--entity-table", "things")
    for selection in (("--table", "Odd; name"), ("--query", 'SELECT * FROM "Odd; name"; ')):
        out = tmp_path / selection[0]
        done = cli("ingest", url, *selection, *entities, "--out", out, "--verbose")
        assert sorted(read_split(out, "train")) == TRIPLES
        assert described(out)["007"] == {"name": "James", "type": ["person", "spy"]}
        assert "rd-9" not in done.stdout + done.stderr + texts_under(tmp_path)


def test_the_password_can_come_from_the_environment(postgres, ingested, monkeypatch):
    url, _ = postgres
    public = f"postgresql://{url.partition('@')[2]}"
    monkeypatch.setenv("KGEFLOW_SOURCE_CREDENTIALS", url)
    assert ingested(public, None, table="Odd; name").triples == TRIPLES


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM things RETURNING id, id",
        "WITH gone AS (DELETE FROM things RETURNING id) SELECT id, id FROM gone",
        "SELECT clear(), 'b'",
        "SELECT 1, 2) AS a; COMMIT; DELETE FROM things; SELECT * FROM (SELECT 1, 2",
    ],
)
def test_a_query_cannot_write(postgres, ingested, query):
    url, psql = postgres
    with pytest.raises(InputError, match="one SELECT that writes nothing"):
        ingested(url, None, query=query)
    assert psql("-c", "SELECT count(*) FROM things").stdout == "1\n"


def test_a_mistake_is_told_from_an_outage(postgres, ingested):
    url, _ = postgres
    with pytest.raises(InputError, match=r"is a database.*things.*--table"):
        ingested(url, None)
    with pytest.raises(InputError, match="Check the address and the password") as refusal:
        ingested(url.replace("rd-9", "rd-8"), None, table="things")
    assert "rd-8" not in str(refusal.value)
    with socket.socket() as refusing:  # bound, so that it is ours, and not listening
        refusing.bind(("127.0.0.1", 0))
        with pytest.raises(SourceDownError):
            ingested(f"postgresql://127.0.0.1:{refusing.getsockname()[1]}/db", None, table="t")


def test_a_preview_asks_for_only_the_first_rows(postgres):
    query = "SELECT n AS head, n + 1 + 0 / (9999 - n) AS tail FROM generate_series(1, 9999) AS n"
    shown = cli_json("ingest", postgres[0], "--query", query, "--preview")
    assert shown["examples"][0] == ["1", "linked_to", "2"]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The folder that rclone serves as s3://lake."""
    folder = tmp_path / "buckets" / "lake"
    folder.mkdir(parents=True)
    port = free_port()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": "the-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    line = [program("rclone"), "serve", "s3", folder.parent, f"--addr=127.0.0.1:{port}"]
    line += ["--auth-key=tester,the-secret", "--dir-cache-time=0", f"--config={os.devnull}"]
    with Service(line, tmp_path / "rclone.log") as server:
        server.until_listening(port)
        yield folder


def test_parquet_that_is_partitioned_by_date_is_one_graph(bucket, ingested, tmp_path, monkeypatch):
    days = {f"2024-05-{day:02}": (f"e{day}", "r", f"e{day + 1}") for day in range(1, 11)}
    rows = [
        dict(zip(("day", "head", "relation", "tail"), (day, *days[day]), strict=True))
        for day in days
    ]
    pq.write_to_dataset(pa.Table.from_pylist(rows), bucket / "edges", ["day"])
    (bucket / "edges" / "_SUCCESS").touch()
    triples = list(days.values())

    for source in ("s3://lake/edges", "s3://lake/edges/", "s3://lake/edges/day=*/*.parquet"):
        assert ingested(source, None).triples == sorted(triples)
    by_time = kgeflow.ingest("s3://lake/edges", tmp_path / "by time", time="day", held_out=0.1)
    assert list(read_split(by_time.path, "test")) == triples[-1:]

    with pytest.raises(InputError, match="There is no file at s3://lake/other"):
        ingested("s3://lake/other", None)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match="the store's credentials"):
        ingested("s3://lake/edges", None)
