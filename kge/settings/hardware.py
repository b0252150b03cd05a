"""Deriving the settings that follow from the hardware: devices, workers, back end and precision."""

from kgeflow.devices.discovery import CPU, resolve_devices
from kgeflow.errors import InputError
from kgeflow.models.comparators import DOT
from kgeflow.runtime.machine import usable_cores
from kgeflow.runtime.progress import log
from kgeflow.settings.installed_models import find_model
from kgeflow.settings.overrides import Overrides, section
from kgeflow.settings.schema import ClusterSettings

TRIPLES_PER_WORKER = 20_000  # below this a further process costs more to start than it saves
WORKERS_PER_GPU = 2  # with host tables: one gathers and updates rows while the other has the GPU


def shard_over_hosts(overrides: Overrides) -> Overrides:
    """Add the settings that shard the tables over `cluster.hosts`, if any hosts are named."""
    cluster = section(overrides, "cluster", ClusterSettings)
    ranks = len(cluster.host_names) * cluster.ranks_per_host
    if ranks == 1:
        raise InputError(
            "Setting cluster.hosts gives only one rank. Name more hosts, raise "
            "cluster.ranks_per_host, or run kgeflow on that host itself."
        )
    return shard_over_ranks(ranks, overrides) if ranks else overrides


def shard_over_ranks(ranks: int, overrides: Overrides) -> Overrides:
    """Add the settings that shard the tables over some ranks, each of which is one worker."""
    if overrides.get("train.tables") in ("device", "disk"):
        raise InputError(
            f"Setting train.tables cannot be {overrides['train.tables']!r} under torchrun, which "
            "splits the tables over the ranks' memory. Leave it unset."
        )
    if overrides.get("train.workers", 1) not in (1, ranks):
        log.warning("Each rank is one worker, whatever train.workers: see --nproc-per-node")
    return overrides | {"train.tables": "sharded", "train.workers": ranks}


def check_devices(overrides: Overrides) -> None:
    """Refuse a `train.device` that is absent, or that the back end or the workers cannot use."""
    if overrides.get("train.device", "auto") == "auto":
        return
    is_local = not overrides.get("cluster.hosts")
    devices = resolve_devices(overrides["train.device"], must_exist=is_local)
    if CPU not in devices and overrides.get("train.backend") == "numba":
        raise InputError("Setting train.backend cannot be 'numba' on a GPU. Use 'torch'.")
    workers = overrides.get("train.workers", len(devices))
    if workers < len(devices):
        raise InputError(
            f"Setting train.workers cannot be {workers}: train.device lists {len(devices)} "
            "devices, and each needs a worker. Raise it, or list fewer. A resumed run keeps "
            "its workers."
        )


def derive_devices(values: Overrides) -> None:
    """`auto` takes a GPU if there is one, unless numba or several workers were asked for."""
    wanted = values["train.device"]
    suits_the_cpu = values["train.backend"] == "numba" or values.get("train.workers", 1) > 1
    if wanted == "auto" and suits_the_cpu:
        wanted = CPU
    is_local = not values["cluster.hosts"]  # or else each rank looks for its own device
    values["train.device"] = ",".join(resolve_devices(wanted, must_exist=is_local))


def uses_gpus(values: Overrides) -> bool:
    return CPU not in values["train.device"].split(",")


def derive_execution(values: Overrides, triples: int) -> None:
    """Fill in how a graph of so many training triples is trained on the chosen devices."""
    devices = values["train.device"].split(",")
    if values["train.tables"] == "sharded":
        values.setdefault("train.staleness", 2)  # a step for the rows, and one for the gradients
        values.setdefault("train.sync_interval", 0)  # the ranks keep in step anyway
    if uses_gpus(values):
        _derive_for_gpus(values, len(devices))
    else:
        _derive_for_cpu(values, triples, min_workers=len(devices))
    workers = values["train.workers"]
    values.setdefault("train.sync_interval", 500 * workers if workers > 1 else 0)
    _derive_buckets(values)


def _derive_buckets(values: Overrides) -> None:
    """A table in memory is one bucket. How many one on disk needs is for the plan to say."""
    if values["train.tables"] != "disk":
        values["train.buckets"] = 1
    buckets = values.setdefault("train.buckets", 1)
    held = values["train.buckets_in_memory"] = min(
        buckets, values.get("train.buckets_in_memory", 2)
    )
    if held == 1 < buckets:
        raise InputError(
            "Setting train.buckets_in_memory cannot be 1: a triple's head and tail may be in two "
            "buckets. Use 2 or more."
        )


def _derive_for_cpu(values: Overrides, triples: int, min_workers: int) -> None:
    """The CPU gets numba, and as many workers as the graph keeps busy."""
    from kgeflow.kernels import products  # numba is slow to import, and checks need none

    model = find_model(values["model.name"])
    chunk = min(values["negatives.chunk"], values["train.batch_size"])
    multiplications = chunk * values["negatives.count"] * values["model.dim"]
    suits_bf16 = model.comparator is DOT and products.bfloat16_pays(multiplications)
    _replace_auto(
        values,
        backend="numba",
        tables="host",
        precision="bf16" if suits_bf16 else "fp32",
    )

    has_private_tables = values["train.backend"] == "torch" and values["train.tables"] == "device"
    workers = 1 if has_private_tables else min(triples // TRIPLES_PER_WORKER, _max_workers(values))
    values.setdefault("train.workers", max(min_workers, workers))
    values.setdefault("train.staleness", 0)


def _derive_for_gpus(values: Overrides, gpus: int) -> None:
    """A lone worker keeps the tables on its GPU, and several share them in host memory.

    Whether the tables fit on the GPU is for the plan to say.
    """
    is_alone = values.get("train.workers", gpus) == 1
    _replace_auto(
        values, backend="torch", tables="device" if is_alone else "host", precision="fp32"
    )
    is_on_device = values["train.tables"] == "device"
    if is_on_device and not is_alone:
        raise InputError(
            "Setting train.tables cannot be 'device' with several workers or GPUs, which share "
            "the entity table in host memory. Use 'host', or one worker."
        )
    per_gpu = 1 if is_on_device else max(1, min(WORKERS_PER_GPU, _max_workers(values) // gpus))
    values.setdefault("train.workers", gpus * per_gpu)
    values.setdefault("train.staleness", 0 if is_on_device else 1)


def _replace_auto(values: Overrides, **choices: str) -> None:
    """Give each of these `train` settings its choice, if it is "auto"."""
    for key, choice in choices.items():
        if values[f"train.{key}"] == "auto":
            values[f"train.{key}"] = choice


def _max_workers(values: Overrides) -> int:
    """How many workers the cores can run at once."""
    workers: int = usable_cores() // values["train.threads"]
    return workers
