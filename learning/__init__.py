"""Tracewheel's library. Only `learning.stats.SequentialComparison` is public."""
