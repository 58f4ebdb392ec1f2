"""Says why a group of rollouts gave no gradient."""

from typing import NamedTuple

from learning.training.records import GroupRecord


class SkipReason(NamedTuple):
    badge: str
    sentence: str


def why_skipped(group: GroupRecord, min_spread: float) -> SkipReason | None:
    """Return the reason, or None if the group was trained on."""
    if group.has_advantages:
        return None

    scored = [rollout for rollout in group.rollouts if rollout.reward is not None]
    rewards = [rollout.reward for rollout in group.rollouts if rollout.reward is not None]
    if len(group.rollouts) == 1:
        return SkipReason("no spread", "Every sample was the same reply.")
    if len(scored) < 2:
        return SkipReason("not scored", "Fewer than two different replies got a reward.")
    if all(rollout.vetoed for rollout in scored):
        return SkipReason("all vetoed", "Vetoed replies tie, whatever their rewards.")
    if max(rewards) - min(rewards) < min_spread:
        return SkipReason(
            "no spread", f"The rewards differ by less than min_spread ({min_spread:g})."
        )
    return SkipReason(
        "too few differ",
        "Nearly all samples have about the same reward: see Times. Their advantages would average "
        f"less than min_spread ({min_spread:g}) in size.",
    )
