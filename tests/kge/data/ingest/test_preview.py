import gzip

import pytest

from in_process import cli, cli_json
from support import delimited

ROWS = [("tail", "relation", "head")] + [(f"e{i + 1}", "r", f"e{i}") for i in range(50_000)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_it_reads_only_the_start_and_writes_nothing(tmp_path, pack):
    source = tmp_path / "graph.csv"
    source.write_bytes(pack((delimited(ROWS) + "a bad row\n").encode()))
    done = cli("ingest", source, "--preview")
    assert done.returncode == 0, done.stderr
    assert "head is 'head'" in done.stdout
    assert "('e0', 'r', 'e1')" in done.stdout
    assert list(tmp_path.rglob("*")) == [source]


def test_it_takes_the_options_and_refuses_what_ingestion_would(tmp_path):
    source = tmp_path / "graph.csv"
    source.write_text("source,target,score\na,b,0.5\n")
    refused = cli("ingest", source, "--preview")
    assert (refused.returncode, "--columns source,target" in refused.stderr) == (2, True)
    shown = cli_json("ingest", source, "--preview", "--columns", "source,target")
    assert shown["examples"] == [["a", "linked_to", "b"]]


@pytest.mark.parametrize(
    ("header", "node", "edge"),
    [
        ("_id,_labels,_start,_end,_type\n", "%d,:PersonWithALongLabel,,,\n", ",,1,2,KNOWS\n"),
        (
            "",
            '{"type":"node","id":"%d","labels":["Person"]}\n',
            '{"type":"relationship","label":"KNOWS","start":{"id":"1"},"end":{"id":"2"}}\n',
        ),
    ],
    ids=["CSV", "JSON Lines"],
)
def test_edges_are_found_below_apocs_nodes(tmp_path, header, node, edge):
    file = tmp_path / "export"
    file.write_text(header + "".join(node % number for number in range(10_000)) + edge)
    assert cli_json("ingest", file, "--preview")["examples"] == [["1", "KNOWS", "2"]]
