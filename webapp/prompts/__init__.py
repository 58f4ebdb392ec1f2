"""Candidates that need no training: edited or optimised system prompts, and best-of-n."""
