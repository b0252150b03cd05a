"""Declares every setting once, with its type, its default and its description.

The reference page and Prefect's run form show these descriptions. A setting that has no default
here gets one in `derived`, to suit the other settings and the graph.
"""

import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from kgeflow.devices.discovery import CPU, normalize_device
from kgeflow.models.definitions import MODELS
from kgeflow.models.scorer import Side
from kgeflow.optimizers import OPTIMIZERS, Optimizer
from kgeflow.settings.installed_models import normalize_model_name
from kgeflow.settings.lists import LIST_ADVICE, LabelList

if TYPE_CHECKING:
    OptimizerName = str
else:
    OptimizerName = Literal[*OPTIMIZERS]

# The sections that have no effect on the trained model.
NOT_FOR_TRAINING = {
    "evaluation",
    "cluster",
    "retrain",
    "gate",
    "publish",
    "recommend",
    "ranker",
    "index",
}

MAX_BUCKETS = 512


def steps_per_epoch(triples: int, batch_size: int, cuts: int = 0) -> int:
    """Count the steps that present each triple once for its head and once for its tail.

    That is enough for any so many `cuts` through the triples, which no batch may span.
    """
    return len(Side) * min(triples, math.ceil(triples / batch_size) + cuts)


def _normalize_switch(value: object) -> str:
    return str(value).lower()


Switch = Annotated[Literal["auto", "true", "false"], BeforeValidator(_normalize_switch)]


def _normalize_hosts(hosts: object) -> str | None:
    """Join host names with commas. Refuse a leading dash, which ssh would take for an option."""
    names = re.findall(r"""[^\s,\[\]"']+""", str(hosts or ""))
    if not all(re.fullmatch(r"(\w[\w.-]*@)?\w[\w.:-]*", name) for name in names):
        raise ValueError("it should be a list such as node1,node2 or me@10.0.0.1,me@10.0.0.2")
    return ",".join(names) or None


