"""The map of the embeddings: where each entity's dot goes, its colour and its neighbours."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Floats, Ints
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.report import describe_role
from kgeflow.evaluation.queries import is_in_sample, read_sample
from kgeflow.models.folder import StoredModel
from kgeflow.models.labels import TYPE, Labels

MAX_DOTS = 2000
BEST_CONNECTED = 1000  # which people search for. The other dots are a random sample
NEIGHBOURS = 5
MAX_TRIPLES_FOR_ROLES = 2**20
MARGIN = 3  # in percent of the map

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#5d3a9b")
OTHER_COLOUR = "#b4bac6"


class Dot(NamedTuple):
    """An entity on the map."""

    label: str
    name: str
    group: str  # its types, or else its usual role
    colour: str
    x: float  # in percent of the map
    y: float
    neighbours: list[int]  # the positions of the most similar dots


class EntityMap(NamedTuple):
    dots: list[Dot]
    legend: dict[str, str]  # the colours of the largest groups
    is_by_type: bool
    is_whole: bool  # whether every trained entity has a dot


def draw_map(model: StoredModel, dataset: Dataset) -> EntityMap:
    entities = model.entities
    ids = _choose(entities)
    vectors = model.scorer.vectors(model.tables["entity"][ids], model.scorer.definition.entities)
    directions = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)

    is_by_type = bool(model.schema.types)
    groups = _types(ids, entities) if is_by_type else _usual_roles(ids, dataset)
    counts = Counter(groups)
    legend = dict(zip((group for group, _ in counts.most_common()), COLOURS, strict=False))
    colours = [legend.get(group, OTHER_COLOUR) for group in groups]
    if len(counts) > len(legend):
        legend["any other"] = OTHER_COLOUR

    names = map(entities.readable, ids.tolist())
    x, y = _places(directions).T.tolist()
    neighbours = _neighbours(directions).tolist()
    dots = list(map(Dot, entities.at(ids), names, groups, colours, x, y, neighbours))
    return EntityMap(dots, legend, is_by_type, len(ids) == entities.is_trained.sum())


def _choose(entities: Labels) -> Ints:
    trained = np.flatnonzero(entities.is_trained)
    if len(trained) <= MAX_DOTS:
        return trained
    by_degree = np.argpartition(-entities.train_degree[trained], BEST_CONNECTED)
    best, others = np.split(trained[by_degree], [BEST_CONNECTED])
    is_drawn = is_in_sample(np.arange(len(others)), MAX_DOTS - BEST_CONNECTED, len(others))
    return np.union1d(best, others[is_drawn])


def _types(ids: Ints, entities: Labels) -> list[str]:
    types = entities.attributes[TYPE].take(ids).to_pylist()
    return [describe_role(own) if own else "no type" for own in types]


def _usual_roles(ids: Ints, dataset: Dataset) -> list[str]:
    """The role that each entity has most often in training, such as "head of lives_in"."""
    triples = read_sample(dataset.split("train"), MAX_TRIPLES_FOR_ROLES)
    uses: Counter[tuple[int, int, str]] = Counter()
    for end, column in {"head": HEAD, "tail": TAIL}.items():
        pairs = triples[np.isin(triples[:, column], ids)][:, [column, RELATION]]
        uses.update((entity, relation, end) for entity, relation in pairs.tolist())
    roles: dict[int, str] = {}
    for (entity, relation, end), _ in uses.most_common():
        roles.setdefault(entity, f"{end} of {dataset.relations.readable(relation)}")
    return [roles.get(entity, "in few triples") for entity in ids.tolist()]


def _places(rows: Floats) -> Floats:
    """The first two principal components, stretched to fill the map: [n, D] -> [n, 2]."""
    components, _, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    points = np.pad(components[:, :2], [(0, 0), (0, max(0, 2 - components.shape[1]))])
    shares = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-30)
    places: Floats = MARGIN + (100 - 2 * MARGIN) * shares
    return places


def _neighbours(directions: Floats) -> Ints:
    cosines = directions @ directions.T
    np.fill_diagonal(cosines, -np.inf)
    return np.argsort(-cosines, axis=1)[:, : min(NEIGHBOURS, len(directions) - 1)]
