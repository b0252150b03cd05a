"""A table of recommendations as plain data, so that a flow's tasks can write it in any process."""

from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from kgeflow.data.dataset import Dataset
from kgeflow.io.folders import fingerprint_of
from kgeflow.models.folder import RECOMMENDATIONS, StoredModel
from kgeflow.recommending.recommender import Recommender, Request
from kgeflow.recommending.tables import write_table
from kgeflow.runtime.blas import limit_blas_threads
from kgeflow.runtime.shards import close, open_once

FINGERPRINT_KEY = b"kgeflow_request"  # in the table's metadata


@dataclass(frozen=True)
class RecommendationJob:
    """Each shard writes a part into `scratch`, and the parts become the model's table."""

    model: Path
    dataset: Path  # which it was trained on, since a published model may lack its triples
    request: Request
    shards: int
    device: str
    scratch: Path

    def check(self) -> None:
        """Refuse a mistaken request, and warn of untrained labels, before any shard starts."""
        _open(self).warn_of_untrained()

    def running(self) -> AbstractContextManager[None]:
        """The block in which `ShardMonitor.running` says to wait for this process's shards."""
        return _open(self).monitor.running(self.shards)


def request_fingerprint(request: Request) -> str:
    fields = asdict(request)
    if not request.exact:  # so that a table from before that field is not made again
        del fields["exact"]
    return fingerprint_of(fields)


def find_table(model: Path, request: Request) -> Path | None:
    """The model's table, if it was made for this request."""
    table = model / RECOMMENDATIONS
    with suppress(OSError, pa.ArrowException):
        metadata = pq.read_schema(table).metadata or {}
        if metadata.get(FINGERPRINT_KEY) == request_fingerprint(request).encode():
            return table
    return None


def write_shard(job: RecommendationJob, shard: int) -> Path:
    """Write the rows of shard number `shard`, from 0, and return their file."""
    recommender = _open(job)
    part = job.scratch / f"part-{shard}.parquet"
    with limit_blas_threads(job.shards):  # this process may be outside `job.running()`
        rows = map(recommender.rows, recommender.blocks(shard, job.shards))
        write_table(part, recommender.schema, rows)
    return part


def join_shards(job: RecommendationJob, parts: list[Path]) -> Path:
    """Join the shards' files into the model's table, and return that."""
    close(job)
    metadata = {FINGERPRINT_KEY: request_fingerprint(job.request)}
    schema = pq.read_schema(parts[0]).with_metadata(metadata)
    batches = (batch for part in parts for batch in pq.ParquetFile(part).iter_batches())
    write_table(job.model / RECOMMENDATIONS, schema, map(pa.table, batches))
    return job.model / RECOMMENDATIONS


def _open(job: RecommendationJob) -> Recommender:
    def reopen() -> Recommender:
        model = StoredModel.open(job.model)
        return Recommender(model, job.request, job.device, dataset=Dataset.open(job.dataset))

    return open_once(job, reopen)
