"""Nights on which the export is wrong, and what the flow then tells a person."""

import json
import random
import re

import pytest
from prefect import get_client
from prefect.events import utilities

from kgeflow.tasks.registry.client import mlflow_client

from in_process import cli
from support import TINY, UNREFINED, demo_triples, write_triples

GOOD = TINY | {"train.epochs": 15}
BRIEF = UNREFINED | {"train.steps": 20}  # for a night that is held for its data alone
GRAPH = demo_triples()
YESTERDAY = GRAPH[200:]
SWAPPED = [(tail, relation, head) for head, relation, tail in GRAPH]


@pytest.fixture
def night(pipeline, no_worker_processes, tmp_path):
    """Runs the flow on some triples, and gives the result the flow run's `state`."""

    def night(triples, settings=GOOD):
        source = write_triples(tmp_path / "graph.tsv", triples)
        state = pipeline(str(source), settings=settings, shards=1, return_state=True)
        return state.result(), state

    return night


@pytest.fixture
def events(monkeypatch):
    """The events of kgeflow's own that go to Prefect."""
    sent = []

    def record(name, **details):
        sent.append(utilities.emit_event(name, **details))

    monkeypatch.setattr("kgeflow.tasks.ui.emit_event", record)
    return sent


def test_bad_nights_are_held_and_the_good_one_after_them_passes(night, events, caplog):
    first, state = night(YESTERDAY)
    assert (first.champion, first.changes.added, state.name) == (1, len(YESTERDAY), "Completed")
    assert (first.gate.warning, first.gate.baseline_mrr < 0.3) == (None, True)

    renamed = [tuple(f"new:{label}" for label in triple) for triple in GRAPH]
    bad = {"cut short": GRAPH[:1000], "reversed": SWAPPED, "relabelled": renamed}
    for cause, triples in bad.items():
        caplog.clear()
        held, state = night(triples, BRIEF)
        assert (held.promoted, held.held, held.champion) == (False, True, 1)
        assert f"looks {cause}" in held.gate.reason
        assert f"`kgeflow promote {held.model_uri}`" in held.gate.reason
        assert (state.name, state.is_completed(), state.message) == ("Held", True, held.summary)
        assert held.changes.removed == len(set(YESTERDAY) - set(triples))
        before_training = caplog.text.partition("Training ComplEx")[0]
        assert f"looks {cause}" in before_training
        assert ("another --name" in before_training) == (cause == "relabelled")

    # Nothing is missing, but junk drowns it. Only the champion's own triples show that.
    junk = [(f"person/{n % 500:04}", "lives_in", f"person/{n // 500:04}") for n in range(20_000)]
    drowned, _ = night(YESTERDAY + junk)
    assert drowned.gate.challenger_mrr > drowned.gate.champion_mrr
    assert (drowned.held, "cannot do what the champion could" in drowned.gate.reason) == (
        True,
        True,
    )

    good, state = night(GRAPH)
    assert (good.version, good.promoted, good.champion, state.name) == (6, True, 6, "Completed")
    assert (good.changes.added, good.changes.removed, good.changes.kept) == (200, 0, len(YESTERDAY))
    assert good.drift.cosine > 0.9
    with mlflow_client() as client:
        metrics = client.get_run(good.run_id).data.metrics
        drift = json.loads(client.get_model_version("graph", "6").tags["drift"])
    assert (metrics["triples_added"], metrics["drift_cosine"]) == (200, good.drift.cosine)
    assert (drift["from_version"], drift["neighbours_kept"]) == (1, good.drift.neighbours_kept)
    with get_client(sync_client=True) as client:
        artifacts = client.read_artifacts()
    of_the_run = {
        a.key: a.data for a in artifacts if a.flow_run_id == state.state_details.flow_run_id
    }
    assert "200 triples added, 0 removed" in of_the_run["changes"]

    # Repeats are no news: they send no event, and leave each version's record as it was.
    old, state = night(YESTERDAY)
    assert (old.version, old.promoted, old.champion, state.name) == (1, False, 6, "Completed")
    assert re.match(r"Nothing is new.*champion is \S+/6.*`kgeflow promote \S+/1`", old.summary)
    assert "no champion" not in old.summary
    again, _ = night(GRAPH)
    assert (again.changes.added, "promote" in again.summary) == (0, False)
    assert "200 triples added" in again.report_path.read_text()
    for is_news in (True, False):  # the first is judged against the new champion
        still_bad, state = night(GRAPH[:1000], BRIEF)
        assert (still_bad.version, still_bad.held, state.name) == (2, True, "Held")
        assert ("Nothing is new" not in still_bad.summary) == is_news
    outcomes = [
        (event.event.removeprefix("kgeflow.version."), event.payload["champion"])
        for event in events
    ]
    assert outcomes == [("promoted", 1), *[("held", 1)] * 4, ("promoted", 6), ("held", 6)]

    assert cli("promote", "models:/graph/2").returncode == 0
    assert not night(GRAPH[:1000], BRIEF | {"gate.floor": 0.01})[0].held


def test_a_sliding_window_passes_with_the_limit_that_its_reason_gives(night):
    stream = random.Random(0).sample(GRAPH, len(GRAPH))
    settings = GOOD | UNREFINED
    night(stream[:4000], settings)
    held, _ = night(stream[1800:5800], settings)
    [limit] = re.findall(r"set gate.max_removed=([\d.]+)\.", held.gate.reason)
    accepted, _ = night(stream[1800:5800], settings | {"gate.max_removed": limit})
    assert (accepted.version, accepted.promoted, float(limit)) == (2, True, 0.5)


def test_an_experiment_starts_cold_unless_a_warm_start_is_asked_for(night):
    useless = UNREFINED | {"train.epochs": 1, "train.lr": 1e-6}
    champion, _ = night(GRAPH, GOOD | UNREFINED)
    cold, _ = night(GRAPH, useless)
    assert (cold.warm_start, cold.held, cold.dataset_path) == (False, True, champion.dataset_path)
    assert cold.metrics.mrr < champion.metrics.mrr / 10
    warm, _ = night(GRAPH, useless | {"retrain.warm_start": True})
    assert warm.warm_start
    assert warm.metrics.mrr == pytest.approx(champion.metrics.mrr, abs=0.01)


def test_a_first_version_that_has_learned_nothing_gets_a_warning(night):
    first, _ = night(GRAPH, TINY | {"train.steps": 1})
    assert first.promoted
    assert "no better than guessing by popularity" in first.gate.warning in first.summary
