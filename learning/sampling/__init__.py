"""Samplers, which turn prompts into token ids with their log-probabilities."""
