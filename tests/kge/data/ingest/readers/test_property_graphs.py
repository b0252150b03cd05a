"""Graphs whose nodes and edges have properties, as Neo4j, networkx, KGX and others export them."""

import gzip
import json
import shutil

import networkx as nx
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgeflow import InputError
from kgeflow.data.ingest.stage import list_triples

from support import delimited, described

NODES = {"p1": ("Ada", "Person"), "p2": ("Bo, Jr.", "Person"), "f1": ("Élan", "Film")}
TRIPLES = [("p1", "ACTED_IN", "f1"), ("p1", "KNOWS", "p2"), ("p2", "DIRECTED", "f1")]
DESCRIBED = {node: {"name": name, "type": [kind]} for node, (name, kind) in NODES.items()}


def graph():
    made = nx.MultiDiGraph()
    made.add_nodes_from(
        (node, {"name": name, "type": kind}) for node, (name, kind) in NODES.items()
    )
    made.add_edges_from((h, t, {"relation": r, "since": 2020}) for h, r, t in TRIPLES)
    return made


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


APOC_NODES = [
    {"type": "node", "id": node, "labels": [kind], "properties": {"name": name}}
    for node, (name, kind) in NODES.items()
]
APOC_EDGES = [
    {"type": "relationship", "id": "9", "label": r, "start": {"id": h}, "end": {"id": t}}
    | {"properties": {"source": "a survey", "kind": "x"}}
    for h, r, t in TRIPLES
]
KGX_NODES = [{"id": n, "name": name, "category": [kind]} for n, (name, kind) in NODES.items()]
KGX_EDGES = [{"subject": h, "predicate": r, "object": t} for h, r, t in TRIPLES]
KGX_EDGES += [{"subject": "p2", "predicate": "KNOWS", "object": "p1", "negated": True}]
NEO4J_NODES = [(node, name, kind) for node, (name, kind) in NODES.items()]
NEO4J_EDGES = [(h, "lead", t, r) for h, r, t in TRIPLES]

FILES = {
    "GraphML": "\n".join(nx.generate_graphml(graph())),
    "node-link": json.dumps(nx.node_link_data(graph(), edges="edges")),
    "node-link, with links, indented": json.dumps(
        nx.node_link_data(graph(), edges="links"), indent=1
    ),
    "Cytoscape": json.dumps(nx.cytoscape_data(graph())),
    "APOC's JSON Lines": json_lines(APOC_NODES + APOC_EDGES),
    "APOC's array": json.dumps(APOC_NODES + APOC_EDGES),
    "APOC's document": json.dumps({"nodes": APOC_NODES, "rels": APOC_EDGES}),
    "APOC's CSV": delimited(
        [("_id", "_labels", "name", "_start", "_end", "_type", "source")]
        + [(node, f":{kind}", name, "", "", "", "") for node, name, kind in NEO4J_NODES]
        + [("", "", "", h, t, r, "a survey") for h, r, t in TRIPLES]
    ),
    "KGX's JSON": json.dumps({"nodes": KGX_NODES, "edges": KGX_EDGES}),
}
BUNDLES = {
    "neo4j-admin": {
        "people.csv": delimited([("personId:ID", "name", ":LABEL"), *NEO4J_NODES[:2]]),
        "films.csv": delimited([("filmId:ID", "title:string", ":LABEL"), *NEO4J_NODES[2:]]),
        "roles.csv": delimited([(":START_ID", "role", ":END_ID", ":TYPE"), *NEO4J_EDGES]),
    },
    "neo4j-admin, with header files and parts": {
        "things_header.csv": ":ID,name,:LABEL",
        "things.csv.gz": delimited(NEO4J_NODES),
        "roles-header.csv": "from:START_ID,role,to:END_ID,:TYPE\n",
        "roles-part1.csv": delimited(NEO4J_EDGES[:2]),
        "roles-part2.csv.gz": delimited(NEO4J_EDGES[2:]),
    },
    "neo4j-admin, with a file for each relation": {
        "things.csv": delimited([(":ID", "name", ":LABEL"), *NEO4J_NODES]),
        **{f"{r}.csv": f":START_ID,:END_ID\n{h},{t}\n" for h, r, t in TRIPLES},
    },
    "neo4j-admin, with header at the start of a name": {
        "header_things.csv": ":ID,name,:LABEL",
        "things.csv": delimited(NEO4J_NODES),
        "header_roles.csv": ":START_ID,role,:END_ID,:TYPE",
        "roles.csv": delimited(NEO4J_EDGES),
    },
    "triples beside nodes": {
        "nodes.csv": delimited([("id", "name", "type"), *NEO4J_NODES]),
        "triples.csv": delimited(TRIPLES),
    },
    "KGX's TSV": {
        "kg_nodes.tsv": delimited([("id", "name", "category"), *NEO4J_NODES], "\t"),
        "kg_edges.tsv": delimited(
            [("subject", "predicate", "object", "relation", "negated")]
            + [(*triple, "RO:1", "False") for triple in TRIPLES]
            + [("p2", "KNOWS", "p1", "RO:1", "TRUE")],
            "\t",
        ),
        "README.md": "Made on Monday",
    },
    "KGX's JSON Lines": {
        "kg_nodes.jsonl": json_lines(KGX_NODES),
        "kg_edges.jsonl": json_lines(KGX_EDGES),
    },
}


