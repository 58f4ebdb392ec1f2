"""Turns labelled conversations into tasks and SFT examples, and counts all that it leaves out."""
