"""The report of an ingestion: what the dataset's manifest stores, and its text for a person."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

from kgeflow.data.dataset import DATASET
from kgeflow.display import ShownAsFacts, escape
from kgeflow.errors import excerpt
from kgeflow.io.folders import Json

MAX_LISTED = 10  # files, bad rows or leaks
MAX_RELATIONS_LISTED = 30
MAX_TYPES_LISTED = 3


@dataclass(frozen=True)
class IngestReport(ShownAsFacts):
    """Says how a source was read, and what the dataset holds.

    The fields are the keys of dataset.json. An earlier release's may lack those with a default.
    """

    path: Path  # the dataset's folder
    digest: str  # of the labelled triples, whatever their order or format in the source
    entities: int  # how many, inactive ones included
    relations: int  # how many, inactive ones included
    triples: dict[str, int]  # how many each split has
    duplicates: dict[str, int]  # repeats within a split, which were dropped
    also_in_train: dict[str, int]  # held-out triples that train has too, which were kept
    weighted: bool = False  # whether train has edge weights
    files: list[Json] = field(default_factory=list)  # how each of the source's files was read
    examples: list[list[str]] = field(default_factory=list)  # the first triples
    split: str = ""  # how the splits came about
    skipped_rows: int = 0  # bad rows that were left out
    skipped: list[Json] = field(default_factory=list)  # the first bad rows: file, line and cause
    literals: int = 0  # RDF statements that were left out
    in_valid_and_test: int = 0  # triples that both held-out splits have
    unseen_entities: int = 0  # entities that only held-out triples have
    inverse_leaks: list[Json] = field(default_factory=list)  # relations that train has reversed
    changes: dict[str, Json] = field(default_factory=dict)  # counts of new and inactive labels
    trained_before: int = 0  # held-out triples that a predecessor trained on
    unused_times: list[str] = field(default_factory=list)  # columns that --time could have named
    adds_duplicates: bool = False  # whether repeats were summed or counted into the weights
    entities_file: Json | None = None  # how it was read
    entities_without_row: int = 0  # those of the triples that it lacks
    entities_without_triple: int = 0  # those that only it has
    types: dict[str, int] = field(default_factory=dict)  # how many entities each type has
    schema: list[Json] = field(default_factory=list)  # each relation's head and tail types
    exceptions: list[Json] = field(default_factory=list)  # the first triples that break it
    negated: int = 0  # rows that say that their edge does not hold, which were left out
    label_variants: dict[str, Json] = field(default_factory=dict)  # that --join-labels would join

    @classmethod
    def of(cls, dataset: Path) -> Self:
        """Read the report from a dataset's folder."""
        manifest: Json = DATASET.read_manifest(dataset) | {"path": dataset}
        names = [each.name for each in fields(cls)]
        return cls(**{name: manifest[name] for name in names if name in manifest})


def describe(report: IngestReport, ending: str | None = None) -> str:
    """Format the report as `kgeflow ingest` prints it."""
    lines = list(_describe_files(report))
    lines.append(f"{report.entities:,} entities, {report.relations:,} relations")
    for kind, change in report.changes.items():
        lines.append(f"  {kind}: {change['new']:,} are new, {change['inactive']:,} have left")
    lines += _describe_attributes(report)
    for split, count in report.triples.items():
        dropped = report.duplicates[split]
        fate = "added to their triples' weights" if report.adds_duplicates else "dropped"
        note = f" ({dropped:,} duplicates {fate})" if dropped else ""
        lines.append(f"{split}: {count:,} triples{note}")
    if report.weighted:
        lines.append("The training triples have weights")
    if report.literals:
        lines.append(f"Statements about literals, left out: {report.literals:,}")
        if not report.entities_file and any(own["format"] != "sparql" for own in report.files):
            lines.append("Give the same file as --entities to keep names, types and descriptions.")
    if report.negated:
        lines.append(f"Rows marked as negated, left out: {report.negated:,}")
    if report.split:
        lines.append(report.split)
    for name in report.unused_times:
        lines.append(
            f"The column {excerpt(name)} looks like a time, and was not used. With --time, the "
            "newest triples are held out, so that the metrics measure the future."
        )
    lines.append(ending or f"Dataset: {report.path}")
    return "\n".join(lines)


