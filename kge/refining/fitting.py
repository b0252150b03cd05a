"""Fitting a second stage on validation triples, and deciding whether its trees are kept.

It reads a dataset's train and valid splits, and never its test split.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import HEAD, TAIL, Bools, Floats, Ints
from kgeflow.data.alignment import Alignment
from kgeflow.data.dataset import Dataset
from kgeflow.errors import InputError
from kgeflow.evaluation.queries import is_in_sample
from kgeflow.evaluation.reranked import FITTED_SHARE, stable_draws
from kgeflow.inference.reranking.graph import Graph
from kgeflow.inference.reranking.reranker import (
    CALIBRATION_INPUTS,
    Reranker,
    calibration_inputs,
    logits_of,
    sigmoid,
)
from kgeflow.inference.reranking.roles import Roles
from kgeflow.inference.reranking.stored import SecondStage
from kgeflow.inference.reranking.trees import Trees
from kgeflow.inference.search import Search
from kgeflow.io.folders import Json
from kgeflow.loading import CompiledDevice
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import are_among, stream_known
from kgeflow.refining import boosting, calibration, examples, mining
from kgeflow.refining.examples import Examples
from kgeflow.refining.texts import fit_texts
from kgeflow.settings.derived import MAX_SCORES_FOR_FULL_RANKING, MIN_RANKED_TRIPLES

MAX_TRIPLES = 18_000
MIN_FITTED_QUERIES = 50
MIN_FALSE_TRIPLES = 20
MAX_CLASSIFIED_TRIPLES = 5000  # of each kind
STANDARD_ERRORS = 1.5  # by which the trees must beat the embeddings
CALIBRATED_PLACES = 30


class NothingToFitError(InputError):
    """No validation triple is new to the model."""


@dataclass(frozen=True)
class Verdict:
    """Whether the trees are kept, and on what figures. `RefineReport` explains the fields."""

    kept: bool
    reason: str
    fitted_triples: int
    judged_triples: int
    mrr_gain: float | None
    reliability: list[Json]


class StageFitter:
    """Mines a model's graph, and then fits what a second stage needs on the validation split."""

    def __init__(
        self, model: StoredModel, dataset: Dataset, seed: int, vectors: Floats | None = None
    ) -> None:
        """`vectors` are those of the entities' texts, if the stage is to use any."""
        self._seed = seed
        alignment = Alignment(model, dataset)
        train = _join(alignment.translate_matched(dataset.stream("train")))
        valid = _join(alignment.translate_matched(dataset.split("valid", model.targets).stream()))
        if not len(train):
            raise InputError(
                f"The model {model.path} shares no labels with {dataset.path}. Refine it with the "
                "graph that it was trained on."
            )
        # The embeddings have memorised what they trained on, which would mislead the trees.
        valid = valid[~are_among(valid, chain([train], stream_known(model, "trained")))]
        if not len(valid):
            raise NothingToFitError(
                f"{dataset.path} has no validation triple that is new to the model, and a second "
                "stage learns from those. Ingest the graph with some held out, and train on that."
            )
        self._train = train
        self._valid = valid
        self._draws = stable_draws(valid, model.entities)
        affordable = int(MAX_SCORES_FOR_FULL_RANKING / (2 * len(model.entities)))
        self._share = min(1, max(MIN_RANKED_TRIPLES, min(MAX_TRIPLES, affordable)) / len(valid))

        graph = Graph.of(train, len(model.entities), len(model.relations))
        anchors = mining.sample_anchors(graph, seed)
        rules = mining.mine_rules(graph, 2 * len(model.relations), anchors)
        roles = Roles.count(graph, anchors)
        texts = None if vectors is None else fit_texts(model, vectors, train, seed)
        plain = SecondStage(graph, rules, roles, [], 1.0, None, np.empty(0), texts=texts)
        self._proposer = Reranker(plain, Search(model, CompiledDevice())).proposer
        self._plain = replace(plain, features=self._proposer.features)
        # Unless valid has entities that are new to train, it cannot show when one is a right
        # answer, and the trees would learn that none ever is.
        is_new = graph.degrees == 0
        self._may_be_wrong = ~is_new | is_new[valid[:, [HEAD, TAIL]]].any()

    def fit(self, without: tuple[str, ...] = ()) -> tuple[SecondStage, Verdict]:
        """Fit the ranker on some triples, and judge and calibrate it on the others.

        For an ablation, it does `without` the features whose names start so.
        """
        features = [name for name in self._plain.features if not name.startswith(without)]
        fitted = self._valid[self._draws < FITTED_SHARE * self._share]
        judged = self._valid[1 - self._draws <= (1 - FITTED_SHARE) * self._share]
        stages = self._fit_ranker(fitted, replace(self._plain, features=features))
        outcomes = examples.describe_queries(
            self._proposer, judged, self._valid, "judge the trees",
            lambda block: [_Outcome.of(block, stage) for stage in stages],
        )  # fmt: skip
        by_stage = [_Outcome.join([block[i] for block in outcomes]) for i in range(len(stages))]
        kept, reason, gain = _judge(by_stage, len(judged))

        stage, outcome = (stages[-1], by_stage[-1]) if kept else (stages[0], by_stage[0])
        weights, bins = outcome.calibrate(by_stage[0])
        verdict = Verdict(kept, reason, len(fitted), len(judged), gain, bins)
        return replace(stage, calibration=weights), verdict

    def fit_classifier(self, false: Ints) -> Trees:
        """Learn to tell the validation triples from `false` ones."""
        false = false[~are_among(false, [self._train, self._valid])]
        if len(false) < MIN_FALSE_TRIPLES:
            raise InputError(
                f"Only {len(false)} of the false triples can be used, and at least "
                f"{MIN_FALSE_TRIPLES} are needed. Each must have labels that the model knows, and "
                "be in neither train nor valid."
            )
        true, false = (
            own[is_in_sample(np.arange(len(own)), MAX_CLASSIFIED_TRIPLES, len(own))]
            for own in (self._valid, false)
        )
        triples = np.concatenate([true, false])
        columns = examples.describe_triples(self._proposer, triples, self._plain.features)
        return boosting.fit_classifier(columns, np.arange(len(triples)) < len(true), self._seed)

    def _fit_ranker(self, triples: Ints, plain: SecondStage) -> list[SecondStage]:
        """The stage without trees and, if there is enough to fit them on, the stage with them."""

        def answered(block: Examples) -> tuple[Floats, Floats, Bools, Bools]:
            rows = block.is_answer.any(axis=1)
            columns = block.proposals.columns(plain.features)
            features = columns.T[rows.repeat(block.is_answer.shape[1])]
            is_rival = block.is_rival & self._may_be_wrong[block.proposals.ids]
            return features, block.proposals.gaps[rows], block.is_answer[rows], is_rival[rows]

        # A judged triple counts as wrong here, as a test triple does. If it were only left out, the
        # trees would learn to lower its rivals, and seem to gain on any graph.
        fittable = self._valid[self._draws < FITTED_SHARE]
        blocks = examples.describe_queries(self._proposer, triples, fittable, "propose", answered)
        blocks = [block for block in blocks if len(block[0])]
        if sum(len(gaps) for _, gaps, _, _ in blocks) < MIN_FITTED_QUERIES:
            return [plain]
        rows, *arrays = zip(*blocks, strict=True)
        lists = boosting.Lists(list(rows), *map(np.concatenate, arrays))
        plain = replace(plain, temperature=boosting.fit_temperature(lists))
        return [
            plain,
            replace(plain, ranker=boosting.fit_ranker(lists, plain.temperature, self._seed)),
        ]


