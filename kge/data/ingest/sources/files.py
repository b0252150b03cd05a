"""A source's files, and their layout: which hold each split, and which are id dictionaries.

The layout is inferred from the files' names alone.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from kgeflow.data.dataset import SPLITS
from kgeflow.data.ingest.sources.bundles import find_bundle
from kgeflow.errors import InputError

COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zstd?)$")
SPLIT_WORD = re.compile(
    "(?<![a-z])"
    "(?:(?P<train>train(?:ing)?)|(?P<valid>valid(?:ation)?|val|dev)|(?P<test>test(?:ing)?))"
    "(?![a-z])"
)
SHARD_SUFFIX = re.compile(r"[-_.](part[-_]?)?\d+(-of-\d+)?$")
PREFERRED_SUFFIXES = ("", ".txt", ".tsv", ".csv", ".parquet")
NOT_DATA = re.compile(
    r"(^|/)(\.|__|_success)|(^|/)(readme|changelog)[^/]*$|(^|/|-)licen[cs]e(\.\w+)?$"
    r"|\.(md|rst|pdf|docx?|html?|py|ipynb|sh|log|ya?ml|toml|ini|cfg|png|jpe?g|svg|npy|npz|pth?"
    r"|pkl|pickle|crc|md5|sha256)$"
)
DICTIONARY_STEMS = {  # such as entities, entity2id, id_to_rel and relation_mapping
    kind: re.compile(rf"(id_?(2|to)_?)?({names})(_?(2|to)?_?ids?|_?dict|_?map(ping)?)?")
    for kind, names in {"entity": "ent|entity|entities", "relation": "rels?|relations?"}.items()
}


@dataclass(frozen=True)
class File:
    """A local file, with the names by which the user knows it."""

    path: Path  # it may be a scratch copy, under any name
    name: PurePosixPath  # within its source
    origin: str  # for messages: a path, or a URL without credentials
    table: str | None = None  # one of a workbook's sheets, or of a database's tables
    header: "File | None" = None  # a file that holds only this one's header
    relation: str | None = None  # of its edges, if they name none
    is_query_result: bool = False  # Parquet, to which --query or --table has been applied

    def __str__(self) -> str:
        return self.origin if self.table is None else f"{self.origin}[{self.table}]"

    @property
    def plain_name(self) -> PurePosixPath:
        """The name in lower case, without folders or a suffix such as .gz."""
        return PurePosixPath(COMPRESSION_SUFFIX.sub("", self.name.name.lower()))

    def read_start(self, size: int) -> bytes:
        with self.explain_errors(), self.path.open("rb") as file:
            return file.read(size)

    @contextmanager
    def explain_errors(self, *errors: type[BaseException]) -> Iterator[None]:
        """Turn I/O errors, and a library's `errors` for a damaged file, into an InputError."""
        expected: tuple[type[BaseException], ...] = (OSError, EOFError, *errors)
        try:
            yield
        except expected as error:
            cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
            raise InputError(
                f"Cannot read {self}: {cause}. Check that the file is whole and readable."
            ) from error


SplitFiles = dict[str, list[File]]


@dataclass(frozen=True)
class Layout:
    """Says which of a source's files hold each split, and which map ids to labels."""

    splits: SplitFiles  # a source without splits has only train
    dictionaries: dict[str, File] = field(default_factory=dict)  # by "entity" and "relation"
    entities: File | None = None  # of --entities, which is unpacked only when it is read
    nodes: list[File] = field(default_factory=list)  # of a property graph

    @classmethod
    def single(cls, file: File) -> "Layout":
        return cls({"train": [file]})

    @property
    def triple_files(self) -> list[File]:
        return [file for files in self.splits.values() for file in files]

    @property
    def files(self) -> list[File]:
        return [*self.triple_files, *self.dictionaries.values(), *self.nodes]

    def with_entities(self, file: File) -> "Layout":
        """An entities.csv beside the triples has been taken for a dictionary, and is none."""
        dictionaries = {
            kind: own for kind, own in self.dictionaries.items() if own.path != file.path
        }
        nodes = [own for own in self.nodes if own.path != file.path]
        return Layout(self.splits, dictionaries, file, nodes)

    def map_files(self, change: Callable[[File], File]) -> "Layout":
        splits = {split: list(map(change, files)) for split, files in self.splits.items()}
        dictionaries = {kind: change(file) for kind, file in self.dictionaries.items()}
        return Layout(splits, dictionaries, self.entities, list(map(change, self.nodes)))


def infer_layout(files: Sequence[File], source: str, from_pattern: bool = False) -> Layout:
    """Find the splits and the dictionaries among `files`, or refuse if their names leave a choice.

    `source` is for messages. Files `from_pattern` were picked by the user, so they are read as one
    graph if they are not splits.
    """
    if len(files) == 1:
        return Layout.single(files[0])
    files = sorted((file for file in files if may_be_data(file.name)), key=lambda file: file.name)
    candidates = [file for file in files if not _dictionary_kind(file)]
    splits = _find_splits(candidates, source, min_splits=2 if from_pattern else 1)
    if not splits and (bundle := find_bundle(files)):
        edges, nodes = bundle
        return Layout({"train": edges}, nodes=nodes)
    if not splits:
        # A relations.csv beside a nodes.csv may be the triples themselves.
        candidates = [file for file in files if not _is_surely_a_dictionary(file)]
        _check_one_graph(candidates, source, from_pattern)
        splits = {"train": candidates}
    train = set(splits["train"])
    others = [file for file in files if file not in train]
    return Layout(splits, _find_dictionaries(others, beside=splits["train"][0]))


