"""What the API's routes for leaderboards return."""

from pydantic import Field

from learning.types.records import Record
from webapp.leaderboard.records import LeaderboardRequest, LeaderboardRow


class LeaderboardResponse(Record):
    """A leaderboard, with a row for each candidate that has been measured so far."""

    id: int
    state: str
    error: str
    request: LeaderboardRequest = Field(alias="asked")
    rows: list[LeaderboardRow]