class _Outcome(NamedTuple):
    """How one stage does on some queries that it was not fitted on."""

    ranks: Floats  # of the answers that were proposed
    inputs: Floats  # for calibration, of each query's best candidates
    is_answer: Bools  # by the triples that were asked
    is_other_answer: Bools  # by the other validation triples
    is_first: Bools

    @classmethod
    def of(cls, block: Examples, stage: SecondStage) -> "_Outcome":
        proposals = block.proposals
        ranks = block.ranks(logits_of(proposals, stage))
        if stage.ranker is None:  # it will propose by the embeddings alone
            proposals = replace(proposals, is_real=proposals.by_embeddings)
        order, inputs = calibration_inputs(proposals, logits_of(proposals, stage))
        places = np.broadcast_to(np.arange(order.shape[1]), order.shape)
        used = np.take_along_axis(proposals.is_real, order, axis=1) & (places < CALIBRATED_PLACES)
        is_answer, is_other = (
            np.take_along_axis(own, order, axis=1)[used]
            for own in (block.is_answer, block.is_other_answer)
        )
        return cls(ranks, inputs[used], is_answer, is_other, places[used] == 0)

    @classmethod
    def join(cls, parts: list["_Outcome"]) -> "_Outcome":
        nothing = cls(np.empty(0), np.empty((0, CALIBRATION_INPUTS)), *np.empty((3, 0), bool))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def calibrate(self, plain: "_Outcome") -> tuple[Floats, list[Json]]:
        """The weights that turn `inputs` into probabilities, and the first answers' reliability.

        The test triples are estimated from the `plain` stage, since the trees were fitted on the
        other validation triples, and rank them higher than they would any test triple.
        """
        is_right = self.is_answer | self.is_other_answer
        stand_ins = plain.inputs[~plain.is_answer], plain.is_other_answer[~plain.is_answer]
        counts = calibration.discount_test_triples(self.inputs, is_right, stand_ins)
        weights = calibration.fit_calibration(self.inputs, is_right, counts)
        first = self.is_first
        probabilities = sigmoid(self.inputs[first] @ weights)
        return weights, calibration.reliability(probabilities, is_right[first], counts[first])


def _judge(outcomes: list[_Outcome], triples: int) -> tuple[bool, str, float | None]:
    """Whether the trees beat the embeddings, why, and their gain in MRR."""
    if len(outcomes) == 1 or not triples:
        return False, "The trees were not fitted, since there are too few validation triples.", None
    plain, refined = outcomes
    gains = np.zeros(2 * triples)  # an answer that was not proposed keeps its rank
    gains[: len(plain.ranks)] = 1 / refined.ranks - 1 / plain.ranks
    gain = float(gains.mean())
    cautious = np.append(gains, -1)  # one answer lost outright, so that a few lucky ones won't do
    chance = STANDARD_ERRORS * cautious.std() / np.sqrt(triples)
    figure = (
        f"on {triples:,} validation triples that they were not fitted on, they change the MRR "
        f"by {gain:+.4f}"
    )
    if cautious.mean() > chance:
        return True, f"The trees are kept: {figure}.", gain
    doubt = ", which may be chance" if gain > 0 else ""
    return (
        False,
        f"The trees are not kept: {figure}{doubt}. The embeddings order the answers.",
        gain,
    )


def _join(batches: Iterable[Ints]) -> Ints:
    return np.concatenate([np.empty((0, 3), np.int64), *batches])
