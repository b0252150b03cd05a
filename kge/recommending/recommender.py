"""Choosing the entities to recommend for, and computing their rows a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kgeflow.arrays import HEAD, RELATION, TAIL, TRIPLE_COLUMNS, Ints, blocks, even_slice
from kgeflow.data.dataset import Dataset
from kgeflow.devices.discovery import DeviceSpec, resolve_devices
from kgeflow.errors import InputError, excerpt
from kgeflow.inference.links import LinkPredictor
from kgeflow.inference.predictor import Options, describe_untrained
from kgeflow.inference.reranking.reranker import QUERIES_PER_BLOCK
from kgeflow.inference.resolver import KINDS, LabelResolver
from kgeflow.inference.search import QUERIES_PER_PRODUCT
from kgeflow.loading import search_device_for
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import AnswerIndex, require_known_triples, stream_known
from kgeflow.models.labels import NAME
from kgeflow.models.scorer import Side
from kgeflow.runtime.progress import log
from kgeflow.runtime.shards import ShardMonitor

MAX_ROWS_PER_BLOCK = 2**20
LINK_COLUMNS = dict(zip(TRIPLE_COLUMNS, (HEAD, RELATION, TAIL), strict=True))
NEIGHBOUR_COLUMNS = {"entity": HEAD, "neighbour": TAIL}


@dataclass(frozen=True)
class Request:
    """What to recommend, as plain data. See `recommend`. Without `relations`, it is neighbours."""

    relations: tuple[str, ...] | None
    side: str = "tail"
    top: int = 10
    entities: tuple[str, ...] | None = None
    candidates: tuple[str, ...] | None = None
    allow_self: bool = False
    keep_known: bool = False
    embeddings_only: bool = False
    min_probability: float = 0.0
    type: tuple[str, ...] | None = None
    any_type: bool = False
    exact: bool = False


class Recommender:
    """One model and one request, opened and checked, whose rows any thread can compute.

    Its `queries` [n, 3] are triples that lack the answer. For neighbours, only the head is set.
    """

    def __init__(
        self,
        model: StoredModel,
        request: Request,
        device: DeviceSpec,
        dataset: Dataset | None = None,
    ) -> None:
        """The `dataset` that the model was trained on can stand in for its known triples."""
        self._dataset = dataset
        if request.side not in ("tail", "head"):
            raise InputError(f"The side cannot be {excerpt(request.side)}. Use tail or head.")
        options = Options(
            top=request.top,
            allow_self=request.allow_self,
            embeddings_only=request.embeddings_only or not request.relations,
            min_probability=request.min_probability,
            type=request.type,
            any_type=request.any_type,
            exact=request.exact,
        ).checked()
        options.check_second_stage(model)
        self._model = model
        is_reranked = model.is_reranked and not options.embeddings_only
        self._block_size = QUERIES_PER_BLOCK if is_reranked else QUERIES_PER_PRODUCT
        self._resolver = LabelResolver(model)
        self._side = Side[request.side.upper()] if request.relations else Side.TAIL
        self._columns = LINK_COLUMNS if request.relations else NEIGHBOUR_COLUMNS
        self.skipped: list[str] = []  # the listed entities that the model cannot answer for

        relations = [
            self._resolver.embedded_id(each, "relation") for each in request.relations or ()
        ]
        self.queries = self._list_queries(request, relations)
        known = None
        if relations and not request.keep_known:
            problem = "Without --keep-known, known triples must be left out"
            triples = self._stream_known(relations, problem)
            known = AnswerIndex(self.queries, [self._side.answer], triples)
        among = None
        if request.candidates:
            among = np.unique(self._listed_ids(request.candidates, "candidates")[0])
        self._filters = options.filters(model, among, known)
        self.devices = resolve_devices(device)
        self._predictors = [LinkPredictor(model, search_device_for(each)) for each in self.devices]
        self.monitor = ShardMonitor("recommend", len(self.queries), "queries")

    @property
    def schema(self) -> pa.Schema:
        return self.rows(slice(0, 0)).schema

    def blocks(self, shard: int = 0, shards: int = 1) -> Iterator[slice]:
        """Cut one shard of the queries into blocks for `rows`."""
        own = even_slice(len(self.queries), shard, shards)
        answers = min(self._filters.top, len(self._model.entities))
        size = max(1, min(self._block_size, MAX_ROWS_PER_BLOCK // answers))
        return blocks(own.stop, size, own.start)

    def rows(self, block: slice) -> pa.Table:
        """Answer a block of the queries."""
        self.monitor.stop_if_cancelled()
        queries = self.queries[block]
        predictor = self._predictors[block.start // self._block_size % len(self._predictors)]
        if self._columns is LINK_COLUMNS:
            answers = predictor.complete(queries, self._side.answer, self._filters)
        else:
            answers = predictor.neighbours(queries[:, HEAD], self._filters)
        triples = queries[answers.pairs.queries]
        triples[:, self._side.answer] = answers.pairs.ids

        labels = {}
        names = {}
        for name, part in self._columns.items():
            ids = triples[:, part]
            own = self._resolver.labels[KINDS[part]]
            labels[name] = own.strings_at(ids)
            if own.has_names:
                names[f"{name}_name"] = own.attributes[NAME].take(ids)
        self.monitor.advance(len(queries))
        figures = {"rank": answers.pairs.places + 1, "score": answers.scores}
        if answers.probabilities is not None:
            figures["probability"] = answers.probabilities
        return pa.table(labels | figures | names)

    def warn_of_untrained(self) -> int:
        """Warn of the queries' labels that are untrained. Return how many entities are."""
        asked = {"entity": self.queries[:, self._side.anchor]}
        if self._columns is LINK_COLUMNS:
            asked["relation"] = self.queries[:, RELATION]
        counts = {}
        for kind, ids in asked.items():
            labels = self._resolver.labels[kind]
            untrained = np.unique(ids[~labels.is_trained[ids]])
            counts[kind] = len(untrained)
            if len(untrained):
                warning = describe_untrained(self._model, kind, untrained[0], len(untrained))
                log.warning("%s", warning)
        return counts["entity"]

    def _list_queries(self, request: Request, relations: list[int]) -> Ints:
        """A query for each relation and each of its entities, in the order of the relations."""
        if request.entities:
            listed, self.skipped = self._listed_ids(request.entities, "entities")
            anchors = [listed] * max(1, len(relations))
        elif relations:
            typed = map(self._typed_anchors, relations)
            anchors = list(map(np.union1d, self._seen_anchors(relations), typed))
        else:
            types = self._model.schema.types
            is_asked = types.having(types.resolve(request.type)) if request.type else True
            anchors = [np.flatnonzero(self._model.entities.active & is_asked)]
        queries = np.zeros((sum(map(len, anchors)), 3), np.int64)
        queries[:, self._side.anchor] = np.concatenate(anchors)
        queries[:, RELATION] = np.repeat(relations or [0], list(map(len, anchors)))
        return queries

    def _listed_ids(self, labels: tuple[str, ...], noun: str) -> tuple[Ints, list[str]]:
        ids, skipped, warning = self._resolver.listed_ids(labels, noun)
        if warning:
            log.warning("%s", warning)
        return ids, skipped

    def _seen_anchors(self, relations: list[int]) -> list[Ints]:
        """For each relation, the entities that it has on the given side, in any split."""
        problem = "Without --queries, the graph's triples are needed"
        keys = [np.empty(0, np.int64)]
        for triples in self._stream_known(relations, problem):
            keys.append(np.unique(triples[:, RELATION] << 32 | triples[:, self._side.anchor]))
        owners, anchors = np.divmod(np.unique(np.concatenate(keys)), 2**32)
        return [anchors[owners == relation] for relation in relations]

    def _typed_anchors(self, relation: int) -> Ints:
        """The entities whose type the relation has on the given side."""
        schema = self._model.schema
        has_type = schema.types.having(schema.types_of(relation, self._side.anchor))
        return np.flatnonzero(self._model.entities.active & has_type)

    def _stream_known(self, relations: list[int], problem: str) -> Iterator[Ints]:
        """Read the relations' triples. `problem` says what a model without them cannot do."""
        if self._dataset:
            batches = self._dataset.stream_known()
        else:
            require_known_triples(self._model, problem)
            batches = stream_known(self._model, "active")
        return (triples[np.isin(triples[:, RELATION], relations)] for triples in batches)
