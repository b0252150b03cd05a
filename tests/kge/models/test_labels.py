from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgeflow.models.folder import MODEL
from kgeflow.models.labels import UNKNOWN, Labels

some_labels = st.lists(st.sampled_from("abcde"), unique=True)


def table_of(texts, ids):
    count = len(ids)
    ones = {"active": [True] * count, "train_degree": [1] * count}
    return pa.table({"id": ids, "label": pa.array(texts, pa.string()), **ones})


@given(some_labels, some_labels, st.booleans())
def test_ids_are_matched_by_label(own, other, shares_a_start):
    if shares_a_start:
        other = list(dict.fromkeys(own[:3] + other))
    first, second = (Labels.of(table_of(each, range(len(each)))) for each in (own, other))
    expected = [own.index(label) if label in own else UNKNOWN for label in other]
    assert first.ids_of(second).tolist() == expected


@given(st.lists(st.text(max_size=2), unique=True), st.text(max_size=2))
def test_many_labels_are_found_as_few_are(texts, asked):
    labels = Labels.of(table_of(texts, range(len(texts))))
    with patch("kgeflow.models.labels.MAX_LABELS_IN_DICT", -1):
        assert list(map(labels.id_of, texts)) == list(range(len(texts)))
        assert labels.id_of(asked) == (texts.index(asked) if asked in texts else UNKNOWN)


@pytest.mark.slow
def test_labels_past_two_gibibytes_are_read_back_in_the_order_of_their_ids(tmp_path):
    count, length = 2100, 2**20
    parts = np.split(np.arange(count)[::-1], 100)
    schema = table_of([], np.arange(0)).schema.set(2, pa.field("active", pa.bool_()))
    schema = schema.set(3, pa.field("train_degree", pa.int64()))
    with pq.ParquetWriter(tmp_path / "labels", schema, use_dictionary=False) as writer:
        for ids in parts:
            writer.write_table(table_of([str(id).ljust(length) for id in ids], ids))
    labels = Labels.read(tmp_path / "labels", MODEL)
    assert labels.texts.nbytes > 2**31
    assert [text.strip() for text in labels.at(np.array([0, 7, 2099]))] == ["0", "7", "2099"]
    assert labels.strings_at(np.array([2099]))[0].as_py().strip() == "2099"
