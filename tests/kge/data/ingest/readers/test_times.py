import io
from datetime import UTC, datetime, timedelta, timezone

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgeflow import InputError
from kgeflow.data.ingest.readers import delimited as delimited_reader
from kgeflow.data.ingest.readers.times import parse_dates
from kgeflow.data.ingest.report import describe

from support import delimited, read_split

# Forty rows, a week and some hours apart, in no order. The newest four are held out.
START = datetime(2023, 11, 3, 7, 5, 9, tzinfo=UTC)
WEEKS = [(7 * index) % 40 for index in range(40)]
EVENTS = [(f"u{n}", "bought", f"p{n % 5}", START + n * timedelta(days=7, hours=5)) for n in WEEKS]
HEADER = ("head", "relation", "tail", "When")
HELD_OUT = {"valid": ["u36", "u37"], "test": ["u38", "u39"]}


def table(spell, header=HEADER, delimiter=","):
    rows = [(*triple, spell(time)) for *triple, time in EVENTS]
    return delimited([header, *rows] if header else rows, delimiter)


def held_out(report):
    return {split: sorted(h for h, _, _ in read_split(report.path, split)) for split in HELD_OUT}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-01-31", "2024-01-31 00:00:00"),
        (" 2024/1/31 ", "2024-01-31 00:00:00"),
        ("20240131", "2024-01-31 00:00:00"),
        ("2024-01", "2024-01-01 00:00:00"),
        ("2024年1月31日", "2024-01-31 00:00:00"),
        ("31.01.24", "2024-01-31 00:00:00"),
        ("31-JAN-24", "2024-01-31 00:00:00"),
        ("1st of September 1869", "1869-09-01 00:00:00"),
        ("Wednesday, January 31, 2024 at 12:05 a.m.", "2024-01-31 00:05:00"),
        ("31/1/2024 12:30\N{NARROW NO-BREAK SPACE}PM", "2024-01-31 12:30:00"),
        ("31/1/2024 9:30:15 pm", "2024-01-31 21:30:15"),
        ("2024-01-31T09:30:15.250Z", "2024-01-31 09:30:15.250"),
        ("2024-01-31 09:30:15,5", "2024-01-31 09:30:15.500"),
        ("31-JAN-24 09.30.15.000000 PM", "2024-01-31 21:30:15"),
        ("2024-01-31 09:30:15 +0100 CET", "2024-01-31 08:30:15"),
        ("20240131 093015", "2024-01-31 09:30:15"),
        ("20240131T093015Z", "2024-01-31 09:30:15"),
        ("2024-01-31 09:30:15+01", "2024-01-31 08:30:15"),
        ("2024-01-31T09:30-05:30", "2024-01-31 15:00:00"),
        ("2024-01-31T09:30+01:00[Europe/Berlin]", "2024-01-31 08:30:00"),
        ("2024-01-31 09:30:15 UTC", "2024-01-31 09:30:15"),
        ("Wed, 31 Jan 2024 09:30:15 -0700", "2024-01-31 16:30:15"),
        ("Wed Jan 31 09:30:15 CEST 2024", "2024-01-31 07:30:15"),
        ("Wed Jan 31 09:30:15 2024", "2024-01-31 09:30:15"),
        ("31/Jan/2024:09:30:15 +0100", "2024-01-31 08:30:15"),
        ("Wed Jan 31 2024 09:30:15 GMT+0100 (Central European Time)", "2024-01-31 08:30:15"),
    ],
)
def test_a_spelling_has_its_value(text, expected):
    [[seconds]] = parse_dates(pa.array([text]), ["dmy"])
    assert seconds == datetime.fromisoformat(expected).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "text", ["soon", "May", "12:30", "2024-02-30", "2024-01-31 25:00", "2024-01-31 9:30 XYZ", "-"]
)
def test_what_is_no_date_has_no_value(text):
    assert pd.isna(parse_dates(pa.array([text]), ["dmy", "mdy"])).all()


@given(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)), st.integers(-47, 56))
def test_any_timestamp_is_read_back(moment, quarters):
    moment = moment.replace(microsecond=0, tzinfo=timezone(timedelta(minutes=15 * quarters)))
    texts = [moment.isoformat(), f"{moment:%m/%d/%Y %I:%M:%S %p %z}", f"{moment:%d %B %Y %T%z}"]
    assert parse_dates(pa.array(texts), ["mdy"]).tolist() == [[moment.timestamp()] * 3]