def write_bundle(folder, files):
    folder.mkdir()
    for name, text in files.items():
        pack = gzip.compress if name.endswith(".gz") else bytes
        (folder / name).write_bytes(pack(text.encode()))
    return folder


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_one_file_gives_the_edges_and_describes_the_nodes(ingested, content):
    report, triples = ingested(content)
    assert (triples, described(report.path)) == (TRIPLES, DESCRIBED)


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
@pytest.mark.parametrize("kind", BUNDLES)
def test_so_does_a_bundle_of_files(ingested, tmp_path, kind, archive):
    source = write_bundle(tmp_path / "bundle", BUNDLES[kind])
    if archive:
        source = tmp_path / shutil.make_archive(source, archive, source)
    report, triples = ingested(source)
    assert (triples, described(report.path)) == (TRIPLES, DESCRIBED)
    assert report.negated == kind.startswith("KGX")


def test_a_networkx_graph_is_a_source(ingested):
    report, triples = ingested(graph())
    assert (triples, described(report.path)) == (TRIPLES, DESCRIBED)


def test_a_networkx_graph_without_relations_is_a_weighted_edge_list(ingested):
    report, triples = ingested(nx.Graph([(1, 2, {"weight": 0.5}), (2, 3)]))
    assert (triples, report.weighted) == ([("1", "linked_to", "2"), ("2", "linked_to", "3")], True)
    with pytest.raises(InputError, match="written alike"):
        ingested(nx.Graph([(1, "1")]))


def test_an_entities_file_wins_over_the_nodes(ingested, tmp_path):
    (tmp_path / "names.csv").write_text("id,name\np1,Ada L.\n")
    report, _ = ingested(FILES["GraphML"], entities=tmp_path / "names.csv")
    assert described(report.path) == DESCRIBED | {"p1": {"name": "Ada L.", "type": ["Person"]}}


def test_the_same_id_in_two_id_spaces_is_two_entities(ingested, tmp_path):
    files = {
        "people.csv": "id:ID(Person),name\n1,Ada\n2,Bo\n",
        "films.csv": "id:ID(Film),name\n1,Élan\n",
        "knows.csv": ":START_ID(Person),:END_ID(Person),:TYPE\n1,2,KNOWS\n",
        "roles.csv": ":START_ID(Person),:END_ID(Film),:TYPE\n1,1,ACTED_IN\n",
    }
    report, triples = ingested(write_bundle(tmp_path / "bundle", files))
    assert triples == [("Person:1", "ACTED_IN", "Film:1"), ("Person:1", "KNOWS", "Person:2")]
    assert described(report.path)["Film:1"] == {"name": "Élan", "type": ["Film"]}
    assert ingested(files["roles.csv"]).triples == triples[:1]
    assert ingested(files["knows.csv"]).triples == [("1", "KNOWS", "2")]


