"""The model that a warm start begins from: whether it fits, and what the new model inherits."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, get_args

import numpy as np

from kgeflow.arrays import Floats, Ints, blocks, release_rows, scan_rows
from kgeflow.data.alignment import Alignment, is_matched
from kgeflow.data.changes import count_untrained
from kgeflow.data.dataset import Dataset
from kgeflow.evaluation.queries import read_sample
from kgeflow.io.folders import Json, PathLike, fingerprint_of
from kgeflow.models.folder import HISTORY, StoredModel
from kgeflow.models.known import has_known_triples, has_whole_history
from kgeflow.models.labels import UNKNOWN, Labels
from kgeflow.models.scorer import Scorer, Side
from kgeflow.optimizers import RowHistory
from kgeflow.settings.overrides import Overrides, flatten

Kind = Literal["entities", "relations"]

# The two settings that trials choose.
WEIGHT = "regularizer.weight"
DIM = "model.dim"

ROWS_AT_ONCE = 2**18
SAMPLE_SIZE = 20_000  # training triples, to estimate how many are new
# The optimiser's state counts at most so many epochs, or a long line of retrainings would stall.
MIN_EPOCHS = 0.1
MAX_EPOCHS = 12
# These two were chosen on FB15k-237's validation split, where neither matters much.
EARLIER_GRADIENTS_FACTOR = 3  # they were larger than those that are measured now
NEW_ROW_USAGE = 0.005  # of a usual row's, so that being a negative does not throw it about
# A short run ends at a learning rate that shakes a settled row more than it improves it. So a row
# is damped, by a larger state, unless much of its data has changed or the run is long.
FREEDOM_PER_CHANGED_SHARE = 2  # so a row whose triples are half new is not damped
FREEDOM_POWER = 3  # of the run's length, as a share of a cold start's
MIN_FREEDOM = 1e-3


@dataclass(frozen=True)
class WarmStartSource:
    """A trained model, matched by label with the dataset that the new model will train on."""

    alignment: Alignment

    @classmethod
    def open(cls, folder: PathLike, dataset: Dataset) -> Self:
        return cls(Alignment(StoredModel.open(folder), dataset))

    @property
    def model(self) -> StoredModel:
        return self.alignment.model

    @cached_property
    def digest(self) -> str:
        """A hash of its tables."""
        return fingerprint_of(self.model.table_digests())

    @cached_property
    def settings(self) -> Overrides:
        """Its model.json, by dotted key."""
        return dict(flatten(self.model.manifest))

    @cached_property
    def tuned(self) -> Overrides:
        """The settings that trials chose, for it or for an ancestor."""
        if self.model.lineage:
            return dict(self.model.lineage["tuned"])
        tried: list[Overrides] = []
        with suppress(OSError, ValueError, KeyError):  # only kgeflow's own models have trials
            trials = json.loads((self.model.path / HISTORY).read_bytes())["trials"]
            tried = [trial["settings"] for trial in trials]
        was_chosen = {
            WEIGHT: len({each[WEIGHT] for each in tried}) > 1,
            DIM: any(each.get(DIM) == self.model.scorer.dim for each in tried),
        }
        return {key: self.settings[key] for key in was_chosen if was_chosen[key]}

    @property
    def epochs(self) -> float | None:
        """How long it and its ancestors have trained. None if until they converged, or unknown."""
        steps = self.settings.get("report.steps")
        earlier = self.model.lineage.get("epochs", 0)
        if steps is None or earlier is None or self.settings["report.stopped_by"] == "patience":
            return None
        triples = self.model.relations.train_degree.sum()
        presented = steps * min(self.settings["train.batch_size"], triples)
        if self.settings.get("train.buckets", 1) > 1:  # which cut many batches short
            presented = round(
                self.settings["report.seconds"] * self.settings["report.triples_per_second"]
            )
        return float(earlier + presented / (len(Side) * triples))

    @cached_property
    def new_share(self) -> float:
        """The share of the dataset's training triples that it has not trained on.

        If it carries no known triples, only those with a new label count.
        """
        sample = read_sample(self.alignment.dataset.split("train"), SAMPLE_SIZE)
        if has_known_triples(self.model):
            return 1 - float(self.alignment.were_trained_on(sample).mean())
        return 1 - float(is_matched(self.alignment.translate(sample)).mean())

    @cached_property
    def leaks(self) -> dict[str, int]:
        """How many of the dataset's held-out triples it has trained on, by split."""
        return {split: self.alignment.count_leaks(split) for split in ("valid", "test")}

    @property
    def contamination(self) -> str | None:
        """Why the new model's metrics could not be trusted, or None if they can."""
        if not has_whole_history(self.model):
            return "it is not known which triples it has trained on"
        leaks = [
            f"{count:,} of the {split} triples" for split, count in self.leaks.items() if count
        ]
        return f"it has trained on {' and '.join(leaks)}" if leaks else None

    @property
    def began_elsewhere(self) -> bool:
        """Whether it or an ancestor was imported from another program."""
        return self.model.is_imported or "began_elsewhere" in self.model.lineage

    @property
    def lineage(self) -> Json:
        """What the new model's model.json records of it."""
        return {
            "parent": str(self.model.path),
            "parent_digest": self.digest,
            "epochs": self.epochs,
            "has_whole_history": has_whole_history(self.model),
            "leaks": self.leaks,
            **({"began_elsewhere": True} if self.began_elsewhere else {}),
        }

    def mismatch(self, new: Scorer) -> str | None:
        """Why its rows would mean nothing to the new model, or None if they fit."""
        own = self.model.scorer
        pairs = {
            "model.name": (own.definition.name, new.definition.name),
            "model.dim": (own.dim, new.dim),
            "model.reciprocal": (own.reciprocal, new.reciprocal),
            "phase scale, which model.gamma sets,": (own.phase_scale, new.phase_scale),
        }
        for key, (had, wanted) in pairs.items():
            if had != wanted:
                return f"its {key} is {had}, not {wanted}"
        is_shared = (self.alignment.entity_ids != UNKNOWN) & self.alignment.dataset.entities.active
        return None if is_shared.any() else "it shares no entity with this graph"

    def copy_rows(self, table: str, ids: Ints, into: Floats) -> None:
        """Overwrite into[i] with its row for the new model's row ids[i], where it has one."""
        own = self.model.tables[table]
        sources = self._source_rows(table)[ids]
        for block in scan_rows(into):
            inherited = block.start + np.flatnonzero(sources[block] != UNKNOWN)
            rows = own[sources[inherited]]
            is_trained = rows.any(axis=1)  # a random start is better than a row of zeros
            into[inherited[is_trained]] = rows[is_trained]
            release_rows(own, slice(None))

    def history(
        self,
        table: str,
        ids: Ints,
        length_share: float,
        measured_triples: int,
        all_reduce: Callable[[float], float],
    ) -> RowHistory:
        """Estimate how much the new model's rows `ids` were trained. New rows get very little.

        `length_share` is the length of the new run, as a share of a default cold start's.
        """
        epochs = MAX_EPOCHS if self.epochs is None else self.epochs
        epochs = max(MIN_EPOCHS, min(epochs, MAX_EPOCHS))
        trained = EARLIER_GRADIENTS_FACTOR * epochs * len(Side) * self._degrees("relations").sum()

        kind: Kind = "entities" if table == "entity" else "relations"
        degrees = self._degrees(kind)
        # A row that was in no triple was still a negative.
        uses = np.resize(degrees + 1, len(self.model.tables[table]))
        sources = self._source_rows(table)[ids]
        is_inherited = sources != UNKNOWN
        least = max(MIN_FREEDOM, min(1, length_share) ** FREEDOM_POWER)
        usage = np.full(len(ids), NEW_ROW_USAGE * np.median(uses))
        for block in blocks(len(ids), ROWS_AT_ONCE):
            changed = self._changed_shares[kind].take(ids[block], mode="wrap")  # for the inverses
            freedom = np.clip(FREEDOM_PER_CHANGED_SHARE * changed, least, 1)
            np.divide(uses[sources[block]], freedom, out=usage[block], where=is_inherited[block])
        usage /= uses.sum()
        return RowHistory(is_inherited, usage, trained, measured_triples, all_reduce)

    @cached_property
    def _changed_shares(self) -> dict[Kind, Floats]:
        """For each of the dataset's labels, the share of its triples that are new or gone."""
        untrained = count_untrained(self.alignment)
        shares = {}
        for kind in get_args(Kind):
            labels: Labels = getattr(self.alignment.dataset, kind)
            earlier = labels.degrees_in(getattr(self.model, kind))
            changed = np.maximum(untrained[kind], earlier - labels.train_degree)
            shares[kind] = changed / np.maximum(1, labels.train_degree)
        return shares

    def _source_rows(self, table: str) -> Ints:
        """For each row of the new model's table, the row of its own, or UNKNOWN."""
        scorer = self.model.scorer
        if table == "entity":
            return self.alignment.entity_ids
        if table != "relation" and not scorer.groups_by_relation:
            return np.zeros(1, np.int64)
        relations = self.alignment.relation_ids
        rows = [
            np.where(relations == UNKNOWN, UNKNOWN, scorer.relation_rows(relations, side))
            for side in (Side if scorer.reciprocal else [Side.TAIL])
        ]
        return np.concatenate(rows)

    def _degrees(self, kind: Kind) -> Ints:
        """Each label's triples in its training. If those are not known, the dataset's stand in."""
        own: Labels = getattr(self.model, kind)
        if has_known_triples(self.model) or not self.model.is_imported:
            return own.train_degree
        return own.degrees_in(getattr(self.alignment.dataset, kind))
