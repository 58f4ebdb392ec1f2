"""The OpenAI-compatible gateway, which routes each call and records it as a trace."""
