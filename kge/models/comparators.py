"""How a query vector is scored against entities. Higher means more plausible."""

from abc import ABC, abstractmethod

from .algebra import Array, halves, library_of, moduli, root

FLOAT32_EPSILON = 2.0**-23


class Comparator(ABC):
    is_distance: bool  # scores are negated distances, and γ is added to them
    is_matrix_product: bool  # otherwise `crossed` holds Q × C × D floats: give it slices

    @abstractmethod
    def paired(self, queries: Array, candidates: Array) -> Array:
        """Each query against its own candidate: [..., D], [..., D] -> [...]."""

    def crossed(self, queries: Array, candidates: Array) -> Array:
        """Every query against every candidate: [..., Q, D], [..., C, D] -> [..., Q, C]."""
        return self.paired(queries[..., None, :], candidates[..., None, :, :])

    @abstractmethod
    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        """How far float32 arithmetic, in any order, can move a score near `scores`.

        It holds for every candidate whose L2 norm is at most `candidate_norm`, and includes
        rounding the query and the candidate to float32.
        """


def _summation_error(terms: int) -> float:
    """The relative error of a float32 sum, with room for the roundings that made its terms."""
    return (terms + 16) * FLOAT32_EPSILON / 2


class Dot(Comparator):
    """Σ q·c"""

    is_distance = False
    is_matrix_product = True

    def paired(self, queries: Array, candidates: Array) -> Array:
        return (queries * candidates).sum(-1)

    def crossed(self, queries: Array, candidates: Array) -> Array:
        return queries @ candidates.mT

    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        return _summation_error(dim) * query_norms * candidate_norm


class Euclidean(Comparator):
    """−‖q − c‖₂"""

    is_distance = True
    is_matrix_product = True

    def paired(self, queries: Array, candidates: Array) -> Array:
        return -root(((queries - candidates) ** 2).sum(-1))

    def crossed(self, queries: Array, candidates: Array) -> Array:
        lengths = (queries**2).sum(-1)[..., None] + (candidates**2).sum(-1)[..., None, :]
        squares = lengths - 2 * queries @ candidates.mT
        # Near zero the expansion is rounding noise, which the root's gradient would blow up.
        return -root(library_of(squares).maximum(squares, FLOAT32_EPSILON * lengths))

    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        in_square = _summation_error(dim) * (query_norms + candidate_norm) ** 2
        return in_square / library_of(scores).maximum(-scores, root(in_square))


class Manhattan(Comparator):
    """−‖q − c‖₁"""

    is_distance = True
    is_matrix_product = False

    def paired(self, queries: Array, candidates: Array) -> Array:
        return -abs(queries - candidates).sum(-1)

    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        from_rounding_the_vectors = FLOAT32_EPSILON * dim**0.5 * query_norms
        return _summation_error(dim) * -scores + from_rounding_the_vectors


class Modulus(Manhattan):
    """−Σ |q − c| over complex numbers"""

    def paired(self, queries: Array, candidates: Array) -> Array:
        return -moduli(queries - candidates).sum(-1)


class Sine(Comparator):
    """−Σ |Im(q·conj(c))|: on the unit circle, the sine of the angle between the two."""

    is_distance = True
    is_matrix_product = False

    def paired(self, queries: Array, candidates: Array) -> Array:
        (a, b), (c, d) = halves(queries), halves(candidates)
        return -abs(b * c - a * d).sum(-1)

    def rounding_bound(
        self, dim: int, query_norms: Array, candidate_norm: float, scores: Array
    ) -> Array:
        return _summation_error(dim) * -scores + 3 * FLOAT32_EPSILON * query_norms * candidate_norm


DOT, EUCLIDEAN, MANHATTAN, MODULUS, SINE = Dot(), Euclidean(), Manhattan(), Modulus(), Sine()
