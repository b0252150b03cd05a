"""The models. Each is an operator, which makes a query vector, and a comparator, which scores it.

In the formulas, h, r and t are the rows of a triple's head, relation and tail, and γ is
`model.gamma`. h and t have `model.dim` floats, and `Definition.relation_dim` says how many r has.
M and P are matrices [dim, dim], one for each relation, and m is one number for the whole model.
A hat scales a vector to length 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

from . import algebra
from .algebra import Array
from .comparators import DOT, EUCLIDEAN, MANHATTAN, MODULUS, SINE, Comparator
from .numbers import LIFTS, PARTS, Numbers, widening

Operator = Callable[[Array, Array], Array]  # entities [B, D], relations [B, R] -> queries [B, D]


@dataclass(frozen=True)
class EntityTransform:
    """A learned transform that anchors and candidates both pass through, from a further table."""

    table: str
    apply: Callable[[Array, Array], Array]  # entities [..., n, D], rows [..., W] -> [..., n, D]
    transposed: Callable[[Array, Array], Array]  # likewise: it carries a gradient back
    per_relation: bool  # a matrix for each relation, or else one number for the whole model


PROJECTION = EntityTransform("projection", algebra.project, algebra.project_back, per_relation=True)
RADIUS = EntityTransform("modulus", algebra.stretch, algebra.stretch, per_relation=False)


@dataclass(frozen=True)
class Definition:
    """All that kgeflow knows of a model. Training, evaluation and prediction follow from it.

    An operator takes two arrays of vectors, along the last axis, and returns the queries. A triple
    must get the same score from each of a model's operators.

    Attributes:
        name: What `model.name` takes.
        formula: A triple's score, for people to read.
        paper: Who published it, and when.
        tail_query: The operator that takes heads and relations, and is compared with tails.
        head_query: The operator that takes tails and relations, and is compared with heads.
        comparator: What scores a query against a candidate.
        entities: What the floats of an entity's row stand for.
        relations: What those of a relation's row stand for.
        relation_query: The operator that takes tails and heads, and is compared with relations.
            Without one, `loss.relation_weight` has no effect.
        transform: A learned transform that heads and tails pass through first.
    """

    name: str
    formula: str
    paper: str
    tail_query: Operator
    head_query: Operator
    comparator: Comparator
    entities: Numbers = Numbers.REAL
    relations: Numbers = Numbers.REAL
    relation_query: Operator | None = None
    transform: EntityTransform | None = None

    @property
    def is_built_in(self) -> bool:
        return self is MODELS.get(self.name)

    @property
    def compares_stored_rows(self) -> bool:
        """Whether a candidate is its row of the entity table, as it is."""
        return self.entities not in LIFTS and not self.transform

    @property
    def parts(self) -> int:
        """What `model.dim` must be a multiple of."""
        of_relations = PARTS.get(self.relations, 1) // widening(self.entities)
        return max(PARTS.get(self.entities, 1), of_relations)

    def vector_dim(self, dim: int) -> int:
        """The floats in a query or a candidate, as the comparator sees it."""
        return widening(self.entities) * dim

    def relation_dim(self, dim: int) -> int:
        """The floats in a row of the relation table, where an entity's row has `dim`."""
        if self.relations is Numbers.MATRIX:
            return dim * dim
        return self.vector_dim(dim) // widening(self.relations)

    def embedding_range(self, dim: int, gamma: float) -> float:
        """ρ, as DGL-KE and the RotatE code define it.

        A uniform table starts within ±ρ, and a stored phase of ρ stands for the angle π.
        """
        return (gamma + 2) / min(dim, self.relation_dim(dim))


