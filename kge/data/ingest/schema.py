"""Learning which types each relation links, and finding the training triples that break that."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from kgeflow.arrays import HEAD, RELATION, TAIL, Ints, positions_in
from kgeflow.io.folders import Json
from kgeflow.models.labels import Labels
from kgeflow.models.types import SCHEMA_COLUMNS, TYPE_LIST, EntityTypes, Types, fits_role

MAX_EXCEPTIONS_LISTED = 100
MAX_EXCEPTION_SHARE = 0.05
ENDS = {HEAD: "head", TAIL: "tail"}

Role = tuple[int, int]  # a relation, and its HEAD or its TAIL
Train = Callable[[], Iterable[Ints]]  # streams the training triples


def learn_schema(
    entities: Labels, relations: Labels, train: Train
) -> tuple[dict[str, pa.Array], Json]:
    """Return the relations' further columns, and the manifest's entries on the schema."""
    types = EntityTypes(entities)
    kinds, types_of_kind = types.kinds
    counts = _count_kinds(kinds, train())
    uses: Counter[str] = Counter()
    by_role: dict[Role, dict[Types, int]] = {}
    for role, own in counts.items():
        by_role[role] = {types_of_kind[kind]: count for kind, count in own.items()}
        uses += _count_types(by_role[role])
    taken = {role: _choose_types(own, uses, types.counts) for role, own in by_role.items()}

    misfits = [
        (role, kind)
        for role, own in counts.items()
        for kind in own
        if not fits_role(types_of_kind[kind], taken[role])
    ]
    by_relation, first = _find_exceptions(misfits, kinds, train())
    schema = [
        {"relation": relations[relation], "exceptions": by_relation[relation]}
        | {name: list(taken[relation, end]) for end, name in ENDS.items()}
        for relation in sorted({relation for relation, _ in taken})
    ]
    exceptions = [
        {
            "triple": [entities[triple[HEAD]], relations[triple[RELATION]], entities[triple[TAIL]]],
            "end": ENDS[end],
            "types": list(types_of_kind[kinds[triple[end]]]),
        }
        for triple, end in first
    ]
    columns = {
        name: pa.array([taken.get((each, end)) for each in range(len(relations))], TYPE_LIST)
        for end, name in SCHEMA_COLUMNS.items()
    }
    return columns, {"types": types.counts, "schema": schema, "exceptions": exceptions}


def _choose_types(kinds: dict[Types, int], uses: Counter[str], sizes: dict[str, int]) -> Types:
    """Choose few types that cover a role's triples, given their number for each kind of entity.

    A rare type that mostly occurs in other roles is taken for a mistake, and dropped. But where
    such types add up to many triples, the role is simply varied.
    """
    uncovered = {types: count for types, count in kinds.items() if types}
    total = sum(uncovered.values())
    gains = _count_types(uncovered)
    covered = {}
    while gains:
        best = max(gains, key=lambda name: (gains[name], -sizes[name], name))
        covered[best] = gains[best]
        gains -= _count_types({own: uncovered.pop(own) for own in list(uncovered) if best in own})

    few = max(math.sqrt(total), total / 100)
    rare = {name: n for name, n in covered.items() if n <= few and n < uses[name] / 2}
    are_mistakes = sum(rare.values()) <= MAX_EXCEPTION_SHARE * total
    return tuple(sorted(covered.keys() - rare.keys() if are_mistakes else covered))


def _count_types(kinds: dict[Types, int]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for types, count in kinds.items():
        counts.update(dict.fromkeys(types, count))
    return counts


def _count_kinds(kinds: Ints, train: Iterable[Ints]) -> dict[Role, Counter[int]]:
    """For each role, how many triples have an entity of each kind there."""
    counts: dict[Role, Counter[int]] = defaultdict(Counter)
    for triples in train:
        for end in ENDS:
            keys, sizes = np.unique_counts(triples[:, RELATION] << 32 | kinds[triples[:, end]])
            for key, size in zip(keys.tolist(), sizes.tolist(), strict=True):
                relation, kind = divmod(key, 2**32)
                counts[relation, end][kind] += size
    return counts


def _find_exceptions(
    misfits: list[tuple[Role, int]], kinds: Ints, train: Iterable[Ints]
) -> tuple[Counter[int], list[tuple[list[int], int]]]:
    """Count each relation's triples with a misfit, and list the first, each with its wrong end."""
    wrong = {
        end: np.sort([relation << 32 | kind for (relation, at), kind in misfits if at == end])
        for end in ENDS
    }
    by_relation: Counter[int] = Counter()
    first: list[tuple[list[int], int]] = []
    for triples in train if misfits else ():
        bad_heads, bad_tails = (
            positions_in(keys, triples[:, RELATION] << 32 | kinds[triples[:, end]]) < len(keys)
            for end, keys in wrong.items()
        )
        rows = np.flatnonzero(bad_heads | bad_tails)
        by_relation.update(triples[rows, RELATION].tolist())
        listed = rows[: MAX_EXCEPTIONS_LISTED - len(first)]
        first += [(triples[row].tolist(), HEAD if bad_heads[row] else TAIL) for row in listed]
    return by_relation, first
