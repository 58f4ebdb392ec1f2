"""A run's settings. The resolved config is saved with its adapter."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from learning.limits import FOUR_BIT_ROUNDING, MAX_RANK, SMALLEST_BUDGET

Scaling = Literal["mean", "std", "none"]
Advantage = Literal["centred", "best"]
OptimiserName = Literal["adam", "muon"]
Symptom = Literal["audit", "validation", "collapse", "length", "repetition", "jump", "tools"]


class TrainingConfig(BaseModel):
    """A run's settings. One that is left unset is worked out from the data and the model."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # The adapter, and the hardware.
    seed: int = Field(0, ge=0, lt=2**32)
    rank: int = Field(
        8, ge=1, le=MAX_RANK, description="The LoRA rank of a new adapter. A parent's rank is kept."
    )
    token_budget: int | None = Field(
        None, ge=SMALLEST_BUDGET, description="Tokens in one gradient pass. Unset: by the hardware."
    )
    reuse_gigabytes: float = Field(
        2.0, ge=0, description="Memory in which sampling keeps its forward pass for the gradient."
    )
    gradient_checkpointing: bool | None = Field(None, description="Unset: as memory needs.")
    ranks: int = Field(1, ge=1, le=64, description="Training processes, one for each GPU.")
    four_bit: bool = Field(False, description="Hold the base model in four bits, by bitsandbytes.")

    # Prompts and replies.
    max_prompt_tokens: int | None = Field(
        None, ge=1, description="Longer tasks are left out. Unset: as the model's context allows."
    )
    max_new_tokens: int | None = Field(
        None,
        ge=1,
        description="Longer replies are cut off. Unset: from the requests and replies seen.",
    )
    thinking: bool | None = Field(
        None,
        description=(
            "Whether the model thinks where a request does not say. "
            "Unset: from the requests and examples."
        ),
    )

    # The warm start.
    warm_start_epochs: int | None = Field(
        None,
        ge=0,
        le=100,
        description="0 skips the warm start. Unset: until validation stops improving.",
    )
    warm_start_batch: int | None = Field(
        None, ge=1, description="Examples in one step of the warm start. Unset: from the examples."
    )
    warm_start_rate: float | None = Field(
        None,
        gt=0,
        description="The warm start's learning rate. Unset: from the model's size and a search.",
    )
    swap_values: bool = Field(
        True, description="Vary JSON examples by swapping the values that they copy from the input."
    )

    # GRPO.
    steps: int | None = Field(
        None, ge=0, le=100_000, description="The number of GRPO steps. Unset: from the data."
    )
    tasks_per_step: int = Field(48, ge=1, le=4096)
    group_size: int | None = Field(
        None, ge=2, le=4096, description="Rollouts for each task. Unset: from reply length."
    )
    rate: float | None = Field(
        None, gt=0, description="GRPO's learning rate. Unset: from the model's size."
    )
    optimiser: OptimiserName | None = Field(
        None, description="GRPO's optimiser. Unset: from the model and the data."
    )
    advantage: Advantage | None = Field(
        None,
        description=(
            "`centred` trains on all of a group's rollouts, and `best` on its best alone. "
            "Unset: from the model and the data."
        ),
    )
    scaling: Scaling = Field(
        "mean", description="What centred rewards are divided by. `mean` is (mean - minimum)."
    )
    min_spread: float = Field(
        0.05, gt=0, description="A group whose rewards differ by less is skipped."
    )
    ratio_cap: float = Field(2.0, ge=1, description="The cap on each token's importance ratio.")
    kl_weight: float = Field(
        0.0, ge=0, description="The weight of the KL penalty, from the policy at GRPO's start."
    )
    demote_cut_off: bool = Field(True, description="Rank replies that hit the token limit lower.")

    # Sampling.
    rollouts: Literal["trainer", "server"] | None = Field(
        None,
        description=(
            "What samples the rollouts. "
            "Unset: vLLM where it can, unless replies are short or have a schema."
        ),
    )
    overlap: bool = Field(False, description="Sample and score the next step during an update.")
    max_mismatch: float = Field(
        0.3,
        gt=0,
        description="The largest mean gap between a server's log-probabilities and the trainer's.",
    )

    # Checks.
    strict_preflight: bool = Field(True, description="Off: the server's faults are only warnings.")
    unwatched: list[Symptom] = Field([], description="The symptoms that the hack watch lets pass.")
    validate_every: int = Field(10, ge=1, description="Steps from one validation to the next.")
    patience: int | None = Field(
        None,
        ge=0,
        description=(
            "GRPO stops after this many validations with no rise. 0 never stops it. "
            "Unset: 2 with a judge or a webhook, and otherwise 0."
        ),
    )
    validation_tasks: int = Field(256, ge=0, description="The most tasks to validate on.")

    @property
    def allowed_mismatch(self) -> float:
        """Return `max_mismatch`, plus what a base model in four bits loses by its rounding."""
        if self.four_bit:
            return self.max_mismatch + FOUR_BIT_ROUNDING
        return self.max_mismatch
