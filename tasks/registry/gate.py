"""The gate stage: deciding whether a version, the challenger, replaces the champion.

It checks the challenger's data against the champion's, and then ranks both models. `decisions` has
the rules that judge those figures.
"""

import json
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from kgeflow.data.changes import GraphChanges, compare_graphs
from kgeflow.data.dataset import Dataset
from kgeflow.data.removals import find_excess_removal
from kgeflow.errors import InputError
from kgeflow.evaluation.compare import ModelPair, compare_with_popularity
from kgeflow.models.folder import StoredModel, before_refit
from kgeflow.models.known import has_whole_history
from kgeflow.settings.schema import GateSettings
from kgeflow.tasks.registry import decisions
from kgeflow.tasks.registry.champions import set_champion
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.decisions import (
    DECISION_TAG,
    Decision,
    Findings,
    promote_command,
    read_decision,
)
from kgeflow.tasks.registry.descriptions import update_descriptions
from kgeflow.tasks.registry.lock import registry_lock
from kgeflow.tasks.registry.publishing import RegisteredVersion
from kgeflow.tasks.registry.versions import (
    OVERRIDE_TAG,
    REQUEST_TAG,
    SETTINGS_TAG,
    SHORTFALL_TAG,
    ensure_local_model,
    get_champion,
    number_of,
    uri_of,
)
from kgeflow.tasks.store.leases import Lease

OUTCOME_TAG = "gate_outcome"
LOGGED_KEYS = (
    *("challenger_mrr", "champion_mrr", "triples", "entities", "shortfall", "baseline_mrr"),
    *("earlier_challenger_mrr", "earlier_champion_mrr", "earlier_triples"),
)


@dataclass(frozen=True)
class GateResult:
    """Where a version stands once a run has taken it to the gate."""

    version: RegisteredVersion
    decision: Decision | None  # the one on record. A version that is older than the gate has none
    is_news: bool  # whether this run made that decision
    champion: int  # the version that has the alias now

    @property
    def promoted(self) -> bool:
        """Whether this run made the version the champion."""
        return self.is_news and self.champion == self.version.number

    @property
    def is_held(self) -> bool:
        """Whether the gate has refused the version, now or before, and nobody has overruled it."""
        was_refused = self.decision is not None and not self.decision.promoted
        return was_refused and self.champion != self.version.number

    @property
    def summary(self) -> str:
        """What this run did, and which version is the champion now."""
        uri = self.version.uri
        champion = replace(self.version, number=self.champion).uri
        if not (self.is_news and self.decision):
            sentences = [
                f"Nothing is new: an earlier run made {uri} from these triples and settings."
            ]
            if self.is_held:
                sentences.append("The gate held it then, and its page in the registry says why.")
            sentences.append(f"The champion is {champion}.")
        elif self.promoted:
            sentences = [f"{uri} is now the champion.", self.decision.reason]
        else:
            sentences = [f"{uri} is held, and {champion} stays the champion.", self.decision.reason]
        if champion != uri and promote_command(uri) not in sentences[-1]:
            sentences.append(f"{promote_command(uri)} makes this version the champion.")
        return " ".join(sentences)


def run_gate(
    version: RegisteredVersion, dataset: Path, settings: GateSettings, device: str, lease: Lease
) -> GateResult:
    """Judge a version unless that was done before, record the decision, and move the alias.

    Ranking is slow, so it happens outside the lock, and again if the champion changes meanwhile.
    """
    with mlflow_client() as client:
        judge = _Judge(client, Dataset.open(dataset), settings, device, lease)
        while True:
            challenger = client.get_model_version(version.name, str(version.number))
            champion = get_champion(client, version.name)
            if champion and not _needs_decision(challenger, champion, settings):
                return GateResult(version, read_decision(challenger), False, int(champion.version))
            decision = replace(judge.decide(challenger, champion), settings=settings.model_dump())

            with registry_lock(client, version.name) as lock:
                if number_of(get_champion(client, version.name)) != number_of(champion):
                    continue
                _log_figures(client, challenger, decision)
                if decision.promoted:
                    set_champion(client, lock, challenger, champion, decision.shortfall or 0.0)
                _write_decision(client, challenger, decision)
            update_descriptions(client, version.name, version.number)
            winner = champion if champion and not decision.promoted else challenger
            return GateResult(version, decision, True, int(winner.version))


