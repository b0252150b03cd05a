import json

import pandas as pd
import pytest

import kgeflow
from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.data.ingest.merging import merge_splits
from kgeflow.models.folder import StoredModel, before_refit
from kgeflow.models.known import stream_known
from kgeflow.training.refit import refit

from support import InterruptAt, read_split, tables, train_in_process

SMALL = {"model.dim": 32, "negatives.count": 64, "train.epochs": 20}


@pytest.fixture(scope="module")
def model(demo, tmp_path_factory):
    return StoredModel.open(train_in_process(demo, tmp_path_factory.mktemp("m") / "m", SMALL).path)


@pytest.mark.slow
def test_a_refit_learns_the_held_out_triples_and_keeps_the_tables_from_before(
    model, demo, tmp_path
):
    out = tmp_path / "refit"
    with pytest.raises(KeyboardInterrupt):
        refit(model, Dataset.open(demo), out, SMALL, [InterruptAt(20)])
    assert not out.exists()
    resumed_from = []

    class NoteTheStart(InterruptAt):
        def on_fit_start(self, trainer):
            resumed_from.append(trainer.step)

    for _ in range(2):
        refit(model, Dataset.open(demo), out, SMALL, [NoteTheStart(-1)])
    assert resumed_from == [20]
    assert [path.name for path in tmp_path.iterdir() if "refit" in path.name] == ["refit"]

    assert tables(before_refit(out)) == tables(model.path) != tables(out)
    before, after = (kgeflow.evaluate(folder, demo) for folder in (before_refit(out), out))
    assert (before.before_refit, before.contaminated) == (True, False)
    assert (after.before_refit, after.contaminated) == (False, True)
    assert 1 - after.mrr < (1 - before.mrr) / 2
    assert not any(map(len, stream_known(StoredModel.open(out), "held_out")))
    assert json.loads((out / "model.json").read_text())["refit"]["triples"] == 800


def test_merging_keeps_every_triple_with_its_id_and_its_weight(tmp_path):
    rows = [(f"e{n}", "r", f"e{n % 7}", n + 1.0, n) for n in range(40)]
    frame = pd.DataFrame(rows, columns=["head", "relation", "tail", "weight", "day"])
    dataset = Dataset.open(kgeflow.ingest(frame, tmp_path / "a=[1]*", time="day").path)
    merged = merge_splits(dataset, tmp_path / "merged", keeps_weights=True, emphasis=2)
    assert (dataset.sizes["test"], merged.sizes) == (2, {"train": 40, "valid": 0, "test": 0})
    assert merged.entities.texts == dataset.entities.texts
    assert merged.entities.train_degree.sum() == 80
    [(_, weights)] = merged.stream_weighted()
    found = [(*t, w) for t, w in zip(read_split(merged.path, SPLITS[0]), weights, strict=True)]
    assert sorted(found) == sorted((*triple, w * (1 + (day >= 36))) for *triple, w, day in rows)
