"""Gathering what the report on a model shows."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Floats, Ints
from kgeflow.data.changes import GraphChanges
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.report import describe_role
from kgeflow.evaluation import describing
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.evaluation.queries import is_in_sample, read_sample
from kgeflow.inference.predictor import BatchPredictor, Options
from kgeflow.models.folder import REPORT, SECOND_STAGE, StoredModel, before_refit, read_history
from kgeflow.models.known import are_among, stream_known
from kgeflow.reporting.templates import write_page

MAX_RELATIONS = 500  # in a table
MAX_MAPPED_ENTITIES = 1500
MAX_TRIPLES_FOR_ROLES = 2**20
RULES_PER_RELATION = 3
EXAMPLES = 8
ANSWERS_PER_EXAMPLE = 5

ROLE_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#5d3a9b")
OTHER_COLOUR = "#c5cad3"


class Example(NamedTuple):
    """A triple, and the tails that the model predicts for its head and its relation, by name."""

    head: str
    relation: str
    tail: str
    answers: list[tuple[str, str]]  # best first, each as "right", "trained" or "new"


def write_report(
    title: str,
    model_folder: Path,
    dataset_folder: Path,
    metrics: EvaluationReport | None,
    notes: Mapping[str, str],
    changes: GraphChanges | None = None,
    target_metrics: EvaluationReport | None = None,
) -> Path:
    """Write report.html into a model's folder. The dataset must be the one that it was trained on.

    `notes` are further facts to list at the top, by their headings. A refit model is shown as it
    was before the refit, since it has learned every triple that could be an example.
    """
    model = StoredModel.open(before_refit(model_folder))
    dataset = Dataset.open(dataset_folder)
    split = "test" if dataset.sizes["test"] else "train"
    by_relation = list(metrics.by_relation.items()) if metrics else []
    by_relation.sort(key=lambda item: -item[1].queries)
    write_page(
        "report.html",
        model_folder / REPORT,
        describing=describing,
        title=title,
        facts=_facts(model, dataset) | dict(notes),
        metrics=metrics,
        target_metrics=target_metrics,
        by_relation=by_relation[:MAX_RELATIONS],
        changes=changes,
        changed_relations=list(changes.by_relation.items())[:MAX_RELATIONS] if changes else [],
        curves=_draw_curves(model),
        second_stage=_describe_second_stage(model) if model.is_refined else None,
        schema=dataset.manifest.get("schema", [])[:MAX_RELATIONS],
        describe_role=describe_role,
        map=_draw_entity_map(model, dataset),
        examples=_examples(model, dataset, split),
        split=split,
    )
    return model_folder / REPORT


def _facts(model: StoredModel, dataset: Dataset) -> dict[str, str]:
    report = model.manifest["report"]
    entities = model.entities.active.sum()
    relations = model.relations.active.sum()
    sizes = ", ".join(f"{size:,} {split}" for split, size in dataset.sizes.items())
    start = "a warm start" if model.lineage else "a cold start"
    return {
        "Model": f"{model.scorer.definition.name}, {model.scorer.dim} floats per entity",
        "Graph": f"{entities:,} entities, {relations:,} relations; triples: {sizes}",
        "Training": f"{report['steps']:,} steps in {report['wall_seconds']:,.0f} s, from {start}",
    }


def _draw_curves(model: StoredModel) -> dict[str, str]:
    """The SVG of each curve that has any points, by its title."""
    from kgeflow.reporting.charts import draw_curve  # matplotlib is slow to import

    history = read_history(model.path)
    curves = {}
    for title, key, points in (
        ("Training loss", "loss", history["training"]),
        ("Validation MRR", "mrr", history["validation"]),
    ):
        if points:
            steps = [point["step"] for point in points]
            curves[title] = draw_curve(key, title, steps, [point[key] for point in points])
    return curves


def _describe_second_stage(model: StoredModel) -> dict[str, object]:
    """Its verdict, its reliability plot, and the best rules of the commonest relations."""
    from kgeflow.reporting.charts import draw_reliability  # matplotlib is slow to import

    report = model.manifest[SECOND_STAGE]["report"]
    said, right = ([own[key] for own in report["reliability"]] for key in ("probability", "right"))
    commonest = np.argsort(-model.relations.train_degree, kind="stable")[:MAX_RELATIONS]
    return {
        "reason": report["reason"],
        "bins": report["reliability"],
        "svg": draw_reliability("reliability", "Reliability of the probabilities", said, right),
        "rules": BatchPredictor(model).rules(model.relations.at(commonest), RULES_PER_RELATION),
    }


def _draw_entity_map(model: StoredModel, dataset: Dataset) -> dict[str, object]:
    """Plot a sample of the entities, for the template. The commonest roles get a colour each."""
    from kgeflow.reporting.charts import draw_map  # matplotlib is slow to import

    ids = np.flatnonzero(model.entities.active)
    ids = ids[is_in_sample(np.arange(len(ids)), MAX_MAPPED_ENTITIES, len(ids))]
    vectors = model.scorer.vectors(model.tables["entity"][ids], model.scorer.definition.entities)

    roles = _usual_roles(ids, dataset)
    commonest = [role for role, _ in Counter(roles.values()).most_common(len(ROLE_COLOURS))]
    legend = dict(zip(commonest, ROLE_COLOURS, strict=False)) | {"any other": OTHER_COLOUR}
    group_of = {
        entity: commonest.index(role) for entity, role in roles.items() if role in commonest
    }
    svg = draw_map(
        name="map",
        title="Map of the embeddings",
        points=_principal_components(vectors),
        labels=list(map(model.entities.readable, ids.tolist())),
        groups=np.array([group_of.get(entity, len(commonest)) for entity in ids.tolist()]),
        palette=list(legend.values()),
    )
    return {"svg": svg, "entities": len(ids), "legend": legend}


def _usual_roles(entities: Ints, dataset: Dataset) -> dict[int, str]:
    """The role that each entity has most often in training, such as "head of lives_in"."""
    triples = read_sample(dataset.split("train"), MAX_TRIPLES_FOR_ROLES)
    uses: Counter[tuple[int, int, str]] = Counter()
    for end, column in {"head": HEAD, "tail": TAIL}.items():
        pairs = triples[np.isin(triples[:, column], entities)][:, [column, RELATION]]
        uses.update((entity, relation, end) for entity, relation in pairs.tolist())
    roles = {}
    for (entity, relation, end), _ in reversed(uses.most_common()):  # the commonest is set last
        roles[entity] = f"{end} of {dataset.relations[relation]}"
    return roles


def _principal_components(rows: Floats) -> Floats:
    """The first two principal components of the rows' directions: [n, D] -> [n, 2]."""
    directions = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    components, _, _ = np.linalg.svd(directions - directions.mean(axis=0), full_matrices=False)
    missing = max(0, 2 - components.shape[1])
    return np.pad(components[:, :2], [(0, 0), (0, missing)])


def _examples(model: StoredModel, dataset: Dataset, split: str) -> list[Example]:
    """Predict the tails of a few of the split's triples."""
    entities = model.entities
    triples = read_sample(dataset.split(split), EXAMPLES).tolist()
    queries = [(entities[head], model.relations[relation], None) for head, relation, _ in triples]
    rankings = BatchPredictor(model).completions(queries, Options(ANSWERS_PER_EXAMPLE))
    answers = [[found.label for found in each] for each in rankings if isinstance(each, list)]

    predicted = [
        (head, relation, entities.id_of(label))
        for (head, relation, _), labels in zip(triples, answers, strict=True)
        for label in labels
    ]
    predicted_ids = np.array(predicted, np.int64).reshape(-1, 3)
    was_trained_on = iter(are_among(predicted_ids, stream_known(model, "trained")).tolist())
    examples = []
    for (head, relation, tail), labels in zip(triples, answers, strict=True):
        marked = []
        for answer in map(entities.id_of, labels):
            mark = "trained" if next(was_trained_on) else "new"
            marked.append((entities.readable(answer), "right" if answer == tail else mark))
        shown = entities.readable(head), model.relations[relation], entities.readable(tail)
        examples.append(Example(*shown, marked))
    return examples
