"""What a job that generates tasks stores about its work."""

from pydantic import Field

from learning.types.records import Record


class GenerationFindings(Record):
    """What became of the generated tasks. A count that is left out is zero."""

    written: int = 0
    failed_requests: int = 0
    near_held_out: int = Field(default=0, description="Too like a held-out or validation question.")
    duplicates: int = 0
    unscored: int = 0
    never_solved: int = 0
    always_solved: int = 0
    kept: int = 0
