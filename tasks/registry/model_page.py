"""A registered model's description: what graph it is of, and how to call it."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from kgeflow.reporting.overview import Overview, RelationOverview, describe_size
from kgeflow.tasks.markdown import code, code_block
from kgeflow.tasks.registry.addresses import registry_page
from kgeflow.tasks.registry.tracking import source_of
from kgeflow.tasks.registry.versions import CHAMPION, uri_of

MAX_RELATIONS_LENGTH = 2000  # characters
MAX_TYPES_LENGTH = 800
CALL = """\
import mlflow
import pandas as pd

model = mlflow.pyfunc.load_model({uri!r})
question = pd.DataFrame([{question!r}])
params = {{'task': 'complete', 'top_k': 5}}
answers = model.predict(question, params=params)
print(answers['labels'][0])"""
OTHER_CALLS = (
    "That prints the five likeliest tails. Give `tail` in place of `head` to ask for heads. The "
    "task `score` rates whole triples, `similar` finds an `entity`'s neighbours, and `embed` gives "
    "its vector. An unknown label gets a message in the column `error`."
)


def describe_model(
    version: ModelVersion, run: Run, overview: Overview | None, is_champion: bool
) -> Iterator[str]:
    """Yield paragraphs of Markdown about a model, as it is in `version`: the champion, if any."""
    graph = f"the graph in {code(source)}" if (source := source_of(run)) else "a graph"
    size = ""
    if overview:
        size = f", which has {describe_size(overview.entities, overview.relations)}"
    link = f"[Version {version.version}]({registry_page(version.name, version.version)})"
    standing = "is the champion, the one to use" if is_champion else "is not the champion yet"
    yield (
        f"Predicts the missing links (head, relation, tail) of {graph}{size}. {link} {standing}, "
        "and its page says how good it is."
    )
    head, relation, _ = overview.example if overview else ("AN ENTITY", "A RELATION", "")
    uri = f"models:/{version.name}@{CHAMPION}" if is_champion else uri_of(version)
    yield "**To call it**, set `MLFLOW_TRACKING_URI` to this server. You don't need kgeflow."
    yield code_block(CALL.format(uri=uri, question={"head": head, "relation": relation}), "python")
    yield OTHER_CALLS
    if overview and overview.types:
        types = (f"{code(name)} ({count:,})" for name, count in overview.commonest_types.items())
        yield f"**Types of entity:** {', '.join(_first(types, overview.types, MAX_TYPES_LENGTH))}."
    if overview:
        relations = map(_describe_relation, overview.commonest_relations)
        lines = _first(relations, overview.relations, MAX_RELATIONS_LENGTH)
        listed = "".join(f"\n- {line}" for line in lines) if overview.types else ", ".join(lines)
        yield f"**Relations:**\n{listed}"


def _describe_relation(relation: RelationOverview) -> str:
    text = code(relation.label)
    if relation.triples is not None:
        text += f" ({relation.triples:,} in training)"
    if relation.heads and relation.tails:
        text += f" links {code(relation.heads)} to {code(relation.tails)}"
    return text


def _first(items: Iterable[str], total: int, characters: int) -> list[str]:
    """As many items as there is room for, and then how many of the `total` are left."""
    texts = list(items)
    shown = texts[: sum(length <= characters for length in accumulate(map(len, texts)))]
    return shown + [f"and {total - len(shown):,} more"] * (total > len(shown))
