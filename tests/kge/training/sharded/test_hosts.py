"""torchrun on real hosts, each with a network of its own."""

import json
import re
import signal
import sys
from contextlib import ExitStack

import numpy as np
import pytest

import kgeflow

from harness import KGEFLOW, command
from processes import eventually, is_alive
from services import Service
from support import TINY, checkpoints, step_of, tables

LONG = TINY | {"train.batch_size": 32, "train.steps": 6000, "train.validate_every": 1000}
WATCHFUL = {"train.checkpoint_seconds": 0.2, "train.stall_seconds": 4}
PROGRAM = """
import json, sys, kgeflow
from dataclasses import asdict

dataset, folder, runs = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
for name, settings, parent in runs:
    parent = parent and f"{folder}/{parent}"
    kgeflow.train(dataset, f"{folder}/{name}", settings, warm_start=parent, distributed=True)
reports = [
    asdict(kgeflow.evaluate(f"{folder}/{name}", dataset, distributed=True, **protocol))
    for protocol in ({}, {"candidates": 9, "share": 0.5})
]
sys.stdout.write(json.dumps(reports) + "\\n")
"""
# Runs a command whose ranks take no step past a limit. They idle there, and still talk.
UP_TO_A_STEP = """
import sys
from kgeflow.flows.cli import main
from kgeflow.training.sharded.executor import ShardedExecutor

def train(executor, *arguments, train=ShardedExecutor.train):
    if sum(executor.status.steps) < int(sys.argv[1]):
        return train(executor, *arguments)
    executor.check_finite(0)
    executor._stop_if_signalled()

ShardedExecutor.train = train
sys.exit(main(sys.argv[2:]))
"""
COMMANDS = """
import json, sys
from kgeflow.flows.cli import main

sys.exit(max(main(words) for words in json.loads(sys.argv[1])))
"""


class Job(ExitStack):
    """The same command under torchrun on both hosts."""

    def __init__(self, hosts, folder, line, ranks=1):
        super().__init__()
        self.nodes = [
            self.enter_context(Service(hosts.torchrun(i, line, ranks=ranks), folder / f"{i}.log"))
            for i in range(2)
        ]

    def rank_on(self, host):
        [rank] = self.nodes[host].process.children()
        return rank

    def outputs(self, status):
        assert [node.process.wait(240) for node in self.nodes] == [status] * 2, self.nodes[0].output
        return [node.output for node in self.nodes]


def printed_json(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith(("{", "[{"))]


@pytest.mark.slow
def test_four_ranks_train_every_row_of_a_small_graph_and_rank_as_one_machine_does(hosts, tmp_path):
    pairs = [(a, b) for a in range(41) for b in range(41) if 0 < b - a <= 12]
    source = tmp_path / "graph.tsv"
    source.write_text("".join(f"e{a:02}\tr{(b - a) // 5}\te{b:02}\n" for a, b in pairs))
    dataset = kgeflow.ingest(source, tmp_path / "dataset", held_out=0.1).path
    brief = TINY | {"train.steps": 200}
    runs = [
        ("start", brief | {"train.steps": 0}, None),
        ("cold", brief | {"train.trials": 2}, None),
        ("warm", brief | {"train.steps": 4}, "cold"),
    ]
    program = [sys.executable, "-c", PROGRAM, dataset, tmp_path, json.dumps(runs)]
    with Job(hosts, tmp_path, program, ranks=2) as job:
        by_rank = printed_json("".join(job.outputs(0)))

    alone = kgeflow.train(dataset, tmp_path / "alone", brief | {"train.steps": 0}).path
    assert tables(tmp_path / "start") == tables(alone)
    assert {f.name for f in (tmp_path / "cold").iterdir()} == {f.name for f in alone.iterdir()}
    for name in ("entity.npy", "relation.npy"):
        start, cold, warm = (np.load(tmp_path / run / name) for run, *_ in runs)
        assert np.linalg.norm(cold, axis=1).min() > 20 * np.linalg.norm(start, axis=1).max()
        assert 0 < np.linalg.norm(warm - cold) < 0.05 * np.linalg.norm(cold)
    [checkpoint] = checkpoints(tmp_path / "cold")
    shards = [np.load(checkpoint / f"entity.state.{rank}.npy") for rank in range(4)]
    assert [len(shard) for shard in shards] == [10, 10, 10, 11]

    assert len(by_rank) == 4
    for index, protocol in enumerate([{}, {"candidates": 9, "share": 0.5}]):
        expected = kgeflow.evaluate(tmp_path / "warm", dataset, **protocol)
        for found in (reports[index] for reports in by_rank):
            assert (found["mrr"], found["mr"]) == (expected.mrr, expected.mr)
            assert found["by_relation"] == {k: vars(m) for k, m in expected.by_relation.items()}
    with pytest.raises(kgeflow.InputError, match="trained under torchrun, by 4 ranks"):
        kgeflow.train(dataset, tmp_path / "cold", resume=True)


