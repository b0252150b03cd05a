"""Answering batches of queries that are given in labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..arrays import HEAD, RELATION, TAIL, Floats, Ints
from ..errors import InputError, as_labels, excerpt
from ..models.folder import INDEX, StoredModel
from ..models.known import AnswerIndex, require_known_triples, stream_known
from ..models.labels import NAME, UNKNOWN, Labels
from ..models.scorer import Side
from .links import Answers, Filters, LinkPredictor
from .reranking.reasons import Explainer, Reason, Rule
from .resolver import KINDS, LabelResolver, Query, kind_of
from .search import SearchDevice

Request = TypeVar("Request")
Answer = TypeVar("Answer")

NO_SECOND_STAGE_USED = (
    "Probabilities and reasons come from the second stage, which is not used for a missing "
    "relation, or with --embeddings-only. Ask for one or the other."
)


class Ranked(NamedTuple):
    """One answer to a query. Only a refined model gives a probability and reasons."""

    label: str
    score: float
    probability: float | None = None
    reasons: list[Reason] | None = None
    name: str | None = None

    @property
    def figures(self) -> dict[str, object]:
        """Whatever it has besides its label and its name, as plain data."""
        reasons = None if self.reasons is None else list(map(asdict, self.reasons))
        figures = {"score": self.score, "probability": self.probability, "reasons": reasons}
        return {name: value for name, value in figures.items() if value is not None}


Ranking = list[Ranked]  # best first


class Options(NamedTuple):
    """How many answers each query gets, and which may be given. See `Model.predict`."""

    top: int = 10
    candidates: Iterable[str] | None = None
    exclude_known: bool = False
    allow_self: bool = False
    embeddings_only: bool = False
    min_probability: float = 0.0
    explain: bool = False
    type: str | Iterable[str] | None = None
    any_type: bool = False
    exact: bool = False

    def checked(self) -> "Options":
        """Refuse mistaken options. Return them with candidates that can be read more than once."""
        if not isinstance(self.top, Integral) or self.top < 1:
            raise InputError(
                f"Cannot return the top {excerpt(self.top)}. Ask for 1 or more, as a whole number."
            )
        if not (isinstance(self.min_probability, Real) and 0 <= self.min_probability <= 1):
            raise InputError(
                f"The least probability cannot be {excerpt(self.min_probability)}. Give one from 0 "
                "to 1."
            )
        checked = self._replace(top=int(self.top), type=as_labels(self.type, "type"))
        if self.candidates is None:
            return checked
        if isinstance(self.candidates, str) or not isinstance(self.candidates, Iterable):
            raise InputError(
                f"The candidates cannot be {excerpt(self.candidates)}. Give a list of labels."
            )
        return checked._replace(candidates=list(self.candidates))

    def check_second_stage(self, model: StoredModel) -> None:
        """Refuse to ask for what only a second stage gives, where none will be used."""
        if not (self.explain or self.min_probability):
            return
        require_second_stage(model, "Probabilities and reasons")
        if self.embeddings_only:
            raise InputError(NO_SECOND_STAGE_USED)

    def check_for_missing_relation(self) -> None:
        """Refuse what holds only for a missing entity."""
        if self.explain or self.min_probability:
            raise InputError(NO_SECOND_STAGE_USED)
        if self.type:
            raise InputError("Only entities have a type. Give none for a missing relation.")

    def filters(
        self, model: StoredModel, among: Ints | None, known: AnswerIndex | None = None
    ) -> Filters:
        return Filters(
            top=self.top,
            among=among,
            known=known,
            allow_self=self.allow_self,
            embeddings_only=self.embeddings_only,
            min_probability=self.min_probability,
            types=model.schema.types.resolve(self.type) if self.type else (),
            any_type=self.any_type,
            exact=self.exact,
        )

    def candidate_ids(self, resolver: LabelResolver, kind: str) -> Ints | None:
        return None if self.candidates is None else resolver.candidate_ids(self.candidates, kind)


class BatchPredictor:
    """Does what `Model` does, for many queries at once.

    Each method returns an answer for each query. A mistaken query gets its `InputError` as its
    answer, so that it does not fail the others. Mistaken `Options` raise.
    """

    def __init__(self, stored: StoredModel, device: SearchDevice | None = None) -> None:
        self.resolver = LabelResolver(stored)
        self._stored = stored
        self._links = LinkPredictor(stored, device)
        self._known: dict[int, AnswerIndex] = {}  # by the part asked for, made at its first use

    def scores(self, triples: Iterable[Query]) -> list[float | InputError]:
        def score(ids: Ints) -> list[float]:
            return list(self._links.score(ids).tolist())

        return _answer_each(triples, LabelResolver(self._stored).triple_ids, score)

    def plausibilities(self, triples: Iterable[Query]) -> list[float | InputError]:
        """The chance that each triple is true, by a model that was refined with false ones."""
        if not self._stored.has_plausibility:
            raise InputError(
                "This model gives no plausibility. `kgeflow refine --false FILE` adds it."
            )

        def judge(ids: Ints) -> list[float]:
            return list(self._links.reranker.plausibilities(ids).tolist())

        return _answer_each(triples, LabelResolver(self._stored).triple_ids, judge)

    def judgements(self, triples: Sequence[Query]) -> list[dict[str, float] | InputError]:
        """Each triple's `score`, and its `plausibility` if the model gives one."""
        columns = {"score": self.scores(triples)}
        if self._stored.has_plausibility:
            columns["plausibility"] = self.plausibilities(triples)
        rows: list[Any] = list(zip(*columns.values(), strict=True))
        return [
            row[0] if isinstance(row[0], InputError) else dict(zip(columns, row, strict=True))
            for row in rows
        ]

    def rules(self, relations: Iterable[str] | None, top: int) -> list[Rule]:
        """The best rules of some relations, or by default of each."""
        require_second_stage(self._stored, "Rules")
        top = Options(top).checked().top
        resolver = LabelResolver(self._stored)
        ids = [resolver.id_of(label, "relation") for label in relations or ()]
        explainer = Explainer(self._stored, self._links.reranker.stage)
        chosen = ids or range(len(self._stored.relations))
        return [rule for relation in chosen for rule in explainer.best_rules(relation, top)]

    def warm_up(self) -> None:
        """Read and index now what the first query would otherwise wait for."""
        if self._stored.is_refined or (self._stored.path / INDEX).exists():
            self._links.complete(np.zeros((1, 3), np.int64), TAIL, Filters(1))

    def completions(
        self, queries: Iterable[Query], options: Options, left_out: AnswerIndex | None = None
    ) -> list[Ranking | InputError]:
        """Rank the labels that could fill the missing part of each query.

        With `exclude_known` the graph's answers are left out, and otherwise any of `left_out`.
        """
        options = options.checked()
        options.check_second_stage(self._stored)
        resolver = LabelResolver(self._stored)

        def resolve(query: Query) -> list[int]:
            ids = resolver.query_ids(query)
            if ids[RELATION] == UNKNOWN:
                options.check_for_missing_relation()
            return ids

        def complete_part(ids: Ints, part: int) -> list[Ranking]:
            among = options.candidate_ids(resolver, KINDS[part])
            known = self._known_answers(part) if options.exclude_known else left_out
            answers = self._links.complete(ids, part, options.filters(self._stored, among, known))
            reasons = self._explain(ids, part, answers) if options.explain else None
            return _rankings(answers, len(ids), resolver.labels[KINDS[part]], reasons)

        def complete(ids: Ints) -> list[Ranking]:
            rankings: dict[int, Ranking] = {}
            for part in (HEAD, RELATION, TAIL):
                rows = np.flatnonzero(ids[:, part] == UNKNOWN)
                if len(rows):
                    rankings |= zip(rows, complete_part(ids[rows], part), strict=True)
            return [rankings[row] for row in range(len(ids))]

        return _answer_each(queries, resolve, complete)

    def neighbours(
        self, entities: Iterable[str | None], options: Options
    ) -> list[Ranking | InputError]:
        """Rank the other entities by the cosine of their embeddings with each entity's."""
        options = options.checked()
        resolver = LabelResolver(self._stored)

        def find(ids: Ints) -> list[Ranking]:
            filters = options.filters(self._stored, options.candidate_ids(resolver, "entity"))
            return _rankings(self._links.neighbours(ids, filters), len(ids), self._stored.entities)

        return _answer_each(entities, resolver.entity_id, find)

    def embeddings(
        self, labels: Iterable[tuple[str | None, str | None]]
    ) -> list[Floats | InputError]:
        """Copy the row of each pair (entity, relation), of which exactly one must be None."""

        def copy_rows(ids: Ints) -> list[Floats]:
            return [np.array(self._stored.tables[KINDS[part]][row]) for part, row in ids]

        return _answer_each(labels, LabelResolver(self._stored).part_and_id, copy_rows)

    def warning(
        self, queries: Iterable[Mapping[str, str | None]], answers: Iterable[object]
    ) -> str | None:
        """Name the untrained labels, if any, in those of the queries whose answer is no error.

        A query has its labels under their roles, such as "head", "relation" or "entity".
        """
        resolver = LabelResolver(self._stored)
        untrained = dict.fromkeys(
            (kind, label)
            for query, answer in zip(queries, answers, strict=True)
            if not isinstance(answer, InputError)
            for role, label in query.items()
            if resolver.is_untrained(label, kind := kind_of(role))
        )
        if not untrained:
            return None
        kind, label = next(iter(untrained))
        return describe_untrained(
            self._stored, kind, resolver.id_of(str(label), kind), len(untrained)
        )

    def _explain(self, queries: Ints, part: int, answers: Answers) -> list[list[Reason]]:
        """The reasons for each of the answers."""
        reranker = self._links.reranker
        explainer = Explainer(reranker.search.model, reranker.stage)
        side = Side.HEAD if part == HEAD else Side.TAIL
        asked = reranker.proposer.directed(queries[:, RELATION], side).tolist()
        anchors = queries[:, side.anchor].tolist()
        each = zip(anchors, asked, answers.pairs.by_query(len(queries)), strict=True)
        return [reasons for query in each for reasons in explainer.explain(*query)]

    def _known_answers(self, part: int) -> AnswerIndex:
        if part not in self._known:
            require_known_triples(self._stored, "Known triples cannot be left out")
            triples = np.concatenate(list(stream_known(self._stored, "active")))
            self._known[part] = AnswerIndex(triples, [part])
        return self._known[part]


