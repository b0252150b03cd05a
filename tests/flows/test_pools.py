"""The compose file's services, run outside containers, and workers in two pools beside them."""

import os
import re
import signal
import subprocess
import tempfile
from contextlib import ExitStack

import pytest
import yaml
from mlflow import MlflowClient

from processes import cli, cli_json, eventually, with_scripts
from services import Prefect, Service, free_port, postgres_server, program
from support import REPOSITORY, TINY, UNREFINED, step_of

COMPOSE = REPOSITORY / "docker/compose.yaml"
BRIEF = UNREFINED | {"train.epochs": 5}
PASSWORD = "p@ss/word:1"


def compose_config(**environment):
    environment["PATH"] = os.environ["PATH"]
    with tempfile.NamedTemporaryFile() as empty:  # in the place of a developer's own .env
        line = [program("docker-compose"), "--file", COMPOSE, "--env-file", empty.name, "config"]
        return subprocess.run(line, capture_output=True, text=True, env=environment)


class Stack:
    """Runs the compose file's services on loopback, with free ports and scratch folders."""

    def __init__(self, folder, exits):
        self.folder = folder
        self._exits = exits
        config = yaml.safe_load(compose_config(POSTGRES_PASSWORD=PASSWORD).stdout)
        self.services = config["services"]
        self.ports = {port: free_port() for port in (5432, 4200, 5000, 8080)}
        dockerfile = (REPOSITORY / "docker/Dockerfile").read_text().partition("AS runtime")[2]
        self._image = dict(re.findall(r"(\w+)=(true|false|/var/lib/kgeflow)\s", dockerfile))

    def native(self, text, container):
        """Replace a container's host names, ports and folders by those outside it."""
        text = re.sub(r"\b(postgres|prefect|mlflow):(?=\d)", "127.0.0.1:", str(text))
        text = text.replace("0.0.0.0", "127.0.0.1")
        text = re.sub(r"\b(5432|4200|5000|8080)\b", lambda m: str(self.ports[int(m[1])]), text)
        places = {name: self.folder / name[1:] for name in ("/artifacts", "/store")}
        places["/var/lib/kgeflow"] = self.folder / container
        places["/pipelines.toml"] = COMPOSE.with_name("pipelines.toml")
        (self.folder / container).mkdir(exist_ok=True)
        return re.sub(f"({'|'.join(places)})$", lambda m: str(places[m[1]]), text)

    def environment(self, service, container=None):
        given = self._image | self.services[service]["environment"]
        native = {key: self.native(value, container or service) for key, value in given.items()}
        own = {"PREFECT_HOME": native["KGEFLOW_HOME"], "PREFECT_WORKER_QUERY_SECONDS": "1"}
        return with_scripts() | own | native | {"no_proxy": "127.0.0.1"}

    def line(self, words, service):
        return [self.native(word, service) for word in words]

    def spawn(self, name, line, **options):
        return self._exits.enter_context(Service(line, self.folder / f"{name}.log", **options))

    def up(self, **ports):
        started = {
            name: self.spawn(
                name, self.line(self.services[name]["command"], name), env=self.environment(name)
            )
            for name in ports
        }
        for name, service in started.items():
            self.until_healthy(name, service, ports[name])
        return started

    def until_healthy(self, name, service, port):
        service.until_listening(self.ports[port])
        check = self.line(self.services[name]["healthcheck"]["test"][1:], name)
        options = {"env": self.environment(name), "capture_output": True}
        service.until(lambda: subprocess.run(check, **options).returncode == 0)

    def start_postgres(self):
        environment = self.environment("postgres")
        login = environment["POSTGRES_USER"], environment["POSTGRES_PASSWORD"]
        started = postgres_server(self.ports[5432], *login, self.folder / "postgres.log")
        server, psql = self._exits.enter_context(started)
        self.until_healthy("postgres", server, 5432)
        psql("-f", COMPOSE.with_name("databases.sql")).check_returncode()

    def worker(self, pool, **environment):
        line = ["kgeflow", "worker", "--pool", pool]
        worker = self.spawn(pool, line, env=self.environment("worker", pool) | environment)
        worker.until(lambda: "started" in worker.output)
        return worker

    def deploy(self, *arguments):
        line = self.line(self.services["deploy"]["command"][1:], "deploy")
        return cli_json(*line, *arguments, env=self.environment("deploy"))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with ExitStack() as exits, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        stack = Stack(tmp_path_factory.mktemp("stack"), exits)
        stack.start_postgres()
        stack.up(prefect=4200, mlflow=5000)
        stack.cpu_worker = stack.up(worker=8080)["worker"]
        urls = [f"http://127.0.0.1:{stack.ports[port]}" for port in (4200, 5000)]
        stack.prefect = Prefect(urls[0])
        stack.mlflow = MlflowClient(urls[1], urls[1])
        yield stack


def test_the_compose_file_has_no_default_password_and_publishes_only_on_loopback():
    refused = compose_config()
    assert (refused.returncode, "POSTGRES_PASSWORD" in refused.stderr) == (1, True)
    services = yaml.safe_load(compose_config(POSTGRES_PASSWORD="x").stdout)["services"]
    published = [port for service in services.values() for port in service.get("ports", ())]
    assert [port.partition(":")[0] for port in published] == ["127.0.0.1"] * 2
    assert [name for name in services if "healthcheck" not in services[name]] == ["deploy"]


