"""Opening a model for prediction, on a device."""

from kgeflow.devices.names import CPU, find
from kgeflow.inference.model import Model
from kgeflow.inference.search import Place
from kgeflow.models.folder import StoredModel
from kgeflow.storage import PathLike


def load_model(folder: PathLike, device: str = CPU) -> Model:
    """Open a model folder. Its tables are mapped, not copied into memory.

    With a GPU as the `device`, the entity table is copied there at the first search, and stays.
    """
    return Model(StoredModel.open(folder), place_for(device))


def place_for(device: str) -> Place | None:
    name, *_ = find(device)
    if name == CPU:
        return None
    from kgeflow.devices.device import Device  # torch is slow to import

    return Device(name)
