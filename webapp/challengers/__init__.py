"""Challengers that need no training, and more tasks for those that do."""
