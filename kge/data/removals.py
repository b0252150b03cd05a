"""Judging whether a graph has lost too many of its triples, and naming the likely cause."""

import math
from dataclasses import astuple, dataclass

from kgeflow.data.changes import GraphChanges, LabelChanges, TripleChanges
from kgeflow.data.ingest.readers.context import excerpt, list_names

# A relation is watched by itself if it has this many triples, and this share of the graph's.
MIN_RELATION_TRIPLES = 50
MIN_RELATION_SHARE = 0.01
# One relation varies more than the graph. It may lose half, or this many times what the graph may.
RELATION_LIMIT = 0.5
RELATION_LIMIT_FACTOR = 1.5
MAX_NAMED = 3  # relations, in a sentence


@dataclass(frozen=True)
class ExcessRemoval:
    """A loss of triples that is over the limit."""

    reason: str  # in sentences: what is gone, and the likely cause if the figures show one
    passing_limit: float  # a round value of `gate.max_removed` that would allow it
    is_relabelled: bool


def find_excess_removal(changes: GraphChanges, max_removed: float) -> ExcessRemoval | None:
    """Object if the graph lost more than the share `max_removed`, or most of a large relation."""
    min_triples = max(MIN_RELATION_TRIPLES, MIN_RELATION_SHARE * changes.before)
    watched = {name: own for name, own in changes.by_relation.items() if own.before >= min_triples}
    relation_limit = max(RELATION_LIMIT, RELATION_LIMIT_FACTOR * max_removed)
    emptied = {name: own for name, own in watched.items() if own.removed_share > relation_limit}

    if changes.removed_share > max_removed:
        affected: TripleChanges = changes
        loss = f"{_describe_loss(changes)}, and gate.max_removed is {max_removed:g}."
    elif emptied:
        affected = TripleChanges(*map(sum, zip(*map(astuple, emptied.values()), strict=True)))
        more = f" and {len(emptied) - MAX_NAMED:,} more" if len(emptied) > MAX_NAMED else ""
        noun = "relations" if len(emptied) > 1 else "relation"
        loss = (
            f"In the {noun} {list_names([*emptied][:MAX_NAMED])}{more}, {_describe_loss(affected)}."
        )
    else:
        return None

    worst_relation = max((own.removed_share for own in watched.values()), default=0)
    needed = max(changes.removed_share, worst_relation / RELATION_LIMIT_FACTOR)
    passing_limit = min(1, math.ceil(10 * needed + 0.5) / 10)  # with room for the next night
    relabelling = _describe_relabelling(changes, affected)
    cause = relabelling or _describe_other_cause(affected)
    return ExcessRemoval(f"{loss} {cause}".strip(), passing_limit, bool(relabelling))


def _describe_loss(triples: TripleChanges) -> str:
    share = math.floor(1000 * triples.removed_share) / 10  # so that 100 % means all
    return (
        f"{triples.removed:,} of the champion's {triples.before:,} triples are gone ({share:g} %)"
    )


def _describe_relabelling(changes: GraphChanges, affected: TripleChanges) -> str | None:
    """Labels were renamed if most of the loss went with lost labels, and as much came with new."""
    in_lost_relations = sum(own.removed for own in changes.by_relation.values() if not own.after)
    in_new_relations = sum(own.added for own in changes.by_relation.values() if not own.before)
    entities = changes.entities
    was_replaced = _are_alike(affected.added, affected.removed) or not entities.kept
    # If only one column was renamed, its old labels live on in the other.
    has_other_entities = (
        affected.orphaned > affected.removed / 2 or entities.gained > entities.kept / 2
    )
    if was_replaced and has_other_entities and entities.gained and entities.lost:
        kind = "entities"
    elif in_lost_relations > affected.removed / 2 and _are_alike(
        in_new_relations, in_lost_relations
    ):
        kind = "relations"
    else:
        return None
    labels: LabelChanges = getattr(changes, kind)
    return (
        f"The source looks relabelled: of its {kind}, {labels.lost:,} are gone, such as "
        f"{excerpt(labels.lost_examples[0])}, and {labels.gained:,} are new, such as "
        f"{excerpt(labels.gained_examples[0])}."
    )


def _describe_other_cause(affected: TripleChanges) -> str:
    if affected.reversed > affected.removed / 2:
        return (
            f"The source looks reversed: {affected.reversed:,} of those are there with their head "
            "and tail swapped."
        )
    if affected.added < affected.removed / 4:
        return f"The source looks cut short: only {affected.added:,} came in their place."
    return ""


def _are_alike(count: int, other: int) -> bool:
    return other / 2 <= count <= other * 2
