"""`kgeflow rotate`: the phases of the reference's run.py."""

import shutil
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from kgeflow.claims import claimed
from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.devices.names import CPU, find
from kgeflow.errors import InputError
from kgeflow.flows.peers import graphs, native
from kgeflow.flows.peers.flags import filled, note
from kgeflow.flows.peers.lines import read_lines
from kgeflow.flows.peers.rotate import folder
from kgeflow.flows.peers.rotate.checkpoint import Checkpoint
from kgeflow.flows.peers.rotate.flags import OTHERS, RUN, SCHEDULE, SHAPE, TRAINING
from kgeflow.flows.peers.rotate.journal import journal, kept_in, record
from kgeflow.flows.peers.rotate.training import Reporter, settings_for
from kgeflow.flows.peers.saved import Saved, read_config
from kgeflow.flows.peers.watching import Start, train_before
from kgeflow.models.folder import StoredModel
from kgeflow.progress import log
from kgeflow.settings.given import Given
from kgeflow.storage import absolute
from kgeflow.training.plan import plan_training
from kgeflow.training.tables import Tables

PHASES = {"valid": "do_valid", "test": "do_test", "train": "evaluate_train"}
FOR_TRAINING = [flag.key for flag in (*SCHEDULE, *TRAINING)] + ["set"]
SCRATCH = ".training"  # the engine's own files, of which the reference's checkpoint takes the place


@dataclass
class RotateReport:
    path: Path
    steps: int = 0
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)  # by split


def run(arguments: Namespace) -> RotateReport:
    earlier, checkpoint = _earlier(arguments)
    flags = _flags(arguments, earlier, checkpoint)
    protocol = native.Protocol(find("cuda")[0] if flags.cuda else CPU)
    given = _settings(flags, protocol.device, checkpoint) if flags.do_train else None
    files = graphs.GraphFiles.usual_in(Path(flags.data_path))
    graph = files.read()
    regions = read_lines(files.folder / "regions.list")[0].to_pylist() if flags.countries else None
    model = earlier.as_model_of(graph, files) if earlier else None

    target = Path(flags.save_path or flags.init_checkpoint)
    log_file = target / ("train.log" if flags.do_train else "test.log")
    with graphs.stored(graph) as dataset, claimed(absolute(target)) if given else nullcontext():
        del graph
        if model:
            native.check_trained_on(model, dataset)
        session = Session(flags, dataset, protocol, regions, RotateReport(absolute(target)))
        target.mkdir(exist_ok=True, parents=True)
        with kept_in(log_file, goes_on=bool(given and checkpoint)):
            session.introduce()
            if given:
                session.train(given, _start(checkpoint, model, dataset))
            elif model:
                own = Path(flags.init_checkpoint, native.WORK_FOLDER)
                session.show_native(["import", flags.init_checkpoint, "--out", own], own)
                session.conclude(model, checkpoint.steps if checkpoint else flags.max_steps)
    return session.report


@dataclass(frozen=True)
class Session:
    flags: Namespace
    dataset: Dataset
    protocol: native.Protocol
    regions: list[str] | None
    report: RotateReport

    @property
    def splits(self) -> list[str]:
        """To rank at the end."""
        wanted = (split for split, flag in PHASES.items() if getattr(self.flags, flag))
        return [split for split in wanted if self.dataset.sizes[split]]

    def introduce(self) -> None:
        journal.info("Model: %s", self.flags.model)
        journal.info("Data Path: %s", self.flags.data_path)
        journal.info("#entity: %d", len(self.dataset.entities))
        journal.info("#relation: %d", len(self.dataset.relations))
        for split in SPLITS:
            journal.info("#%s: %d", split, self.dataset.sizes[split])
            if getattr(self.flags, PHASES[split]) and split not in self.splits:
                note(f"--{PHASES[split]}", f"has no purpose here: {split}.txt is empty")

    def show_native(self, first: list[object], model: Path) -> None:
        more = ["--auc-pr", Path(self.flags.data_path, "regions.list")] if self.regions else []
        lines = ([*self.protocol.line(model, self.dataset.path, s), *more] for s in self.splits)
        native.show_native(first, *lines)

    def train(self, given: Given, start: Start | None) -> None:
        work, plan = self.report.path / native.WORK_FOLDER, plan_training(self.dataset, given)
        if start:
            log.info("kgeflow's own commands resume only their own runs, with --resume.")
        else:
            self.show_native(native.train_line(self.dataset.path, work, given), work)
        validate = self._validate if "valid" in self.splits else None
        shape = folder.shape_of(vars(self.flags))
        reporter = Reporter(self.flags, shape, plan.settings.train, validate, self.conclude)
        shutil.rmtree(scratch := self.report.path / SCRATCH, ignore_errors=True)
        try:
            train_before(reporter, plan, scratch / "model", start)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def conclude(self, model: StoredModel, steps: int) -> None:
        self.report.steps = steps
        for split in self.splits:
            self.report.metrics[split] = self._judge(model, steps, split)

    def _validate(self, model: StoredModel, steps: int) -> None:
        self._judge(model, steps, "valid")

    def _judge(self, model: StoredModel, steps: int, split: str) -> dict[str, float]:
        journal.info("Evaluating on %s Dataset...", split.title())
        evaluation = self.protocol.of(model, self.dataset, split)
        if self.regions:
            metrics = {"auc_pr": evaluation.auc_pr(self.regions)}
        else:
            metrics = native.by_peers_name(evaluation.rank_all())
        record(split.title(), steps, metrics)
        return metrics


