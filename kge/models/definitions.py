"""The models. Each is an operator, which makes a query vector, and a comparator."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from .algebra import Array, add, multiply, multiply_complex, multiply_conjugate, subtract
from .comparators import DOT, EUCLIDEAN, MODULUS, Comparator

Operator = Callable[[Array, Array], Array]  # entities [B, D], relations [B, D] -> queries [B, D]


class Numbers(Enum):
    """What the floats of a table's row stand for."""

    REAL = "real"
    COMPLEX = "complex"  # the real half, then the imaginary half
    PHASE = "phase"  # one angle for each complex number; operators see unit complex numbers


@dataclass(frozen=True)
class Definition:
    name: str
    formula: str
    paper: str
    tail_query: Operator  # from heads
    head_query: Operator  # from tails
    comparator: Comparator
    entities: Numbers = Numbers.REAL
    relations: Numbers = Numbers.REAL

    def relation_dim(self, dim: int) -> int:
        return dim // 2 if self.relations is Numbers.PHASE else dim

    def embedding_range(self, dim: int, gamma: float) -> float:
        """ρ of DGL-KE and the RotatE code: half the initial range, and a phase of π."""
        return (gamma + 2) / self.relation_dim(dim)


MODELS = {
    definition.name: definition
    for definition in (
        Definition(
            "ComplEx",
            formula="Re Σ h·r·conj(t)",
            paper="Trouillon et al. 2016",
            tail_query=multiply_complex,
            head_query=multiply_conjugate,
            comparator=DOT,
            entities=Numbers.COMPLEX,
            relations=Numbers.COMPLEX,
        ),
        Definition(
            "DistMult",
            formula="Σ h·r·t",
            paper="Yang et al. 2015",
            tail_query=multiply,
            head_query=multiply,
            comparator=DOT,
        ),
        Definition(
            "TransE_l2",
            formula="γ − ‖h + r − t‖₂",
            paper="Bordes et al. 2013",
            tail_query=add,
            head_query=subtract,
            comparator=EUCLIDEAN,
        ),
        Definition(
            "RotatE",
            formula="γ − Σ abs(h·exp(iθ) − t), θ = r × phase scale",
            paper="Sun et al. 2019",
            tail_query=multiply_complex,
            head_query=multiply_conjugate,
            comparator=MODULUS,
            entities=Numbers.COMPLEX,
            relations=Numbers.PHASE,
        ),
    )
}
