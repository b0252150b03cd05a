"""Reads and writes the output folder of a DGL-KE run.

Its release 0.1.2 and its master branch have different keys in config.json. Both are understood.
"""

import glob
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from kgeflow.errors import InputError
from kgeflow.exporting import Format
from kgeflow.flows.compat.dglke.data import BUILT_IN
from kgeflow.flows.compat.dglke.flags import MODELS, TRAIN
from kgeflow.flows.compat.saved_model import (
    CONFIG,
    SavedModel,
    SpecKeys,
    explain_read_errors,
    read_table,
    write_config,
    write_table,
)
from kgeflow.flows.compat.text_files import TSV_FILES, write_mapping
from kgeflow.io.atomic import atomic_file
from kgeflow.io.folders import Json
from kgeflow.models.definitions import PROJECTION
from kgeflow.models.folder import StoredModel

FILES = frozenset({CONFIG, *TSV_FILES, "*_entity.npy", "*_relation.npy", "*_TransRprojection.npy"})
# Master's keys, and what release 0.1.2 calls them.
OLDER_KEYS = {
    "model_name": "model",
    "hidden_dim": "emb_size",
    "max_step": "max_train_step",
    "emp_file": "emap_file",
}
MAPPING_KEYS = dict(zip(("emp_file", "rmap_file"), TSV_FILES, strict=True))
SPEC_KEYS = SpecKeys(MODELS, ("model_name", "hidden_dim", "gamma", "double_ent", "double_rel"))


def read(folder: Path, config: Json) -> SavedModel:
    config = {new: config[old] for new, old in OLDER_KEYS.items() if old in config} | config
    with explain_read_errors(folder / CONFIG):
        spec = SPEC_KEYS.from_config(config)
        files = {table: _table_file(folder, config, table) for table in spec.table_widths}
        data = Path(config.get("data_path") or "data")
        may_be_built_in = config.get("format", BUILT_IN) == BUILT_IN  # 0.1.2 does not say
        dataset = data / config["dataset"]
        folders = [dataset, data] if may_be_built_in else [data]
        mappings = [str(config.get(key) or default) for key, default in MAPPING_KEYS.items()]
    tables = {table: read_table(file) for table, file in files.items()}
    return SavedModel("DGL-KE", folder, config, spec, tables, folders, mappings)


def write(folder: Path, model: StoredModel, flags: Mapping[str, object]) -> None:
    """Write a model's active rows and their mappings, and a config.json for both versions."""
    config = {flag.key: flags.get(flag.key, flag.default) for flag in TRAIN}
    config |= MAPPING_KEYS | {
        "eval_filter": not config["no_eval_filter"],
        "soft_rel_part": config["mix_cpu_gpu"] and config["rel_part"],
        "strict_rel_part": False,
        "num_workers": 8,  # its sampler's threads
        "num_test_proc": config["num_proc"],
    }
    for table, rows in model.tables.items():
        active = (model.entities if table == "entity" else model.relations).active
        write_table(_table_file(folder, config, table), rows if active.all() else rows[active])
    for name, labels in zip(TSV_FILES, (model.entities, model.relations), strict=True):
        with atomic_file(folder / name) as draft:
            write_mapping(draft, labels.texts.filter(labels.active))
    write_config(folder, config | {old: config[new] for new, old in OLDER_KEYS.items()})


def export_format(dataset: str) -> Format:
    """Return the format `dglke` of `kgeflow export`. Its files' names start with `dataset`."""
    return Format(lambda model, folder: _export(model, folder, dataset), FILES)


def _export(model: StoredModel, folder: Path, dataset: str) -> None:
    scorer = model.scorer
    name = scorer.definition.name
    if name not in MODELS:
        raise InputError(f"DGL-KE has no {name}. Export it as parquet, or train another model.")
    if scorer.reciprocal:
        raise InputError(
            f"DGL-KE cannot express {model.path}: it is reciprocal, so it predicts heads with a "
            "second row for each relation. Train it with --set model.reciprocal=false."
        )
    for labels in (model.entities, model.relations):
        is_unwritable = np.array(pc.match_substring_regex(labels.texts, r"[\t\r\n]|^\s|\s$"))
        rows = np.flatnonzero(is_unwritable & labels.active)
        if len(rows):
            raise InputError(
                f"DGL-KE's mappings cannot hold the label {labels[rows[0]]!r}, with its tab, "
                "line break or outer space. Export as parquet, or change the label in the source."
            )
    is_doubled = name == "RotatE"
    flags = {
        "dataset": dataset,
        "model_name": name,
        "hidden_dim": scorer.dim // 2 if is_doubled else scorer.dim,
        "gamma": scorer.gamma,
        "double_ent": is_doubled,
    }
    write(folder, model, flags)


def next_run_folder(save_path: Path, model_name: str, dataset: str) -> Path:
    """Name a run's folder, with a number above the others', so that the newest run is the last."""
    prefix = f"{model_name}_{check_name(dataset)}_"
    ends = [path.name.removeprefix(prefix) for path in save_path.glob(f"{glob.escape(prefix)}*")]
    last = max((int(end) for end in ends if end.isdecimal()), default=-1)
    return save_path / f"{prefix}{last + 1}"


def create_run_folder(save_path: Path, model_name: str, dataset: str) -> Path:
    """Create the next run's folder, even while other runs do the same."""
    try:
        save_path.mkdir(parents=True, exist_ok=True)
        while True:
            folder = next_run_folder(save_path, model_name, dataset)
            with suppress(FileExistsError):  # another run was quicker
                folder.mkdir()
                return folder
    except OSError as error:
        raise InputError(
            f"Cannot create a folder in {save_path}: {error.strerror}. Choose another --save_path."
        ) from error


def check_name(dataset: str) -> str:
    """Return --dataset, if it can be part of a file's name."""
    if not dataset or "/" in dataset:
        raise InputError(f"--dataset cannot be {dataset!r}: it names files. Use a plain name.")
    return dataset


def _table_file(folder: Path, config: Json, table: str) -> Path:
    # DGL-KE puts no underscore before "projection".
    end = table if table == PROJECTION.table else f"_{table}"
    return folder / f"{check_name(config['dataset'])}_{config['model_name']}{end}.npy"
