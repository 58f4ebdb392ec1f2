"""One GRPO step (sample, score, update) beside TRL's GRPOTrainer."""
