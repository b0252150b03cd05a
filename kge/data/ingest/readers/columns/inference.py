"""Inferring the columns' roles from their names, or else from their order."""

from collections import defaultdict
from collections.abc import Sequence

from kgeflow.data.dataset import WEIGHT
from kgeflow.data.ingest.readers import neo4j
from kgeflow.data.ingest.readers.columns.advice import ambiguous_header, too_many_columns
from kgeflow.data.ingest.readers.columns.guessing import find_twins, may_be_relations
from kgeflow.data.ingest.readers.columns.names import (
    NEGATED,
    PAIRS,
    RECBOLE_TYPE,
    RELATION_FOR_HEAD,
    RELATION_WORDS,
    ROLES_BY_WIDTH,
    STRONG_PAIRS,
    STRONG_RELATIONS,
    WEAK_RELATIONS,
    ColumnName,
    plain_name,
    stems,
)
from kgeflow.data.ingest.readers.context import ColumnMap, ReadContext, Row
from kgeflow.errors import excerpt

GEPHI_DIRECTIONS = {"Directed", "Undirected"}  # in a column that Gephi calls Type
CONCEPTNET_COLUMNS = {"relation": 1, "head": 2, "tail": 3}  # after the edge's own /a/[…]


def infer_columns(
    header: Row | None, among: list[int], sample: Sequence[Row], context: ReadContext
) -> ColumnMap:
    """Map the columns `among` by name or else by order, as if there were no others."""
    header = header and [header[i] for i in among]
    sample = [[row[i] for i in among] for row in sample]
    by_name = _map_by_name(header, sample, context) if header else None
    columns = by_name or _map_by_position(header, len(among), sample, context)
    return {role: among[index] for role, index in columns.items()}


def _map_by_name(header: Row, sample: Sequence[Row], context: ReadContext) -> ColumnMap | None:
    """Map the columns by their names. Return None if the names say nothing of roles."""
    names = [ColumnName.parse(cell) for cell in header]
    filled = [i for i in range(len(header)) if not sample or any(row[i].strip() for row in sample)]
    declared = _declared_columns(header)
    if {"head", "tail"} <= declared.keys():
        context.is_property_graph = True
        if "relation" in declared:
            first = header.index("_start") if "_start" in header else 0  # after APOC's nodes
            weights = [i for i in range(first, len(header)) if names[i] == ColumnName(WEIGHT)]
            return declared | dict(zip([WEIGHT], weights, strict=False))
    if context.end_names and set(context.end_names) <= set(header):
        pairs = [(header.index(context.end_names[0]), header.index(context.end_names[1]))]
    else:
        pairs = _find_head_and_tail(names, filled)
    if not pairs:
        has_role_names = any(name.word for name in names)
        if has_role_names and context.roles.looks_like_header(header, sample, context):
            raise ambiguous_header(
                header, "no pair of them is clearly a head and a tail", sample, context
            )
        return None
    if len(pairs) > 1:
        choices = [f"{excerpt(header[head])} and {excerpt(header[tail])}" for head, tail in pairs]
        why = f"the head and the tail could be {' or '.join(choices)}"
        raise ambiguous_header(header, why, sample, context, pairs[0])
    [(head, tail)] = pairs
    columns = {"head": head, "tail": tail}
    if weights := [i for i in filled if names[i] == ColumnName(WEIGHT)]:
        columns[WEIGHT] = weights[0]
    unused = [i for i in filled if i not in columns.values() and header[i].strip()]
    unused = [i for i in unused if plain_name(header[i]) != NEGATED]
    relation = _find_relation(header, names, pairs[0], unused, sample, context)
    if relation is not None:
        columns["relation"] = relation
    return columns


def _declared_columns(header: Row) -> ColumnMap:
    """The columns that neo4j-admin's or APOC's header declares. Any other is a property."""
    roles = {"START_ID": "head", "TYPE": "relation", "END_ID": "tail"}
    roles |= {"_start": "head", "_type": "relation", "_end": "tail"}
    fields = [neo4j.field_of(name) or name for name in header]
    return {role: fields.index(field) for field, role in roles.items() if field in fields}


