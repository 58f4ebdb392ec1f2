"""Chooses which recorded replies to have labelled, so that each label teaches the most."""
