"""Fitting gradient-boosted trees with LightGBM (Ke et al. 2017), and copying them into arrays."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kgeflow.arrays import Bools, Floats
from kgeflow.errors import KgeflowError
from kgeflow.inference.reranking.trees import Trees
from kgeflow.io.folders import Json
from kgeflow.runtime.machine import usable_cores
from kgeflow.runtime.progress import Progress

DEPTH = 6
LEAF_UNIT = 2.0**-24  # see `Trees.predict`
TEMPERATURES = 2.0 ** np.arange(-6, 6.1, 0.5)
MAX_QUERIES_FOR_TEMPERATURE = 2000
# Chosen on the validation splits of FB15k-237, WN18RR, CoDEx-S and KG20C.
PARAMETERS = {
    "max_depth": DEPTH,
    "num_leaves": 31,
    "min_sum_hessian_in_leaf": 3,
    "lambda_l2": 15,
    "feature_fraction": 0.25,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
MAX_RANKER_TREES = 200
CLASSIFIER_TREES = 200
ROWS_PER_THREAD = 100_000  # with fewer, threads mostly wait for each other on a busy machine


class Lists(NamedTuple):
    """Queries that each have an answer among their K candidates. All but `rows` are [Q, K]."""

    rows: list[Floats]  # blocks of [queries × K, features]
    gaps: Floats  # how far the embeddings score a candidate below the best
    is_answer: Bools
    is_rival: Bools


def fit_temperature(lists: Lists) -> float:
    """The factor with which the embeddings' scores make the best softmax. Models' scales differ."""
    sample = slice(None, None, 1 + len(lists.gaps) // MAX_QUERIES_FOR_TEMPERATURE)
    gaps, is_answer, is_rival = (array[sample] for array in lists[1:])

    def loss(temperature: float) -> float:
        logits = temperature * gaps
        rivals = np.logaddexp.reduce(np.where(is_rival, logits, -np.inf), axis=1, keepdims=True)
        return float(np.logaddexp(0, rivals - logits)[is_answer].sum())

    return float(min(TEMPERATURES, key=loss))


def fit_ranker(lists: Lists, temperature: float, seed: int) -> Trees:
    """Fit trees whose sum, added to the embeddings' score, raises each answer above its rivals.

    The loss is an answer's cross-entropy against its query's wrong candidates, so that one right
    answer does not compete with another. Fewer queries get smaller steps, and fewer of them.
    """

    def gradients(sums: Floats, _: object) -> tuple[Floats, Floats]:
        logits = (sums.reshape(lists.gaps.shape) + start).astype(np.float32)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        rivals = weights * lists.is_rival
        answers = weights * lists.is_answer
        inverses = lists.is_answer / (answers + rivals.sum(axis=1, keepdims=True) + 1e-15)
        chances = answers * inverses
        pull = rivals * inverses.sum(axis=1, keepdims=True)
        first = pull + chances - lists.is_answer
        second = (
            pull - rivals**2 * (inverses**2).sum(axis=1, keepdims=True) + chances * (1 - chances)
        )
        return first.ravel(), np.maximum(second, 1e-9).ravel()

    start = temperature * lists.gaps
    queries = len(lists.gaps)
    rate = float(np.clip(0.1 * np.sqrt(queries / 12_000), 0.04, 0.1))
    options = {"objective": gradients, "learning_rate": rate, "seed": seed}
    return _boost(
        lists.rows, lists.is_answer.ravel(), options, min(MAX_RANKER_TREES, 20 + queries // 5)
    )


def fit_classifier(columns: Floats, is_true: Bools, seed: int) -> Trees:
    """Fit trees whose sum is the log-odds that a triple is true, if half of all triples are."""
    options = {
        "objective": "binary",
        "scale_pos_weight": (~is_true).sum() / is_true.sum(),
        "boost_from_average": False,
        "learning_rate": 0.04,
        "min_data_in_leaf": 5,
        "min_sum_hessian_in_leaf": 1,
        "seed": seed,
    }
    return _boost([np.ascontiguousarray(columns.T)], is_true, options, CLASSIFIER_TREES)


def _boost(rows: list[Floats], labels: Bools, options: Json, count: int) -> Trees:
    lightgbm = import_lightgbm()
    threads = min(usable_cores(), 1 + len(labels) // ROWS_PER_THREAD)
    parameters = PARAMETERS | options | {"num_threads": threads}
    data = lightgbm.Dataset(rows, labels, params={"feature_pre_filter": False})
    with Progress("fit trees", count, "trees") as progress:
        booster = lightgbm.train(parameters, data, count, callbacks=[lambda _: progress.advance(1)])
    return to_arrays([tree["tree_structure"] for tree in booster.dump_model()["tree_info"]])


def import_lightgbm() -> Any:
    """Load LightGBM, with threads that sleep while they wait for each other.

    Threads that spin take twenty times as long on a busy machine. OpenMP reads the variable once,
    when the first library loads it.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        import lightgbm
    except OSError as error:
        raise KgeflowError(
            f"LightGBM cannot be loaded: {error}. Install the system's OpenMP library, which "
            "Debian calls libgomp1, or set ranker.enabled=false."
        ) from error
    return lightgbm


def to_arrays(roots: Sequence[Json]) -> Trees:
    """Copy LightGBM's trees. A leaf above the full depth gets nodes whose first child is taken."""
    shape = (len(roots), 2**DEPTH)
    trees = Trees(np.zeros(shape, np.int16), np.full(shape, np.inf, np.float32), np.zeros(shape))

    def copy(tree: int, node: Json, place: int) -> None:
        if "leaf_value" in node:
            leaf = (place << DEPTH + 1 - place.bit_length()) - 2**DEPTH
            trees.values[tree, leaf] = round(node["leaf_value"] / LEAF_UNIT) * LEAF_UNIT
            return
        # The highest float32 that is not above LightGBM's float64 sends every row the same way.
        threshold = np.float32(np.clip(node["threshold"], -3e38, 3e38))
        if float(threshold) > node["threshold"]:
            threshold = np.nextafter(threshold, np.float32(-np.inf))
        trees.features[tree, place] = node["split_feature"]
        trees.thresholds[tree, place] = threshold
        copy(tree, node["left_child"], 2 * place)
        copy(tree, node["right_child"], 2 * place + 1)

    for tree, root in enumerate(roots):
        copy(tree, root, 1)
    return trees
