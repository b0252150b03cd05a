"""A refusal's diagnosis is true, and the first option that it suggests gives the right graph."""

import json
import re

import pyarrow as pa
import pytest

from kgeflow import InputError

from support import delimited

TOWNS = ["Arles", "Bruges", "Cork", "Delft", "Essen", "Faro", "Ghent"]
ROUTES = sorted(
    (TOWNS[i], ["rail", "road", "canal"][step - 1], TOWNS[(i + step) % 7])
    for i in range(7)
    for step in (1, 2, 3)
)
EDGES = sorted((head, "linked_to", tail) for head, _, tail in ROUTES)
NUMBERED = sorted((str(TOWNS.index(h)), r, str(TOWNS.index(t))) for h, r, t in ROUTES)
SALES = sorted((f"u{i}", ["saw", "bought"][i % 2], f"item{i % 25}") for i in range(100))
SUGGESTION = re.compile(r"--(columns|header|encoding|delimiter) ([\w,=:]*\w)")


def follow_advice(ingested, source):
    """The message that refuses a source, if any, and what the source then gives."""
    try:
        return "", ingested(source)
    except InputError as error:
        option, value = SUGGESTION.search(str(error)).groups()
        return str(error), ingested(source, **{option: value})


def in_script(encoding, *words):
    rows = [(words[0], words[1], words[2]), (words[2], words[1], words[3])]
    return delimited([("head", "relation", "tail"), *rows * 5]).encode(encoding), sorted(rows)


REFUSED = {
    "the relation last": (delimited([(h, t, r) for h, r, t in ROUTES], "\t"), ROUTES),
    "weights": (delimited([(h, t, i / 8 + 1) for i, (h, _, t) in enumerate(EDGES)], " "), EDGES),
    "whole weights": (delimited([(h, t, i % 4 + 1) for i, (h, _, t) in enumerate(EDGES)]), EDGES),
    "whole weights between numbers": (
        delimited([(h, t, i % 2 + 1) for i, (h, _, t) in enumerate(NUMBERED)], " "),
        sorted((head, "linked_to", tail) for head, _, tail in NUMBERED),
    ),
    "the relation last, after few tails": (delimited([(h, t, r) for h, r, t in SALES]), SALES),
    "dated events": (delimited([(*row, "2024-05-01") for row in ROUTES], "\t"), ROUTES),
    "twin columns and a score": (
        delimited([("town1", "town2", "km"), *((h, t, len(h + t)) for h, _, t in EDGES)], " "),
        EDGES,
    ),
    "several twins": (
        delimited(
            [("relation", "x_index", "x_type", "x_name", "y_index", "y_type", "y_name")]
            + [(r, h, "town", "?", t, "town", "?") for h, r, t in NUMBERED]
        ),
        NUMBERED,
    ),
    "free text and lists": (
        pa.Table.from_pylist(
            [
                {"id": h + t, "source": h, "target": t, "description": f"{h}, {t}", "pages": ["p"]}
                for h, _, t in EDGES
            ]
        ),
        EDGES,
    ),
    "a header in Greek": (delimited([("αρχή", "σχέση", "τέλος"), *ROUTES]), ROUTES),
    "Cyrillic": in_script("cp1251", "Москва", "находится", "Россия", "Европа"),
    "Chinese": in_script("gbk", "北京", "位于", "中国", "亚洲"),
    "Japanese": in_script("shift_jis", "とうきょう", "にある", "日本", "アジア"),
    "Korean": in_script("euc_kr", "서울", "위치하다", "대한민국", "아시아"),
}


@pytest.mark.parametrize(("source", "triples"), REFUSED.values(), ids=REFUSED)
def test_the_first_suggestion_gives_the_right_graph(ingested, source, triples):
    message, found = follow_advice(ingested, source)
    assert message
    assert found.triples == triples


@pytest.mark.parametrize("kind", ["twin columns and a score", "several twins"])
def test_a_file_with_a_header_is_not_told_that_it_has_none(ingested, kind):
    message, _ = follow_advice(ingested, REFUSED[kind][0])
    assert "has the columns" in message


def test_a_time_among_the_columns_is_the_time(ingested):
    rows = [(*row, f"2024-05-{day:02}") for day, row in enumerate(ROUTES, 1)]
    content = delimited([("a", "by", "b", "opened"), *rows])
    found = ingested(content, columns="head=a,relation=by,tail=b,time=opened", held_out=0.1)
    assert found.triples == ROUTES[: len(found.triples)] != ROUTES


def test_valid_json_is_told_what_it_lacks(ingested):
    with pytest.raises(InputError, match="is a JSON document with no array of edges under"):
        ingested(json.dumps({"title": "Routes", "routes": ROUTES}, indent=2))


@pytest.mark.slow
def test_real_exports_are_read_rightly_at_once_or_as_advised(graph, ingested, caplog):
    folder = graph("../exports")
    for name, expected in json.loads((folder / "EXPECTED.json").read_text()).items():
        caplog.clear()
        message, (report, triples) = follow_advice(ingested, folder / name)
        counts = {"triples": len(triples), "entities": report.entities}
        assert (counts | {"relations": report.relations}).items() <= expected.items(), name
        if message:
            assert expected["or_message_naming"] in message, name
        if tuple(expected["contains"]) not in triples:
            assert not message, name
            assert expected["or_message_naming"] in caplog.text, name
