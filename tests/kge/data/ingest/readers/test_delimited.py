import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgeflow import InputError
from kgeflow.data.ingest.readers import delimited as reader
from kgeflow.data.ingest.readers import text
from kgeflow.data.ingest.stage import list_triples

from support import AWKWARD, delimited, write_source

HEADER = ("head", "relation", "tail")
CSV = delimited([HEADER, *AWKWARD])
CHAIN = [(f"e{i}", f"r{i % 3}", f"e{i + 1}") for i in range(60)]


@pytest.fixture(params=["at once", "in blocks"])
def blocks(request, monkeypatch):
    """With a small sample, the rest of a file goes to Arrow's parser if it can."""
    if request.param == "in blocks":
        monkeypatch.setattr(reader, "SAMPLE_CHARACTERS", 300)
        monkeypatch.setattr(text, "BLOCK_CHARACTERS", 40)


@pytest.mark.parametrize("delimiter", "\t,;| ")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("header", [[], [HEADER]])
def test_any_delimiter_and_quoting(ingested, blocks, delimiter, quoting, header):
    rows = [*AWKWARD, *CHAIN, *AWKWARD]
    assert ingested(delimited(header + rows, delimiter, quoting=quoting)).triples == sorted(
        set(rows)
    )


SAVED = {
    "a title": "My graph\nexported 1 May, by me\n\n" + CSV,
    "a spreadsheet's title": "My graph,,\n,,\n" + CSV,
    "Excel's hint": "sep=,\n" + CSV,
    "comments": "# made by a script\n# on Monday\n" + delimited(AWKWARD),
    "blank rows": CSV.replace("\n", "\n,,\n \n"),
    "padded rows": CSV.replace("\n", ",,\n"),
    "a delimiter after each row": "head,relation,tail\n" + delimited(AWKWARD).replace("\n", ",\n"),
    "no header, padded": delimited(AWKWARD).replace("\n", ",\n"),
    "CR": CSV.replace("\n", "\r"),
    "mixed ends": CSV.replace("\n", "\r\n", 3).rstrip(),
    "joined files": f"{CSV}\ufeff{CSV}",
    "a space after each comma": "".join(
        ", ".join(delimited([[cell]]).strip() for cell in row) + "\n" for row in [HEADER, *AWKWARD]
    ),
    **{name: CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_ways_of_saving_give_the_same_triples(ingested, content):
    assert ingested(content, "graph.nt").triples == AWKWARD


@pytest.mark.parametrize(
    "header",
    [
        "Tail,note,HEAD,Relation",
        "object,relation,subject,predicate",
        "target,id,source,type",
        "to,date,from,relationship",
        ":END_ID(Person),since,:START_ID(Person),:TYPE",
        "target_id,target_type,source_id,edge type",
    ],
)
def test_headers_among_other_columns(ingested, header):
    found = ingested(f"{header}\n" + delimited((t, "x", h, r) for h, r, t in AWKWARD))
    assert found.triples == AWKWARD
    assert found.report.files[0]["columns"]["tail"] == header.partition(",")[0]


@pytest.mark.parametrize(
    "content",
    [
        "a,b\nb,c\n",
        "Target;Source\nb;a\nc;b\n",
        "# A graph\n# From\tTo\na\tb\nb\tc\n",
        "a  b\n b c",
    ],
)
def test_an_edge_list_has_one_relation(ingested, content):
    assert ingested(content).triples == [("a", "linked_to", "b"), ("b", "linked_to", "c")]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("gene,drug,w,verb\nb,a,2,r\n", "Drug,verb,gene,w"),
        ("gene,drug,w,verb\nb,a,2,r\n", "weight=w,head=drug,tail=1,relation=verb"),
        ("b,a,2,r\n", [2, 4, 1, 3]),
        ("b,a,2,x,r\n", "tail,head,weight,_,relation"),
        ("b;a;2,5;r\n", "2,4,1,3"),
    ],
)
def test_columns_settles_the_rest(ingested, content, columns):
    report, triples = ingested(content, columns=columns)
    assert (triples, report.weighted) == ([("a", "r", "b")], True)


