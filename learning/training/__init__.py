"""The warm start and GRPO, on a prefix tree."""
