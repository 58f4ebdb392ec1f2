"""Gathers the names that read a table's columns and rows."""

from learning.formats.column_meanings import AmbiguousColumns, choose_columns
from learning.formats.rows import read_row, settings_in_row

__all__ = ["AmbiguousColumns", "choose_columns", "read_row", "settings_in_row"]
