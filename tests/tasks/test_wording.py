import re

import pytest

from kgeflow.tasks.wording import for_form

from support import REPOSITORY


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Correct it, or pass --skip-bad-rows.", "Correct it, or set ingestion.skip_bad_rows."),
        ("The source's header (--header 1).", "The source's header (ingestion.header 1)."),
        (
            "Pass --date-order dmy, or another --name.",
            "Set ingestion.date_order dmy, or another name.",
        ),
        ("No column 'a --time' in /data/--time.", None),
        ("`kgeflow ingest --previous MODEL` does it.", None),
        ("See the server's --allowed-hosts.", None),
    ],
)
def test_a_flag_becomes_the_forms_field(message, expected):
    assert for_form(message) == (expected or message)


def test_every_flag_that_ingestion_names_has_a_field():
    sources = "".join(file.read_text() for file in REPOSITORY.glob("kge/data/**/*.py"))
    flags = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", sources)) - {"--help"}
    assert len(flags) > 15
    assert [flag for flag in flags if for_form(flag) == flag] == []