MODELS = {
    definition.name: definition
    for definition in (
        Definition(
            "ComplEx",
            formula="Re Σ h·r·conj(t)",
            paper="Trouillon et al. 2016",
            tail_query=algebra.multiply_complex,
            head_query=algebra.multiply_conjugate,
            comparator=DOT,
            entities=Numbers.COMPLEX,
            relations=Numbers.COMPLEX,
            relation_query=algebra.multiply_conjugate,
        ),
        Definition(
            "DistMult",
            formula="Σ h·r·t",
            paper="Yang et al. 2015",
            tail_query=algebra.multiply,
            head_query=algebra.multiply,
            comparator=DOT,
            relation_query=algebra.multiply,
        ),
        Definition(
            "SimplE",
            formula="½ Σ (h₁·r₁·t₂ + t₁·r₂·h₂), by halves",
            paper="Kazemi and Poole 2018",
            tail_query=algebra.cross_from_head,
            head_query=algebra.cross_from_tail,
            comparator=DOT,
            entities=Numbers.PAIRED,
            relations=Numbers.PAIRED,
            relation_query=algebra.cross_from_tail,
        ),
        # As in its authors' runs with N3, r is not normalised. That did better on FB15k-237.
        Definition(
            "QuatE",
            formula="Σ (h ⊗ r)·t, in quaternions",
            paper="Zhang et al. 2019",
            tail_query=algebra.multiply_quaternions,
            head_query=algebra.multiply_conjugate_quaternions,
            comparator=DOT,
            entities=Numbers.QUATERNION,
            relations=Numbers.QUATERNION,
            relation_query=algebra.quaternions_between,
        ),
        Definition(
            "RESCAL",
            formula="hᵀ·M·t",
            paper="Nickel et al. 2011",
            tail_query=algebra.times_matrix,
            head_query=algebra.matrix_times,
            comparator=DOT,
            relations=Numbers.MATRIX,
        ),
        Definition(
            "TransE_l1",
            formula="γ − ‖h + r − t‖₁",
            paper="Bordes et al. 2013",
            tail_query=algebra.add,
            head_query=algebra.subtract,
            comparator=MANHATTAN,
            relation_query=algebra.subtract,
        ),
        Definition(
            "TransE_l2",
            formula="γ − ‖h + r − t‖₂",
            paper="Bordes et al. 2013",
            tail_query=algebra.add,
            head_query=algebra.subtract,
            comparator=EUCLIDEAN,
            relation_query=algebra.subtract,
        ),
        Definition(
            "TransR",
            formula="γ − ‖h·P + r − t·P‖₁",
            paper="Lin et al. 2015",
            tail_query=algebra.add,
            head_query=algebra.subtract,
            comparator=MANHATTAN,
            transform=PROJECTION,
        ),
        Definition(
            "RotatE",
            formula="γ − Σ abs(h·exp(iθ) − t), θ = r × phase scale",
            paper="Sun et al. 2019",
            tail_query=algebra.multiply_complex,
            head_query=algebra.multiply_conjugate,
            comparator=MODULUS,
            entities=Numbers.COMPLEX,
            relations=Numbers.PHASE,
        ),
        Definition(
            "pRotatE",
            formula="γ − abs(m)·Σ abs(sin((h + r − t) × phase scale))",
            paper="Sun et al. 2019",
            tail_query=algebra.multiply_complex,
            head_query=algebra.multiply_conjugate,
            comparator=SINE,
            entities=Numbers.PHASE,
            relations=Numbers.PHASE,
            transform=RADIUS,
        ),
        # SINE gives −Σ |b·c − a·d| for the query (a, b) = (ĥ·r₁, r₂) and the tail (c, d) = (t̂, 1).
        # So a chunk shares its candidates, though each relation scales them in its own way.
        Definition(
            "PairRE",
            formula="γ − ‖ĥ·r₁ − t̂·r₂‖₁, by halves of r",
            paper="Chao et al. 2021",
            tail_query=algebra.multiply,
            head_query=algebra.multiply_swapped,
            comparator=SINE,
            entities=Numbers.DIRECTION,
            relations=Numbers.PAIRED,
        ),
    )
}
