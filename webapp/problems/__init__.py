"""Recurring problems in traffic, their fixes, and the evidence that closes them."""