class Section(BaseModel):
    """A group of settings. It is frozen, and refuses unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelSettings(Section):
    """The model: the formula that scores a triple, and the size and first values of its vectors."""

    name: Annotated[str, AfterValidator(normalize_model_name)] = Field(
        "ComplEx",
        description=f"The scoring formula: one of {', '.join(MODELS)}, in any letter case, or one "
        "that an installed package adds. Keep the default unless you need another's geometry, or "
        "must match someone else's model.",
    )
    dim: int = Field(
        ge=1,
        description="The length of each entity's embedding, in floats; a complex number takes "
        "two. More can fit a richer graph, and cost memory and time in proportion.",
    )
    gamma: float = Field(
        ge=0,
        description="The margin γ of the models that measure a distance: a triple's score is γ "
        "minus the distance, so set it near the distance that should part true triples from false "
        "ones. It also sets the default of `model.init_scale`.",
    )
    reciprocal: bool = Field(
        True,
        description="Learn a second vector for each relation, for its inverse, and use that to "
        "predict heads. Turn it off to match a model from a tool that has none.",
    )
    init: Literal["normal", "uniform"] = Field(
        description="The distribution of the embeddings' random first values. Phases (angles) "
        "always start uniform over the whole circle."
    )
    init_scale: float = Field(
        gt=0,
        description="The size of those first values: the standard deviation of `normal`, or the "
        "bound of `uniform`. For `uniform` it defaults to ρ = (γ + 2) / dim, with half the dim "
        "for RotatE. PairRE's values lie around 1, and the others' around 0.",
    )
    projection_init: Literal["identity", "uniform"] = Field(
        "identity",
        description="How TransR's projection matrices start: as the identity, or uniform from −1 "
        "to 1, as in DGL-KE.",
    )


class LossSettings(Section):
    """The loss: what training minimises, so that true triples score higher than negatives."""

    name: Literal["softmax", "logsigmoid", "logistic", "bce", "hinge"] = Field(
        description="The loss function. `softmax` is the cross-entropy of the true answer among "
        "the sampled negatives. `logsigmoid`, `logistic` and `bce` are three names for one "
        "function, which pushes true triples' scores up and negatives' down. `hinge` stops "
        "pushing at `loss.margin`.",
    )
    adversarial_temperature: float = Field(
        ge=0,
        description="How much more the hard negatives count, which are those that the model "
        "scores highly (self-adversarial sampling). At 0 all count alike. `softmax` and the "
        "pairwise losses ignore it.",
    )
    margin: float = Field(
        1.0, ge=0, description="The margin of the `hinge` loss. The other losses ignore it."
    )
    pairwise: bool = Field(
        False,
        description="Apply the loss to the gap between a true triple's score and each negative's, "
        "and not to each score alone. `softmax` ignores it.",
    )
    relation_weight: float = Field(
        0.0,
        ge=0,
        description="Also train the model to predict the relation from the head and the tail, by "
        "a softmax over all relations with this weight; 0 is off. It can raise accuracy: the "
        "recipe `best-fb15k-237` uses 1.5. RESCAL, TransR, RotatE, pRotatE and PairRE ignore it.",
    )
    edge_weights: bool = Field(
        True,
        description="Multiply each triple's loss by its weight, if the dataset has weights. Turn "
        "it off to ignore them.",
    )
    subsampling: bool = Field(
        False,
        description="Give less weight to triples whose (head, relation) or (relation, tail) pair "
        "is frequent, as the RotatE code does.",
    )

    @property
    def hinge_margin(self) -> float | None:
        """The margin, or None if the loss is not `hinge`."""
        return self.margin if self.name == "hinge" else None


class RegularizerSettings(Section):
    """The regulariser: a penalty on large embeddings, which keeps the model from overfitting."""

    name: Literal["n3", "lp"] = Field(
        "n3",
        description="The penalty on one embedding. `n3` is the sum of the cubed moduli of its "
        "numbers, and `lp` the sum of abs(x)^power over its floats.",
    )
    over: Literal["triples", "rows", "tables"] = Field(
        "triples",
        description="Which embeddings are penalised. `triples` takes the head, the relation and "
        "the tail of each triple, and the mean over the batch. `rows` sums over the embeddings "
        "that a step reads, as DGL-KE does. `tables` sums over all of them, as the RotatE code "
        "does.",
    )
    power: int = Field(2, ge=1, description="The exponent of `lp`; 2 gives the usual L2 penalty.")
    weight: float = Field(
        ge=0,
        description="The penalty's weight, beside the mean loss; 0 is off. Raise it if validation "
        "MRR falls while the loss still improves. A sparser graph needs more.",
    )

    @property
    def is_dense(self) -> bool:
        """Whether it gives every row a gradient at every step."""
        return self.over == "tables" and self.weight > 0


class NegativeSettings(Section):
    """Negatives: false triples to learn from, made by replacing a true triple's head or tail."""

    count: int = Field(
        ge=1,
        description="How many negatives each training triple is compared with. They are drawn "
        "at random from the entities. More give a more accurate model and slower steps.",
    )
    sampler: Literal["uniform", "stratified"] = Field(
        description="How they are drawn. `uniform` gives every entity the same chance in each "
        "draw. `stratified` goes through the entities in shuffled passes, in which each comes in "
        "proportion to the square root of its number of triples, and learns in fewer epochs. It "
        "is the default for ComplEx, DistMult, SimplE and QuatE with `softmax` on over a thousand "
        "entities, unless you give `negatives.count`, `negatives.from_batch` or `negatives.typed`.",
    )
    from_batch: int = Field(
        0,
        ge=0,
        description="How many further negatives to take from the true answers of the batch, "
        "starting with the chunk's own, so that frequent entities are drawn more often. It is "
        "there to match DGL-KE. TransR takes them before it sorts the batch by relation.",
    )
    chunk: int = Field(
        ge=1,
        description="How many training triples share one draw of negatives; 1 gives each its own. "
        "Larger chunks are faster, and go best with `partition.strategy=random`. The default is "
        "doubled on a large graph with stratified negatives or a GPU, and under torchrun, where "
        "negatives cross the network. It is doubled twice only for two ranks.",
    )
    typed: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The fraction of `negatives.count` that is drawn from entities of the same "
        "types as the true answer, if an entities file gave types. At 1 the model never learns "
        "which types are wrong, so use it only with `evaluate --typed`.",
    )
    mask_known: bool = Field(
        False,
        description="Ignore every negative that is in fact a training triple, as the RotatE code "
        "does. Without it, only a triple's own answer is ignored.",
    )
    known_false: str | None = Field(
        None,
        description="A file of triples that you know to be false, in any format that `kgeflow "
        "ingest` reads. Beside the drawn negatives, a training triple is then compared with a "
        "false one that differs from it only in the head or the tail.",
    )
    known_false_weight: float = Field(
        1.0,
        gt=0,
        description="The weight of that comparison, beside the training triple's own loss.",
    )

    @property
    def is_stratified(self) -> bool:
        return self.sampler == "stratified"

    @property
    def typed_count(self) -> int:
        return round(self.typed * self.count)

    @property
    def total(self) -> int:
        return self.count + self.from_batch


