"""The refine stage: a model's folder with the same tables, and a second stage."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from kgeflow.arrays import Floats, Ints
from kgeflow.data.alignment import ids_of_triples
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.sources.locating import Source
from kgeflow.data.ingest.stage import list_triples
from kgeflow.display import ShownAsFacts
from kgeflow.encoding import encode, encoder_fingerprint
from kgeflow.errors import InputError
from kgeflow.inference.model import Model
from kgeflow.inference.reranking.stored import SecondStage
from kgeflow.io.atomic import atomic_dir, link_files, output_lock
from kgeflow.io.folders import Json, PathLike, absolute, fingerprint_of
from kgeflow.loading import model_folder
from kgeflow.models.folder import (
    ATTACHMENTS,
    BEFORE_REFIT,
    MODEL,
    SECOND_STAGE,
    STAGE_ARRAYS,
    StoredModel,
    before_refit,
    unrefined_fingerprint,
)
from kgeflow.models.known import has_known_triples
from kgeflow.refining.boosting import import_lightgbm
from kgeflow.refining.fitting import StageFitter
from kgeflow.runtime.progress import log
from kgeflow.settings.overrides import GivenSettings, merge_overrides

METHOD_VERSION = 1  # raise it with any change that gives the same model another second stage


@dataclass(frozen=True)
class RefineReport(ShownAsFacts):
    """What `refine` found, and where the model is.

    Attributes:
        path: The refined model's folder.
        kept: Whether the trees beat the embeddings, and so order the answers. The model gives
            probabilities and reasons either way.
        reason: Why, in a sentence.
        fitted_triples: How many validation triples the trees were fitted on.
        judged_triples: How many others judged them, and calibrated the probabilities.
        mrr_gain: How much the trees raise the MRR on those, or None if none were fitted.
        reliability: The first answers to those triples' queries, in bins: each with its mean
            `probability`, the share that was `right`, and its number of `answers`.
        rules: How many rules were mined.
        seconds: How long it took.
    """

    path: Path
    kept: bool
    reason: str
    fitted_triples: int
    judged_triples: int
    mrr_gain: float | None
    reliability: list[Json]
    rules: int
    seconds: float

    @classmethod
    def of(cls, folder: Path) -> "RefineReport":
        return cls(folder, **MODEL.read_manifest(folder)[SECOND_STAGE]["report"])


def refine(
    model: PathLike | Model,
    dataset: PathLike,
    out: PathLike,
    *,
    false: Source | None = None,
    seed: int = 0,
    settings: GivenSettings = None,
) -> RefineReport:
    """Add a second stage to a model, for better answers, each with a probability and reasons.

    Rules are mined from the training triples. The embeddings and the rules propose candidates, and
    gradient-boosted trees, fitted on validation triples, rank them. The test split is not read. If
    `out` was made from the same model and triples, it is left as it is.

    Args:
        model: A model, its folder, or a registered version's `models:/` URI.
        dataset: The dataset that it was trained on.
        out: The folder for the refined model, which has the same embeddings. It may be `model`'s.
        false: Triples that are known to be false, as any source that `ingest` takes. The model
            then also gives a triple's `plausibility`.
        seed: The seed of the samples and of the trees.
        settings: As for `train`, but only `text.encoder` has an effect. By default, it is the one
            that the model was trained or refined with.

    Raises:
        InputError: If a folder is missing or damaged, or the dataset has no validation triples.
    """
    stored = StoredModel.open(model_folder(model))
    labelled = None if false is None else list_triples(false)
    target = absolute(out)
    encoder = merge_overrides(settings).get("text.encoder")
    write_refined(stored, Dataset.open(dataset), target, labelled, seed, encoder)
    return RefineReport.of(target)


def refined_fingerprint(
    model: StoredModel,
    dataset: Dataset,
    false: Sequence[Sequence[str]] | None = None,
    seed: int = 0,
    encoder: str | None = None,
) -> str:
    """The fingerprint that a refined model has, on whichever machine it is made."""
    inputs = [
        unrefined_fingerprint(model.manifest),
        model.table_digests(),
        dataset.digest,
        false,
        seed,
    ]
    if encoder := encoder or model.encoder:
        inputs.append(encoder_fingerprint(encoder))
    return fingerprint_of([*inputs, SECOND_STAGE, METHOD_VERSION])


def write_refined(
    model: StoredModel,
    dataset: Dataset,
    target: Path,
    false: Sequence[Sequence[str]] | None = None,
    seed: int = 0,
    encoder: str | None = None,
) -> None:
    """Make `target` hold the refined model.

    A refit model has learned the validation triples. So its stage is fitted with the tables from
    before the refit, and then applied to the later tables and the whole graph too. An extended
    model's stage likewise gets the new entities' triples, which the dataset lacks.
    """
    started = time.perf_counter()
    fingerprint = refined_fingerprint(model, dataset, false, seed, encoder)
    encoder = encoder or model.encoder
    with suppress(InputError):
        existing = StoredModel.open(target)
        if existing.manifest.get("fingerprint") == fingerprint and SecondStage.read(existing):
            log.info("%s was refined from this model and these triples already", target)
            return
    earlier = StoredModel.open(before_refit(model.path))
    with output_lock(MODEL, target):
        vectors = encode_entities(model, encoder) if encoder else None
        fitter = StageFitter(earlier, dataset, seed, vectors)
        classifier = None if false is None else fitter.fit_classifier(_to_ids(false, earlier))
        stage, verdict = fitter.fit()
        stage = replace(stage, classifier=classifier)
        report = asdict(verdict) | {"rules": len(stage.rules.keys)}
        report["seconds"] = time.perf_counter() - started

        def write(source: StoredModel, folder: Path, own: SecondStage) -> None:
            link_files(source.path, folder, MODEL.contents - ATTACHMENTS - {STAGE_ARRAYS})
            described = own.write(folder) | {"report": report, "encoder": encoder}
            described["unrefined_fingerprint"] = unrefined_fingerprint(source.manifest)
            changes = {"fingerprint": fingerprint, SECOND_STAGE: described}
            MODEL.write_manifest(folder, source.manifest | changes)

        with atomic_dir(MODEL, target) as folder:
            if model.is_refit:
                write(earlier, folder / BEFORE_REFIT, stage)
            if model.is_refit or (model.is_extended and has_known_triples(model)):
                stage = stage.applied_to(model)
            write(model, folder, stage)


def encode_entities(model: StoredModel, encoder: str) -> Floats:
    texts = model.entities.descriptions
    if texts.null_count == len(texts):
        raise InputError(
            f"text.encoder is set, but the entities of {model.path} have no descriptions or names. "
            "Ingest the graph with --entities FILE, and train on that."
        )
    import_lightgbm()  # before torch, which would load OpenMP with spinning threads
    return encode(encoder, texts.to_pylist())


def _to_ids(triples: Sequence[Sequence[str]], model: StoredModel) -> Ints:
    ids, unknown = ids_of_triples(triples, model)
    if unknown:
        log.warning("%s false triples have a label that the model lacks", f"{unknown:,}")
    return ids
