"""A GRPO step on a GPU, on random weights of real size, beside TRL. It needs no Django."""