class TrainSettings(Section):
    """Training: the optimiser, how long it runs, and the hardware that it runs on."""

    batch_size: int = Field(
        ge=1,
        description="How many triples each step learns from. Larger batches take less time for "
        "each triple, and give fewer updates in an epoch. The default is larger on a GPU.",
    )
    optimizer: OptimizerName = Field(
        "adagrad",
        description="How gradients become updates. "
        + " ".join(f"`{name}` {optimizer.summary}." for name, optimizer in OPTIMIZERS.items()),
    )
    lr: float = Field(
        gt=0,
        description="The learning rate: how far a step moves the embeddings. Lower it if the loss "
        "diverges, and raise it if the loss falls too slowly. The default suits the model and the "
        "optimiser.",
    )
    matrix_lr_share: float = Field(
        ge=0,
        description="The learning rate of RESCAL's and TransR's relation matrices, as a fraction "
        "of `train.lr`.",
    )
    lr_decay_share: float = Field(
        0.7,
        ge=0,
        le=1,
        description="The fraction of the run, at its end, over which the learning rate falls "
        "linearly to 0. At 0 the learning rate stays constant.",
    )
    lr_drop_step: int = Field(
        0,
        ge=0,
        description="After this many steps, and after 3, 9, … times as many, divide the learning "
        "rate by 10 and reset the optimiser's state, as the RotatE code does; 0 never does.",
    )
    seed: int = Field(
        0,
        ge=0,
        description="The seed of the random numbers. With one CPU worker, the same seed repeats a "
        "run exactly.",
    )
    steps: int | None = Field(
        ge=0,
        description="How long to train, in steps over all workers. A step is one batch, with "
        "negatives for either its heads or its tails. Of `train.steps` and `train.epochs`, the "
        "one set last wins.",
    )
    epochs: int | None = Field(
        ge=0,
        description="How long to train, in passes over the training triples. A pass presents each "
        "triple twice: once to predict its head, and once its tail. Raise it first for more "
        "accuracy.",
    )
    max_seconds: float | None = Field(
        None,
        gt=0,
        description="Stop after this many seconds, validation included, even if steps remain.",
    )
    validate_every: int = Field(
        ge=0,
        description="Measure the MRR on validation triples every so many steps and at the end, "
        "and keep the best model. 0 never validates, and keeps the last model.",
    )
    validation_triples: int = Field(
        ge=1,
        description="How many validation triples are sampled for that measurement. More make it "
        "less noisy, and slower.",
    )
    patience: int = Field(
        ge=0,
        description="Stop early after this many validations without a new best MRR. 0 never stops "
        "early, and is the default when `train.steps` or `train.epochs` is given.",
    )
    trials: int = Field(
        ge=0,
        description="How many short trial runs may come first, to choose `regularizer.weight`, "
        "and `model.dim` if it is unset, on the validation split. 0 saves their time, and so does "
        "1, since a lone trial is not run. The default is 0 for a model with no regulariser, and "
        "when that weight, a length or a time limit is given.",
    )
    workers: int = Field(
        ge=1,
        description="How many processes train side by side. The default follows the cores or "
        "GPUs, and the size of the graph. Under torchrun, each rank is one worker.",
    )
    threads: int = Field(
        1, ge=1, description="How many threads each worker uses for its matrix products."
    )
    sync_interval: int = Field(
        ge=0,
        description="Workers wait for each other every so many steps, so that none runs far "
        "ahead. At 0 they wait only for validation.",
    )
    checkpoint_seconds: float = Field(
        300.0,
        ge=0,
        description="Write a checkpoint after every so many seconds of training, for `--resume` "
        "to go on from. 0 writes one only when the run is stopped or ends. For tables on disk, "
        "the default rises to 50 seconds for each gigabyte.",
    )
    stall_seconds: float = Field(
        120.0,
        gt=0,
        description="A worker that reports no progress for this many seconds counts as failed. "
        "Raise it if one step can take that long.",
    )
    recoveries: int = Field(
        5,
        ge=0,
        description="How many times a run recovers from a worker's failure before it gives up.",
    )
    tables: Literal["auto", "device", "host", "disk", "sharded"] = Field(
        "auto",
        description="Where the entities' embeddings are kept during training: in the GPU's memory "
        "(`device`), in main memory (`host`), or in files beside the output (`disk`), of which a "
        "few buckets are in memory at a time. `auto` is `device` for a lone worker on a GPU that "
        "has room, `host` if they fit `train.memory_gb`, and else `disk`. Under torchrun it is "
        "always `sharded`: split over the ranks.",
    )
    memory_gb: float | None = Field(
        None,
        gt=0,
        description="The most memory that the run may hold, in gigabytes, over all its processes. "
        "Unset, it is the machine's memory, or its container's limit.",
    )
    buckets: int = Field(
        ge=1,
        le=MAX_BUCKETS,
        description="With the tables on disk, how many buckets the entities are divided into. The "
        "default is at least 32, and as many as `train.memory_gb` calls for. At 1 the table is "
        "mapped whole, which is very slow unless it is small. With `train.tables=auto`, giving "
        "more chooses `disk`. Tables that are elsewhere ignore it.",
    )
    buckets_in_memory: int = Field(
        ge=1,
        description="How many of those buckets are trained on at a time. One more is in memory, "
        "on its way to or from the disk. More mean less waiting for the disk, and more varied "
        "negatives. The default is at most a quarter of the buckets.",
    )
    staleness: int = Field(
        ge=0,
        description="How many further steps a worker may start before a step's update reaches the "
        "embeddings in main memory, or on another rank. More hide the time of the transfer, and "
        "compute on older values. The default is 2 under torchrun, 1 for a GPU with "
        "`train.tables=host`, and else 0. On one machine, the `numba` back end ignores it.",
    )
    backend: Literal["auto", "numba", "torch"] = Field(
        "auto",
        description="What computes a step. `numba` is compiled kernels for the CPU, which `auto` "
        "takes there. `torch` is autograd, on any device.",
    )
    device: Annotated[str, BeforeValidator(normalize_device)] = Field(
        "auto",
        description="Where to train: `cpu`; `cuda`, which is the first GPU; or a list of GPUs, as "
        "in `0,1` or `cuda:0,cuda:1`. `auto` is `cuda` if there is a GPU, unless you ask for "
        "several workers or for `numba`.",
    )
    precision: Literal["auto", "fp32", "bf16"] = Field(
        "auto",
        description="The precision of the matrix products that score negatives in ComplEx, "
        "DistMult, SimplE, QuatE and RESCAL. `auto` takes `bf16` on a CPU where that is faster. "
        "Stored embeddings and evaluation never use `bf16`.",
    )

    @property
    def devices(self) -> list[str]:
        return self.device.split(",")

    @property
    def uses_gpus(self) -> bool:
        return CPU not in self.devices

    @property
    def is_sharded(self) -> bool:
        return self.tables == "sharded"

    @property
    def is_bucketed(self) -> bool:
        return self.buckets > 1

    @property
    def swaps(self) -> int:
        """How often an epoch replaces a bucket in memory with another (Mohoney et al. 2021)."""
        on_disk = self.buckets - self.buckets_in_memory
        return on_disk + sum(range(on_disk, 0, -max(1, self.buckets_in_memory - 1)))

    def device_of(self, worker: int) -> str:
        return self.devices[worker % len(self.devices)]

    def steps_per_epoch(self, triples: int, workers: int | None = None) -> int:
        """An epoch's steps, for triples that some `workers` share: by default, all of them."""
        return steps_per_epoch(triples, self.batch_size, self.swaps * (workers or self.workers))

    def length_for(self, triples: int, workers: int | None = None) -> int:
        """Return the run's length in steps, on so many training triples."""
        if self.epochs is None:
            return self.steps or 0
        return self.epochs * self.steps_per_epoch(triples, workers)


