"""The names that people and tools give to the columns of a table of triples."""

import re
from string import digits
from typing import NamedTuple

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.dataset import WEIGHT
from kgeflow.data.ingest.readers import neo4j
from kgeflow.data.ingest.readers.context import Row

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
ROLE_WORDS = {*PAIRS, *PAIRS.values(), *SYNONYMS, *RELATION_WORDS, WEIGHT}
SUFFIXES = "id|name|label|type|node|nodeid|entity|entityid|uri|iri|curie|index"
ROLE_NAME = re.compile(f"({'|'.join(sorted(ROLE_WORDS, key=len, reverse=True))})({SUFFIXES})?")
NEO4J_NAMES = {"START_ID": "start_id", "END_ID": "end_id", "TYPE": "relation"}
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")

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


def role_word(name: str) -> str:
    return ColumnName.parse(name).word


def plain_name(name: str) -> str:
    """A column's name as it is compared with a flag's, so that `Ordered At` is ordered_at."""
    return name.strip().lower().replace(" ", "_")


def stems(row: Row) -> set[str]:
    return {cell.rstrip(digits) for cell in row if cell}
