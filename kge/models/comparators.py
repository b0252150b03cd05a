"""The comparators, which score a query vector against candidates. Higher is more plausible.

In the formulas, q and c are a query and a candidate of D floats each.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

from .algebra import Array, halves, join, library_of, moduli, root

FLOAT32_EPSILON = 2.0**-23


class Comparator(ABC):
    """Scores queries against candidates, in numpy or in torch."""

    is_distance: bool  # scores are negated distances, and γ is added to them
    is_matrix_product: bool  # otherwise `crossed` holds Q × C × D floats: give it slices

    @abstractmethod
    def paired(self, queries: Array, candidates: Array) -> Array:
        """Score each query against its own candidate: [..., D], [..., D] -> [...]."""

    def crossed(self, queries: Array, candidates: Array) -> Array:
        """Score every query against every candidate: [..., Q, D], [..., C, D] -> [..., Q, C]."""
        return self.paired(queries[..., None, :], candidates[..., None, :, :])

    @abstractmethod
    def slopes(self, queries: Array, candidates: Array) -> tuple[Array, Array]:
        """The gradients of `paired` in the queries and in the candidates, where torch is absent."""

    def carry_back(self, other_operator: Callable[[Array], Array], slopes: Array) -> Array:
        """Turn the gradients of one side's queries into those of their anchors.

        A model's two operators give one score, so each is the other's transpose, plus a shift.
        """
        if not self.is_distance:
            return other_operator(slopes)
        return other_operator(slopes) - other_operator(library_of(slopes).zeros_like(slopes))

    @abstractmethod
    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        """Bound how far float32 arithmetic, in any order, can move a score near `scores` [Q].

        It holds for every candidate whose L2 norm is at most `candidate_norm`, and includes
        rounding the query and the candidate to float32. `query_norms` [Q] are L2 norms too.
        """


def _summation_error(terms: int) -> float:
    """The relative error of a float32 sum, with room for the roundings that made its terms."""
    return (terms + 16) * FLOAT32_EPSILON / 2


class Dot(Comparator):
    """The dot product Σ q·c, of the bilinear models, such as DistMult (Yang et al. 2015)."""

    is_distance = False
    is_matrix_product = True

    def paired(self, queries: Array, candidates: Array) -> Array:
        return (queries * candidates).sum(-1)

    def crossed(self, queries: Array, candidates: Array) -> Array:
        return queries @ candidates.mT

    def slopes(self, queries: Array, candidates: Array) -> tuple[Array, Array]:
        return candidates, queries

    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        return _summation_error(dim) * query_norms * candidate_norm


class Euclidean(Comparator):
    """The negated L2 distance −‖q − c‖₂, of TransE (Bordes et al. 2013)."""

    is_distance = True
    is_matrix_product = True

    def paired(self, queries: Array, candidates: Array) -> Array:
        return -root(((queries - candidates) ** 2).sum(-1))

    def crossed(self, queries: Array, candidates: Array) -> Array:
        # ‖q − c‖² = ‖q‖² + ‖c‖² − 2·q·c, so that a matrix product does the work.
        squared_norms = (queries**2).sum(-1)[..., None] + (candidates**2).sum(-1)[..., None, :]
        squares = squared_norms - 2 * queries @ candidates.mT
        # Near zero the expansion is rounding noise, which the root's gradient would blow up.
        return -root(library_of(squares).maximum(squares, FLOAT32_EPSILON * squared_norms))

    def slopes(self, queries: Array, candidates: Array) -> tuple[Array, Array]:
        directions = (queries - candidates) / self.paired(queries, candidates)[..., None]
        return directions, -directions

    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        error_of_square = _summation_error(dim) * (query_norms + candidate_norm) ** 2
        return error_of_square / library_of(scores).maximum(-scores, root(error_of_square))


class Manhattan(Comparator):
    """The negated L1 distance −‖q − c‖₁, of TransE (Bordes et al. 2013) and TransR."""

    is_distance = True
    is_matrix_product = False

    def paired(self, queries: Array, candidates: Array) -> Array:
        return -abs(queries - candidates).sum(-1)

    def slopes(self, queries: Array, candidates: Array) -> tuple[Array, Array]:
        signs = library_of(queries).sign(candidates - queries)
        return signs, -signs

    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        # The compiled kernel sums 2·max(q, c), q and c apart, and ‖x‖₁ ≤ √D·‖x‖₂.
        return 3 * _summation_error(dim) * dim**0.5 * (query_norms + candidate_norm)


class Modulus(Comparator):
    """The negated distance −Σ |q − c| over D/2 complex numbers, of RotatE (Sun et al. 2019)."""

    is_distance = True
    is_matrix_product = False

    def paired(self, queries: Array, candidates: Array) -> Array:
        return -moduli(queries - candidates).sum(-1)

    def slopes(self, queries: Array, candidates: Array) -> tuple[Array, Array]:
        gaps = candidates - queries
        lengths = moduli(gaps)
        directions = gaps / join(lengths, lengths)
        return directions, -directions

    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        from_rounding_the_vectors = FLOAT32_EPSILON * dim**0.5 * query_norms
        return _summation_error(dim) * -scores + from_rounding_the_vectors


class Sine(Comparator):
    """The negated distance −Σ |Im(q·conj(c))| over D/2 complex numbers, of pRotatE and PairRE.

    On the unit circle, a term is the sine of the angle between the two (Sun et al. 2019).
    """

    is_distance = True
    is_matrix_product = False

    def paired(self, queries: Array, candidates: Array) -> Array:
        a, b = halves(queries)
        c, d = halves(candidates)
        return -abs(b * c - a * d).sum(-1)

    def slopes(self, queries: Array, candidates: Array) -> tuple[Array, Array]:
        a, b = halves(queries)
        c, d = halves(candidates)
        signs = library_of(queries).sign(b * c - a * d)
        return join(signs * d, -signs * c), join(-signs * b, signs * a)

    def carry_back(self, other_operator: Callable[[Array], Array], slopes: Array) -> Array:
        """A term is a dot product after a quarter turn, so the transpose lies between two."""
        x, y = halves(slopes)
        u, v = halves(other_operator(join(-y, x)))
        return join(v, -u)

    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        return _summation_error(dim) * -scores + 3 * FLOAT32_EPSILON * query_norms * candidate_norm


DOT = Dot()
EUCLIDEAN = Euclidean()
MANHATTAN = Manhattan()
MODULUS = Modulus()
SINE = Sine()
