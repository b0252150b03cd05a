"""The fused CPU back end: kernels around matrix products, in buffers that every step reuses."""

import math

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import losses, rows
from kgeflow.kernels.products import fastest_product
from kgeflow.kernels.twins import FUSED_COMPARATORS, FUSED_OPERATORS
from kgeflow.models.algebra import halves
from kgeflow.models.definitions import Numbers
from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings
from kgeflow.training.backend import Gradients, RowGradients, Stopwatch, Touched
from kgeflow.training.sampler import Batch
from kgeflow.training.tables import Tables

SCORES_PER_SLICE = 2**20
CACHE_LINE = 64

OPTIMIZERS = {"adagrad": rows.adagrad, "row_adagrad": rows.row_adagrad}
N3 = {Numbers.REAL: rows.n3_real, Numbers.COMPLEX: rows.n3_complex}


class Buffers:
    """float32 scratch space by name. A fresh array for each step would cost page faults."""

    def __init__(self) -> None:
        self._flat: dict[str, Floats] = {}

    def empty(self, name: str, *shape: int) -> Floats:
        size = math.prod(shape)
        if name not in self._flat or len(self._flat[name]) < size:
            space = np.empty(size + size // 8 + CACHE_LINE, np.float32)
            self._flat[name] = space[-space.ctypes.data % CACHE_LINE // space.itemsize :]
        return self._flat[name][:size].reshape(shape)

    def zeros(self, name: str, *shape: int) -> Floats:
        array = self.empty(name, *shape)
        array.view(np.uint8).fill(0)  # bytes, for which numpy calls memset
        return array


class NumbaBackend:
    def __init__(self, tables: Tables, scorer: Scorer, settings: Settings) -> None:
        self._tables, self._scorer, self._settings = tables, scorer, settings
        self._entity = tables["entity"].rows
        self._comparator = FUSED_COMPARATORS[scorer.comparator]
        self._product = fastest_product(settings.train.threads)
        self._buffers = Buffers()

    def gradients(self, batch: Batch, watch: Stopwatch) -> Gradients:
        touched = Touched.by(batch)
        watch.lap("sample")
        relation = self._scorer.relation_vectors(self._tables["relation"].rows[touched.relations])
        d_entity = self._buffers.zeros("d_entity", len(touched.entities), self._scorer.dim)
        d_relation = self._buffers.zeros("d_relation", *relation.shape)

        loss = 0.0
        operator = FUSED_OPERATORS[self._scorer.operator(batch.side)]
        for part, chunk in batch.slices(max(1, SCORES_PER_SLICE // batch.negatives.shape[1])):
            anchors, relations = batch.anchors[part], touched.relation_slots[part]
            operands = (self._entity, anchors, relation, relations, operator.sign)
            queries = self._buffers.empty("queries", len(anchors), self._scorer.dim)
            d_queries = self._buffers.empty("d_queries", *queries.shape)
            operator.forward(*operands, queries)
            loss += self._compare(batch, touched, part, chunk, queries, d_queries, d_entity, watch)
            operator.backward(
                *operands, d_queries, touched.anchor_slots[part], d_entity, d_relation
            )
            watch.lap("backward")

        tables = {
            "entity": RowGradients(touched.entities, d_entity),
            "relation": RowGradients(touched.relations, self._to_stored(relation, d_relation)),
        }
        loss += self._penalise(batch, touched, tables)
        watch.lap("backward")
        return Gradients(loss, tables)

    def update(self, gradients: Gradients, rate: float) -> None:
        optimizer = OPTIMIZERS[self._settings.train.optimizer]
        for name, (ids, values) in gradients.tables.items():
            optimizer(*self._tables[name], ids, values, rate)

    def _compare(
        self,
        batch: Batch,
        touched: Touched,
        part: slice,
        chunk: int,
        queries: Floats,
        d_queries: Floats,
        d_entity: Floats,
        watch: Stopwatch,
    ) -> float:
        """From a slice's queries to its loss, and back to the queries and the candidates."""
        answers, negative_ids, empty = (
            batch.answers[part],
            batch.negatives[chunk],
            self._buffers.empty,
        )
        candidates, d_candidates = empty("candidates", 2, len(negative_ids), self._scorer.dim)
        positives, d_positives = empty("positives", 2, len(queries))
        negatives, d_negatives = empty("negatives", 2, len(queries), len(candidates))

        # "clip" only spares a copy: numpy buffers `out` when it may have to raise.
        self._entity.take(negative_ids, axis=0, out=candidates, mode="clip")
        self._comparator.paired(queries, self._entity, answers, positives)
        self._comparator.crossed(self._product, queries, candidates, negatives)
        losses.mask_answers(answers, negative_ids, negatives)
        loss = self._loss(batch, positives, negatives, d_positives, d_negatives)
        watch.lap("forward")

        self._comparator.crossed_backward(
            self._product, queries, candidates, negatives, d_negatives, d_queries, d_candidates
        )
        rows.scatter_add(d_candidates, touched.negative_slots[chunk], d_entity)
        slots = touched.answer_slots[part]
        self._comparator.paired_backward(
            queries, self._entity, answers, positives, d_positives, d_queries, slots, d_entity
        )
        return loss

    def _loss(
        self, batch: Batch, positives: Floats, negatives: Floats, *gradients: Floats
    ) -> float:
        loss = self._settings.loss
        if loss.name == "softmax":
            correction = -math.log(batch.sampled_share)
            return losses.softmax(positives, negatives, correction, batch.weight, *gradients)
        offset, temperature = self._scorer.offset, loss.adversarial_temperature
        return losses.logsigmoid(
            positives, negatives, offset, temperature, batch.weight, *gradients
        )

    def _to_stored(self, vectors: Floats, d_vectors: Floats) -> Floats:
        """The gradient of the stored relation rows, from that of `Scorer.relation_vectors`."""
        if self._scorer.phase_scale is None:
            return d_vectors
        (cos, sin), (d_cos, d_sin) = halves(vectors), halves(d_vectors)
        d_phases: Floats = self._scorer.phase_scale * (cos * d_sin - sin * d_cos)
        return d_phases

    def _penalise(self, batch: Batch, touched: Touched, tables: dict[str, RowGradients]) -> float:
        """Add N3's gradient: once for each row, times the number of triples that use it."""
        weight, definition = self._settings.regularizer.weight, self._scorer.definition
        if not weight:
            return 0.0
        uses: dict[str, tuple[Numbers, Ints]] = {
            "entity": (definition.entities, np.append(touched.anchor_slots, touched.answer_slots)),
            "relation": (definition.relations, touched.relation_slots),
        }
        penalty = 0.0
        for name, (numbers, slots) in uses.items():
            if numbers in N3:
                ids, values = tables[name]
                weights = weight * batch.weight * np.bincount(slots, minlength=len(ids))
                penalty += N3[numbers](self._tables[name].rows, ids, weights, values)
        return penalty / batch.weight
