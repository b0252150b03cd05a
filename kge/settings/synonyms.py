"""What people and other tools call the settings, so that an error can name the one meant."""

from difflib import get_close_matches

from kgeflow.settings.schema import FIELDS

MIN_LIKENESS = 0.8
SYNONYMS = {
    "model.name": "model model_name score_function",
    "model.dim": "dimension dimensions embedding_dim embedding_size hidden_dim hidden_size rank",
    "model.reciprocal": "inverse_relations create_inverse_triples",
    "loss.name": "loss loss_function loss_genre criterion",
    "loss.adversarial_temperature": "temperature alpha",
    "regularizer.name": "regularizer",
    "regularizer.weight": "regularization regularization_coef weight_decay lambda l2 reg",
    "regularizer.power": "regularization_norm",
    "negatives.count": "negatives num_negatives num_negs_per_pos neg_sample_size negative_samples",
    "train.batch_size": "batch",
    "train.lr": "learning_rate step_size eta",
    "train.seed": "random_seed random_state",
    "train.steps": "max_steps num_steps iterations",
    "train.epochs": "num_epochs max_epochs",
    "train.max_seconds": "timeout time_limit max_time",
    "train.validate_every": "eval_interval eval_every valid_steps",
    "train.patience": "early_stopping early_stopping_patience",
    "train.workers": "num_workers num_proc processes n_jobs",
    "train.threads": "num_threads",
    "train.device": "gpu gpus cuda",
    "train.precision": "dtype mixed_precision",
    "target.relations": "target target_relations",
    "recommend.relations": "recommend",
    "recommend.top": "top_k k",
}


def settings_called(name: str) -> list[str]:
    """The keys of the settings that have this name or nearly so, in any section or as a synonym."""
    keys_by_name: dict[str, list[str]] = {}
    for key in FIELDS:
        for known in (key.partition(".")[2], *SYNONYMS.get(key, "").split()):
            keys_by_name.setdefault(known, []).append(key)
    nearest = get_close_matches(name.lower(), keys_by_name, 1, MIN_LIKENESS)
    return keys_by_name[nearest[0]] if nearest else []
