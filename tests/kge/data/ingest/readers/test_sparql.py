import pytest
from pyoxigraph import QueryResultsFormat, RdfFormat, Store

from kgeflow import InputError

TRIPLES = [("x:a", "x:r", "x:é"), ("x:é", "x:r", "x:c")]
SYNTAXES = [QueryResultsFormat.TSV, QueryResultsFormat.JSON, QueryResultsFormat.XML]


def results(query, syntax):
    store = Store()
    store.load('<x:a> <x:r> <x:é>; <x:name> "A"@en, 7 . <x:é> <x:r> <x:c> .', RdfFormat.TURTLE)
    return store.query(query).serialize(format=syntax)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=str)
def test_iris_lose_their_brackets_and_literals_are_counted(ingested, syntax):
    report, triples = ingested(results("SELECT ?o ?s ?p { ?s ?p ?o }", syntax))
    assert (triples, report.literals) == (TRIPLES, 2)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=str)
def test_a_column_of_labels_is_no_part_of_the_triple(ingested, syntax):
    query = "SELECT ?item ?itemLabel ?link ?value { ?item ?link ?value BIND('n' AS ?itemLabel) }"
    assert ingested(results(query, syntax)).triples == TRIPLES


@pytest.mark.parametrize(
    ("content", "relation"),
    [
        ('?item\t?itemLabel\t?parent\n<x:a>\t"A"\t<x:b>\n', "linked_to"),
        ('?source\t?relation\t?target\t?count\n<x:a>\t"likes"\t<x:b>\t1\n', "likes"),
        (
            "?s\t?p\t?o\t?g\n"
            + '<x:a>\t<x:name>\t"A"\t<x:g>\n' * 1000
            + "<x:a>\t<x:r>\t<x:b>\t<x:g>\n",
            "x:r",
        ),
    ],
    ids=["a label", "a relation", "the first objects"],
)
def test_a_variables_name_says_what_its_literals_are(ingested, content, relation):
    assert ingested(content).triples == [("x:a", relation, "x:b")]


def test_a_variable_may_be_the_weight(ingested):
    report, _ = ingested("?s\t?p\t?o\t?weight\n<x:a>\t<x:r>\t<x:b>\t2\n")
    assert report.weighted


def test_a_cut_download_is_refused(ingested):
    with pytest.raises(InputError, match="not valid as SPARQL's results"):
        ingested(results("SELECT ?s ?p ?o { ?s ?p ?o }", QueryResultsFormat.JSON)[:-30])