class PartitionSettings(Section):
    """Partitioning: how the training triples are divided among the workers."""

    strategy: Literal["relation", "random"] = Field(
        description="`relation` gives each worker its own relations, so that workers seldom "
        "update the same one. `random` gives each a random share, and so more varied batches."
    )


class TargetSettings(Section):
    """The relations that matter, if you will ask the model about only some."""

    relations: LabelList = Field(
        None,
        description="Aim at these relations. Training still learns from every triple, but early "
        "stopping, the trials and the gate look only at these, and `kgeflow run` holds out only "
        f"their triples. {LIST_ADVICE}",
    )


class TextSettings(Section):
    """Using the entities' descriptions, or else their names, from an entities file."""

    encoder: str | None = Field(
        None,
        description="A sentence-embedding model that the second stage reads the texts with: its "
        "name on the Hugging Face hub, such as `sentence-transformers/all-MiniLM-L6-v2`, or its "
        "folder. It needs the extra `text`. Unset, no text is encoded and nothing is downloaded.",
    )


class RankerSettings(Section):
    """The second stage, which ranks the best answers again, with probabilities and reasons."""

    enabled: Switch = Field(
        "auto",
        description="Whether `kgeflow run` refines the model. `auto` does so unless the training "
        "was shorter than one epoch, the graph has over 20 million training triples, or it would "
        "not fit in memory. A model is never refined without validation triples, or with "
        "`publish.known_triples=false`.",
    )


