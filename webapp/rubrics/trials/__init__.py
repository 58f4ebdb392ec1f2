"""Trials: a draft of a rubric is tried on reviewers' labels and on recent rollouts."""