def _find_head_and_tail(names: list[ColumnName], filled: list[int]) -> list[tuple[int, int]]:
    """Return the likeliest pairs of head and tail columns. `filled` are the columns with values."""
    heads = [i for i, name in enumerate(names) if name.word in PAIRS and name.suffix != "type"]
    tails = [
        i for i, name in enumerate(names) if name.word in PAIRS.values() and name.suffix != "type"
    ]
    if not (heads and tails):
        return []
    # Beside "from" and "target", a "source" may as well be where the fact came from.
    bare_heads = [i for i in heads if i in filled and not names[i].suffix]
    bare_tails = [i for i in tails if i in filled and not names[i].suffix]
    if len(bare_heads) > 1 and [names[i].word for i in bare_tails] == ["target"]:
        return [(head, bare_tails[0]) for head in bare_heads]
    by_score = defaultdict(list)
    for head in heads:
        word, suffix = names[head]
        for tail in tails:
            have_values = head in filled and tail in filled
            belong_together = names[tail] == ColumnName(PAIRS[word], suffix)
            score = (have_values, belong_together, word in STRONG_PAIRS, not suffix)
            by_score[score].append((head, tail))
    return by_score[max(by_score)]


def _find_relation(
    header: Row,
    names: list[ColumnName],
    ends: tuple[int, int],
    unused: list[int],
    sample: Sequence[Row],
    context: ReadContext,
) -> int | None:
    """Pick the relation's column among the `unused` ones. Return None for an edge list."""

    def holds_directions(column: int) -> bool:
        return bool(sample) and {row[column] for row in sample} <= GEPHI_DIRECTIONS

    def holds_edge_ids(column: int) -> bool:
        ids = [row[column] for row in sample if row[column]]
        return plain_name(header[column]) in ("id", "edge_id") and len(set(ids)) == len(ids)

    candidates = [i for i in unused if not (holds_directions(i) or holds_edge_ids(i))]
    if not candidates:
        # A relation column with nothing in it makes bad rows. Only Gephi always writes one.
        named = [i for i, name in enumerate(names) if name.word in RELATION_WORDS]
        is_gephis = any(map(holds_directions, unused))
        return None if is_gephis else next((i for i in named if i not in unused), None)
    expected = RELATION_FOR_HEAD.get(names[ends[0]].word)
    best = (
        [i for i in candidates if names[i].word == expected and not names[i].suffix]
        or [i for i in candidates if names[i].word in STRONG_RELATIONS and not names[i].suffix]
        or [i for i in candidates if names[i].word in STRONG_RELATIONS]
        or [i for i in candidates if names[i].word in WEAK_RELATIONS]
    )
    if len(best) == 1:
        return best[0]
    if context.is_property_graph and not best:
        candidates = [i for i in candidates if may_be_relations([row[i] for row in sample])]
        candidates = [i for i in candidates if header[i] == "key" or context.format != "text"]
        if not candidates:
            return None
    values = [row[candidates[0]] for row in sample]
    if len(candidates) == 1 and may_be_relations(values):
        return candidates[0]
    choices = " or ".join(excerpt(header[i]) for i in best or candidates)
    why = f"the relation could be {choices}, or there is none"
    raise ambiguous_header(header, why, sample, context, ends)


def _map_by_position(
    header: Row | None, width: int, sample: Sequence[Row], context: ReadContext
) -> ColumnMap:
    first = 1 if header and not header[0].strip() else 0  # after a data frame's index
    width -= first
    if not header and width == 5 and all(row[0].startswith("/a/[") for row in sample):
        return CONCEPTNET_COLUMNS
    if header and (width not in (2, 3) or (width == 3 and _may_be_an_edge_list(header))):
        raise ambiguous_header(header, "they do not say which hold the triple", sample, context)
    if width not in (2, 3):
        raise too_many_columns(width, sample, context)
    if width == 3 and context.file.name.stem.lower().endswith("2id"):  # OpenKE's order
        return {"head": 0, "tail": 1, "relation": 2}
    context.assumes_column_order = width == 3
    return {role: index for index, role in enumerate(ROLES_BY_WIDTH[width], first)}


def _may_be_an_edge_list(header: Row) -> bool:
    """Tell three columns of which the first two may be the ends, as in user:token, item:token."""
    has_twins = (0, 1) in find_twins(header) and len(stems(header)) > 1  # unlike V1, V2, V3
    return has_twins or all(map(RECBOLE_TYPE.search, header))
