"""Masking settings, retention, and the erasure of an end user's data."""
