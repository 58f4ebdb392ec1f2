"""Compares any candidates on the same held-out tasks, by quality, latency and cost."""