@pytest.mark.parametrize(
    ("content", "told", "options", "first"),
    [
        (
            "a,x;r;b,y\n",
            "--delimiter comma.* or .*--delimiter semicolon",
            {"delimiter": ";"},
            "a,x",
        ),
        ("a b,c d\n", "--delimiter spaces.* or .*--delimiter comma", {"delimiter": "comma"}, "a b"),
        ("x,y,z\n" + CSV, "--header 2.* or .*--header 0", {"header": 2}, "#tag"),
        (
            "drug,verb,gene\n" + delimited(CHAIN),
            "--header 1.* or .*--header 0",
            {"header": 1},
            "e0",
        ),
        (
            delimited((h, t, r) for h, r, t in CHAIN),
            "--columns 1,3,2.* or .*--columns 1,2,3",
            {"columns": "1,3,2"},
            "e0",
        ),
        ("source,target,score\na,b,0.5\n", "'score', or there is none", {"columns": "1,2"}, "a"),
        ("source,target,type,label\na,b,c,d\n", "'type' or 'label'", {"columns": "1,4,2"}, "a"),
        (
            "subject,object,source,target\na,b,c,d\n",
            "'subject' and 'object' or 'source' and 'target'",
            {"columns": "source,target"},
            "c",
        ),
        (
            "node1,edge,node2\nnode3,r,node4\n",
            "--header 1.* or .*--header 0",
            {"header": 1},
            "node3",
        ),
        ("drug,gene\nd1,g1\nd2,g2\nd3,g3\n", "--header 1.* or .*--header 0", {"header": 1}, "d1"),
        ("a.name,type(r),b.name\n" + delimited(CHAIN), "--header 1", {"header": 1}, "e0"),
        (
            "p;Town, State, USA\n",
            "--delimiter comma.*--delimiter semicolon",
            {"delimiter": ";"},
            "p",
        ),
        (
            "from,type,target,source\na,r,b,x\n",
            "'from' and .* or 'source'",
            {"columns": "1,2,3"},
            "a",
        ),
        ("relation,tail,weight\nr,b,1\n", "no pair.*--columns", {"columns": "1,2"}, "r"),
        ("Москва,в,Россия\n".encode("cp1251"), "--encoding", {"encoding": "cp1251"}, "Москва"),
    ],
)
def test_two_readings_are_both_named_and_a_flag_decides(ingested, content, told, options, first):
    with pytest.raises(InputError, match=told):
        ingested(content)
    assert ingested(content, **options).triples[0][0] == first


@pytest.mark.parametrize(
    "first",
    [("head", "opposite_of", "tail"), ('"Heroes"', "opposite_of", "x"), ("<a>", "<b>", "<c>")],
)
def test_a_first_row_that_only_looks_special_is_a_triple(ingested, first):
    rows = [first, ("up", "opposite_of", "down")]
    assert ingested("".join("\t".join(row) + "\n" for row in rows)).triples == sorted(rows)


@pytest.mark.parametrize(
    "header",
    [
        "0,1,2",
        '"V1","V2","V3"',
        "_c0,_c1,_c2",
        "?a,?b,?c",
        "from,type,to\n----,----,--",
        "# a, b, c",
    ],
)
def test_what_common_tools_write_above_the_rows(ingested, header):
    rows = [*CHAIN, ("walk", "type", "verb")]
    assert ingested(f"{header}\n{delimited(rows)}").triples == sorted(rows)


@pytest.mark.parametrize("header", [",drug,verb,gene", "V1,V2,V3", "head,relation,tail"])
def test_a_data_frames_index_is_no_column(ingested, header):
    numbered = [(number, *row) for number, row in enumerate(CHAIN)]
    assert ingested(f"{header}\n{delimited(numbered)}").triples == sorted(CHAIN)


def test_gephis_type_is_no_relation(ingested):
    assert ingested("Source,Target,Type,Kind,Label\na,b,Directed,r,\n").triples == [("a", "r", "b")]


@pytest.mark.parametrize(
    "first",
    [
        ("head", "antonym", "tail"),
        ("#", "r", "e"),
        ("sep=", "r", "e"),
        ("Al", "met", "Bo"),
        ("<html>", "<r>", "<b>."),
        ("<a>", "<r>", "<b>."),
    ],
)
def test_a_split_keeps_a_first_row_that_its_siblings_lack(ingested, tmp_path, first):
    source = write_source(tmp_path / "source", [first, *CHAIN], CHAIN[:2], CHAIN[2:4])
    assert first in ingested(source).triples


def test_splits_must_agree_on_quotes(ingested, tmp_path):
    source = write_source(tmp_path / "source", [('"a"', "r", "b")], test=[('"5"" disk"', "r", "b")])
    with pytest.raises(InputError, match=r"--quotes csv.*--quotes literal"):
        ingested(source)


def test_two_stray_quotes_do_not_make_rows_into_one_label(ingested):
    with pytest.raises(InputError, match="graph:2: its quotes are unbalanced"):
        ingested('head,relation,tail\n"12 inch,r,b\nb,r,c\nd",r,e\n')


