"""Scores how well a reply is supported by its own prompt. It reads no label.

Nothing here imports torch, since the web process imports this package. The entailment model is
handed in as a plain callable.
"""

from learning.rewards.grounding.expectations import Expected, expected_of
from learning.rewards.grounding.scoring import score_grounded

__all__ = ["Expected", "expected_of", "score_grounded"]
