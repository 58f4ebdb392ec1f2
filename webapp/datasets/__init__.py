"""Gathers the traces and labels of a project into datasets."""
