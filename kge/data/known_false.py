"""Reading a user's file of false triples, for training to use as negatives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from kgeflow.arrays import HEAD, TAIL, Ints
from kgeflow.data.alignment import ids_of_triples
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.stage import list_triples
from kgeflow.errors import InputError
from kgeflow.models.known import AnswerIndex, are_among


@dataclass(frozen=True)
class KnownFalse:
    """The false triples that training can use, and how many it cannot, by the reason."""

    triples: Ints  # [n, 3]
    left_out: dict[str, int]

    @classmethod
    def read(cls, file: Path, dataset: Dataset) -> Self:
        try:
            listed, unknown = ids_of_triples(list_triples(file), dataset)
        except InputError as error:
            raise InputError(
                f"{error}\nThat is the file of negatives.known_false, to which no option for "
                "reading applies. Correct the file itself."
            ) from error
        is_trained_on = are_among(listed, dataset.stream("train"))
        false = listed[~is_trained_on]
        true_answers = AnswerIndex(false, [HEAD, TAIL], dataset.stream("train"))
        counts = [np.diff(true_answers.spans(false, end)) for end in (HEAD, TAIL)]
        has_match = np.hstack(counts).any(axis=1)
        left_out = {
            "have a label that the graph lacks": unknown,
            "are training triples": int(is_trained_on.sum()),
            "share a relation and an end with no training triple": int((~has_match).sum()),
        }
        found = cls(false[has_match], {why: count for why, count in left_out.items() if count})
        if not len(found.triples):
            raise InputError(
                f"{file}: {found.summary} Check that its columns are head, relation and tail, "
                "spelt as in the graph."
            )
        return found

    @property
    def summary(self) -> str:
        reasons = "".join(f" Left out: {n:,} that {why}." for why, n in self.left_out.items())
        return f"Training can use {len(self.triples):,} known-false triples.{reasons}"
