"""Mapping a table's columns to their roles: head, relation, tail, weight and time.

--columns decides if it is given, then the names in the header, and last the columns' order. Only
--time gives a column the role of the time.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from string import digits
from typing import NamedTuple
from urllib.parse import unquote

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.dataset import WEIGHT
from kgeflow.data.ingest.readers import neo4j
from kgeflow.data.ingest.readers.context import ColumnMap, ReadContext, Row, list_names
from kgeflow.data.ingest.readers.entity_columns import usual_columns
from kgeflow.data.ingest.readers.guessing import (
    IDENTIFIER,
    NUMBER,
    find_twins,
    guess_ends,
    guess_relation,
    may_be_names,
    may_be_relations,
)
from kgeflow.data.ingest.readers.times import TIME, looks_like_times
from kgeflow.errors import InputError, excerpt

ROLES = (*TRIPLE_COLUMNS, WEIGHT)
ROLES_BY_WIDTH = {2: ("head", "tail"), 3: TRIPLE_COLUMNS, 4: ROLES}

# Names of the head's column, each with that of the tail's. The strong ones win over the others,
# which beside them are more likely dates.
STRONG_PAIRS = {"head": "tail", "subject": "object", "source": "target"}
PAIRS = STRONG_PAIRS | {
    "src": "dst",
    "from": "to",
    "start": "end",
    "subj": "obj",
    "sub": "obj",
    "s": "o",
    "h": "t",
    "node1": "node2",
    "entity1": "entity2",
    "lhs": "rhs",
}
SYNONYMS = {"destination": "target", "dest": "dst", "tgt": "dst"}

# Names of the relation's column.
RELATION_FOR_HEAD = {"head": "relation", "subject": "predicate"}
STRONG_RELATIONS = {"relation", "predicate", "relationship", "rel", "pred", "metaedge", "edgetype"}
WEAK_RELATIONS = {"type", "kind", "edge", "interaction", "property", "label", "r", "p"}
RELATION_WORDS = STRONG_RELATIONS | WEAK_RELATIONS
GEPHI_DIRECTIONS = {"Directed", "Undirected"}  # in a column that Gephi calls Type

COLUMNS_ADVICE = "(the head, any relation, and the tail)."
PADDED = re.compile(r" *-?\d+ *")
ROLE_WORDS = {*PAIRS, *PAIRS.values(), *SYNONYMS, *RELATION_WORDS, WEIGHT}
SUFFIXES = "id|name|label|type|node|nodeid|entity|entityid|uri|iri|curie|index"
ROLE_NAME = re.compile(f"({'|'.join(sorted(ROLE_WORDS, key=len, reverse=True))})({SUFFIXES})?")
DEFAULT_NAME_STEMS = ("", "v", "x", "_c", "col", "column", "field")
NEO4J_NAMES = {"START_ID": "start_id", "END_ID": "end_id", "TYPE": "relation"}
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
CONCEPTNET_COLUMNS = {"relation": 1, "head": 2, "tail": 3}  # after the edge's own /a/[…]

# Further roles, which tell the rows that are no triples.
NEGATED = "negated"  # KGX's: the edge does not hold
NODE = "node"  # APOC's CSV has nodes among its edges. Their columns are node/id, node/type, …


class ColumnName(NamedTuple):
    """A column's name in parts: `Source ID` has the word "source" and the suffix "id"."""

    word: str = ""  # one of ROLE_WORDS, or empty for any other name
    suffix: str = ""

    @classmethod
    def parse(cls, name: str) -> "ColumnName":
        """Ignore case, punctuation, parentheses, and a declared type, as in head_id:token."""
        if field := neo4j.field_of(name):
            name = NEO4J_NAMES.get(field, "")
        name = RECBOLE_TYPE.sub("", name.removeprefix("?"))
        match = ROLE_NAME.fullmatch(re.sub(r"\(.*\)|[\W_]", "", name.lower()))
        if not match:
            return cls()
        word, suffix = match.groups("")
        is_punctuated_letter = len(name.strip()) < 3 and not name.strip().isalnum()  # as in "#s"
        is_another_word = len(word) == 1 and suffix and name.isalpha()  # "rid" is not "r_id"
        if is_punctuated_letter or is_another_word:
            return cls()
        return cls(SYNONYMS.get(word, word), suffix)


