"""Small graphs and models for the tests, and ways to read what kgeflow writes."""

import csv
import io
import json
import re
from collections import namedtuple
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.sources.demo import write_demo
from kgeflow.settings.overrides import merge_overrides
from kgeflow.training.buckets.executor import BucketExecutor
from kgeflow.training.callbacks import TrainerCallback
from kgeflow.training.local.executor import InProcessExecutor
from kgeflow.training.planning.plan import plan_run
from kgeflow.training.stage import train_from_plan

REPOSITORY = Path(__file__).parents[1]
TINY = {"model.dim": 16, "negatives.count": 32}
UNREFINED = TINY | {"ranker.enabled": False}  # for flows, where a second stage takes half the time


# "new" and "reviews" are in no training triple, and only "likes" links an entity to itself there.
CITATIONS = {
    "train": [("a", "cites", "b"), ("b", "cites", "c"), ("c", "cites", "d"), ("d", "likes", "d")],
    "valid": [("a", "reviews", "b")],
    "test": [("a", "cites", "a"), ("new", "cites", "d"), ("b", "reviews", "c")],
}

Ingested = namedtuple("Ingested", ["report", "triples"])
AWKWARD = sorted(
    [
        ("007", "is", "7"),
        ("1.10", "is", "1.1"),
        ("#tag", "null", "NA"),
        ("New York", "b, c; d|e", 'é "quoted"'),
        ("7", "is", "NA"),
    ]
)


def examples(page, heading, language=r"\w+"):
    """The blocks of code from a heading of the manual on."""
    section = (REPOSITORY / "docs" / page).read_text().partition(f"## {heading}\n")[2]
    return re.findall(rf"```{language}\n(.*?)```", section, re.S)


def demo_triples():
    with TemporaryDirectory() as scratch:
        write_demo(Path(scratch))
        texts = [file.read_text() for file in sorted(Path(scratch).iterdir())]
    return [tuple(line.split("\t")) for line in "".join(texts).splitlines()]


def write_triples(file, triples, without=None):
    """`without` is a part of the entities to leave out."""
    kept = [(h, r, t) for h, r, t in triples if not (without and without in f"{h} {t}")]
    file.write_text(delimited(kept, "\t" if file.suffix == ".tsv" else ","), encoding="utf-8")
    return file


def texts_under(folder):
    return "".join(p.read_bytes().decode("latin-1") for p in folder.rglob("*") if p.is_file())


def delimited(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def write_source(folder, train, valid=(), test=()):
    folder.mkdir(parents=True, exist_ok=True)
    for split, triples in {"train": train, "valid": valid, "test": test}.items():
        text = "".join("\t".join(triple) + "\n" for triple in triples)
        (folder / f"{split}.txt").write_text(text, encoding="utf-8")
    return folder


def random_splits(seed, entities, relations, triples):
    """Distinct labelled triples: three fifths for train, and a fifth each for valid and test."""
    generator = np.random.default_rng(seed)
    shape = (entities, relations, entities)
    ids = np.unravel_index(generator.choice(np.prod(shape), triples, replace=False), shape)
    rows = [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in zip(*ids, strict=True)]
    fifth = triples // 5
    return {"train": rows[2 * fifth :], "valid": rows[:fifth], "test": rows[fifth : 2 * fifth]}


def write_model(folder, name, entity, relation, entities, relations, reciprocal=False, **further):
    """A model folder with only what the format requires."""
    folder.mkdir(parents=True)
    model = {"name": name, "dim": entity.shape[1], "gamma": 6.0, "reciprocal": reciprocal}
    (folder / "model.json").write_text(json.dumps({"format_version": 1, "model": model}))
    for table, rows in {"entity": entity, "relation": relation, **further}.items():
        np.save(folder / f"{table}.npy", rows.astype(np.float32))
    for file, labels in {"entities.parquet": entities, "relations.parquet": relations}.items():
        count = len(labels)
        columns = {"id": range(count), "label": labels, "active": [True] * count}
        pq.write_table(pa.table(columns | {"train_degree": [1] * count}), folder / file)
    return folder


def write_clustered_model(folder, name="DistMult", count=6000, dim=48):
    """Entities in tight clusters. The queries of `near` lie in one, and those of `far` in none."""
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(count // 60, dim))
    entity = centres.repeat(60, axis=0) + 0.3 * generator.normal(size=(count, dim))
    entity[count // 2 :] = generator.normal(size=(count // 2, dim))  # and as many in no cluster
    signs = generator.choice([-1, 1], dim)
    relation = np.array([np.ones(dim), signs] if name == "DistMult" else [0 * signs, 3 * signs])
    labels = [f"e{number}" for number in range(count)]
    write_model(folder, name, entity, relation, labels, ["near", "far"])
    heads = np.arange(count // 2, dtype=np.int32).repeat(2)
    known = {"head": heads, "relation": np.int32([0, 1] * (count // 2)), "tail": heads ^ 1}
    pq.write_table(pa.table(known | {"trained": heads >= 0}), folder / "known.parquet")
    return folder


def deactivate(label_file, labels):
    table = pq.read_table(label_file)
    active = pa.array([label not in labels for label in table["label"].to_pylist()])
    pq.write_table(
        table.set_column(table.column_names.index("active"), "active", active), label_file
    )


def read_labels(file):
    return pq.ParquetFile(file).read().sort_by("id")["label"].to_pylist()


def described(folder):
    """What a dataset knows of each entity, by its label."""
    rows = pq.read_table(folder / "entities.parquet").to_pylist()
    names = ("name", "type", "description")
    return {row["label"]: {name: row[name] for name in names if row.get(name)} for row in rows}


def read_split(dataset, split):
    """The labelled triples of a dataset's split."""
    entities, relations = (read_labels(dataset / f"{n}.parquet") for n in ("entities", "relations"))
    files = sorted((dataset / split).glob("*.parquet"))
    rows = [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]
    return [(entities[r["head"]], relations[r["relation"]], entities[r["tail"]]) for r in rows]


def train_in_process(dataset, out, settings=None, resume=False, warm_start=None, callbacks=()):
    """`kgeflow.train` without worker processes, which take most of a small training's time."""
    plan = plan_run(Dataset.open(dataset), merge_overrides(settings), warm_start)
    return train_from_plan(plan, out, resume, callbacks, in_process_executor)


class InProcessBucketExecutor(InProcessExecutor, BucketExecutor):
    pass


def in_process_executor(plan, *arguments):
    kind = InProcessBucketExecutor if plan.settings.train.is_bucketed else InProcessExecutor
    return kind(plan, *arguments)


class InterruptAt(TrainerCallback):
    """Presses Ctrl-C when the main fit has taken so many steps."""

    def __init__(self, step):
        self.step = step

    def next_pause(self, trainer):
        return self.step if trainer.step < self.step else None

    def on_round_end(self, trainer):
        if trainer.step == self.step and not trainer.is_trial:
            raise KeyboardInterrupt


def tables(model):
    return [(model / name).read_bytes() for name in ("entity.npy", "relation.npy")]


def checkpoints(model):
    """The oldest first."""
    folders = Path(f"{model}.checkpoints").glob("[0-9]*")
    return sorted(folders, key=lambda folder: int(folder.name.split("-")[0]))


def step_of(checkpoint):
    return int(checkpoint.name.split("-")[2])