def test_a_bad_row_under_a_header_file_has_its_own_line(ingested, tmp_path):
    files = {"rels_header.csv": ":START_ID,:END_ID,:TYPE\n", "rels.csv": "a,b,R\nc,,R\n"}
    with pytest.raises(InputError, match=r"rels\.csv:2: the tail is empty"):
        ingested(write_bundle(tmp_path / "bundle", files))


@pytest.mark.parametrize(
    "header",
    [
        "head_id:token,relation_id:token,tail_id:token",
        "a:START_ID,kind:TYPE,b:END_ID",
        "~from,~label,~to",
    ],
)
def test_a_header_with_typed_columns_is_no_triple(ingested, header):
    assert ingested(f"{header}\n{delimited(TRIPLES)}").triples == TRIPLES


def test_hetionets_nodes_are_known_by_kind_and_identifier(ingested):
    nodes = [
        {"kind": "Gene", "identifier": 7, "name": "TP53", "data": {"source": "a registry"}},
        {"kind": "Disease", "identifier": 7, "name": "gout", "data": {}},
    ]
    edge = {"source_id": ["Disease", 7], "target_id": ["Gene", 7], "kind": "associates"}
    edge |= {"direction": "both", "data": {"source": "a study", "unbiased": False}}
    report, triples = ingested(json.dumps({"nodes": nodes, "edges": [edge]}, indent=2))
    assert triples == [("Disease::7", "associates", "Gene::7")]
    assert described(report.path)["Gene::7"] == {"name": "TP53", "type": ["Gene"]}