class TripleColumns:
    """Finds the columns of a table of triples."""

    table_flag = "--table"

    def map_columns(
        self, header: Row | None, width: int, sample: Sequence[Row], context: ReadContext
    ) -> ColumnMap:
        options = context.options
        time = None
        if options.time and not time_from_path(context):
            time = _find_column(options.time, "--time", header, width, context)
        if options.columns:
            columns = _map_by_option(options.columns, header, width, context)
        else:
            others = [i for i in range(width) if i != time]
            columns = _infer_columns(header, others, sample, context)
        names = header or [f"column {number + 1}" for number in range(width)]
        if time is None:
            context.unused_times = [
                header[i] if header else str(i + 1)
                for i in range(width)
                if i not in columns.values()
                and looks_like_times(names[i], [row[i] for row in sample], context)
            ]
        elif time in columns.values():
            named = excerpt(names[time])
            raise context.error(f"has {named} in --columns and as --time. Correct one.")
        else:
            columns[TIME] = time
        context.column_names = {
            role: names[columns[role]] for role in (*ROLES, TIME) if role in columns
        }
        triple_roles = [role for role in TRIPLE_COLUMNS if role in columns]
        context.column_order = sorted(triple_roles, key=columns.__getitem__)
        ends = [row[columns[role]] for row in sample for role in ("head", "tail")]
        context.has_padded_numbers = context.format == "text" and all(map(PADDED.fullmatch, ends))
        return columns | _further_columns(header or ())

    def looks_like_header(self, row: Row, sample: Sequence[Row], context: ReadContext) -> bool:
        cells = set(map(_plain, row))
        if names := _names_in_option(context):
            return names <= cells
        time = _plain(context.options.time or "")
        if time and not time.isdecimal() and time in cells and len(row) > 2:
            return True
        if _declares_types(row) or _has_twin_names(row, sample):
            return True
        words = {_role_word(cell) for cell in row} - {""}
        has_strong_pair = any({head, tail} <= words for head, tail in STRONG_PAIRS.items())
        if has_strong_pair and (words & RELATION_WORDS or len(row) != 3):
            return True
        long_words = {word for word in words if len(word) > 1}
        has_some_role_names = len(long_words) > 1 and not long_words <= RELATION_WORDS
        if context.is_split_file and len(row) == 3 and WEIGHT not in words:
            has_some_role_names = False  # a split may start with the triple "head, antonym, tail"
        if not (has_some_role_names or has_only_role_names(row) or _has_default_names(row)):
            return False
        # A triple can look like a header, as "node1, edge, node2" does. But then others do too.
        stems = _stems([cell for cell in row if _role_word(cell) not in RELATION_WORDS])
        others = (other for other in sample if other != row and len(other) == len(row))
        return not any(stems & _stems(other) for other in others)


def has_only_role_names(row: Row) -> bool:
    """Tell whether every cell names a role, with a head and a tail among them."""
    words = {_role_word(cell) for cell in row}
    return "" not in words and any(PAIRS.get(word) in words for word in words)


def relation_from_path(name: PurePosixPath) -> str | None:
    """Return the relation of a file in a partitioned export, as in relation=likes/part-0.csv."""
    return value_in_path(name, lambda key: _role_word(key) in RELATION_WORDS)


def value_in_path(name: PurePosixPath, is_wanted: Callable[[str], bool]) -> str | None:
    """Return the value of a wanted key in a partition's folder, as in day=2024-05-01/."""
    for folder in name.parent.parts:
        key, _, value = folder.partition("=")
        if value and is_wanted(_plain(key)):
            return unquote(value)
    return None


def time_from_path(context: ReadContext) -> str | None:
    """Return the value of --time, if that names a key of a partitioned export's folders."""
    wanted = _plain(context.options.time or "")
    return value_in_path(context.file.name, lambda key: key == wanted)


def _further_columns(header: Row) -> ColumnMap:
    names = list(map(_plain, header))
    columns = {NEGATED: names.index(NEGATED)} if NEGATED in names else {}
    if {"_id", "_start"} <= set(names):
        of_nodes = tuple(header[: names.index("_start")])
        found = usual_columns(of_nodes) | {"id": header[names.index("_id")]}
        columns |= {f"{NODE}/{role}": header.index(name) for role, name in found.items()}
    return columns