class IndexSettings(Section):
    """The approximate index, with which a large model answers link queries more quickly."""

    enabled: Switch = Field(
        "auto",
        description="Whether `kgeflow train` and `kgeflow run` build one. `auto` does so from "
        "200,000 entities on, unless the training was shorter than one epoch. It needs the extra "
        "`index`.",
    )


class EvaluationSettings(Section):
    """How `kgeflow run` ranks the test triples. `kgeflow evaluate` has a flag for each."""

    candidates: int | None = Field(
        None,
        ge=1,
        description="Rank each true answer against this many sampled entities, and not all of "
        "them. That is faster on a huge graph, and makes the metrics look far better.",
    )
    plus_by_degree: int = Field(
        0,
        ge=0,
        description="With `evaluation.candidates`, draw this many more candidates in proportion "
        "to their number of training triples. They are harder to beat.",
    )
    typed: bool = Field(
        False,
        description="Rank each answer only among the entities whose type suits the relation.",
    )
    filtered: bool = Field(
        True,
        description="Leave a query's other known answers out of its ranking, so that one right "
        "answer does not count against another.",
    )
    share: float = Field(
        gt=0,
        le=1,
        description="The fraction of the test triples to rank. The default is 1, except on graphs "
        "so large that ranking them all would take longer than training.",
    )


class ClusterSettings(Section):
    """Training, evaluating and recommending on several machines."""

    hosts: Annotated[str | None, BeforeValidator(_normalize_hosts)] = Field(
        None,
        description="The machines to train on, as names or addresses with commas between them. "
        "kgeflow starts torchrun on each through ssh. The others must be able to reach the first "
        "by its name.",
    )
    ranks_per_host: int = Field(
        1,
        ge=1,
        description="How many training processes each machine runs: one for each core or GPU to "
        "use there.",
    )
    port: int = Field(
        29500,
        ge=1,
        le=65_535,
        description="The port on the first machine that the processes connect to.",
    )
    scheduler: str | None = Field(
        None,
        description="The address of a Dask scheduler, as in `tcp://head:8786`. `kgeflow run` then "
        "evaluates and recommends on its workers, and not in threads of its own, and `kgeflow "
        "search` runs its trials there. It needs the extra `cluster`.",
    )

    @property
    def host_names(self) -> list[str]:
        return self.hosts.split(",") if self.hosts else []


