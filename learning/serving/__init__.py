"""The vLLM client, and the built-in server that speaks the same API."""
