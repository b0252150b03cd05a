"""One rank's whole training, from joining the others to the report."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

from kgeflow.cluster.seat import Seat
from kgeflow.cluster.team import joining
from kgeflow.data.dataset import Dataset
from kgeflow.signals import putting_off_stops
from kgeflow.storage import PathLike
from kgeflow.training.report import TrainReport
from kgeflow.training.sharded.leader import over_ranks
from kgeflow.training.sharded.orders import Orders
from kgeflow.training.workspace import Site


def train_as_rank(
    seat: Seat, dataset: PathLike, lead: Callable[[Dataset, Site], TrainReport]
) -> TrainReport:
    """Only rank 0 calls `lead`, so its settings and its output folder are those that count."""
    with joining(seat) as team, putting_off_stops() as signals:
        graph = Dataset.open(dataset)
        team.check_same("dataset", graph.digest[:12])
        with closing(Orders(team, graph, signals)) as orders:
            if team.rank:
                told = orders.follow()
                return TrainReport(Path(told.pop("path")), **told)
            report = lead(graph, partial(over_ranks, orders))
            orders.dismiss(asdict(report) | {"path": str(report.path)})
            return report
