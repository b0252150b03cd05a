"""Ingesting 10 million triples, beside a bare DuckDB script and beside DGL-KE's loader.

    python benchmarks/ingestion.py

The exit status is 1 if a target is missed.
"""

import sys
import time
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import dglke
from harness import command, note, print_table, run
from size import GENERATED, generate

MOST_BESIDE = {"bare DuckDB": 1.5, "DGL-KE's loader": 1}

# The same files, less all that is not the mapping: no checks, hashes, degrees or report.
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


def timed(line: Sequence[object]) -> float:
    started = time.perf_counter()
    run(line)
    return time.perf_counter() - started


def one_round(source: Path, dglke_prefix: Path) -> dict[str, float]:
    """Whole commands, except that DGL-KE is not charged for its imports."""
    with TemporaryDirectory(dir=source.parent) as out:
        seconds = {
            "kgeflow": timed(command("ingest", source, "--out", f"{out}/dataset", "--json")),
            "bare DuckDB": timed([sys.executable, "-P", "-c", BARE, source, f"{out}/bare"]),
        }
    printed = run([dglke_prefix / "bin/python", "-Ic", LOADER, source], env=dglke.AT_ITS_BEST)
    seconds["DGL-KE's loader"] = float(printed.split()[-1])
    for mapping in source.glob("*.tsv"):  # which it leaves beside the data
        mapping.unlink()
    note(", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()))
    return seconds


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dglke", type=Path, default=dglke.DEFAULT_PREFIX, metavar="PREFIX")
    arguments = parser.parse_args()
    dglke.install(arguments.dglke)
    with TemporaryDirectory() as scratch:
        source = generate(Path(scratch, "graph"), *GENERATED["10M"])
        rounds = [one_round(source, arguments.dglke) for _ in range(arguments.rounds)]

    rows, is_met = [["kgeflow", f"{median(r['kgeflow'] for r in rounds):.1f}", "", ""]], True
    for peer, most in MOST_BESIDE.items():
        ratios = sorted(each["kgeflow"] / each[peer] for each in rounds)
        spread = f"**{median(ratios):.2f}** ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        rows.append([peer, f"{median(each[peer] for each in rounds):.1f}", spread, f"{most}"])
        is_met &= median(ratios) <= most
    print_table(["", "seconds", "kgeflow's time as a ratio (range)", "at most"], rows)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
