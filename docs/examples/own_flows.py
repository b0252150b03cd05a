"""Two Prefect flows of a user's own: one calls kgeflow's pipeline, and one composes its tasks.

python docs/shop.py > shop.csv
python docs/examples/own_flows.py shop.csv
"""

import sys

import pandas as pd
from prefect import flow, task

import kgeflow
from kgeflow import tasks

SETTINGS = {
    "train.epochs": 30,
    "target.relations": ["bought"],
    "recommend.relations": ["bought"],
    "recommend.top": 3,
}


@task
def extract(file: str) -> pd.DataFrame:
    """This stands for a query to your warehouse."""
    return pd.read_csv(file, dtype="string", keep_default_na=False)


@task
def deliver(recommendations: pd.DataFrame) -> None:
    """This stands for writing to your shop's database."""
    print(f"Delivered {len(recommendations)} recommendations")


@flow
def nightly(file: str) -> None:
    """The pipeline is a subflow, between tasks of your own."""
    result = kgeflow.run(extract(file), name="shop", settings=SETTINGS)
    if result.promoted:
        deliver(pd.read_parquet(result.recommendations_path))


@flow
def publish_if_good(source: str, name: str, least_hits: float) -> None:
    """The pipeline's own tasks, with a rule of yours before anything is registered."""
    with tasks.take_lease() as lease:
        ingested = tasks.ingest(source, lease, SETTINGS)
        champion = tasks.find_champion(name, lease)
        changes = tasks.check(name, ingested.dataset, champion, SETTINGS)
        job = tasks.choose_job(name, ingested, champion, changes, lease, SETTINGS)
        job = tasks.align_dataset(job, ingested, lease)
        if job.is_registered:
            print("Nothing has changed")
            return

        model = tasks.train(job, tasks.partition(job, SETTINGS), lease)
        model = tasks.refine(job, model, lease, SETTINGS)
        tasks.index(model, SETTINGS)
        metrics = tasks.evaluate(model, job.dataset, SETTINGS)
        if metrics.by_side["tail"].hits_at_10 < least_hits:
            raise ValueError("The model is not good enough to register")

        version = tasks.publish(job, model, SETTINGS, [metrics], champion, changes)
        print(tasks.gate(version, model, job.dataset, lease, SETTINGS).summary)


if __name__ == "__main__":
    nightly(sys.argv[1])
    publish_if_good(sys.argv[1], "careful-shop", least_hits=0.5)