def require_second_stage(model: StoredModel, what: str) -> None:
    if not model.is_refined:
        raise InputError(
            f"{what} come from a second stage, and this model has none. `kgeflow refine` adds one."
        )


def describe_untrained(model: StoredModel, kind: str, row: int, count: int) -> str:
    """The warning that `count` labels were asked about that are untrained. It names one of them."""
    labels = model.entities if kind == "entity" else model.relations
    advice = "Don't rely on answers about it."
    if kind == "entity" and model.has_text and labels.descriptions[row].is_valid:
        advice = "Any answers of the second stage come from its text alone."
    warning = (
        f"The {kind} {excerpt(labels[row])} is in no training triple of this model, so its "
        f"embedding is untrained. {advice}"
    )
    return warning if count == 1 else f"{warning} The same holds for {count - 1:,} more."


def _answer_each(
    requests: Iterable[Request],
    resolve: Callable[[Request], object],
    answer_all: Callable[[Ints], Iterable[Answer]],
) -> list[Answer | InputError]:
    """Resolve each request to ids, answer the valid ones together, and keep the others' errors."""
    resolved = []
    for request in requests:
        try:
            resolved.append(resolve(request))
        except InputError as error:
            resolved.append(error)
    valid = [ids for ids in resolved if not isinstance(ids, InputError)]
    answers = iter(answer_all(np.array(valid, np.int64)) if valid else ())
    return [each if isinstance(each, InputError) else next(answers) for each in resolved]


def _rankings(
    answers: Answers, queries: int, labels: Labels, reasons: list[list[Reason]] | None = None
) -> list[Ranking]:
    pairs, scores, probabilities = answers
    absent: list[Any] = [None] * len(scores)
    chances = absent if probabilities is None else probabilities.tolist()
    names = labels.attributes[NAME].take(pairs.ids).to_pylist() if labels.has_names else absent
    found = map(Ranked, labels.at(pairs.ids), scores.tolist(), chances, reasons or absent, names)
    rankings: list[Ranking] = [[] for _ in range(queries)]
    for query, answer in zip(pairs.queries.tolist(), found, strict=True):
        rankings[query].append(answer)
    return rankings
