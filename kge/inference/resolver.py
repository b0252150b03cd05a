"""Turning the labels or names in queries into a model's ids, or explaining why not."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..arrays import TRIPLE_COLUMNS, Ints
from ..errors import InputError, excerpt
from ..models.folder import StoredModel
from ..models.labels import DESCRIPTION, TYPE, UNKNOWN
from ..models.suggestions import suggest_label

Query = Sequence[str | None]  # a head, a relation and a tail, with None for what is left out

KINDS = ("entity", "relation", "entity")  # of the parts of a triple, and the names of their tables
MAX_SUGGESTIONS = 20  # for one batch of queries, since each searches all the labels
MAX_NAMESAKES_LISTED = 10


def kind_of(role: str) -> str:
    """Whether a role in a query, such as "head", is that of an "entity" or a "relation"."""
    return "relation" if role == "relation" else "entity"


class LabelResolver:
    """Turns the labels of one batch into ids, and suggests the nearest for one that is mistyped."""

    def __init__(self, stored: StoredModel) -> None:
        self.labels = {"entity": stored.entities, "relation": stored.relations}
        self._tables = stored.tables
        self._suggestions_left = MAX_SUGGESTIONS

    def id_of(self, label: str, kind: str) -> int:
        """The id of a label, or else of a name, whose `kind` is "entity" or "relation"."""
        row = self._find(label, kind)
        if row == UNKNOWN and (namesakes := self.labels[kind].ids_named(label)):
            raise InputError(self._describe_namesakes(label, kind, namesakes))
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
        row = self._find(label, kind)
        return row != UNKNOWN and not self.labels[kind].is_trained[row]

    def has_trained(self, entity: str) -> bool:
        row = self._find(entity, "entity")
        return row != UNKNOWN and bool(self.labels["entity"].is_trained[row])

    def label_of(self, typed: str) -> str:
        """The label of the entity with this name. Other text stays, as it may be a new label."""
        entities = self.labels["entity"]
        return entities[self.id_of(typed, "entity")] if entities.ids_named(typed) else typed

    def to_labels(self, query: Mapping[str, str | None]) -> dict[str, str | None]:
        """Replace each name in a query by its label. The query's keys are roles, such as "head"."""
        labels = dict(query)
        for role, typed in query.items():
            if (row := self._find(typed, kind_of(role))) != UNKNOWN:
                labels[role] = self.labels[kind_of(role)][row]
        return labels

    def name_columns(self, roles: Iterable[str]) -> dict[str, str]:
        """The column for the names of each role that has any, such as `head_name`, by role."""
        return {role: f"{role}_name" for role in roles if self.labels[kind_of(role)].has_names}

    def names_of(self, query: Mapping[str, str | None]) -> dict[str, str | None]:
        """The names of a query's labels, under their `name_columns`."""
        names = {}
        for role, column in self.name_columns(query).items():
            row = self._find(query[role], kind_of(role))
            names[column] = None if row == UNKNOWN else self.labels[kind_of(role)].name_at(row)
        return names

    def in_words(self, triple: Sequence[str]) -> str:
        """Write a triple of labels with any names in their place."""
        parts = zip(KINDS, triple, strict=True)
        return " ".join(self.labels[kind].readable(self.id_of(own, kind)) for kind, own in parts)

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

    def _find(self, typed: str | None, kind: str) -> int:
        """The id that has this label, or that alone has this name. Otherwise UNKNOWN."""
        if typed is None:
            return UNKNOWN
        row = self.labels[kind].id_of(typed)
        named = self.labels[kind].ids_named(typed) if row == UNKNOWN else [row]
        return named[0] if len(named) == 1 else UNKNOWN

    def _describe_namesakes(self, name: str, kind: str, ids: list[int]) -> str:
        labels = self.labels[kind]
        choices = []
        for row in ids[:MAX_NAMESAKES_LISTED]:
            known = {key: own[row].as_py() for key, own in labels.attributes.items()}
            hint = known.get(DESCRIPTION) or "|".join(known.get(TYPE) or ())
            choices.append(excerpt(labels[row]) + (f" ({excerpt(hint)})" if hint else ""))
        further = len(ids) - len(choices)
        listed = ", ".join(choices) + (f" and {further:,} more" if further else "")
        return f"The name {excerpt(name)} is that of {listed}. Give the id of the one you mean."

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