@pytest.mark.parametrize(
    "spell",
    [
        datetime.isoformat,
        lambda time: f"{time:%d/%m/%Y}",
        lambda time: f"{time:%m/%d/%y %I:%M %p}",
        lambda time: f"{time:%b %d, %Y}" if time.day % 2 else f"{time:%Y-%m-%d}",
        lambda time: f"{time:%Y%m%d}",
        lambda time: int(f"{time:%d%m%Y}"),
        lambda time: f"{time:%d.%m.%y}",
        lambda time: f"{1 + (time - START).days // 7 % 12}.{1990 + (time - START).days // 7}",
        lambda time: int(time.timestamp()),
        lambda time: f"{1000 * time.timestamp():.1f}",
        lambda time: (time - START).days - 100,
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_every_spelling_holds_out_the_same_triples(ingested, spell, delimiter):
    report, _ = ingested(table(spell, delimiter=delimiter), time="when", held_out=None)
    assert held_out(report) == HELD_OUT


def test_typed_columns_hold_out_the_same_triples(ingested):
    frame = pd.DataFrame(EVENTS, columns=HEADER)
    book = openpyxl.Workbook()
    for row in [HEADER, *((*triple, time.replace(tzinfo=None)) for *triple, time in EVENTS)]:
        book.active.append(row)
    book.save(workbook := io.BytesIO())
    sources = [
        frame,
        frame.assign(When=frame.When.dt.tz_convert("Asia/Kolkata")),
        frame.assign(When=frame.When.dt.date),
        frame.assign(When=frame.When.map(pd.Timestamp.timestamp)),
        frame.to_json(orient="records", lines=True, date_format="iso"),
        workbook.getvalue(),
    ]
    for source in sources:
        assert held_out(ingested(source, time="When", held_out=None).report) == HELD_OUT


def test_the_time_is_no_part_of_the_triple(ingested):
    report, _ = ingested(table(datetime.isoformat, header=None), time=4, held_out=None)
    assert held_out(report) == HELD_OUT
    edges = "Day,user,item\n2024-01-01,ann,tent\n2024-01-02,bob,stove\n"
    triples = [("ann", "linked_to", "tent"), ("bob", "linked_to", "stove")]
    assert ingested(edges, time="day").triples == triples
    assert ingested(edges, time="day", columns="2,3", header=1).triples == triples


def test_spaces_in_the_header_and_the_times_are_no_delimiter(ingested):
    header = ("head ", "relation ", "tail ", "Ordered At")
    text = table(lambda time: f"{time:%m/%d/%Y %I:%M %p}", header)
    assert held_out(ingested(text, time="ordered_at", held_out=None).report) == HELD_OUT


def test_the_order_of_day_and_month_is_asked_for_unless_a_row_shows_it(ingested, monkeypatch):
    monkeypatch.setattr(delimited_reader, "SAMPLE_CHARACTERS", 200)  # so the last row comes late
    rows = "".join(f"u{n},r,p,{1 + n % 12:02}/{1 + n // 12:02}/2024\n" for n in range(40))
    text = f"head,relation,tail,day\n{rows}"
    options = {"time": "day", "held_out": 0.03}
    with pytest.raises(InputError, match=r"graph:3: the date '02/01/2024' .* --date-order dmy"):
        ingested(text, **options)

    def newest(text, **more):
        return held_out(ingested(text, **options, **more).report)["test"]

    assert newest(text, date_order="dmy") == newest(f"{text}u,r,p,13/01/2024\n") == ["u39"]
    assert newest(text, date_order="mdy") == newest(f"{text}u,r,p,01/13/2024\n") == ["u35"]
    assert newest(text.replace("/", ".")) == ["u39"]
    with pytest.raises(InputError, match=r"two orders: .*graph:42 has '13/01.*graph:43 has '01/13"):
        ingested(f"{text}u,r,p,13/01/2024\nv,r,p,01/13/2024\n", **options)


def test_a_two_digit_year_that_comes_first_is_not_taken_for_the_day(ingested):
    text = table(lambda time: f"{time:%y-%m-%d}")
    with pytest.raises(InputError, match="--date-order dmy or ymd"):
        ingested(text, time="when")
    assert held_out(ingested(text, time="when", held_out=None, date_order="ymd").report) == HELD_OUT


def test_the_report_shows_a_date_that_stands_for_never(ingested):
    text = table(str) + "a,b,c,9999-12-31 23:59:59.999999\nd,e,f,0001-01-01T00:00+01:00\n"
    assert "to 10000-01-01." in ingested(text, time="when", held_out=None).report.split


@pytest.mark.parametrize(
    ("spell", "bad", "cause"),
    [
        (datetime.isoformat, "N/A", "the time 'N/A' is not a date"),
        (datetime.isoformat, "", "the time is empty"),
        (datetime.timestamp, "2024-01-31", "is not a number, as the other times are"),
    ],
)
def test_a_bad_time_is_a_bad_row(ingested, spell, bad, cause):
    text = table(spell) + f"a,b,c,{bad}\n"
    with pytest.raises(InputError, match=f"graph:42: .*{cause}"):
        ingested(text, time="when")
    report, _ = ingested(text, time="when", held_out=None, skip_bad_rows=True)
    assert (report.skipped_rows, held_out(report)) == (1, HELD_OUT)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (table(str), {"time": "day"}, "no column 'day': it has 'head', .*'When'. Correct --time"),
        (table(str), {"time": "when", "columns": "head,when"}, "in --columns and as --time"),
        (table(lambda _: "soon"), {"time": "when"}, "'soon' is not a date, such as"),
        (table(str, header=None), {}, "pass --time 4"),
        ("<a:a> <a:b> <a:c> .\n", {"time": "when"}, "has no columns. Drop --time"),
    ],
)
def test_a_wrong_column_is_explained(ingested, text, options, message):
    with pytest.raises(InputError, match=message):
        ingested(text, **options)


@pytest.mark.parametrize(
    ("name", "spell", "is_named"),
    [
        ("seen", lambda time: f"{time:%d %b %Y}", True),
        ("timestamp", datetime.timestamp, True),
        ("created_at", datetime.timestamp, True),
        ("price", datetime.timestamp, False),
        ("format", datetime.timestamp, False),
        ("update", lambda _: "yes", False),
    ],
)
def test_the_report_names_a_time_that_was_not_used(ingested, name, spell, is_named):
    text = table(spell, (*HEADER[:3], name))
    assert (f"{name!r} looks like a time" in describe(ingested(text).report)) == is_named
    if is_named:
        assert "looks like a time" not in describe(ingested(text, time=name).report)
