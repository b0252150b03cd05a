"""Times the ingestion of 10 million triples, beside a bare DuckDB script and DGL-KE's loader.

    python benchmarks/ingestion.py
    python benchmarks/ingestion.py --growth   # beside that of 100 million, in their place

The exit status is 1 if a ratio is above its maximum.
"""

import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from kgeflow import ingest

import dglke
from harness import kgeflow, median_and_range, note, print_table, run, timed
from size import GENERATED, MAX_INGESTION_GROWTH, generate

MAX_RATIOS = {"bare DuckDB": 1.5, "DGL-KE's loader": 1}

# It writes the same files, and only maps labels to ids: no checks, hashes, degrees or report.
BARE = """
import duckdb, sys
source, out = sys.argv[1:]
db = duckdb.connect(config={"preserve_insertion_order": False})
db.execute("CREATE TABLE labelled (split TEXT, head TEXT, relation TEXT, tail TEXT)")
splits = ("train", "valid", "test")
for split in splits:
    db.execute('''
        INSERT INTO labelled SELECT ?, * FROM read_csv(?, auto_detect = false, delim = '\\t',
            quote = '', escape = '', columns = {h: 'TEXT', r: 'TEXT', t: 'TEXT'})
    ''', [split, f"{source}/{split}.txt"])
for table, labels in {
    "entities": "SELECT head AS label FROM labelled UNION SELECT tail FROM labelled",
    "relations": "SELECT DISTINCT relation AS label FROM labelled",
}.items():
    db.execute(f'''
        CREATE TABLE {table} AS
        SELECT (row_number() OVER (ORDER BY label) - 1)::INTEGER AS id, label FROM ({labels})
    ''')
    db.execute(f"COPY {table} TO ? (FORMAT parquet)", [f"{out}-{table}.parquet"])
for split in splits:
    db.execute('''
        COPY (
            SELECT DISTINCT h.id AS head, r.id AS relation, t.id AS tail FROM labelled
            JOIN entities h ON h.label = head JOIN relations r ON r.label = labelled.relation
            JOIN entities t ON t.label = tail WHERE split = $split
        ) TO $file (FORMAT parquet)
    ''', {"split": split, "file": f"{out}-{split}.parquet"})
"""
LOADER = """
import sys, time
from dglke.dataloader import get_dataset
started = time.perf_counter()
get_dataset(sys.argv[1], "graph", "raw_udd_hrt", "\\t", ["train.txt", "valid.txt", "test.txt"])
print(time.perf_counter() - started)
"""


def measure(source: Path, dglke_prefix: Path) -> dict[str, float]:
    """Time each side once. They are whole commands, but DGL-KE's imports are not counted."""
    with TemporaryDirectory(dir=source.parent) as out:
        bare = [sys.executable, "-P", "-c", BARE, source, f"{out}/bare"]
        seconds = {
            "kgeflow": timed(lambda: kgeflow("ingest", source, "--out", f"{out}/dataset")),
            "bare DuckDB": timed(lambda: run(bare)),
        }
    printed = run([dglke_prefix / "bin/python", "-Ic", LOADER, source], env=dglke.FAST_ENVIRONMENT)
    seconds["DGL-KE's loader"] = float(printed.split()[-1])
    for mapping in source.glob("*.tsv"):  # which it leaves beside the data
        mapping.unlink()
    note(", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()))
    return seconds


def compare_sizes() -> bool:
    """Time `kgeflow.ingest`, without a command's start, on the small graph and on the large one."""
    rows = []
    for triples, entities in GENERATED.values():
        with TemporaryDirectory() as scratch:
            source = generate(Path(scratch, "graph"), triples, entities)
            seconds = timed(partial(ingest, source, Path(scratch, "dataset")))
        rows.append([triples, seconds])
    (few, short), (many, long) = rows
    growth = (long / many) / (short / few)
    print_table(["triples", "seconds"], [[f"{count:,}", f"{own:.1f}"] for count, own in rows])
    print(f"\nThe time for each triple grows {growth:.2f} times.")
    return growth <= MAX_INGESTION_GROWTH


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    dglke.add_prefix_argument(parser)
    parser.add_argument("--growth", action="store_true", help="compare two sizes of graph")
    arguments = parser.parse_args()
    if arguments.growth:
        return 0 if compare_sizes() else 1
    dglke.install(arguments.dglke)
    with TemporaryDirectory() as scratch:
        source = generate(Path(scratch, "graph"), *GENERATED["10M"])
        rounds = [measure(source, arguments.dglke) for _ in range(arguments.rounds)]

    seconds = {side: f"{median(each[side] for each in rounds):.1f}" for side in rounds[0]}
    rows = [["kgeflow", seconds["kgeflow"], "", ""]]
    passed = True
    for peer, max_ratio in MAX_RATIOS.items():
        ratios = [each["kgeflow"] / each[peer] for each in rounds]
        rows.append([peer, seconds[peer], median_and_range(ratios), f"{max_ratio}"])
        passed &= median(ratios) <= max_ratio
    print_table(["", "seconds", "kgeflow's time as a ratio (range)", "at most"], rows)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