def test_no_two_services_build_one_tag_and_both_images_take_the_torch_index():
    config = compose_config(POSTGRES_PASSWORD="x", TORCH_INDEX="chosen")
    services = yaml.safe_load(config.stdout)["services"]
    built = {name: service for name, service in services.items() if "build" in service}
    assert len({service.get("image", name) for name, service in built.items()}) == len(built) == 4
    assert {service["build"]["args"]["TORCH_INDEX"] for service in built.values()} == {"chosen"}
    dockerfile = COMPOSE.with_name("Dockerfile").read_text()
    stages = dict(re.findall(r"^FROM \S+ AS (\S+)$(.*?)(?=^FROM|\Z)", dockerfile, re.M | re.S))
    for target in ("cpu", "cuda"):
        [source] = re.findall(r"--from=(\S+)", stages[target])
        assert '--index-url "$TORCH_INDEX"' in stages[source]


def test_its_services_register_a_model_on_postgresql(stack):
    assert stack.deploy()["deployments"] == ["kgeflow/demo"]
    deployment = stack.prefect.deployment("demo")
    assert deployment["global_concurrency_limit"]["limit"] == 1
    assert deployment["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    ended = stack.prefect.ended(stack.prefect.trigger("demo", settings=BRIEF))
    assert ended["state_type"] == "COMPLETED", ended["state"]
    assert stack.mlflow.get_model_version_by_alias("demo", "champion").version == "1"
    assert list(stack.folder.glob("artifacts/**/entity.npy"))


def test_training_goes_to_its_own_pool_through_the_shared_store(stack):
    refused = cli("deploy", "--pool", "absent", env=stack.environment("deploy"))
    assert (refused.returncode, "no work pool 'absent'" in refused.stderr) == (2, True)

    mount = stack.folder / "mounted elsewhere"
    mount.mkdir()
    trainer = stack.worker("gpu", KGEFLOW_STORE=str(mount))
    assert stack.deploy("--training-pool", "gpu")["deployments"][0] == "kgeflow-train/gpu"
    asked = {"name": "pooled", "settings": BRIEF}
    ended = stack.prefect.ended(stack.prefect.trigger("demo", **asked))
    assert ended["state_type"] == "FAILED"
    assert "cannot see the shared store" in ended["state"]["message"]
    assert not list(mount.iterdir())

    mount.rmdir()
    mount.symlink_to(stack.folder / "store")
    ended = stack.prefect.ended(stack.prefect.trigger("demo", **asked))
    assert ended["state_type"] == "COMPLETED", ended["state"]
    assert "Training ComplEx" in trainer.output
    run = stack.mlflow.get_run(stack.mlflow.get_model_version("pooled", "1").run_id)
    assert (run.info.status, run.data.tags["prefect_flow_run_id"]) == ("FINISHED", ended["id"])
    assert not list(stack.folder.glob("[gw]*/models"))  # in either worker's own home

    run = stack.prefect.trigger("demo", name="stopped", settings=TINY | {"train.steps": 10**9})

    def training():
        children = {"parent_flow_run_id": {"any_": [run]}}
        found = stack.prefect.post("/flow_runs/filter", flow_runs=children)
        return found and stack.prefect.progress(found[0]["id"]) and found[0]["id"]

    child = trainer.until(training)
    stack.prefect.cancel(run)
    assert [stack.prefect.ended(each)["state_type"] for each in (run, child)] == ["CANCELLED"] * 2
    experiment = stack.mlflow.get_experiment_by_name("kgeflow/stopped").experiment_id
    eventually(lambda: stack.mlflow.search_runs([experiment], "attributes.status != 'RUNNING'"))
    assert [run.info.status for run in stack.mlflow.search_runs([experiment])] == ["KILLED"]
    assert eventually(lambda: list(stack.folder.glob("store/models/stopped/*.checkpoints/[0-9]*")))


def test_stopping_the_worker_leaves_a_checkpoint_and_deploying_again_keeps_a_pause(stack):
    """This comes last, since it stops the compose file's worker."""
    stack.deploy()
    run = stack.prefect.trigger("demo", name="halted", settings=TINY | {"train.steps": 10**9})
    stack.cpu_worker.until(lambda: stack.prefect.progress(run))
    waiting = stack.prefect.trigger("demo", name="waiting")
    assert not list(stack.folder.glob("store/models/halted/*.checkpoints/[0-9]*"))
    assert stack.cpu_worker.stop(signal.SIGTERM) == 0, stack.cpu_worker.output

    [checkpoint] = stack.folder.glob("store/models/halted/*.checkpoints/[0-9]*")
    assert step_of(checkpoint) > 0
    states = [stack.prefect.get(f"/flow_runs/{each}")["state_type"] for each in (run, waiting)]
    assert states == ["CRASHED", "SCHEDULED"]
    assert stack.prefect.deployment("demo")["global_concurrency_limit"]["active_slots"] == 0
    experiment = stack.mlflow.get_experiment_by_name("kgeflow/halted").experiment_id
    assert [run.info.status for run in stack.mlflow.search_runs([experiment])] == ["KILLED"]

    stack.prefect.pause("demo")
    stack.deploy()
    assert stack.prefect.switches("demo") == [False, False]
