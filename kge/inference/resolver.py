"""Turning the labels of queries into a model's ids, or explaining why that cannot be done."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..arrays import TRIPLE_COLUMNS, Ints
from ..errors import InputError, excerpt
from ..models.folder import StoredModel
from ..models.labels import UNKNOWN
from ..models.suggestions import suggest_label

Query = Sequence[str | None]  # a head, a relation and a tail, with None for what is left out

KINDS = ("entity", "relation", "entity")  # of the parts of a triple, and the names of their tables
MAX_SUGGESTIONS = 20  # for one batch of queries, since each searches all the labels


class LabelResolver:
    """Turns the labels of one batch into ids, and suggests the nearest for one that is mistyped."""

    def __init__(self, stored: StoredModel) -> None:
        self.labels = {"entity": stored.entities, "relation": stored.relations}
        self._tables = stored.tables
        self._suggestions_left = MAX_SUGGESTIONS

    def id_of(self, label: str, kind: str) -> int:
        """The id of a label whose `kind` is "entity" or "relation"."""
        row = self.labels[kind].id_of(label)
        if row == UNKNOWN and not isinstance(label, str) and isinstance(label, Iterable):
            raise InputError(
                f"A {type(label).__name__} is no {kind}. To ask many queries at once, give a "
                "DataFrame of them as the first argument."
            )
        if row == UNKNOWN:
            advice = self._suggest(label, kind) or " Labels are text, spelt as in the source."
            raise InputError(f"The model has no {kind} {excerpt(label)}.{advice}")
        return row

    def embedded_id(self, label: str, kind: str) -> int:
        """As `id_of`, but refuse a label that has left the graph and has no embedding."""
        row = self.id_of(label, kind)
        if not (self.labels[kind].active[row] or self._tables[kind][row].any()):
            raise InputError(f"The {kind} {label!r} left the graph before this model was trained.")
        return row

    def is_untrained(self, label: str | None, kind: str) -> bool:
        row = UNKNOWN if label is None else self.labels[kind].id_of(label)
        return row != UNKNOWN and not self.labels[kind].is_trained[row]

    def candidate_ids(self, candidates: Iterable[str], kind: str) -> Ints:
        """The distinct ids of some labels, sorted."""
        try:
            ids = [self.id_of(label, kind) for label in candidates]
        except InputError as error:
            raise InputError(f"A candidate is unknown. {error}") from error
        return np.unique(np.array(ids, np.int64))

    def listed_ids(self, labels: Iterable[str], noun: str) -> tuple[Ints, list[str], str | None]:
        """Resolve a long list of entities, in which one may be newer than the model.

        Return the ids of the known ones in their order, the other labels, and a warning of those.
        """
        ids = []
        errors = {}
        for label in labels:
            try:
                ids.append(self.entity_id(label))
            except InputError as error:
                errors[label] = error
        first = next(iter(errors.values()), None)
        if not ids:
            raise InputError(f"The model knows none of the listed {noun}. {first}")
        warning = f"{len(errors):,} of the listed {noun} are left out. {first}" if first else None
        return np.array(ids, np.int64), list(errors), warning

    def entity_id(self, entity: str | None) -> int:
        if entity is None:
            raise InputError("This task needs a value in entity.")
        return self.embedded_id(entity, "entity")

    def triple_ids(self, triple: Query) -> list[int]:
        if isinstance(triple, str) or not hasattr(triple, "__len__") or len(triple) != len(KINDS):
            raise InputError(f"{triple!r} is no triple. Give a list of (head, relation, tail).")
        missing = [
            name for name, label in zip(TRIPLE_COLUMNS, triple, strict=True) if label is None
        ]
        if missing:
            raise InputError(f"This task needs a value in {' and '.join(missing)}.")
        return self._ids(triple)

    def query_ids(self, query: Query) -> list[int]:
        """The ids of a triple that lacks exactly one part, with UNKNOWN for that."""
        if sum(label is None for label in query) != 1:
            raise InputError("Give exactly two of head, relation and tail; the third is predicted.")
        return self._ids(query)

    def part_and_id(self, pair: tuple[str | None, str | None]) -> tuple[int, int]:
        """Which of (entity, relation) is given, as an index into KINDS, and its id."""
        given = [(part, label) for part, label in enumerate(pair) if label is not None]
        if len(given) != 1:
            raise InputError("Give either an entity or a relation to embed.")
        [(part, label)] = given
        return part, self.embedded_id(label, KINDS[part])

    def _ids(self, query: Query) -> list[int]:
        return [
            UNKNOWN if label is None else self.embedded_id(label, kind)
            for label, kind in zip(query, KINDS, strict=True)
        ]

    def _suggest(self, label: object, kind: str) -> str:
        if not self._suggestions_left:
            return ""
        self._suggestions_left -= 1
        return suggest_label(label, self.labels[kind], kind)