def _declares_types(row: Row) -> bool:
    """Tell Neo4j's and RecBole's headers, whose names have types."""
    fields = set(map(neo4j.field_of, row))
    return {"START_ID", "END_ID"} <= fields or all(map(RECBOLE_TYPE.search, row))


def _has_twin_names(row: Row, sample: Sequence[Row]) -> bool:
    """Tell a header such as protein1, protein2, score: it has twins, and a word above numbers."""
    if len(row) < 3 or not (find_twins(row) and all(map(IDENTIFIER.fullmatch, row))):
        return False
    others = [other for other in sample if other != row and len(other) == len(row)]
    columns = zip(*others, strict=True)
    return any(all(map(NUMBER.fullmatch, own)) for own in columns) and may_be_names(row, others)


def _plain(name: str) -> str:
    """A column's name as it is compared with a flag's, so that `Ordered At` is ordered_at."""
    return name.strip().lower().replace(" ", "_")


def _role_word(name: str) -> str:
    return ColumnName.parse(name).word


def _has_default_names(row: Row) -> bool:
    """Tell names that a tool made up: pandas' 0, 1, 2, R's V1, V2, V3, or SPARQL's ?x, ?y."""
    stem = row[0].rstrip(digits)
    numberings = [[f"{stem}{first + index}" for index in range(len(row))] for first in (0, 1)]
    are_numbered = list(row) in numberings and stem.strip().lower() in DEFAULT_NAME_STEMS
    are_variables = all(re.fullmatch(r"\?\w+", cell) for cell in row)
    return len(row) > 1 and (are_numbered or are_variables)


def _stems(row: Row) -> set[str]:
    return {cell.rstrip(digits) for cell in row if cell}


