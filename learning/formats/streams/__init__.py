"""Builds a whole response from the events of a stream, with one module for each API."""