def list_warnings(report: IngestReport) -> Iterator[str]:
    """Yield the lines that warn of skipped rows, and of leaks that would inflate the metrics."""
    if report.skipped_rows:
        yield f"Bad rows, skipped: {report.skipped_rows:,}"
        rows = [f"{row['file']}:{row['line']}: {row['cause']}" for row in report.skipped]
        yield from _list_first(rows)
    for split, count in report.also_in_train.items():
        if count:
            yield f"{count:,} of the {split} triples are in train too, and flatter it"
    if report.trained_before:
        yield f"Held-out triples that an earlier version trained on: {report.trained_before:,}"
    if report.in_valid_and_test:
        yield f"Triples in both valid and test: {report.in_valid_and_test:,}"
    if report.unseen_entities:
        yield f"Held-out entities that are absent from train: {report.unseen_entities:,}"
    for kind, variants in report.label_variants.items():
        yield (
            f"{variants['labels']:,} {kind} differ from another only in letter case, surrounding "
            f"spaces or Unicode form, as {_tell_apart(variants['example'])} do. They stay "
            "distinct, unless you give --join-labels."
        )
    if exceptions := sum(own["exceptions"] for own in report.schema):
        yield f"Training triples with a type that is rare for their relation: {exceptions:,}"
        yield from _list_first(list(map(_describe_exception, report.exceptions)))
    if report.inverse_leaks:
        yield "Relations whose held-out triples are in train the other way round, so are easy:"
        yield from _list_first([_describe_leak(leak) for leak in report.inverse_leaks])


def leaked_share(report: IngestReport) -> float:
    """About what share of the held-out triples train gives away, as they are or reversed."""
    reversed_ = sum(leak["share"] * leak["triples"] for leak in report.inverse_leaks)
    held_out = report.triples["valid"] + report.triples["test"]
    return float(min(1, (sum(report.also_in_train.values()) + reversed_) / max(1, held_out)))


def describe_role(types: Sequence[str]) -> str:
    """Name the types of a relation's heads, or of its tails."""
    further = f" and {len(types) - MAX_TYPES_LISTED:,} more" * (len(types) > MAX_TYPES_LISTED)
    return ", ".join(map(escape, types[:MAX_TYPES_LISTED])) + further or "any"


def _describe_attributes(report: IngestReport) -> Iterator[str]:
    if report.entities_file:
        yield f"  entities without a row of their own: {report.entities_without_row:,}"
        yield f"  entities that are in no triple: {report.entities_without_triple:,}"
    if report.schema:
        yield f"The relations link these of the {len(report.types):,} types:"
        yield from _list_first(list(map(_describe_relation, report.schema)), MAX_RELATIONS_LISTED)


def _describe_relation(entry: Json) -> str:
    heads, tails = describe_role(entry["head"]), describe_role(entry["tail"])
    return f"{escape(entry['relation'])}: {heads} → {tails}"


def _tell_apart(labels: Sequence[str]) -> str:
    """Quote labels, with their characters' codes if some would look the same."""
    look_alike = len({unicodedata.normalize("NFC", label) for label in labels}) < len(labels)
    return " and ".join(ascii(own[:100]) if look_alike else excerpt(own) for own in labels)


def _describe_exception(exception: Json) -> str:
    triple = excerpt(tuple(exception["triple"]))
    return f"{triple}: its {exception['end']} has the type {describe_role(exception['types'])}"


def _describe_leak(leak: Json) -> str:
    relation = excerpt(leak["relation"])
    inverse = "itself" if leak["inverse"] == leak["relation"] else excerpt(leak["inverse"])
    return f"{relation}: {leak['share']:.0%} of {leak['triples']:,}, through {inverse}"


def _describe_files(report: IngestReport) -> Iterator[str]:
    for file in report.files[:MAX_LISTED]:
        yield from _describe_file(file)
    if len(report.files) > MAX_LISTED:
        yield f"and {len(report.files) - MAX_LISTED:,} more files"
    yield from (f"  {excerpt(tuple(triple))}" for triple in report.examples)
    if report.entities_file and not any(
        report.entities_file.items() <= own.items() for own in report.files
    ):
        yield from _describe_file(report.entities_file)


def _describe_file(file: Json) -> Iterator[str]:
    details = [file["format"], *(f"{key} {value}" for key, value in file["details"].items())]
    yield f"Read {file['file']}: {', '.join(details)}"
    if file["columns"]:
        columns = [f"{role} is {excerpt(name)}" for role, name in file["columns"].items()]
        yield f"  {', '.join(columns)}"


def _list_first(lines: list[str], most: int = MAX_LISTED) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:most])
    if len(lines) > most:
        yield f"  and more, in {DATASET.manifest}"
