"""The prefix tree on transformers' own model code, on a CPU or a GPU."""
