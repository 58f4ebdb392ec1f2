"""Optimisation of system prompts."""
