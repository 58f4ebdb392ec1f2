"""The reward model's part for JSON replies whose values are copied from the input."""
