"""The recommend stage, as `kgeflow.recommend` offers it."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from kgeflow.devices.discovery import CPU, DeviceSpec
from kgeflow.display import ShownAsFacts
from kgeflow.errors import InputError, as_labels
from kgeflow.inference.model import Model
from kgeflow.io.folders import PathLike, absolute
from kgeflow.loading import open_model
from kgeflow.models.folder import ATTACHMENTS, MODEL
from kgeflow.recommending.recommender import Recommender, Request
from kgeflow.recommending.tables import check_table_path, write_table
from kgeflow.runtime.machine import usable_cores

THREADS_PER_GPU = 2  # one sorts and writes answers while the other's products run


@dataclass(frozen=True)
class RecommendReport(ShownAsFacts):
    """What `recommend` wrote.

    Attributes:
        path: The table's file.
        queries: How many questions were answered: one for each entity and relation.
        rows: How many rows the table has. A query with few possible answers gets fewer than `top`.
        untrained_entities: How many of the entities that have rows are in no training triple. Their
            rows are little better than chance.
        skipped_entities: The listed entities that the model cannot answer for, which have no rows.
        seconds: How long it took.
    """

    path: Path
    queries: int
    rows: int
    untrained_entities: int
    skipped_entities: list[str]
    seconds: float


def recommend(
    model: PathLike | Model,
    out: PathLike,
    relation: str | Iterable[str] | None = None,
    *,
    similar: bool = False,
    side: str = "tail",
    top: int = 10,
    entities: Iterable[str] | None = None,
    candidates: Iterable[str] | None = None,
    allow_self: bool = False,
    keep_known: bool = False,
    embeddings_only: bool = False,
    min_probability: float = 0.0,
    type: str | Iterable[str] | None = None,
    any_type: bool = False,
    exact: bool = False,
    names: Mapping[str, str] | None = None,
    device: DeviceSpec = "auto",
) -> RecommendReport:
    """Write a table of the best new links, or the nearest neighbours, of every entity.

    The links are those that `Model.predict` gives with `exclude_known`. Their columns are `head`,
    `relation`, `tail`, `rank` (from 1), `score` and, from a refined model, `probability`.
    Neighbours have `entity`, `neighbour`, `rank` and `score`.

    Args:
        model: A model, its folder, or a registered version's `models:/` URI.
        out: The file to write, which ends in .parquet or .csv.
        relation: The label of the relation whose links to recommend, or several labels.
        similar: Find neighbours, as `Model.similar` does. Give this or `relation`.
        side: "tail" recommends tails for each head, and "head" heads for each tail.
        top: The most rows for an entity and a relation.
        entities: The labels to recommend for. By default, each entity that the relation has on the
            other side than `side`, in any split, and each of a type that it has there. For
            neighbours, all, or those of `type`.
        candidates: The labels to choose the answers from. By default, all the entities.
        allow_self: Offer an entity as its own answer, even for a relation that links none to itself
            in the training triples.
        keep_known: Offer the triples that the graph has already, too.
        embeddings_only: Answer as if the model had no second stage, which is much quicker.
        min_probability: Leave out the links whose probability is below this.
        type: Offer only entities of this type, or of any of several.
        any_type: Also offer entities whose types the relation does not have in training triples.
        exact: Score every entity, even if the model has an approximate index.
        names: Readable names by label, over the model's own. Names add columns such as `head_name`.
        device: Where to compute: "cpu", "cuda", a list of GPUs such as "cuda:0,cuda:1", or "auto"
            for a GPU if there is one.

    Raises:
        InputError: If the model is missing or damaged, or an argument is invalid.
    """
    started = time.perf_counter()
    if similar == (relation is not None):
        raise InputError("Give either --relation, for new links, or --similar, for neighbours.")
    target = absolute(out)
    check_table_path(target)
    if target.name in MODEL.files - ATTACHMENTS and (target.parent / MODEL.manifest).exists():
        raise InputError(f"{target} is one of a model's own files. Choose another name.")
    request = Request(
        relations=as_labels(relation, "relation"),
        side=side,
        top=top,
        entities=as_labels(entities, "entities"),
        candidates=as_labels(candidates, "candidates"),
        allow_self=allow_self,
        keep_known=keep_known,
        embeddings_only=embeddings_only,
        min_probability=min_probability,
        type=as_labels(type, "type"),
        any_type=any_type,
        exact=exact,
    )
    texts = None if names is None else {label: str(name) for label, name in names.items()}
    recommender = Recommender(open_model(model).with_names(texts), request, device)
    untrained = recommender.warn_of_untrained()

    devices = recommender.devices
    threads = usable_cores() if CPU in devices else THREADS_PER_GPU * len(devices)
    with ThreadPoolExecutor(threads) as pool, recommender.monitor.running(threads):
        rows = write_table(target, recommender.schema, _in_order(recommender, pool, 2 * threads))
    return RecommendReport(
        path=target,
        queries=len(recommender.queries),
        rows=rows,
        untrained_entities=untrained,
        skipped_entities=recommender.skipped,
        seconds=time.perf_counter() - started,
    )


def _in_order(recommender: Recommender, pool: ThreadPoolExecutor, ahead: int) -> Iterator[pa.Table]:
    """Yield each block's rows. Only so many are computed `ahead`, which bounds the memory."""
    started: deque[Future[pa.Table]] = deque()
    for block in recommender.blocks():
        started.append(pool.submit(recommender.rows, block))
        if len(started) > ahead:
            yield started.popleft().result()
    yield from (future.result() for future in started)
