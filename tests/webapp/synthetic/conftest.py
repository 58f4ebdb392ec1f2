from tests.webapp.challengers import labelled, provider  # noqa: F401
