"""Judging whether a graph has lost too many of its triples, and naming the likely cause."""

import math
from dataclasses import astuple, dataclass
from typing import Literal

from kgeflow.data.changes import GraphChanges, LabelChanges, TripleChanges
from kgeflow.data.ingest.readers.context import list_names
from kgeflow.errors import excerpt

# A relation is watched by itself if it has this many triples, and this share of the graph's.
MIN_RELATION_TRIPLES = 50
MIN_RELATION_SHARE = 0.01
# One relation varies more than the graph. It may lose half, or this many times what the graph may.
RELATION_LIMIT = 0.5
RELATION_LIMIT_FACTOR = 1.5
# A warm start learns a reversed graph on top of the true one, so ranking hardly shows the harm.
MAX_REVERSED = 0.1  # however much may be removed
MAX_NAMED = 3  # relations, in a sentence

Cause = Literal["relabelled", "reversed", "cut short"]


@dataclass(frozen=True)
class ExcessRemoval:
    """A loss of triples that is over the limit."""

    reason: str  # in sentences: what is gone, and why
    cause: Cause | None  # the likely one, if the figures show it
    passing_limit: float  # a round value of `gate.max_removed` that allows this much to go


def find_excess_removal(changes: GraphChanges, max_removed: float) -> ExcessRemoval | None:
    """Object if the graph lost more than the share `max_removed`, or most of a large relation."""
    if removal := _check_limit(changes, max_removed):
        return removal
    removal = _check_limit(changes, min(max_removed, MAX_REVERSED))
    return removal if removal and removal.cause == "reversed" else None


def _check_limit(changes: GraphChanges, limit: float) -> ExcessRemoval | None:
    min_triples = max(MIN_RELATION_TRIPLES, MIN_RELATION_SHARE * changes.before)
    watched = {name: own for name, own in changes.by_relation.items() if own.before >= min_triples}
    relation_limit = max(RELATION_LIMIT, RELATION_LIMIT_FACTOR * limit)
    emptied = {name: own for name, own in watched.items() if own.removed_share > relation_limit}

    if changes.removed_share > limit:
        affected: TripleChanges = changes
        loss = f"{_describe_loss(changes)}, which is more than {100 * limit:g} %."
    elif emptied:
        affected = TripleChanges(*map(sum, zip(*map(astuple, emptied.values()), strict=True)))
        noun = "relations" if len(emptied) > 1 else "relation"
        names = list_names([*emptied][:MAX_NAMED])
        more = f" and {len(emptied) - MAX_NAMED:,} more" if len(emptied) > MAX_NAMED else ""
        loss = f"In the {noun} {names}{more}, {_describe_loss(affected)}."
    else:
        return None

    worst_relation = max((own.removed_share for own in watched.values()), default=0)
    needed = max(changes.removed_share, worst_relation / RELATION_LIMIT_FACTOR)
    passing_limit = min(1, math.ceil(10 * needed + 0.5) / 10)  # with room for the next night
    cause, evidence = _find_cause(changes, affected)
    reason = f"{loss} The source looks {cause}: {evidence}." if cause else loss
    return ExcessRemoval(reason, cause, passing_limit)


def _find_cause(changes: GraphChanges, affected: TripleChanges) -> tuple[Cause | None, str]:
    """Name the likely cause of the `affected` triples' loss, and the evidence for it."""
    if affected.reversed > affected.removed / 2:
        return "reversed", f"{affected.reversed:,} of those have their head and tail swapped"
    if kind := _find_relabelled_kind(changes, affected):
        labels: LabelChanges = getattr(changes, kind)
        return "relabelled", (
            f"of its {kind}, {labels.lost:,} are gone, such as {excerpt(labels.lost_examples[0])}, "
            f"and {labels.gained:,} are new, such as {excerpt(labels.gained_examples[0])}"
        )
    if affected.added < affected.removed / 4:
        added = f"only {affected.added:,}" if affected.added else "none"
        return "cut short", f"{added} came in their place"
    return None, ""


def _describe_loss(triples: TripleChanges) -> str:
    share = math.floor(1000 * triples.removed_share) / 10  # so that 100 % means all
    return (
        f"{triples.removed:,} of the champion's {triples.before:,} triples are gone ({share:g} %)"
    )


def _find_relabelled_kind(changes: GraphChanges, affected: TripleChanges) -> str | None:
    """Labels were renamed if most of the loss went with lost labels, and as much came with new."""
    most = affected.removed / 2
    entities = changes.entities
    was_replaced = _are_alike(affected.added, affected.removed) or not entities.kept
    # If only one column was renamed, its old labels live on in the other.
    has_other_entities = affected.orphaned > most or entities.gained > entities.kept / 2
    if was_replaced and has_other_entities and entities.gained and entities.lost:
        return "entities"
    lost = sum(own.removed for own in changes.by_relation.values() if not own.after)
    gained = sum(own.added for own in changes.by_relation.values() if not own.before)
    return "relations" if lost > most and _are_alike(gained, lost) else None


def _are_alike(count: int, other: int) -> bool:
    return other / 2 <= count <= other * 2
