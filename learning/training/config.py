"""A run's settings. The resolved config is saved with its adapter."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from learning.limits import FOUR_BIT_ROUNDING, SMALLEST_BUDGET

Scaling = Literal["mean", "std", "none"]
Symptom = Literal["audit", "validation", "collapse", "length", "repetition", "jump", "tools"]


class TrainingConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: int = Field(0, ge=0, lt=2**32)
    rank: int = Field(8, ge=1, le=256, description="Of a new adapter. A parent's rank is kept.")
    token_budget: int | None = Field(
        None, ge=SMALLEST_BUDGET, description="Tokens in one gradient pass. Unset: by the hardware."
    )
    reuse_gigabytes: float = Field(2.0, ge=0, description="For sampling's products.")
    gradient_checkpointing: bool | None = Field(None, description="Unset: as memory needs.")
    ranks: int = Field(1, ge=1, le=64, description="Processes, one for each GPU.")
    four_bit: bool = Field(False, description="Hold the base in four bits, by bitsandbytes.")
    max_prompt_tokens: int | None = Field(
        None, ge=1, description="Longer tasks are left out. Unset: as the model's context allows."
    )
    max_new_tokens: int | None = Field(
        None, ge=1, description="Unset: from the requests and replies seen."
    )
    thinking: bool | None = Field(
        None, description="Where a request does not say. Unset: from the requests and examples."
    )

    warm_start_epochs: int | None = Field(
        None, ge=0, le=100, description="Unset: until validation stops improving."
    )
    warm_start_batch: int | None = Field(None, ge=1, description="Unset: from the examples.")
    warm_start_rate: float | None = Field(None, gt=0, description="Unset: from the model's size.")

    steps: int | None = Field(None, ge=0, le=100_000, description="Of GRPO. Unset: from the data.")
    tasks_per_step: int = Field(48, ge=1, le=4096)
    group_size: int | None = Field(None, ge=2, le=4096, description="Unset: from reply length.")
    rate: float | None = Field(None, gt=0, description="Unset: from the model's size.")
    scaling: Scaling = "mean"
    min_spread: float = Field(0.05, gt=0, description="Groups with less are skipped.")
    ratio_cap: float = Field(2.0, ge=1)
    kl_weight: float = Field(0.0, ge=0)
    demote_cut_off: bool = Field(True, description="Rank replies that hit the limit lower.")
    rollouts: Literal["trainer", "server"] | None = Field(
        None, description="Unset: vLLM where it can, unless replies are short or have a schema."
    )
    overlap: bool = Field(False, description="Sample and score the next step during an update.")
    max_mismatch: float = Field(0.3, gt=0, description="Of a server's log-probabilities.")
    strict_preflight: bool = Field(True, description="Off: the server's faults are only warnings.")
    unwatched: list[Symptom] = Field([], description="What the hack watch lets pass.")
    validate_every: int = Field(10, ge=1)
    validation_tasks: int = Field(256, ge=0)

    @property
    def allowed_mismatch(self) -> float:
        """A base in four bits differs from the server's by its rounding too."""
        return self.max_mismatch + self.four_bit * FOUR_BIT_ROUNDING
