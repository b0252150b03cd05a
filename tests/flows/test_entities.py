"""Types, names and new entities on their way through the flow and the registry."""

import pytest

import kgeflow

import shop
from in_process import cli_json
from support import TINY, write_triples

SETTINGS = TINY | {"train.epochs": 20, "recommend.relations": ["bought"]}


@pytest.mark.filterwarnings("ignore:The entity")
def test_they_last_through_retrainings(pipeline, no_worker_processes, tmp_path):
    def night(triples, rows):
        source = write_triples(tmp_path / "shop.csv", triples)
        options = rows and {"entities": str(shop.write_entities(tmp_path / "nodes.csv", rows))}
        return pipeline(str(source), settings=SETTINGS, shards=1, ingestion=options)

    def champion():
        return kgeflow.load_model("models:/shop@champion")

    rows = shop.entities()
    assert night(shop.triples(), rows).version == night(shop.triples(), rows[::-1]).version == 1
    renamed = night(shop.triples(), [(*rows[0][:2], "Outdoors", ""), *rows[1:]])
    assert (renamed.version, renamed.promoted, renamed.warm_start) == (2, True, True)
    assert champion().predict("camping/1", "in_department")[0].tail_name == "Outdoors"

    new = [("newcomer", "bought", f"garden/{n}") for n in range(4)]
    file = write_triples(tmp_path / "new.csv", new)
    words = "extend", "models:/shop@champion", file, "--out", tmp_path / "m", "--register", "shop"
    cli_json("promote", cli_json(*words)["model_uri"])
    row = champion().embed("newcomer")

    later = night(shop.triples() + new, None)
    assert (later.version, later.warm_start, later.promoted, later.changes.added) == (4, 1, 1, 0)
    assert (later.changes.entities.lost, champion().describe("Whisk")["type"]) == (0, ["product"])
    assert champion().describe("Outdoors")["type"] == ["department"]
    after = champion().embed("newcomer")
    assert row @ after > 0.9 * (row @ row * (after @ after)) ** 0.5
