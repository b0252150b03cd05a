import pytest

import kgeflow
from kgeflow.data.dataset import Dataset
from kgeflow.models.folder import StoredModel
from kgeflow.reporting.overview import Overview
from kgeflow.reporting.samples import draw_samples

from support import TINY, read_split, train_in_process


@pytest.fixture(scope="module")
def model(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples") / "model"
    return StoredModel.open(train_in_process(demo, folder, TINY | {"train.steps": 300}).path)


@pytest.fixture(scope="module")
def known(demo):
    return {triple for split in ("train", "valid", "test") for triple in read_split(demo, split)}


def test_samples_are_new_links_with_the_right_answer_at_its_rank(model, demo, known):
    samples = draw_samples(model, Dataset.open(demo), shows_triples=True)
    assert len({sample.relation for sample in samples}) >= 7
    for head, relation, answers, right, rank in samples:
        assert (head, relation, right) in read_split(demo, "test")
        everything = kgeflow.load_model(model.path).predict(head, relation, top=10_000)
        new = [
            own.tail
            for own in everything
            if own.tail == right or (head, relation, own.tail) not in known
        ]
        assert [answer.name for answer in answers] == new[:3]
        assert rank == new.index(right) + 1


def test_a_version_without_its_triples_shows_none(model, demo, known):
    for head, relation, answers, right, _ in draw_samples(model, Dataset.open(demo), False):
        assert (right, len(answers)) == (None, 3)
        assert known.isdisjoint((head, relation, answer.name) for answer in answers)
    shown, private = (Overview.of(model, shows).example for shows in (True, False))
    assert (shown in known, private in known, private[:2]) == (True, False, shown[:2])
