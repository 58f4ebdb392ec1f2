"""The gateway, which routes each call and records it as a trace."""