class RetrainSettings(Section):
    """How `kgeflow run` trains a model whose name has a champion already."""

    warm_start: bool | None = Field(
        None,
        description="Begin from the champion's embeddings, which takes far less training than "
        "random values do. Unset, every run does so except an experiment, which has the champion's "
        "own triples and other settings.",
    )
    refit: bool | None = Field(
        None,
        description="Before publishing, go on to learn the held-out triples too. The metrics and "
        "the gate use the embeddings from before that. Unset, it is on with a time column, "
        "where the held-out triples are the newest.",
    )


class GateSettings(Section):
    """The gate: the check that decides whether a new version becomes the champion."""

    enabled: bool = Field(
        True,
        description="Promote a new version only if its graph keeps enough of the champion's, and "
        "it predicts about as well. Turn it off to promote every version.",
    )
    max_removed: float = Field(
        0.33,
        ge=0,
        le=1,
        description="The share of the champion's triples that may be gone before a version is "
        "held. A large relation may lose half its triples, or 1.5 times this share if that is "
        "more. Raise it for a sliding window. At 1, only a reversed graph is held for its loss.",
    )
    tolerance: float = Field(
        0.005,
        ge=0,
        le=1,
        description="Each promotion may lose a little validation MRR. Those losses are added up "
        "over successive champions, and their sum may not pass this.",
    )
    floor: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The lowest validation MRR with which a challenger passes the gate.",
    )


class PublishSettings(Section):
    """How `kgeflow run` puts a model in MLflow's registry."""

    known_triples: bool = Field(
        True,
        description="Store the graph's triples in the registered model, so that predictions can "
        "leave out what is known. Turn it off if the model's users may not see the graph.",
    )
    retry_seconds: float = Field(
        120.0, ge=0, le=86_400, description="How many seconds to keep trying while MLflow is down."
    )


class RecommendSettings(Section):
    """The table of new links that `kgeflow run` stores with each version."""

    relations: LabelList = Field(
        None,
        description="Recommend new links of these relations for every entity, as `kgeflow "
        f"recommend` does. Unset, no table is made. {LIST_ADVICE}",
    )
    side: Literal["tail", "head"] = Field(
        "tail", description="Whether to recommend tails for each head, or heads for each tail."
    )
    top: int = Field(10, ge=1, description="How many links each entity gets for each relation.")
    min_probability: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Leave out the links whose probability is below this. It needs a second stage.",
    )
    exact: bool = Field(
        False, description="Score every entity, even if the model has an approximate index."
    )


class Settings(Section):
    """All the settings of a run, with every derived value filled in."""

    model: ModelSettings
    loss: LossSettings
    regularizer: RegularizerSettings
    negatives: NegativeSettings
    train: TrainSettings
    partition: PartitionSettings
    target: TargetSettings
    text: TextSettings
    ranker: RankerSettings
    index: IndexSettings
    evaluation: EvaluationSettings
    cluster: ClusterSettings
    retrain: RetrainSettings
    gate: GateSettings
    publish: PublishSettings
    recommend: RecommendSettings

    @property
    def optimizer(self) -> Optimizer:
        """The definition that `train.optimizer` names."""
        return OPTIMIZERS[self.train.optimizer]

    @property
    def needs_known_answers(self) -> bool:
        """Whether training needs an index of each query's answers in the training split."""
        return self.negatives.mask_known or self.loss.subsampling

    @property
    def touches_every_row(self) -> bool:
        """Whether a step updates every embedding, and not only those of its batch."""
        return self.optimizer.is_dense or self.regularizer.is_dense

    @property
    def needs_whole_graph(self) -> bool:
        """Whether a step needs more than the triples and the rows of a few buckets."""
        return self.needs_known_answers or self.touches_every_row

    def flat(self) -> dict[str, Any]:
        """Return every value by its dotted key, as in "train.lr"."""
        sections = self.model_dump().items()
        return {f"{name}.{key}": value for name, own in sections for key, value in own.items()}

    def for_training(self) -> dict[str, Any]:
        """Return the sections that affect the trained model, as nested dictionaries."""
        return self.model_dump(exclude=NOT_FOR_TRAINING)


FIELDS: dict[str, FieldInfo] = {
    f"{name}.{key}": field
    for name, section in Settings.__annotations__.items()
    for key, field in section.model_fields.items()
}
