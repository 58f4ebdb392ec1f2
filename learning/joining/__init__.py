"""Joins model calls into conversations. The result does not depend on the calls' order."""
