"""Compares a reply with its reference by meaning, in the way that suits the reference's kind.

Nothing here imports torch, since the web process imports this package. The entailment model is
handed in as a plain callable.
"""

from learning.rewards.meaning.calls import same_call
from learning.rewards.meaning.comparison import Entailment, Inference, ReplyAndReference
from learning.rewards.meaning.scoring import score_by_meaning

__all__ = ["Entailment", "Inference", "ReplyAndReference", "same_call", "score_by_meaning"]
