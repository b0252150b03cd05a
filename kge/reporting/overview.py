"""What graph a model is of, for someone who has not seen it: sizes, relations and an example."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL
from kgeflow.data.ingest.report import describe_role
from kgeflow.inference.reranking.reasons import Triple
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import stream_known

MAX_LISTED = 30  # relations, or types
EXAMPLES_CONSIDERED = 100
SHORT_ENOUGH = 100  # characters, for an example's labels together


@dataclass(frozen=True)
class RelationOverview:
    label: str
    triples: int | None  # in training, if the model knows
    heads: str | None  # their types, if the graph has any
    tails: str | None


@dataclass(frozen=True)
class Overview:
    """A model's graph in brief. Its fields are the keys of a version's overview.json."""

    entities: int
    relations: int
    commonest_relations: list[RelationOverview]
    types: int
    commonest_types: dict[str, int]  # how many entities each has
    example: Triple

    @classmethod
    def of(cls, model: StoredModel, shows_triples: bool) -> Self:
        types = model.schema.types.counts
        active = np.flatnonzero(model.relations.active)
        commonest = active[np.argsort(-model.relations.train_degree[active], kind="stable")]

        def describe(relation: int) -> RelationOverview:
            roles = [describe_role(model.schema.types_of(relation, end)) for end in (HEAD, TAIL)]
            heads, tails = roles if types else (None, None)
            triples = None if model.is_imported else int(model.relations.train_degree[relation])
            return RelationOverview(model.relations[relation], triples, heads, tails)

        return cls(
            entities=int(model.entities.active.sum()),
            relations=len(active),
            commonest_relations=list(map(describe, commonest[:MAX_LISTED].tolist())),
            types=len(types),
            commonest_types=dict(list(types.items())[:MAX_LISTED]),
            example=example_triple(model, shows_triples),
        )


def example_triple(model: StoredModel, may_be_known: bool = True) -> Triple:
    """A training triple of the main relation: the commonest target, or else the commonest of all.

    If the model's triples are unknown or must stay so, its entities are merely of fitting types.
    """
    entities, relations = model.entities, model.relations
    degrees = relations.train_degree * relations.active
    targets = [relations.id_of(label) for label in model.targets or ()]
    relation = max(targets or range(len(relations)), key=degrees.__getitem__)

    for triples in stream_known(model, "train") if may_be_known else ():
        own = triples[triples[:, RELATION] == relation][:EXAMPLES_CONSIDERED]
        if labelled := [(entities[h], relations[r], entities[t]) for h, r, t in own.tolist()]:
            return min(labelled, key=lambda triple: max(SHORT_ENOUGH, len("".join(triple))))

    def best_connected(end: int) -> str:
        fits = model.schema.types.fitting(model.schema.types_of(relation, end)) & entities.active
        return entities[int(np.argmax(fits * (1 + entities.train_degree)))]

    return best_connected(HEAD), relations[relation], best_connected(TAIL)
