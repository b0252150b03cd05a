"""Sample predictions: the new links that a model proposes, for a few queries drawn at random."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from kgeflow.arrays import HEAD, TAIL, Ints
from kgeflow.data.dataset import Dataset
from kgeflow.evaluation.queries import read_sample
from kgeflow.inference.predictor import BatchPredictor, Options, Ranked, Ranking
from kgeflow.inference.reranking.reasons import Triple
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import AnswerIndex, are_among

SAMPLES = 8
ANSWERS_PER_SAMPLE = 3
TRIPLES_DRAWN = 200  # among which the samples are spread over the relations
LAST_RANK = 20_000  # a right answer further down is not looked for


class Answer(NamedTuple):
    """A proposed tail, by name. Only a model with a second stage has the last three fields."""

    name: str
    is_right: bool
    probability: float | None
    reason: str | None
    evidence: list[Triple]  # the known triples behind the reason, by name


class Sample(NamedTuple):
    """A query and its best answers, by name."""

    head: str
    relation: str
    answers: list[Answer]
    right: str | None  # the test triple's tail
    rank: int | None  # of that tail, unless the model does not offer it


def draw_samples(model: StoredModel, dataset: Dataset, shows_triples: bool) -> list[Sample]:
    """Ask for the tails of some test triples, and leave out every other answer that the graph has.

    Without test triples, or without `shows_triples`, no right answer is among them either.
    """
    has_test = dataset.split("test", model.targets).size > 0
    split = dataset.split("test" if has_test else "train", model.targets)
    triples = _spread_over_relations(read_sample(split, TRIPLES_DRAWN))
    has_right_answers = has_test and shows_triples

    def stream_left_out() -> Iterator[Ints]:
        for batch in dataset.stream_known():
            asked = batch[np.isin(batch[:, HEAD], triples[:, HEAD])]
            yield asked[~are_among(asked, [triples])] if has_right_answers else asked

    left_out = AnswerIndex(triples, [TAIL], stream_left_out())
    entities, relations = model.entities, model.relations
    queries = [(entities[head], relations[relation], None) for head, relation, _ in triples]
    predictor = BatchPredictor(model)

    def complete(top: int, explain: bool) -> list[Ranking]:
        options = Options(top, explain=explain, exact=True)
        return cast(list[Ranking], predictor.completions(queries, options, left_out))

    best = complete(ANSWERS_PER_SAMPLE, explain=model.is_refined)
    orders = complete(LAST_RANK, explain=False) if has_right_answers else best
    samples = []
    for (head, relation, tail), shown, order in zip(triples.tolist(), best, orders, strict=True):
        right = entities[tail]
        rank = next((rank for rank, own in enumerate(order, 1) if own.label == right), None)
        answers = [_describe(own, right, model, shows_triples) for own in shown]
        asked = entities.readable(head), relations.readable(relation)
        right_name = entities.readable(tail) if has_right_answers else None
        samples.append(Sample(*asked, answers, right_name, rank))
    return samples


def _spread_over_relations(triples: Ints) -> Ints:
    """Choose triples with different queries, and take each relation once before any twice."""
    shuffled = np.random.default_rng(0).permutation(triples).tolist()
    by_query = {(head, relation): tail for head, relation, tail in shuffled}
    taken: Counter[int] = Counter()
    turns = {}
    for (head, relation), tail in by_query.items():
        turns[head, relation, tail] = taken[relation]
        taken[relation] += 1
    return np.array(sorted(turns, key=turns.__getitem__)[:SAMPLES], np.int64)


def _describe(answer: Ranked, right: str, model: StoredModel, shows_triples: bool) -> Answer:
    def by_name(triple: Triple) -> Triple:
        kinds = (model.entities, model.relations, model.entities)
        names = [kind.readable(kind.id_of(own)) for kind, own in zip(kinds, triple, strict=True)]
        return names[0], names[1], names[2]

    reason = answer.reasons[0] if answer.reasons else None
    return Answer(
        name=answer.name or answer.label,
        is_right=answer.label == right,
        probability=answer.probability,
        reason=reason.rule if reason else None,
        evidence=list(map(by_name, reason.triples)) if reason and shows_triples else [],
    )
