"""Entities' types, and the schema: which types each relation has as its heads and as its tails."""

import re
from collections.abc import Iterable
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import HEAD, TAIL, Bools, Ints
from ..errors import InputError, did_you_mean, excerpt, list_if_few
from .labels import TYPE, Labels

SCHEMA_COLUMNS = {HEAD: "head_types", TAIL: "tail_types"}  # of relations.parquet
TYPE_LIST = pa.list_(pa.string())
SEPARATORS = re.compile("[|;,]")

Types = tuple[str, ...]  # sorted. For an entity, none means unknown, and for a relation, any


def split_types(text: str) -> list[str]:
    """Read the types in a cell, such as a|b, or ["a", "b"]."""
    parts = (part.strip().strip("\"'") for part in SEPARATORS.split(text.strip().strip("[]{}")))
    return list(filter(None, parts))


class EntityTypes:
    """The types of a graph's entities. Those that have the same types are of one kind."""

    def __init__(self, entities: Labels) -> None:
        self._lists = entities.attributes.get(TYPE, pa.nulls(len(entities), TYPE_LIST))
        self._flat = pc.list_flatten(self._lists)
        self._owners: Ints = pc.list_parent_indices(self._lists).to_numpy()
        self.fitting = cache(self._fitting)

    def __bool__(self) -> bool:
        return len(self._flat) > 0

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many entities each type has, with the commonest first."""
        counted = pc.value_counts(self._flat).to_pylist()
        ordered = sorted(counted, key=lambda each: (-each["counts"], each["values"]))
        return {each["values"]: each["counts"] for each in ordered}

    @cached_property
    def kinds(self) -> tuple[Ints, list[Types]]:
        """Each entity's kind, and each kind's types."""
        encoded = pc.binary_join(self._lists, "|").fill_null("").dictionary_encode()
        types = [tuple(split_types(text)) for text in encoded.dictionary.to_pylist()]
        return encoded.indices.to_numpy().astype(np.int64), types

    def having(self, types: Iterable[str]) -> Bools:
        """Which entities have any of these types."""
        is_listed = pc.is_in(self._flat, pa.array(list(types), pa.string()))
        having = np.zeros(len(self._lists), bool)
        having[self._owners[np.asarray(is_listed)]] = True
        return having

    def resolve(self, typed: Iterable[str]) -> Types:
        """Find the types that a user has named, in any letter case."""
        if not self:
            raise InputError(
                "The model's entities have no types. Ingest the graph with --entities FILE, whose "
                "column `type` gives them."
            )
        known = self._spellings
        names = [name for text in typed for name in split_types(text) or [text]]
        for name in names:
            if name.casefold() not in known:
                advice = did_you_mean(name, self.counts) + list_if_few("types", list(self.counts))
                raise InputError(f"No entity has the type {excerpt(name)}.{advice}")
        return tuple(sorted({known[name.casefold()] for name in names}))

    def respell(self, lists: pa.Array) -> pa.Array:
        """Give further entities' types the letter case that they have here."""
        respelt = [
            types and sorted({self._spellings.get(name.casefold(), name) for name in types})
            for types in lists.to_pylist()
        ]
        return pa.array(respelt, TYPE_LIST)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {name.casefold(): name for name in self.counts}

    def _fitting(self, types: Types) -> Bools:
        """Which entities may fill a role that takes these types. One of unknown type always may."""
        is_unknown = np.bincount(self._owners, minlength=len(self._lists)) == 0
        fits: Bools = self.having(types) | is_unknown | (not types)
        return fits


class Schema:
    """Says which entities may be a relation's heads, and which its tails."""

    def __init__(self, entities: Labels, relations: Labels) -> None:
        self.types = EntityTypes(entities)
        unknown = pa.nulls(len(relations))
        self._roles = {
            end: [tuple(own or ()) for own in relations.attributes.get(name, unknown).to_pylist()]
            for end, name in SCHEMA_COLUMNS.items()
        }

    def types_of(self, relation: int, end: int) -> Types:
        """The types of a relation's HEAD or its TAIL."""
        return self._roles[end][relation]

    def group(self, relations: Ints, end: int) -> dict[Types, Ints]:
        """The positions in `relations` of those that take the same types at one end."""
        groups: dict[Types, list[int]] = {}
        for position, relation in enumerate(relations.tolist()):
            groups.setdefault(self.types_of(relation, end), []).append(position)
        return {types: np.array(positions) for types, positions in groups.items()}

    def relations_for(self, entities: Ints, end: int) -> Bools:
        """Which relations take each of n entities at one end: [n, relations]."""
        kinds, types = self.types.kinds
        distinct, kind_of = np.unique(kinds[entities], return_inverse=True)
        fits = [[fits_role(types[kind], role) for role in self._roles[end]] for kind in distinct]
        return np.array(fits, bool).reshape(-1, len(self._roles[end]))[kind_of]


def fits_role(own: Types, taken: Types) -> bool:
    """Whether an entity with its `own` types may fill a role that has `taken` these."""
    return not (own and taken and set(own).isdisjoint(taken))
