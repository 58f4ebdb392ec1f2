"""A hand-written decoder for Llama-like models, which is the fast path on a CPU."""
