"""Carries out `dglke_predict` and `dglke_emb_sim`: reads their lists, and writes the result."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.arrays import Ints
from kgeflow.errors import InputError, did_you_mean, excerpt
from kgeflow.flows.compat import translation
from kgeflow.flows.compat.dglke import folder
from kgeflow.flows.compat.dglke.flags import ALL
from kgeflow.flows.compat.dglke.search import Grouping, Scored, best_pairs, best_triples
from kgeflow.flows.compat.dglke.settings import gpu_device
from kgeflow.flows.compat.flags import warn_unused
from kgeflow.flows.compat.saved_model import SavedModel, read_config, read_table
from kgeflow.flows.compat.text_files import (
    TABLES,
    Names,
    ids_as_names,
    parse_ids,
    read_lines,
    read_mapping,
    write_rows,
)
from kgeflow.flows.compat.translation import print_lines
from kgeflow.io.atomic import atomic_file
from kgeflow.loading import search_device_for

TRIPLE_SLOTS = ("head", "rel", "tail")
PAIR_SLOTS = ("left", "right")
MAX_NAMES_SEARCHED = 100_000  # for one that is near a mistyped name


def predict(flags: Namespace) -> None:
    device = search_device_for(gpu_device([flags.gpu]))
    path = Path(flags.model_path)
    saved = folder.read(path, read_config(path))
    entities, relations = _find_names(saved, flags)
    model = saved.to_model([entities, relations])
    slot_names = (entities, relations, entities)
    lists = _read_lists(flags, slot_names)
    imported = path / translation.WORK_FOLDER
    predict_words = ["predict", imported, "--queries", "FILE", "--top", flags.topK]
    translation.log_equivalent_commands(
        ["import", path, "--out", imported], predict_words, is_exact=False
    )

    def to_dglke_scores(scored: Scored) -> Scored:
        if flags.score_func == "logsigmoid":
            return scored._replace(scores=-np.logaddexp(0, -scored.scores))
        return scored._replace(scores=scored.scores - model.scorer.offset)

    grouping = _grouping(flags, lists, TRIPLE_SLOTS)
    best = best_triples(model, device, lists, grouping, flags.topK)
    _write_result(Path(flags.output), TRIPLE_SLOTS, slot_names, map(to_dglke_scores, best))


def emb_sim(flags: Namespace) -> None:
    device = search_device_for(gpu_device([flags.gpu]))
    if not flags.emb_file:
        raise InputError("--emb_file is missing. Give a table, such as a run's *_entity.npy.")
    table = read_table(Path(flags.emb_file))
    if flags.raw_data and not flags.mfile:
        raise InputError("--raw_data needs --mfile, such as a run's entities.tsv.")
    if flags.raw_data:
        names = read_mapping(Path(flags.mfile))
    else:
        warn_unused(flags, ["mfile"], "without --raw_data")
        names = ids_as_names(len(table))
    if len(names) != len(table):
        raise InputError(
            f"{flags.mfile} has {len(names):,} names, and {flags.emb_file} has {len(table):,} "
            "rows. Give the mapping that belongs to this table."
        )
    lists = _read_lists(flags, (names, names))
    translation.log_equivalent_commands(
        ["similar", "MODEL", "--queries", "FILE", "--top", flags.topK], is_exact=False
    )
    grouping = _grouping(flags, lists, PAIR_SLOTS)
    best = best_pairs(table, flags.sim_func, device, lists, grouping, flags.topK)
    _write_result(Path(flags.output), PAIR_SLOTS, (names, names), best)


def _find_names(saved: SavedModel, flags: Namespace) -> Names:
    """Return the names that the lists and the result use, which without --raw_data are ids."""
    if not flags.raw_data:
        warn_unused(flags, ["entity_mfile", "rel_mfile"], "without --raw_data")
        return [ids_as_names(len(saved.tables[table])) for table in TABLES]
    files = [flags.entity_mfile, flags.rel_mfile]
    if all(files):
        return [read_mapping(Path(file)) for file in files]
    names = None if any(files) else saved.names_beside_tables() or saved.names_from_data()
    if not names:
        raise InputError("--raw_data needs the names. Give both --entity_mfile and --rel_mfile.")
    return names


def _read_lists(flags: Namespace, slot_names: Sequence[pa.Array]) -> list[Ints]:
    """Return the ids for each slot: those in its file, or all of them where --format has a *."""
    if not flags.format:
        raise InputError("--format is missing. Say which parts are listed: see --help.")
    slots = [ALL] * len(slot_names) if flags.format == ALL else flags.format.split("_")
    files = list(map(Path, flags.data_files or ()))
    listed = len(slots) - slots.count(ALL)
    if len(files) != listed:
        raise InputError(
            f"--format {flags.format} takes {listed} list(s), and --data_files has {len(files)}. "
            "Give one for each part that is not *."
        )
    return [
        np.arange(len(names)) if slot == ALL else _read_list(files.pop(0), names, flags.raw_data)
        for slot, names in zip(slots, slot_names, strict=True)
    ]


def _read_list(file: Path, names: pa.Array, has_names: bool) -> Ints:
    lines, line_numbers = read_lines(file)
    ids: Ints
    if has_names:
        ids = np.array(pc.index_in(lines, names).fill_null(-1), np.int64)
    else:
        ids = parse_ids(lines, len(names))
    if ids.min() >= 0:
        return ids
    row = np.flatnonzero(ids < 0)[0]
    text = lines[row].as_py()
    where = f"{file}:{line_numbers[row]}"
    if has_names:
        nearest = did_you_mean(text, names[:MAX_NAMES_SEARCHED].to_pylist())
        raise InputError(f"{where}: the mapping lacks {excerpt(text)}.{nearest or ' Correct it.'}")
    raise InputError(
        f"{where}: {excerpt(text)} is no id below {len(names):,}. For names, add --raw_data."
    )


def _grouping(flags: Namespace, lists: Sequence[Ints], slots: Sequence[str]) -> Grouping:
    """Translate --exec_mode."""
    if flags.exec_mode.startswith("batch_"):
        return slots.index(flags.exec_mode.removeprefix("batch_"))
    if flags.exec_mode != "all" and len(set(map(len, lists))) > 1:
        raise InputError(
            f"--exec_mode {flags.exec_mode} reads the lists side by side, but their lengths are "
            f"{', '.join(str(len(each)) for each in lists)}. Make them equal."
        )
    return "all" if flags.exec_mode == "all" else "zipped"


def _write_result(
    file: Path, slots: Sequence[str], slot_names: Sequence[pa.Array], results: Iterator[Scored]
) -> None:
    def rows(scored: Scored) -> Iterator[Sequence[object]]:
        columns = (n.take(ids).to_pylist() for n, ids in zip(slot_names, scored.ids.T, strict=True))
        return zip(*columns, scored.scores.tolist(), strict=True)

    header = (*slots, "score")
    lines = chain([header], chain.from_iterable(map(rows, results)))
    if file.exists() and not file.is_file():  # such as /dev/stdout, which cannot be replaced
        write_rows(file, lines)
    else:
        with atomic_file(file.resolve()) as draft:
            write_rows(draft, lines)
    print_lines("Inference Done", f"The result is saved in {file}")