def test_excel_quotes_commas_even_between_tabs(ingested):
    assert ingested('"Paris, Texas"\tin\tUSA\nc\tr\td\n').triples[0] == (
        "Paris, Texas",
        "in",
        "USA",
    )


def test_a_full_stop_after_each_row_is_no_column(ingested):
    assert ingested("a r b .\nb r c .\n", "graph.nt").triples == [("a", "r", "b"), ("b", "r", "c")]


def test_a_quoted_field_may_span_lines_and_blocks(ingested, blocks):
    rows = [*CHAIN, ("a", "r", "many\n" * 30)]
    assert ingested(delimited(rows)).triples == sorted(rows)


def test_bad_rows_stop_it_or_are_listed(ingested, blocks):
    bad = {50: "a,b", 52: "a,,c", 54: 'a,"open,c', 56: "a,b,c,d", 58: "a\0,b,c"}
    lines = delimited(CHAIN).splitlines()
    content = "\n".join(bad.get(number, line) for number, line in enumerate(lines, 1))
    with pytest.raises(InputError, match=r"graph:50: expected 3 fields, found 2.*--skip-bad-rows"):
        ingested(content)
    report, triples = ingested(content, skip_bad_rows=True)
    assert triples == sorted(row for number, row in enumerate(CHAIN, 1) if number not in bad)
    assert (report.skipped_rows, [row["line"] for row in report.skipped]) == (5, list(bad))


@pytest.mark.parametrize(
    ("content", "options", "told"),
    [
        ("<!DOCTYPE html><html>Sign in</html>", {}, "a web page"),
        (bytes(range(256)) * 9, {}, "is binary"),
        ("one\ntwo\n", {}, "no tab, comma"),
        (CSV, {"columns": "head=x,tail=tail"}, "no column 'x'"),
        (CSV, {"columns": "1,1"}, "different columns"),
        (CSV, {"table": "t"}, "has no tables"),
        (CSV, {"colums": "1,2"}, "Did you mean 'columns'"),
        (CSV, {"encoding": "klingon"}, "--encoding cannot be"),
    ],
)
def test_what_cannot_be_read_is_explained(ingested, content, options, told):
    with pytest.raises(InputError, match=told):
        ingested(content, **options)


@given(
    rows=st.lists(
        st.tuples(*[st.text('ab",\r\n é', min_size=1).map("x{}y".format)] * 3), min_size=1
    )
)
def test_quoted_labels_come_back_as_they_were_written(tmp_path_factory, rows):
    rows = [(head.replace(",", ""), relation, tail) for head, relation, tail in rows]
    file = tmp_path_factory.getbasetemp() / "quoted.csv"
    file.write_bytes(delimited([HEADER, *rows], quoting=csv.QUOTE_ALL).encode())
    assert list_triples(file) == rows


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_line_breaks_in_labels_keep_them_apart(ingested, blocks, ending):
    rows = [*CHAIN, ("a\rb", "r", "x"), ("a\nb", "r", "x"), ("a\r\nb", "r", "x")]
    lines = [",".join(f'"{cell}"' for cell in row) + ending for row in rows]
    assert ingested("".join(lines)).triples == sorted(rows)


@pytest.mark.parametrize("side", "<>")
def test_numbers_that_are_padded_to_a_width_are_trimmed(ingested, blocks, side):
    rows = [(str(i * 7), str(i % 3), str(i * 7 + 7)) for i in range(60)]
    content = "".join(f"{h:{side}6}\t{r:{side}2}\t{t:{side}4}\n" for h, r, t in rows)
    assert ingested(content).triples == sorted(rows)


@pytest.mark.parametrize("word", ["café", "Müller", "¿año?", "Ærø", "«œuf»", "l\u2019été", "5 €"])
def test_western_text_is_read_and_shown(ingested, caplog, word):
    report, triples = ingested(f"head,relation,tail\nb,r,{word}".encode("cp1252"))
    assert (triples, report.files[0]["details"]["encoding"]) == ([("b", "r", word)], "cp1252")
    assert re.search(f"cp1252.*{re.escape(word.split()[-1])}.*--encoding", caplog.text)


def test_text_that_passes_for_western_is_shown_as_read(ingested, caplog):
    content = "head;relation;tail\nżaba;je;muchę\n".encode("cp1250")
    ingested(content)
    assert re.search("cp1252.*'¿aba'.*--encoding", caplog.text)
    assert ingested(content, encoding="cp1250").triples == [("żaba", "je", "muchę")]
