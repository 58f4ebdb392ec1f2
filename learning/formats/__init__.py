"""Outside formats, read into the shared vocabulary."""