def may_be_data(name: PurePosixPath) -> bool:
    """Rule out hidden files, documentation, code, images and the like."""
    return not NOT_DATA.search(str(name).lower())


def split_of(word: str) -> str | None:
    """Return the split that a word such as "Training", "dev" or "split=test" stands for."""
    match = SPLIT_WORD.fullmatch(word.lower().removeprefix("split="))
    return match and match.lastgroup


def _find_splits(files: list[File], source: str, min_splits: int) -> SplitFiles | None:
    """Pick the group of files that has the most splits, preferring the top folder."""
    groups = _group_by_template(files)
    # A lone train.csv or OpenKE's train2id.txt can be a split, and a lone train_routes.csv cannot.
    usable = [
        template
        for template, group in groups.items()
        if "train" in group and len(group) >= (min_splits if template.name in ("*", "*2id") else 2)
    ]
    candidates = [template for template in usable if len(template.parts) == 1] or usable
    if not candidates:
        return None

    def score(template: PurePosixPath) -> tuple[int, bool]:
        return len(groups[template]), template.name == "*"

    best = max(candidates, key=score)
    tied = [each for each in candidates if score(each) == score(best) or each.parent != best.parent]
    if len(tied) > 1:
        names = _list_names([groups[template]["train"][0] for template in tied])
        raise InputError(
            f"{source} holds several graphs: {names}. Give the folder of one, or a pattern that "
            "matches only its files."
        )
    chosen = groups[best]
    for template, group in groups.items():
        left_out = [split for split in group if split not in chosen]
        if left_out and template.parent == best.parent:
            names = _list_names([chosen["train"][0], group[left_out[0]][0]])
            raise InputError(
                f"{source} has {names}, whose names differ in more than the split. Name them "
                "alike, or give only one."
            )
    return {split: _pick_files(chosen[split], split, source) for split in SPLITS if split in chosen}


def _group_by_template(files: list[File]) -> dict[PurePosixPath, SplitFiles]:
    """Group files whose names differ only in the split's word.

    wn-train.txt and wn-dev.txt have the template wn-*, and data/train/part-0.csv has data/*.
    """
    groups: dict[PurePosixPath, SplitFiles] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if split := split_of(file.name.parent.name):
            groups[file.name.parent.with_name("*")][split].append(file)
        stem = SHARD_SUFFIX.sub("", _stem(file))
        if match := SPLIT_WORD.search(stem):
            template = file.name.with_name(SPLIT_WORD.sub("*", stem, count=1))
            groups[template][str(match.lastgroup)].append(file)
    return groups


def _pick_files(files: list[File], split: str, source: str) -> list[File]:
    """Narrow one split's files down to a single file, or to the shards of one format."""
    files = [file for file in files if _stem(file) == split] or files
    if len({_stem(file) for file in files}) == 1:
        files = [file for file in files if file.plain_name.suffix in PREFERRED_SUFFIXES] or files
    has_unsharded_file = any(split_of(_stem(file)) for file in files)
    has_mixed_formats = len({file.plain_name.suffix for file in files}) > 1
    if len(files) > 1 and (has_unsharded_file or has_mixed_formats):
        raise InputError(
            f"{source} has several {split} files: {_list_names(files)}. Keep one of them."
        )
    return files


def _check_one_graph(files: list[File], source: str, from_pattern: bool) -> None:
    if not files:
        raise InputError(f"{source} holds no file of triples. Give the file itself.")
    are_shards = all(_stem(file).startswith("part-") for file in files)
    are_shards |= all("=" in str(file.name.parent) for file in files)  # as in day=2024-05-01/
    if len(files) > 1 and not (from_pattern or are_shards):
        raise InputError(
            f"{source} has no train file, and several others: {_list_names(files)}. Give one of "
            "them, or a pattern such as '*.csv' to read its matches as one graph."
        )


def _find_dictionaries(files: list[File], beside: File) -> dict[str, File]:
    """Take each dictionary from the triples' folder, or else from the nearest one above it."""
    surest_first = sorted(files, key=_is_surely_a_dictionary, reverse=True)
    dictionaries: dict[str, File] = {}
    for folder in beside.name.parents:
        for file in surest_first:
            if file.name.parent == folder and (kind := _dictionary_kind(file)):
                dictionaries.setdefault(kind, file)
    return dictionaries


def _dictionary_kind(file: File) -> str | None:
    stem = _stem(file)
    return next((kind for kind, stems in DICTIONARY_STEMS.items() if stems.fullmatch(stem)), None)


def _is_surely_a_dictionary(file: File) -> bool:
    return bool(_dictionary_kind(file) and re.search("id|dict|map", file.plain_name.name))


def _stem(file: File) -> str:
    name = file.plain_name
    return name.name if split_of(name.suffix[1:]) else name.stem  # fb.train keeps its suffix


def _list_names(files: list[File]) -> str:
    names = [str(file.name) for file in files]
    last = names.pop() if len(names) <= 6 else f"{len(names) - 5} more"
    return f"{', '.join(names[:5])} and {last}"