def _earlier(arguments: Namespace) -> tuple[Saved | None, Checkpoint | None]:
    if "init_checkpoint" not in arguments:
        return None, None
    config = read_config(path := Path(arguments.init_checkpoint))
    saved = folder.read(path, config, checkpoint := folder.checkpoint_in(path))
    return folder.at_its_checkpoint(saved, checkpoint) if checkpoint else saved, checkpoint


def _flags(arguments: Namespace, earlier: Saved | None, checkpoint: Checkpoint | None) -> Namespace:
    """With -init, what is not given stays as it was, and the model and its schedule always do."""
    config = earlier.config if earlier else {}
    inherited = {
        f.key: config[f.key] for f in (*SHAPE, *SCHEDULE, *TRAINING, *OTHERS) if f.key in config
    }
    flags = filled(arguments, RUN, inherited)
    fixed = {f.key: config[f.key] for f in SHAPE if earlier}
    for key, value in (fixed | (checkpoint.schedule if checkpoint else {})).items():
        if key in flags.given and getattr(flags, key) != value:
            note(f"--{key}", f"has no purpose with -init, whose {value} is used")
        setattr(flags, key, value)

    if not (flags.do_train or any(getattr(flags, phase) for phase in PHASES.values())):
        raise InputError("There is nothing to do. Give --do_train, --do_valid or --do_test.")
    if not (flags.do_train or earlier):
        raise InputError("There is no model to evaluate. Give --do_train, or a folder as -init.")
    if not flags.data_path:
        raise InputError("--data_path is missing. Give the folder with train.txt.")
    idle = {"valid_steps": "--do_valid"} if not flags.do_valid else {}
    idle |= {} if flags.do_train else dict.fromkeys(FOR_TRAINING, "--do_train")
    for key in sorted(idle.keys() & (flags.given | {"set"} if flags.set else flags.given)):
        note(f"--{key}", f"has no purpose without {idle[key]}")
    if flags.do_train:
        if earlier and not checkpoint:
            raise InputError(
                f"{earlier.folder} has no {folder.CHECKPOINT} to resume from. Use `kgeflow "
                "import`, and then `kgeflow train --warm-start`."
            )
        flags.save_path = flags.save_path or flags.init_checkpoint
        if not flags.save_path:
            raise InputError("--do_train needs a folder to write. Give it as -save.")
    return flags


def _settings(flags: Namespace, device: str, checkpoint: Checkpoint | None) -> Given:
    try:
        translated = settings_for(flags, folder.shape_of(vars(flags)), device)
    except ValueError as error:
        raise InputError(f"The model cannot be built: {error}. Correct the flag.") from error
    if checkpoint and checkpoint.seed is not None:
        translated["train.seed"] = checkpoint.seed
    if checkpoint and checkpoint.steps > flags.max_steps:
        raise InputError(f"{checkpoint.path} is at step {checkpoint.steps}. Raise --max_steps.")
    if not checkpoint and Path(flags.save_path, folder.CHECKPOINT).exists():
        log.warning("Starting anew, over the model in %s. -init would go on", flags.save_path)
    given = native.settings_from(translated, flags.set)
    if changed := [
        key for key in ("train.optimizer", "train.workers") if given[key] != translated[key]
    ]:
        raise InputError(f"The reference's checkpoint fixes {changed[0]}. Use `kgeflow train`.")
    return given


def _start(
    checkpoint: Checkpoint | None, model: StoredModel | None, dataset: Dataset
) -> Start | None:
    if not (checkpoint and model):
        return None
    if (len(model.entities), len(model.relations)) != (
        len(dataset.entities),
        len(dataset.relations),
    ):
        raise InputError(
            f"The model in {model.path} has labels that this graph lacks, and resuming would drop "
            "their rows. Give the data that it was trained on."
        )

    def fill(tables: Tables) -> None:
        ids = {"entity": model.entities.ids_of(dataset.entities)}
        ids["relation"] = model.relations.ids_of(dataset.relations)
        for name, table in tables.items():
            rows = ids.get(name, slice(None))
            table.rows[:] = model.tables[name][rows]
            table.state[:] = checkpoint.adams_state(name)[rows]

    return Start(checkpoint.steps, fill)
