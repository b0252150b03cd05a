"""Taking true answers out of the negatives' scores [B, n].

The negatives' ids are one row that the queries share, or a row for each query.
"""

from kgeflow.arrays import Bools, Floats, Ints
from kgeflow.kernels import MASKED, kernel


@kernel
def mask_answers(answers: Ints, ids: Ints, scores: Floats) -> None:
    """A query's own answer, wherever it was drawn."""
    for i in range(len(answers)):
        answer, drawn, row = answers[i], ids[i % len(ids)], scores[i]
        is_drawn = False  # seldom, and the search is quicker than the masked stores
        for j in range(len(row)):
            is_drawn |= drawn[j] == answer
        for j in range(len(row) if is_drawn else 0):
            if drawn[j] == answer:
                row[j] = MASKED


@kernel
def mask_known(spans: Ints, known: Ints, flags: Bools, ids: Ints, scores: Floats) -> None:
    """Query i's known[spans[i, 0]:spans[i, 1]]. `flags` is scratch: a False for each entity."""
    for i in range(len(spans)):
        answers, drawn, row = known[spans[i, 0] : spans[i, 1]], ids[i % len(ids)], scores[i]
        for answer in answers:
            flags[answer] = True
        for j in range(len(row)):
            if flags[drawn[j]]:
                row[j] = MASKED
        for answer in answers:
            flags[answer] = False
