import pytest

import kgeflow

from support import TINY, train_in_process


@pytest.fixture(scope="session")
def plain(demo, tmp_path_factory):
    """Embeddings of the demo graph that leave a second stage much to gain."""
    folder = tmp_path_factory.mktemp("plain") / "model"
    return train_in_process(demo, folder, TINY | {"train.epochs": 4}).path


@pytest.fixture(scope="session")
def refined(plain, demo):
    return kgeflow.refine(plain, demo, plain.with_name("refined")).path
