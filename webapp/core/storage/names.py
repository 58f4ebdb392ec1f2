"""The folders of a store."""

ADAPTERS = "adapters"
"""It holds all that an inference server reads, and no customer's text."""
RUNS = "runs"
UPLOADS = "uploads"
ADAPTER_IMPORTS = "adapter-imports"
"""Uploaded adapters wait here for a worker."""
FOLDERS = (ADAPTERS, RUNS, UPLOADS, ADAPTER_IMPORTS)
"""The folders that are backed up, moved and swept."""

TEMPLATES = f"{ADAPTERS}/.templates"
"""The chat templates of the models whose own ignore tools."""
WANTED = f"{ADAPTERS}/.wanted"
"""In a bucket, a small file for each adapter that `sync-adapters` should bring to its server."""
MARKERS = "installation"
"""A file for the installation whose files these are, named by its id."""
