"""The environment in which a project's agent plays its episodes."""
