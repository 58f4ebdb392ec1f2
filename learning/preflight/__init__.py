"""Finds out, before training, whether a model server will serve what is trained."""
