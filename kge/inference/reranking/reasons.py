"""Explaining an answer by the rules that support it, and writing rules in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ...arrays import Floats, Ints
from ...models.folder import StoredModel
from ..search import Pairs
from . import peers
from .paths import body_count, body_relations, find_rules, walk
from .stored import SecondStage

MAX_REASONS = 3
MIN_CONFIDENCE = 0.02  # a weaker rule would be no reason to believe anything
MIN_WITNESSES = 2
MERIT_PER_CONDITION = 0.85
VARIABLES = "abcdefg"
ALREADY_KNOWN = "The graph has this triple"
NO_RULE = "No rule supports it, only the embeddings"

Triple = tuple[str, str, str]


@dataclass(frozen=True)
class Reason:
    """Something that speaks for a predicted triple.

    Attributes:
        rule: The rule in words, as in "x speaks y, if x lives_in a and a has_language y". Or a
            sentence which says that the triple is known, or that no rule supports it.
        confidence: How often the rule is right in the training triples, from 0 to 1. It is None if
            no rule supports the triple.
        triples: The training triples that satisfy the rule's conditions, each as [head, relation,
            tail]. Without a rule, the known triple that is most like the predicted one, if any.
    """

    rule: str
    confidence: float | None
    triples: list[Triple]


@dataclass(frozen=True)
class Rule:
    """A pattern that was found in the training triples.

    Attributes:
        relation: The label of the relation that it predicts.
        rule: The rule in words, as in "x speaks y, if x lives_in a and a has_language y".
        confidence: The share of the pairs that meet its conditions for which it is right.
        support: How many such pairs were found.
    """

    relation: str
    rule: str
    confidence: float
    support: int


class Explainer:
    """Puts a second stage's evidence into words. A rule's text has names in place of labels."""

    def __init__(self, model: StoredModel, stage: SecondStage) -> None:
        self._model = model
        self._graph = stage.graph
        self._rules = stage.rules
        self._count = len(model.relations)

    def best_rules(self, relation: int, top: int) -> list[Rule]:
        """A relation's rules for its tails, the best by `_merit` first."""
        bodies = body_count(2 * self._count)
        span = np.searchsorted(self._rules.keys, [relation * bodies, (relation + 1) * bodies])
        own = np.arange(*span)
        lengths = np.log(self._rules.keys[own] % bodies + 0.5) // np.log(2 * self._count + 1) + 1
        best = own[np.argsort(-_merit(self._rules.confidences[own], lengths), kind="stable")[:top]]
        return [
            Rule(
                relation=self._model.relations[relation],
                rule=self._path_rule(relation, int(self._rules.keys[rule] % bodies)),
                confidence=float(self._rules.confidences[rule]),
                support=int(self._rules.supports[rule]),
            )
            for rule in best
        ]

    def explain(self, anchor: int, asked: int, answers: Ints) -> list[list[Reason]]:
        """Give the reasons for each answer to one query, whose relation `asked` is directed."""
        anchors, relations = np.array([[anchor], [asked]])
        _, known = self._graph.targets_of(self._graph.find_groups(anchors, relations))
        by_answer: dict[int, dict[str, Reason]] = {answer: {} for answer in answers.tolist()}
        for answer, reason in self._find_reasons(anchors, relations, answers):
            by_answer[answer].setdefault(reason.rule, reason)

        explained = []
        for answer, reasons in by_answer.items():
            if answer in known:
                explained.append(
                    [Reason(ALREADY_KNOWN, 1.0, [self._triple(anchor, asked, answer)])]
                )
            else:
                best = sorted(
                    reasons.values(), key=lambda own: -_merit(own.confidence, len(own.triples))
                )
                explained.append(best[:MAX_REASONS] or [self._similar_case(anchor, asked, answer)])
        return explained

    def _find_reasons(
        self, anchors: Ints, asked: Ints, answers: Ints
    ) -> Iterator[tuple[int, Reason]]:
        directed = 2 * self._count
        [anchor], [relation] = anchors.tolist(), asked.tolist()
        confidences = np.append(self._rules.confidences, 0)
        for paths in walk(self._graph, anchors, directed):
            own = confidences[find_rules(self._rules, paths, asked, directed)]
            for path in _strongest(paths.entities[-1], paths.bodies, own, answers):
                body = int(paths.bodies[path])
                entities = [int(visited[path]) for visited in paths.entities]
                steps = zip(pairwise(entities), body_relations(body, directed), strict=True)
                triples = [self._triple(start, step, end) for (start, end), step in steps]
                yield (
                    entities[-1],
                    Reason(self._path_rule(relation, body), float(own[path]), triples),
                )

        votes = peers.votes_of_peers(self._graph, anchors, asked)
        own = votes.confidences * (votes.counts >= MIN_WITNESSES)
        for vote in _strongest(votes.pairs.ids, votes.groups, own, answers):
            answer = int(votes.pairs.ids[vote])
            shared = int(
                np.searchsorted(self._graph.entity_starts, votes.groups[vote], "right") - 1
            )
            step = self._inverse(int(self._graph.group_relations[votes.groups[vote]]))
            labels = self._model.entities
            conclusion = self._atom("x", relation, labels.readable(answer))
            rule = f"{conclusion}, if {self._atom('x', step, labels.readable(shared))}"
            yield answer, Reason(rule, float(own[vote]), [self._triple(anchor, step, shared)])

    def _similar_case(self, anchor: int, asked: int, answer: int) -> Reason:
        """The known triple of this relation that keeps one end, and whose other end is nearest."""
        table = self._model.tables["entity"]
        cases = []
        for kept, relation, other in (
            (answer, self._inverse(asked), anchor),
            (anchor, asked, answer),
        ):
            _, ids = self._graph.targets_of(
                self._graph.find_groups(np.array([kept]), np.array([relation]))
            )
            if len(ids):
                norms = np.linalg.norm(table[ids], axis=1) * np.linalg.norm(table[other])
                cosines = table[ids] @ table[other] / np.maximum(norms, 1e-30)
                cases.append(
                    (cosines.max(), self._triple(kept, relation, int(ids[cosines.argmax()])))
                )
        support = f"{NO_RULE} and the text" if self._model.has_text else NO_RULE
        if not cases:
            return Reason(support, None, [])
        return Reason(f"{support}. The most similar known case", None, [max(cases)[1]])

    def _path_rule(self, asked: int, body: int) -> str:
        steps = body_relations(body, 2 * self._count)
        variables = ["x", *VARIABLES[: len(steps) - 1], "y"]
        links = zip(pairwise(variables), steps, strict=True)
        conditions = [self._atom(start, step, end) for (start, end), step in links]
        return f"{self._atom('x', asked, 'y')}, if {' and '.join(conditions)}"

    def _atom(self, start: str, relation: int, end: str) -> str:
        if relation >= self._count:
            start, end = end, start
        return f"{start} {self._model.relations.readable(relation % self._count)} {end}"

    def _triple(self, start: int, relation: int, end: int) -> Triple:
        if relation >= self._count:
            start, end = end, start
        entities = self._model.entities
        return entities[start], self._model.relations[relation % self._count], entities[end]

    def _inverse(self, relation: int) -> int:
        return (relation + self._count) % (2 * self._count)


def _merit(confidences: Any, conditions: Any) -> Any:
    """A long rule is hard to read, and among so many some are confident by chance."""
    return confidences * MERIT_PER_CONDITION**conditions


def _strongest(ends: Ints, rules: Ints, confidences: Floats, answers: Ints) -> Ints:
    """The positions of the best few pieces of evidence for each answer, one for each rule."""
    useful = np.flatnonzero(np.isin(ends, answers) & (confidences >= MIN_CONFIDENCE))
    _, firsts = np.unique(np.stack([ends[useful], rules[useful]]), axis=1, return_index=True)
    useful = useful[firsts]
    return Pairs(ends[useful], useful).best(confidences[useful], MAX_REASONS)[0].ids