@pytest.mark.slow
def test_each_fault_ends_both_ranks_with_its_cause_and_a_restart_is_exact(hosts, demo, tmp_path):
    model = tmp_path / "model"
    line = command("train", demo, "--out", model, "--json", settings=LONG | WATCHFUL)

    def latest():
        return max(map(step_of, checkpoints(model)), default=0)

    def under_way():
        """However quick the machine, the run cannot end before its fault comes."""
        before = latest()
        program = [sys.executable, "-c", UP_TO_A_STEP, str(before + 1500), *line[len(KGEFLOW) :]]
        job = Job(hosts, tmp_path, program)
        job.nodes[0].until(lambda: latest() > before, pause=0.02)
        return job

    with under_way() as job:
        (lost := job.rank_on(1)).kill()
        assert re.search(rf"error: Rank 1 \(process {lost.pid} on .*\) was lost", job.outputs(1)[0])

    with under_way() as job:
        (stopped := job.rank_on(0)).suspend()
        eventually(lambda: "error: " in job.nodes[1].output)
        stopped.resume()
        assert re.search(rf"error: Rank 0 \(process {stopped.pid} .* stalled", job.outputs(1)[1])

    with under_way() as job:
        job.nodes[1].process.send_signal(signal.SIGTERM)
        told = re.search(r"Rank 1 .* got SIGTERM\n(.*\n)*.*from step ([\d,]+)", job.outputs(1)[0])
        assert int(told[2].replace(",", "")) == (stopped_at := latest())

    reference = command("train", demo, "--out", tmp_path / "undisturbed", settings=LONG)
    lines = [line, reference, command("evaluate", model, demo, "--json")]
    program = [
        sys.executable,
        "-c",
        COMMANDS,
        json.dumps([each[len(KGEFLOW) :] for each in lines]),
    ]
    with Job(hosts, tmp_path, program) as job:
        [report, metrics], others = map(printed_json, job.outputs(0))
    assert metrics["mrr"] == kgeflow.evaluate(model, demo).mrr
    assert (report["resumed_from_step"], report["steps"], others) == (stopped_at, 6000, [])
    assert tables(model) == tables(tmp_path / "undisturbed")


@pytest.mark.slow
def test_hosts_that_lose_their_network_both_end_and_say_so(hosts, demo, tmp_path):
    endless = LONG | WATCHFUL | {"train.steps": 10**9}
    with Job(
        hosts, tmp_path, command("train", demo, "--out", tmp_path / "m", settings=endless)
    ) as job:
        job.nodes[0].until(lambda: checkpoints(tmp_path / "m"))
        ranks = [job.rank_on(host) for host in range(2)]
        hosts.plug(1, False)
        eventually(lambda: not any(map(is_alive, ranks)))
        for node, other in zip(job.nodes, (1, 0), strict=True):
            assert re.search(f"error: Rank {other} .* or the network is down", node.output)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"train.tables": "sharded"}, "only under torchrun"),
        ({"cluster.hosts": "a"}, "only one rank"),
        ({"cluster.hosts": "a,-oProxyCommand=b"}, "a list such as"),
        ({"cluster.hosts": "a,b", "train.optimizer": "dense_adam"}, "cannot touch every row"),
        ({"cluster.hosts": "a,b", "train.tables": "disk"}, "cannot be 'disk' under torchrun"),
    ],
)
def test_what_ranks_cannot_do_is_refused(demo, tmp_path, monkeypatch, overrides, cause):
    monkeypatch.setenv("KGEFLOW_SSH", "false")
    with pytest.raises(kgeflow.InputError, match=cause):
        kgeflow.train(demo, tmp_path / "model", overrides)


def test_the_hosts_gpus_need_not_be_on_the_machine_that_launches_them(demo):
    planned = kgeflow.plan(demo, {"cluster.hosts": "a,b", "train.device": "0"})
    assert (planned.settings["train"]["device"], planned.problem) == ("cuda:0", None)


@pytest.mark.slow
def test_a_host_that_cannot_be_reached_stops_the_others(hosts, demo, tmp_path, monkeypatch):
    monkeypatch.setenv("KGEFLOW_SSH", str(hosts.write_ssh(tmp_path / "ssh")))
    with pytest.raises(kgeflow.TrainingError, match=r"(?s)on absent with status 255.*no route"):
        kgeflow.train(demo, tmp_path / "model", {"cluster.hosts": [hosts.addresses[0], "absent"]})