@dataclass(frozen=True)
class _Judge:
    """Gathers the figures on a challenger that was trained on `dataset`, and applies the rules."""

    client: MlflowClient
    dataset: Dataset
    settings: GateSettings
    device: str
    lease: Lease

    def decide(self, challenger: ModelVersion, champion: ModelVersion | None) -> Decision:
        if champion is None:
            model = StoredModel.open(before_refit(self._folder_of(challenger)))
            compare = partial(compare_with_popularity, model, self.dataset, self.device)
            first = decisions.decide_first(compare(embeddings_only=True))
            if model.is_reranked and (with_stage := compare(embeddings_only=False)):
                return replace(decisions.decide_first(with_stage), usual_mrr=first.usual_mrr)
            return first
        shortfall = float(champion.tags.get(SHORTFALL_TAG, 0))
        if number_of(champion) == number_of(challenger):
            return Decision(True, "It is the champion already.", shortfall=shortfall)
        if self.settings.enabled:
            decision = self._challenge(challenger, champion)
        else:
            decision = Decision(True, "The gate is off.")
        usual_mrr = decision.usual_mrr or _usual_mrr(champion)
        return replace(decision, champion=number_of(champion), usual_mrr=usual_mrr)

    def _challenge(self, challenger: ModelVersion, champion: ModelVersion) -> Decision:
        try:
            new = StoredModel.open(before_refit(self._folder_of(challenger)))
            old = StoredModel.open(self._folder_of(champion))
        except InputError as error:
            return Decision(False, f"The two cannot be compared. {error}")
        changes = compare_graphs(old, self.dataset)
        if removal := find_excess_removal(changes, self.settings.max_removed):
            return decisions.hold_for_removal(removal, uri_of(challenger))

        has_same_settings = challenger.tags.get(SETTINGS_TAG) == champion.tags.get(SETTINGS_TAG)
        compare = partial(self._compare, new, old, champion, changes, has_same_settings)
        if not (new.is_reranked or old.is_reranked):
            return compare(self.settings, embeddings_only=True).checked
        with_stages = compare(self.settings, embeddings_only=False)
        settings = self.settings
        if with_stages.decision.challenger_mrr is not None:  # the floor is for the whole model
            settings = settings.model_copy(update={"floor": 0.0})
        plain = compare(settings, embeddings_only=True)
        return decisions.weigh_second_stages(with_stages, plain, self.settings, has_same_settings)

    def _compare(
        self,
        new: StoredModel,
        old: StoredModel,
        champion: ModelVersion,
        changes: GraphChanges,
        has_same_settings: bool,
        settings: GateSettings,
        embeddings_only: bool,
    ) -> Findings:
        """Rank both models on the validation triples, and then on the champion's held-out ones."""
        shortfall = float(champion.tags.get(SHORTFALL_TAG, 0))
        is_warm = new.started_from(old)
        is_routine = is_warm and has_same_settings
        options = self.dataset, self.device, embeddings_only
        pair = ModelPair(new, old, *options)
        now = pair.compare_on("valid")
        if now is None and old.is_refit and not is_warm:
            # An experiment has the champion's own splits, which only its earlier tables can rank.
            pair = ModelPair(new, StoredModel.open(before_refit(old.path)), *options)
            now = pair.compare_on("valid")
        if now is None:
            cause = self._explain_no_triples(new, old)
            continues_a_refit = is_routine and old.is_refit
            return Findings(decisions.decide_without_ranking(cause, continues_a_refit, shortfall))

        decision = decisions.decide(now, shortfall, settings, is_routine)
        if new.targets:
            decision = replace(
                decision, reason=f"It is judged on target.relations. {decision.reason}"
            )
        if earlier := pair.compare_on_champions_held_out():
            figures = earlier, changes.removed_share, settings
            return Findings(decision, lambda own: decisions.check_forgetting(own, *figures))
        if old.is_refit and old.targets == new.targets and (usual_mrr := _usual_mrr(champion)):
            return Findings(decision, lambda own: decisions.check_predictable(own, now, usual_mrr))
        return Findings(decision)

    def _explain_no_triples(self, new: StoredModel, old: StoredModel) -> str:
        if not self.dataset.sizes["valid"]:
            return "the validation split is empty"
        if not self.dataset.split("valid", new.targets).size:
            return "no validation triple has one of target.relations"
        if not (has_whole_history(new) and has_whole_history(old)):
            return "one of them has no record of the triples that it was trained on"
        return "the champion has trained on each, or lacks one of its labels"

    def _folder_of(self, version: ModelVersion) -> Path:
        return ensure_local_model(self.client, version, self.lease)


def _needs_decision(version: ModelVersion, champion: ModelVersion, settings: GateSettings) -> bool:
    """A version is judged once. If held, it is again under other settings or another champion."""
    earlier = read_decision(version)
    if earlier is None:
        return REQUEST_TAG in version.tags  # one that is older than the gate lacks it, and stays
    if earlier.promoted or number_of(version) == number_of(champion):
        return False
    # A setting that is newer than the decision counts as having had its default.
    earlier_settings = GateSettings().model_dump() | (earlier.settings or {})
    was_rolled_back = OVERRIDE_TAG in version.tags  # a person promoted it, and has since moved on
    has_new_champion = earlier.champion != number_of(champion) and not was_rolled_back
    return has_new_champion or earlier_settings != settings.model_dump()


def _usual_mrr(version: ModelVersion) -> float | None:
    decision = read_decision(version)
    return decision.usual_mrr if decision else None


def _log_figures(client: MlflowClient, version: ModelVersion, decision: Decision) -> None:
    stored = asdict(decision)
    for key in LOGGED_KEYS:
        if stored[key] is not None:
            client.log_metric(str(version.run_id), f"gate_{key}", stored[key])


def _write_decision(client: MlflowClient, version: ModelVersion, decision: Decision) -> None:
    outcome = "promoted" if decision.promoted else "refused"
    client.set_tag(str(version.run_id), OUTCOME_TAG, outcome)
    client.set_model_version_tag(version.name, version.version, OUTCOME_TAG, outcome)
    # This tag comes last, since it marks the decision as made.
    text = json.dumps(asdict(decision))
    client.set_model_version_tag(version.name, version.version, DECISION_TAG, text)
