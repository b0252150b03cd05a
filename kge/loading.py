"""Opening a model for prediction: from its folder or from the registry, and on a device."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from kgeflow.arrays import Floats
from kgeflow.devices.discovery import CPU, resolve_devices
from kgeflow.encoding import encode
from kgeflow.errors import InputError
from kgeflow.inference.extension.extender import Encode
from kgeflow.inference.model import Model, stored_of
from kgeflow.inference.search import NumpyDevice, SearchDevice
from kgeflow.io.folders import PathLike, absolute
from kgeflow.models.comparators import Comparator
from kgeflow.models.folder import MODEL, StoredModel

# What a registered version's URI may have been shortened to, such as shop or model:/shop/3.
SHORT_URI = re.compile(r"(models?[:/]+)?(?P<name>\w[\w. -]*)(?P<version>@[\w-]+|/\d+|/latest)?")
MIN_QUERIES_FOR_KERNELS = 32  # fewer do not repay importing numba


def load_model(folder: PathLike, device: str = CPU) -> Model:
    """Open a trained model, to predict links, score triples and read embeddings.

    The embeddings are checked once, and are then mapped from their files, not copied into memory.

    Args:
        folder: A model folder, such as `train` writes. Or a version in MLflow's registry, as in
            "models:/NAME@champion" or "models:/NAME/3". An alias is looked up at each call, and
            each version is downloaded only once.
        device: Where `predict` and `similar` search the entities: "cpu", "cuda", a GPU such as
            "cuda:1", or "auto" for a GPU if there is one. The entities' embeddings are copied to a
            GPU at the first search, and stay there.

    Returns:
        The model.

    Raises:
        InputError: If there is no such model, one of its files is missing or damaged, or there is
            no such device.
    """
    stored = open_model(folder)
    return Model(stored, search_device_for(device), encoder_for(stored))


def open_model(model: PathLike | Model) -> StoredModel:
    """Open what a user gave as a model. One that is in memory is taken as it is."""
    return stored_of(model) if isinstance(model, Model) else StoredModel.open(model_folder(model))


def encoder_for(model: StoredModel, given: str | None = None) -> Encode | None:
    """The function that encodes new texts for a model, if there is a `text.encoder`."""
    if given and model.has_text and given != model.encoder:
        raise InputError(
            f"The model's texts were encoded with {model.encoder}, and another encoder's vectors "
            "cannot be compared with those. Leave text.encoder unset."
        )
    encoder = given or model.encoder
    return partial(encode, encoder) if encoder else None


def is_registry_uri(model: object) -> bool:
    return isinstance(model, str) and model.startswith("models:")


def model_folder(model: PathLike | Model, prefer_original: bool = False) -> Path:
    """The folder of what a user gave as a model. A registered version is fetched if need be.

    With `prefer_original`, it is the folder that the version was trained into, if the store has it.
    """
    if isinstance(model, Model):
        if stored_of(model).unsaved:
            raise InputError(
                "This model was extended in memory, and has no folder. Write one with "
                "kgeflow.extend, and give that."
            )
        return model.path
    if is_registry_uri(model):
        # The engine's one call upward. Nothing but such a URI makes it load MLflow.
        from kgeflow.tasks.registry.versions import fetch_model

        return fetch_model(str(model), prefer_original)
    folder = absolute(model)
    short = SHORT_URI.fullmatch(str(model))
    if short and not (folder / MODEL.manifest).exists():
        problem = f"it has no {MODEL.manifest}" if folder.exists() else "it does not exist"
        uri = f"models:/{short['name']}{short['version'] or '@champion'}"
        raise InputError(
            f"{folder} is not a kgeflow model: {problem}. Give a folder that `kgeflow train` "
            f"wrote. For a registered model, write {uri}"
        )
    return folder


def search_device_for(device: str) -> SearchDevice:
    name = resolve_devices(device)[0]
    if name == CPU:
        return CompiledDevice()
    from kgeflow.devices.device import Device  # torch is slow to import

    return Device(name)


class CompiledDevice(NumpyDevice):
    """Searches in numpy, but compares large batches with the kernels that training uses."""

    def crossed(self, comparator: Comparator, queries: Floats, candidates: Floats) -> Floats:
        if queries.shape[1] < MIN_QUERIES_FOR_KERNELS:
            return super().crossed(comparator, queries, candidates)
        from kgeflow.kernels.products import blas_product
        from kgeflow.kernels.twins import FUSED_COMPARATORS

        scores = np.empty((queries.shape[1], candidates.shape[1]), np.float32)
        rows = np.array(candidates[0])  # numba would compile again for a read-only array
        FUSED_COMPARATORS[comparator].crossed(blas_product, queries[0], rows, scores)
        return scores[None]
