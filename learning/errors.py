class UserError(Exception):
    """A failure whose message tells a person what happened and what to do."""
