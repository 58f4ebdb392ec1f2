"""Projects, people, roles, API keys and the audit log."""
