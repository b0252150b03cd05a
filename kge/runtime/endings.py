"""How a training ended, in the same words wherever that is shown."""

STOP_REASONS = {
    "length": "ran its full length",
    "patience": "stopped early, as validation no longer improved",
    "max_seconds": "stopped early, as it ran out of time",
    "callback": "was stopped early by a callback",
}


def describe_ending(stopped_by: str, best_step: int, validation_mrr: float | None) -> str:
    """As in "ran its full length, and kept step 900, with a validation MRR of 0.4100"."""
    kept = f"{STOP_REASONS[stopped_by]}, and kept step {best_step:,}"
    if validation_mrr is None:
        return kept
    return f"{kept}, with a validation MRR of {validation_mrr:.4f}"