def test_graphmls_defaults_and_nested_graphs(ingested):
    content = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
    <key id="d0" for="edge" attr.name="label"><default>KNOWS</default></key>
    <graph><node id="a"><graph><node id="b"/><edge source="b" target="a"/></graph></node>
    <edge id="e" source="a" target="b"><data key="d0">LIKES</data></edge></graph></graphml>"""
    assert ingested(content).triples == [("a", "LIKES", "b"), ("b", "KNOWS", "a")]


def test_a_node_has_all_of_its_labels(ingested):
    nodes = [APOC_NODES[0] | {"labels": ["Actor", "Person"]}, *APOC_NODES[1:]]
    report, _ = ingested(json_lines(nodes + APOC_EDGES))
    assert described(report.path)["p1"]["type"] == ["Actor", "Person"]


def graphml(*edges):
    return f"<graphml><graph>{''.join(edges)}</graph></graphml>"


LOOKALIKES = {"source": "x", "target": "y", "head": "z", "tail": "w", "from": 1990, "to": 1999}
LINKED = sorted((head, "linked_to", tail) for head, _, tail in TRIPLES)
EXPORTS = {
    "APOC's properties that are named like ends": (
        json_lines(APOC_NODES + [edge | {"properties": LOOKALIKES} for edge in APOC_EDGES]),
        TRIPLES,
    ),
    "an edge list's": (
        "".join(f"{h} {t} {LOOKALIKES | {'type': r}}\n" for h, r, t in TRIPLES),
        TRIPLES,
    ),
    "APOC's GraphML with a property called type": (
        graphml(
            *(
                f'<edge source="{h}" target="{t}" label="{r}"><data key="type">x</data></edge>'
                for h, r, t in TRIPLES
            )
        ),
        TRIPLES,
    ),
    "Gephi's GraphML": (
        graphml(
            *(
                f'<edge source="{h}" target="{t}"><data key="Edge Id">{h}{t}</data>'
                f'<data key="Edge Label">{r}</data></edge>'
                for h, r, t in TRIPLES
            )
        ),
        TRIPLES,
    ),
    "Gephi's CSV without labels": (
        "Source,Target,Type,Id,Label\n"
        + delimited((h, t, "Directed", i, "") for i, (h, _, t) in enumerate(TRIPLES)),
        LINKED,
    ),
    "a multigraph's keys in GraphML": (
        "".join(nx.generate_graphml(nx.MultiDiGraph([("a", "b", "r", {}), ("b", "c", "r", {})]))),
        [("a", "r", "b"), ("b", "r", "c")],
    ),
    "links by position": (
        '{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": 1, "target": 0}]}',
        [("b", "linked_to", "a")],
    ),
    "links by name": (
        '{"nodes": [{"name": "a"}, {"name": "b"}], "links": [{"source": "b", "target": "a"}]}',
        [("b", "linked_to", "a")],
    ),
}


@pytest.mark.parametrize(("content", "triples"), EXPORTS.values(), ids=EXPORTS)
def test_an_edges_ends_and_relation_are_told_from_its_other_values(ingested, content, triples):
    assert ingested(content).triples == triples


def test_only_an_edges_weight_counts_in_apocs_csv(ingested):
    nodes = "".join(f"{number},:Person,70,,,,\n" for number in range(1001))
    content = f"_id,_labels,weight,_start,_end,_type,weight\n{nodes},,,0,1,R,2\n,,,1,2,R,\n"
    report, _ = ingested(content)
    assert sorted(pq.read_table(report.path / "train")["weight"].to_pylist()) == [1, 2]


WORDS = st.text("ab1é_:{}'", min_size=1).map("n{}".format)


@given(
    triples=st.lists(st.tuples(WORDS, st.text("a '\"{}\\,").map("r{}".format), WORDS), min_size=1),
    delimiter=st.sampled_from(" \t,"),
)
def test_an_edge_list_is_read_as_networkx_wrote_it(tmp_path_factory, triples, delimiter):
    made = nx.MultiDiGraph([(h, t, {"type": r}) for h, r, t in triples])
    file = tmp_path_factory.getbasetemp() / "graph.edgelist"
    nx.write_edgelist(made, file, delimiter=delimiter)
    assert sorted(list_triples(file)) == sorted(triples)


def test_an_edge_list_runs_no_code(ingested, tmp_path):
    call = f"open({str(tmp_path / 'made')!r}, 'w')"
    with pytest.raises(InputError, match=r"graph:2: .* plain values"):
        ingested(f"a b {{}}\nb c {{'type': {call}}}\n")
    assert not (tmp_path / "made").exists()


DEEP = 10**5
LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
BROKEN = {
    "cut GraphML": (FILES["GraphML"][:-30], "not whole XML"),
    "deep GraphML": (f"<graphml>{'<a>' * DEEP}{'</a>' * DEEP}</graphml>", "nested deeper"),
    "entities": (f'<!DOCTYPE g [<!ENTITY e0 "ha">{LAUGHS}]><graphml>&e12;</graphml>', "XML entity"),
    "a hyperedge": ("<graphml><graph><hyperedge/></graph></graphml>", "hyperedge"),
    "a late relation": (
        "a b {}\n" * 1000 + "b c {'relation': 'r'}\n",
        "none among its first 1,000",
    ),
    "nodes with spaces": ("(0, 0) (0, 1) {}\n(0, 1) (1, 1) {}\n", "nodes with spaces need tabs"),
    "adjacency lists": (json.dumps(nx.adjacency_data(graph())), "no array of edges"),
    "cut JSON": (FILES["node-link"][:-30], "is not valid JSON"),
    "deep JSON": (f'{{"edges": {"[" * DEEP}{"]" * DEEP}}}', "nested deeper"),
    "a long string": (f'{{\n"edges": [["a", "{"r" * 2**23}", "b"]]}}', "which is the limit"),
}


@pytest.mark.parametrize(("content", "told"), BROKEN.values(), ids=BROKEN)
def test_what_cannot_be_used_is_explained(ingested, content, told):
    with pytest.raises(InputError, match=told):
        ingested(content)
