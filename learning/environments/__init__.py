"""Answers an agent's tool calls and plays its user, from what production recorded."""
