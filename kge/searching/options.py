"""What a user asks of a search, beside its space. `kgeflow --help` imports this, so it is light."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kgeflow.errors import invalid_value

DEFAULT_TRIALS = 20
MAX_PARALLEL = 256

Strategy = Literal["tpe", "random"]


class SearchOptions(BaseModel):
    """How long a search goes on, and how it chooses and runs its trials."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    trials: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)
    parallel: int | None = Field(None, ge=1, le=MAX_PARALLEL)
    strategy: Strategy = "tpe"

    @classmethod
    def parse(cls, **given: Any) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            problem = error.errors()[0]
            raise invalid_value(f"`{problem['loc'][0]}`", problem["input"], problem) from error

    def max_trials(self, points: float) -> float:
        """How many trials there may be, in a space that has so many different ones."""
        return self.trials or (points if self.minutes else min(DEFAULT_TRIALS, points))
