"""Rubrics, and one module for each kind of term."""
