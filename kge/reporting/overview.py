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


def describe_size(entities: int, relations: int) -> str:
    return f"{entities:,} entities and {relations:,} relation{'s' * (relations != 1)}"


def example_triple(model: StoredModel, may_be_known: bool = True) -> Triple:
    """A training triple of the main relation: the commonest target, or else the commonest of all.

    Unless it `may_be_known`, it gets another triple's tail. A model that carries no triples gives
    any two of its entities.
    """
    entities, relations = model.entities, model.relations
    degrees = relations.train_degree * relations.active
    targets = [relations.id_of(label) for label in model.targets or ()]
    relation = max(targets or range(len(relations)), key=degrees.__getitem__)

    for triples in stream_known(model, "train"):
        own = triples[triples[:, RELATION] == relation][:EXAMPLES_CONSIDERED]
        if known := [(entities[h], relations[r], entities[t]) for h, r, t in own.tolist()]:
            head, label, tail = min(known, key=lambda each: max(SHORT_ENOUGH, len("".join(each))))
            if not may_be_known:
                others = (other for _, _, other in known if (head, label, other) not in known)
                tail = next(others, head)
            return head, label, tail
    return entities[0], relations[relation], entities[len(entities) - 1]
