"""Oracles, which score and rank by the papers' formulas and share no code with the engine."""

import json

import numpy as np

from support import read_labels


def as_complex(rows):
    half = rows.shape[-1] // 2
    return rows[..., :half] + 1j * rows[..., half:]


def _complex(h, r, t, *_):
    return (as_complex(h) * as_complex(r) * as_complex(t).conj()).real.sum(-1)


def _rotate(h, r, t, gamma, _):
    phases = np.pi * r / ((gamma + 2) / r.shape[-1])
    return gamma - np.abs(as_complex(h) * np.exp(1j * phases) - as_complex(t)).sum(-1)


def _protate(h, r, t, gamma, modulus):
    phases = np.pi * (h + r - t) / ((gamma + 2) / r.shape[-1])
    # With a small modulus, two distances can be closer than float64 can tell beside γ.
    return np.longdouble(gamma) - abs(modulus[..., 0]) * np.abs(np.sin(phases)).sum(-1)


def _simple(h, r, t, *_):
    h, r, t = map(as_complex, (h, r, t))  # only to name the halves
    return (h.real * r.real * t.imag + t.real * r.imag * h.imag).sum(-1) / 2


def _quate(h, r, t, *_):
    """As pairs of complex numbers (z, w), which multiply by Cayley and Dickson's rule."""
    h, r, t = (
        (a + 1j * b, c + 1j * d) for a, b, c, d in (np.split(rows, 4, -1) for rows in (h, r, t))
    )
    z = h[0] * r[0] - h[1] * r[1].conj()
    w = h[0] * r[1] + h[1] * r[0].conj()
    return ((z * t[0].conj() + w * t[1].conj()).real).sum(-1)


def _pairre(h, r, t, gamma, _):
    h, t = (rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-30) for rows in (h, t))
    of_head, of_tail = np.split(r, 2, -1)
    return gamma - np.abs(h * of_head - t * of_tail).sum(-1)


def _times(vectors, rows):
    return (vectors[..., :, None] * rows.reshape(*rows.shape[:-1], vectors.shape[-1], -1)).sum(-2)


def _transr(h, r, t, gamma, projection):
    return gamma - np.abs(_times(h, projection) + r - _times(t, projection)).sum(-1)


# The papers' formulas, of the three rows, γ and the row of any further table.
# A model without one here fails the tests.
FORMULAS = {
    "ComplEx": _complex,
    "DistMult": lambda h, r, t, *_: (h * r * t).sum(-1),
    "TransE_l2": lambda h, r, t, gamma, _: gamma - np.linalg.norm(h + r - t, axis=-1),
    "TransE_l1": lambda h, r, t, gamma, _: gamma - np.linalg.norm(h + r - t, 1, axis=-1),
    "TransR": _transr,
    "RotatE": _rotate,
    "pRotatE": _protate,
    "PairRE": _pairre,
    "SimplE": _simple,
    "QuatE": _quate,
    "RESCAL": lambda h, r, t, *_: (_times(h, r) * t).sum(-1),
}


def paper_scores(name, tables, heads, relations, tails, gamma):
    """For ids of any shapes that broadcast, in float64."""
    entity, relation, *further = (table.astype(np.float64) for table in tables.values())
    row = further[0][relations % len(further[0])] if further else None
    return FORMULAS[name](entity[heads], relation[relations], entity[tails], gamma, row)


class Oracle:
    """Reads a model folder by the documented format alone, and scores in float64."""

    def __init__(self, folder):
        self.model = json.loads((folder / "model.json").read_text())["model"]
        further = {file.stem for file in folder.glob("*.npy")} - {"entity", "relation"}
        self.tables = {t: np.load(folder / f"{t}.npy") for t in ("entity", "relation", *further)}
        self.entity, self.relation = self.tables["entity"], self.tables["relation"]
        self.entities = read_labels(folder / "entities.parquet")
        self.relations = read_labels(folder / "relations.parquet")

    def tails(self, head, relation):
        return self._score(self.entities.index(head), self.relations.index(relation), slice(None))

    def heads(self, relation, tail):
        index, anchor = self.relations.index(relation), self.entities.index(tail)
        if self.model["reciprocal"]:
            return self._score(anchor, index + len(self.relations), slice(None))
        return self._score(slice(None), index, anchor)

    def score(self, head, relation, tail):
        return self.tails(head, relation)[self.entities.index(tail)]

    def ranks(self, triples, known):
        """[n, 2]: the tail's rank and the head's, by brute force."""
        known, ranks = set(known), []
        for h, r, t in triples:
            tail = self._rank(self.tails(h, r), t, [(h, r, e) not in known for e in self.entities])
            head = self._rank(self.heads(r, t), h, [(e, r, t) not in known for e in self.entities])
            ranks.append((tail, head))
        return np.array(ranks)

    def _rank(self, scores, answer, competing):
        own, others = scores[self.entities.index(answer)], scores[np.array(competing)]
        return 1 + (others > own).sum() + (others == own).sum() / 2

    def _score(self, *ids):
        return paper_scores(self.model["name"], self.tables, *ids, self.model["gamma"])
