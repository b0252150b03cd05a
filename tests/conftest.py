import gc
import hashlib
import os
import shutil
import tempfile
import threading
from importlib import import_module
from pathlib import Path


def kernel_cache():
    """A folder for this version of the kernels. numba would miss an edit to a kernel's callee."""
    root = Path(__file__).parents[1]
    sources = [*sorted(root.glob("kge/kernels/**/*.py")), root / "kge/optimizers.py"]
    version = hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()[:16]
    folder = root / "build/test-kernels" / version
    for outdated in set(folder.parent.glob("*")) - {folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return str(folder)


# Kernels check no index in production. Here they all do, in a cache of their own, and so do the
# workers that inherit these variables.
if not (os.environ.get("NUMBA_BOUNDSCHECK") and os.environ.get("NUMBA_CACHE_DIR")):
    os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": kernel_cache()}
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or each process searches every package
os.environ.setdefault("OMP_NUM_THREADS", "1")  # idle ones would spin on the other tests' cores
_STARTUP = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), _STARTUP]))
for _name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "PREFECT_API_URL"):
    os.environ.pop(_name, None)

import hypothesis  # noqa: E402
import pytest  # noqa: E402
from filelock import FileLock  # noqa: E402
from hypothesis.internal.conjecture import providers  # noqa: E402

import kgeflow  # noqa: E402
import kgeflow.runtime.processes  # noqa: E402
import kgeflow.tasks  # noqa: E402 - turns telemetry off
from kgeflow.devices import discovery  # noqa: E402
from kgeflow.models.definitions import MODELS  # noqa: E402

import released  # noqa: E402
from hosts import Hosts, can_make_hosts  # noqa: E402
from support import CITATIONS, TINY, Ingested, read_split, train_in_process, write_source  # noqa: E402
from web_server import Web  # noqa: E402

SLOW_FILES = ("pipeline", "pools", "serving", "failures", "hosts", "docs", "plugins")
HAS_GPU = discovery.gpu_count() > 0
os.environ["TRITON_INTERPRET"] = "0" if HAS_GPU else "1"

kgeflow.runtime.processes.tune_gc()
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")
# Or its examples would depend on the literals of whichever modules the process has imported so far.
providers._get_local_constants = lambda: providers._local_constants


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The slow files come early, or one of them would run on alone at the end.

    The flows' tests stay together, so that their Prefect server can stop after them.
    """

    def order(item):
        is_slow = item.path.stem.removeprefix("test_") in SLOW_FILES
        return not item.nodeid.startswith("tests/flows/"), not is_slow

    items.sort(key=order)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Compile the usual kernels and imports once, or every process would at the same time."""
    if any(Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.nbc")):
        return
    with tempfile.TemporaryDirectory() as scratch:
        dataset = kgeflow.ingest("demo", Path(scratch, "dataset")).path
        model = train_in_process(dataset, Path(scratch, "model"), TINY | {"train.steps": 20}).path
        kgeflow.refine(model, dataset, Path(scratch, "refined"))
    for module in ("kgeflow.flows.pipeline", "prefect.server.api.server", "torch"):
        import_module(module)


def pytest_collection_finish():
    """Training collects garbage as it starts, which would search every library's objects again."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def gpus_only_where_marked(request, monkeypatch):
    """Or `auto` would take one, and results that must repeat exactly would not."""
    if HAS_GPU and not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(discovery, "gpu_count", lambda: 0)
        monkeypatch.setattr(discovery, "driver_version", lambda: None)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("KGEFLOW_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo graph's dataset."""
    return kgeflow.ingest("demo", tmp_path_factory.mktemp("demo") / "dataset").path


@pytest.fixture(scope="session")
def shared(tmp_path_factory, pytestconfig):
    """A folder that all of pytest's processes have in common."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if hasattr(pytestconfig, "workerinput") else own


@pytest.fixture(scope="session")
def released_package(shared):
    """The variables with which Python imports the released commit. Its kernels compile once."""
    if not released.is_in_history():
        pytest.skip("git does not have the released commit")
    with FileLock(shared / "released.lock"):
        return released.unpack(shared / "released")


@pytest.fixture(scope="session", params=MODELS)
def model_name(request):
    """Enrols every registered model in the test."""
    return request.param


@pytest.fixture(scope="session")
def trained(model_name, demo, shared):
    """A small model of each kind, trained on the demo graph with its own defaults."""
    settings = {
        "model.name": model_name,
        "model.dim": 32,
        "negatives.count": 64,
        "train.epochs": 20,
        "train.device": "cpu",
    }
    with FileLock(shared / f"{model_name}.lock"):  # the first to come trains it for all
        return train_in_process(demo, shared / "trained" / model_name, settings).path


@pytest.fixture(scope="session")
def citations(tmp_path_factory):
    """A model of `support.CITATIONS`, with its dataset beside it."""
    folder = tmp_path_factory.mktemp("citations")
    dataset = kgeflow.ingest(write_source(folder / "source", **CITATIONS), folder / "dataset").path
    return train_in_process(dataset, folder / "model", TINY | {"train.steps": 4}).path


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Web() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hosts():
    if not can_make_hosts():
        pytest.skip("network namespaces cannot be made here")
    with Hosts(2) as made:
        yield made


@pytest.fixture
def ingested(tmp_path):
    """The report and the triples of some content, or of any other source, with nothing held out."""

    def ingest(source, name="graph", **options):
        if isinstance(source, str | bytes) and name:
            (tmp_path / name).write_bytes(source.encode() if isinstance(source, str) else source)
            source = tmp_path / name
        report = kgeflow.ingest(source, tmp_path / "out" / "dataset", **{"held_out": 0} | options)
        return Ingested(report, sorted(read_split(report.path, "train")))

    return ingest


@pytest.fixture(scope="session")
def graph():
    """Finds a public graph by name, or skips the test."""

    def find(name):
        folder = Path(os.environ.get("KGEFLOW_DATA", ""), name)
        if not os.environ.get("KGEFLOW_DATA") or not folder.is_dir():
            pytest.skip(f"KGEFLOW_DATA does not name a folder that holds {name}")
        return folder.resolve()

    return find
