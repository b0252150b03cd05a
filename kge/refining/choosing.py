"""Whether a flow run refines the model that it has trained."""

from kgeflow.data.dataset import Dataset
from kgeflow.models.folder import StoredModel
from kgeflow.runtime.progress import log
from kgeflow.settings.overrides import Overrides, section
from kgeflow.settings.schema import PublishSettings, RankerSettings, steps_per_epoch

MAX_TRIPLES_BY_DEFAULT = 20_000_000  # indexing them takes about 3 GB


def should_refine(model: StoredModel, dataset: Dataset, overrides: Overrides) -> bool:
    """Apply `ranker.enabled`, and log why there is no second stage if one may be expected."""
    enabled = section(overrides, "ranker", RankerSettings).enabled
    if enabled == "false":
        return False
    triples = dataset.sizes["train"]
    one_epoch = steps_per_epoch(triples, model.manifest["train"]["batch_size"])
    # A warm start builds on earlier epochs, however short it is itself.
    is_brief = not model.lineage and model.manifest["report"]["steps"] < one_epoch
    if not section(overrides, "publish", PublishSettings).known_triples:
        cause = "it needs the graph, which publish.known_triples=false keeps out of the registry"
    elif not dataset.split("valid", model.targets).size:
        cause = "there are no validation triples to fit it on"
    elif enabled == "auto" and is_brief:
        cause = "the training was shorter than one epoch. ranker.enabled=true would add one"
    elif enabled == "auto" and triples > MAX_TRIPLES_BY_DEFAULT:
        cause = "the graph is very large. ranker.enabled=true would add one"
    else:
        return True
    log.info("The model gets no second stage: %s.", cause)
    return False
