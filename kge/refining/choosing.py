"""Whether a flow run refines the model that it has trained."""

from kgeflow.data.dataset import Dataset
from kgeflow.models.folder import StoredModel
from kgeflow.runtime.machine import usable_memory
from kgeflow.runtime.progress import format_bytes, log
from kgeflow.settings.overrides import Overrides, section
from kgeflow.settings.schema import PublishSettings, RankerSettings

MAX_TRIPLES_BY_DEFAULT = 20_000_000
BYTES_PER_TRIPLE = 150  # while the graph is indexed


def should_refine(model: StoredModel, dataset: Dataset, overrides: Overrides) -> bool:
    """Apply `ranker.enabled`, and log why there is no second stage if one may be expected."""
    enabled = section(overrides, "ranker", RankerSettings).enabled
    if enabled == "false":
        return False
    triples = dataset.sizes["train"]
    need = BYTES_PER_TRIPLE * triples + model.tables["entity"].nbytes  # which each query scans
    if not section(overrides, "publish", PublishSettings).known_triples:
        cause = "it needs the graph, which publish.known_triples=false keeps out of the registry"
    elif not dataset.split("valid", model.targets).size:
        cause = "there are no validation triples to fit it on"
    elif enabled == "auto" and model.is_barely_trained:
        cause = "the training was shorter than one epoch. ranker.enabled=true would add one"
    elif enabled == "auto" and triples > MAX_TRIPLES_BY_DEFAULT:
        cause = "the graph is very large. ranker.enabled=true would add one"
    elif enabled == "auto" and need > usable_memory(overrides.get("train.memory_gb")):
        cause = f"it would need {format_bytes(need)} of memory. ranker.enabled=true would try"
    else:
        return True
    log.info("The model gets no second stage: %s.", cause)
    return False
