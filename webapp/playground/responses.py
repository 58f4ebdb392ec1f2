"""What the API says about the playground's jobs."""

from learning.types.records import Record
from webapp.core.jobs import State
from webapp.playground.findings import EpisodeFindings, FidelityFindings


class FidelityCheckResponse(Record):
    """A job that measures the environment on held-out conversations."""

    id: int
    state: State
    error: str
    findings: FidelityFindings


class PlaygroundEpisodeResponse(Record):
    """A job that runs and scores one episode."""

    id: int
    state: State
    error: str
    findings: EpisodeFindings
