import pytest

import kgeflow

import shop
from support import TINY, train_in_process, write_triples

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    source = write_triples(folder / "shop.csv", shop.triples())
    entities = shop.write_entities(folder / "entities.csv")
    return kgeflow.ingest(source, folder / "dataset", entities=entities, held_out=0.1).path


@pytest.fixture(scope="session")
def model(dataset):
    return train_in_process(dataset, dataset.with_name("model"), TINY | {"train.epochs": 30}).path


@pytest.fixture(scope="session")
def encoder():
    """The name of a small encoder on the hub. Without access to that, its tests are skipped."""
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download(ENCODER, "config.json")
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"{ENCODER} cannot be downloaded: {error}")
    return ENCODER
