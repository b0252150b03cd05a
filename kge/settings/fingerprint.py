"""Which settings go into a fingerprint, so that a new release leaves old fingerprints as they are.

There are two fingerprints. A training's covers the resolved settings, and tells whether a model
folder is up to date. A request's covers only the user's overrides, and tells whether a registered
version exists already. So a default that changes makes no new version.
"""

from kgeflow.errors import InputError
from kgeflow.io.folders import Json, absolute, file_digest, fingerprint_of
from kgeflow.models.portable import definition_to_json
from kgeflow.settings.installed_models import find_model
from kgeflow.settings.model_defaults import defaults_for
from kgeflow.settings.overrides import Overrides, flatten, nest
from kgeflow.settings.schema import FIELDS, NOT_FOR_TRAINING, Settings

# The settings that format 1 hashed. Never add to these: every stored fingerprint would change.
_RELEASED = {
    "model": "name dim gamma reciprocal init init_scale projection_init",
    "loss": "name adversarial_temperature margin pairwise relation_weight edge_weights subsampling",
    "regularizer": "name over power weight",
    "negatives": "count from_batch chunk mask_known",
    "train": "batch_size optimizer lr matrix_lr_share lr_decay_share lr_drop_step seed steps "
    "epochs max_seconds validate_every validation_triples patience trials workers threads "
    "sync_interval backend device precision",
    "partition": "strategy",
}
ALWAYS_HASHED = {f"{name}.{key}" for name, keys in _RELEASED.items() for key in keys.split()}

# Any other setting is hashed only when it is not neutral. It is neutral at the value that trains
# as kgeflow did before the setting existed: its default, unless another value is listed here.
NEUTRAL_VALUES: Overrides = {
    "train.staleness": 0,
    "train.buckets": 1,
    "train.buckets_in_memory": 1,
    "negatives.sampler": "uniform",
}

# These change how a training is run, and its result only through the buckets that they call for.
OPERATIONAL = (
    "train.checkpoint_seconds",
    "train.stall_seconds",
    "train.recoveries",
    "train.tables",
    "train.memory_gb",
)
# These change how a version is made or judged, and not what it holds. Each is a key's start.
NOT_IN_A_REQUEST = (
    "evaluation.",
    "gate.",
    "index.",
    "recommend.",
    "publish.retry",
    "cluster.port",
    "cluster.scheduler",
    *OPERATIONAL,
)


def is_later_setting(key: str) -> bool:
    """Whether a setting can change a training's result, and is not among those always hashed."""
    is_for_training = key.partition(".")[0] not in NOT_FOR_TRAINING
    return is_for_training and key not in ALWAYS_HASHED and key not in OPERATIONAL


def neutral_value(key: str) -> object:
    """The value of a later setting at which it has no effect."""
    return NEUTRAL_VALUES.get(key, FIELDS[key].default)


def hashed_settings(settings: Settings) -> Json:
    """The resolved settings that a training's fingerprint covers, nested by section."""
    hashed = {
        key: value
        for key, value in flatten(settings.for_training())
        if key in ALWAYS_HASHED or (is_later_setting(key) and value != neutral_value(key))
    }
    return nest(hashed)


def with_later_settings(stored: Json) -> Overrides:
    """Stored training settings by dotted key, with each setting that they lack set to neutral.

    A checkpoint of an earlier release then goes on as it began, whatever the defaults are now.
    """
    later = {key: neutral_value(key) for key in FIELDS if is_later_setting(key)}
    return later | dict(flatten(stored))


def request_fingerprint(dataset_digest: str, overrides: Overrides) -> str:
    """The hash of a graph's triples and the user's own settings."""
    return fingerprint_of([dataset_digest, _requested(overrides)])


def settings_fingerprint(overrides: Overrides) -> str:
    """The hash of the user's own settings, which tells a night's retraining from an experiment."""
    return fingerprint_of(_requested(overrides))


def named_contents(values: Overrides) -> Overrides:
    """By setting, the hash of what it only names: a file, or a model from another package."""
    hashes = {}
    name = values.get("model.name")
    if name and not find_model(name).is_built_in:
        dim = values.get("model.dim", defaults_for(name).dim)
        stored = definition_to_json(find_model(name), dim)
        hashes["model.name"] = fingerprint_of(stored | {"formula": None, "paper": None})
    if file := values.get("negatives.known_false"):
        try:
            hashes["negatives.known_false"] = file_digest(absolute(file))
        except OSError as error:
            raise InputError(
                f"Cannot read {absolute(file)}, the file of negatives.known_false: "
                f"{error.strerror}. Check the path."
            ) from error
    return hashes


def _requested(overrides: Overrides) -> Overrides:
    kept = {key: value for key, value in overrides.items() if not key.startswith(NOT_IN_A_REQUEST)}
    return kept | named_contents(overrides)