def _infer_columns(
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
            raise _ambiguous(
                header, "no pair of them is clearly a head and a tail", sample, context
            )
        return None
    if len(pairs) > 1:
        choices = [f"{excerpt(header[head])} and {excerpt(header[tail])}" for head, tail in pairs]
        why = f"the head and the tail could be {' or '.join(choices)}"
        raise _ambiguous(header, why, sample, context, pairs[0])
    [(head, tail)] = pairs
    columns = {"head": head, "tail": tail}
    if weights := [i for i in filled if names[i] == ColumnName(WEIGHT)]:
        columns[WEIGHT] = weights[0]
    unused = [i for i in filled if i not in columns.values() and header[i].strip()]
    unused = [i for i in unused if _plain(header[i]) != NEGATED]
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
        return _plain(header[column]) in ("id", "edge_id") and len(set(ids)) == len(ids)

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
    raise _ambiguous(header, why, sample, context, ends)


def _map_by_position(
    header: Row | None, width: int, sample: Sequence[Row], context: ReadContext
) -> ColumnMap:
    first = 1 if header and not header[0].strip() else 0  # after a data frame's index
    width -= first
    if not header and width == 5 and all(row[0].startswith("/a/[") for row in sample):
        return CONCEPTNET_COLUMNS
    if header and (width not in (2, 3) or (width == 3 and _may_be_an_edge_list(header))):
        raise _ambiguous(header, "they do not say which hold the triple", sample, context)
    if width not in (2, 3):
        raise _too_wide(width, sample, context)
    if width == 3 and context.file.name.stem.lower().endswith("2id"):  # OpenKE's order
        return {"head": 0, "tail": 1, "relation": 2}
    context.assumes_column_order = width == 3
    return {role: index for index, role in enumerate(ROLES_BY_WIDTH[width], first)}


def _may_be_an_edge_list(header: Row) -> bool:
    """Tell three columns of which the first two may be the ends, as in user:token, item:token."""
    has_twins = (0, 1) in find_twins(header) and len(_stems(header)) > 1  # unlike V1, V2, V3
    return has_twins or all(map(RECBOLE_TYPE.search, header))


def _suggest_columns(
    header: Row | None, width: int, sample: Sequence[Row], ends: tuple[int, int] | None = None
) -> str:
    """The likeliest value of --columns: by name where that can be typed, and else by number."""
    if width < 2:
        return "--columns HEAD,RELATION,TAIL"
    ends = ends or guess_ends(header, width, sample)
    paired = {index for pair in find_twins(header or ()) for index in pair}
    others = [i for i in range(width) if i not in paired and i not in ends]
    words = [_role_word(name) for name in header or [""] * width]
    named = [i for i in others if words[i] in RELATION_WORDS]
    named.sort(key=lambda i: words[i] not in STRONG_RELATIONS)
    relation = named[0] if named else guess_relation(others, ends, sample)
    chosen = ends if relation is None else (ends[0], relation, ends[1])
    if header and all(re.fullmatch(r"[^\W\d][\w:.-]*", header[i]) for i in chosen):
        return f"--columns {','.join(header[i] for i in chosen)}"
    return f"--columns {','.join(str(i + 1) for i in chosen)}"


def _ambiguous(
    header: Row,
    why: str,
    sample: Sequence[Row],
    context: ReadContext,
    ends: tuple[int, int] | None = None,
) -> InputError:
    return context.error(
        f"has the columns {list_names(header)}, and {why}. The likeliest reading is "
        f"{_suggest_columns(header, len(header), sample, ends)} {COLUMNS_ADVICE}"
    )


def _too_wide(width: int, sample: Sequence[Row], context: ReadContext) -> InputError:
    first, *others = sample
    if others and context.options.header is None and may_be_names(first, others):
        suggestion = _suggest_columns(first, width, others)
        if not suggestion[-1].isdecimal() or find_twins(first):
            return context.error(
                f"has {width} columns, and its first row, {list_names(first)}, is no header that "
                f"kgeflow knows. If it is one, the likeliest reading is {suggestion} "
                f"{COLUMNS_ADVICE}"
            )
    is_padded = any(cell != cell.strip() and PADDED.fullmatch(cell) for cell in first)
    padding = " The spaces that pad its numbers will be trimmed." * is_padded
    fourth = " If the fourth is a weight, pass --columns 1,2,3,4, and if a time, pass --time 4."
    return context.error(
        f"has {width} columns and no header that names them, as in {excerpt(list(first))}. The "
        f"likeliest reading is {_suggest_columns(None, width, sample)} {COLUMNS_ADVICE}{padding}"
        f"{fourth * (width == 4)}"
    )


def _map_by_option(option: str, header: Row | None, width: int, context: ReadContext) -> ColumnMap:
    wanted = _parse_option(option, context)
    lowered = {cell.strip().lower() for cell in header or ()}
    if all(role == name for role, name in wanted.items()) and not wanted.keys() <= lowered:
        # The option gives each column's role in turn, as in tail,head,_,relation.
        order = [word.strip() for word in option.split(",")]
        wanted = {role: str(number) for number, role in enumerate(order, 1) if role in wanted}
    return {
        role: _find_column(name, "--columns", header, width, context)
        for role, name in wanted.items()
    }


def _find_column(name: str, flag: str, header: Row | None, width: int, context: ReadContext) -> int:
    """Return the index of the column that a flag gives: by its number from 1, or by its name."""
    name = name.strip()
    names = [cell.strip() for cell in header or ()]
    plain_names = list(map(_plain, names))
    if name.isdecimal() and 1 <= int(name) <= width:
        return int(name) - 1
    if name in names:
        return names.index(name)
    if _plain(name) in plain_names:
        return plain_names.index(_plain(name))
    available = list_names(names) if header else f"{width}, and no header"
    raise context.error(f"has no column {name!r}: it has {available}. Correct {flag}.")


def _parse_option(option: str, context: ReadContext) -> dict[str, str]:
    """Return the name or the number of the column that --columns gives for each role."""
    words = [word.strip() for word in option.split(",")]
    assignments = [word.partition("=") for word in words]
    if all(equals and role.strip() in ROLES for role, equals, _ in assignments):
        wanted = {role.strip(): name.strip() for role, _, name in assignments}
    elif all(word in (*ROLES, "_") for word in words):
        wanted = {word: word for word in words if word != "_"}
    else:
        wanted = dict(zip(ROLES_BY_WIDTH.get(len(words), ()), words, strict=False))
    if not wanted.keys() >= {"head", "tail"} or len(set(wanted.values())) < len(wanted):
        raise context.error(
            f"cannot be read with --columns {option}. Give two to four different columns: "
            "HEAD,TAIL or HEAD,RELATION,TAIL, then any WEIGHT. Or write head=A,tail=B,weight=C."
        )
    return wanted


def _names_in_option(context: ReadContext) -> set[str]:
    """Return the names in --columns that only a header can supply."""
    wanted = _parse_option(context.options.columns, context) if context.options.columns else {}
    return {_plain(name) for role, name in wanted.items() if not name.isdecimal() and name != role}
