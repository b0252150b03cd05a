import json
from contextlib import nullcontext
from pathlib import PurePosixPath
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgeflow import InputError
from kgeflow.data.ingest.readers import nesting, text
from kgeflow.data.ingest.readers.context import ReadContext
from kgeflow.data.ingest.sources.files import File

STRINGS = st.text('[]{}"\\\na', max_size=200)
DOCUMENTS = st.recursive(STRINGS, lambda inner: st.lists(inner) | st.dictionaries(STRINGS, inner))


def depth_of(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@given(document=DOCUMENTS, block=st.integers(1, 50), is_too_deep=st.booleans())
def test_jsons_depth_is_exact_wherever_a_block_ends(tmp_path_factory, document, block, is_too_deep):
    path = tmp_path_factory.getbasetemp() / "nested.json"
    path.write_text(json.dumps([document]))
    context = ReadContext(File(path, PurePosixPath(path.name), path.name))
    with (
        patch.object(text, "BLOCK_CHARACTERS", block),
        patch.object(nesting, "MAX_DEPTH", depth_of([document]) - is_too_deep),
        pytest.raises(InputError, match="nested deeper") if is_too_deep else nullcontext(),
    ):
        nesting.check_json(context, "utf-8")
