"""The gate: the offline comparison, the live A/B test, promotion and rollback."""
