import numpy as np
import pytest

import kgeflow
from kgeflow.data.dataset import Dataset
from kgeflow.evaluation.compare import ModelPair
from kgeflow.models.folder import StoredModel

from oracles import Oracle
from support import TINY, random_splits, train_in_process, write_source

SPLITS = random_splits(0, 30, 3, 500)


def trained(folder, train, valid=(), test=()):
    dataset = kgeflow.ingest(
        write_source(folder / "source", train, valid, test), folder / "dataset"
    ).path
    model = train_in_process(dataset, folder / "model", TINY | {"train.steps": 20}).path
    return StoredModel.open(model), Dataset.open(dataset)


def compare_models(*arguments):
    return ModelPair(*arguments).compare_on("valid")


def test_both_are_ranked_on_unseen_triples_over_the_entities_that_both_know(tmp_path):
    train = SPLITS["train"]
    valid = SPLITS["valid"]
    earlier = [t for t in [*train, *valid[:40], ("a gone", "r0", "e1")] if "e7" not in t]
    champion, _ = trained(tmp_path / "champion", earlier)
    challenger, dataset = trained(tmp_path / "challenger", train, valid)
    found = compare_models(challenger, champion, dataset)

    fair = [triple for triple in valid[40:] if "e7" not in triple]
    assert (found.triples, found.entities) == (len(fair), 29)
    strangers = [(h, r, e) for h, r, _ in fair for e in ("e7", "a gone")]
    strangers += [(e, r, t) for _, r, t in fair for e in ("e7", "a gone")]
    for model, mrr in ((challenger, found.challenger_mrr), (champion, found.champion_mrr)):
        ranks = Oracle(model.path).ranks(fair, [*train, *valid, *strangers])
        assert mrr == pytest.approx(np.mean(1 / ranks))

    (champion.path / "known.parquet").unlink()
    assert compare_models(challenger, champion, dataset) is None
    has_seen_all, _ = trained(tmp_path / "seen all", train + valid)
    assert compare_models(challenger, has_seen_all, dataset) is None


def test_the_champions_held_out_triples_are_ranked_even_if_they_have_left(tmp_path):
    train, held_out = SPLITS["train"], SPLITS["valid"]
    added = SPLITS["test"]
    learned, now_test = held_out[:30], held_out[30:50]
    champion, _ = trained(tmp_path / "champion", train, held_out[:60], held_out[60:])
    challenger, dataset = trained(tmp_path / "new", train[50:] + learned + added, (), now_test)
    found = ModelPair(challenger, champion, dataset).compare_on_champions_held_out()

    new_pairs = {(t, r, h) for h, r, t in set(learned + added) - set(train)}
    fair = [triple for triple in held_out[50:] if triple not in new_pairs]
    assert 40 < found.triples == len(fair) < 50
    ranks = [Oracle(m.path).ranks(fair, train + held_out + added) for m in (challenger, champion)]
    assert [found.challenger_mrr, found.champion_mrr] == pytest.approx(
        [np.mean(1 / r) for r in ranks]
    )
