"""An LLM writes system prompts and tasks."""
