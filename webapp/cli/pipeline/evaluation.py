"""`tracewheel evaluate`, which gives the gate's verdict on a candidate as an exit status."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

from learning.errors import UserError
from webapp.cli.pipeline.command import ExitStatus, Outcome, pipeline_command, timeout_option

if TYPE_CHECKING:
    from webapp.cli.pipeline.client import Client, Json

_UNDECIDED = ("offline", "shadow", "live")
_OPEN = (*_UNDECIDED, "passed")
_VERDICT_BY_STATUS = {
    "passed": "passed",
    "promoted": "passed",
    "rejected": "failed",
    "rolled_back": "failed",
    "inconclusive": "inconclusive",
}
_WORDS_AND_EXIT_STATUS = {
    "better": ("is better", ExitStatus.PASSED),
    "passed": ("passed", ExitStatus.PASSED),
    "failed": ("failed", ExitStatus.FAILED),
    "inconclusive": ("has not enough evidence", ExitStatus.NOT_ENOUGH_EVIDENCE),
}
_STAGE_TITLES = {
    "offline": "Comparing it with the champion on held-out tasks",
    "shadow": "Answering in the champion's shadow",
    "live": "Testing it on live traffic",
}


@click.command()
@click.argument("candidate")
@click.option("--live", is_flag=True, help="Go on to the live test, and wait for its verdict.")
@click.option("--require-gain", is_flag=True, help="Count no clear offline gain as no evidence.")
@timeout_option
@pipeline_command
def evaluate(
    client: "Client", candidate: str, live: bool, require_gain: bool, timeout: float | None
) -> Outcome:
    """Compare a candidate with the champion on held-out tasks, by the API.

    The exit status is 0 if it is better or has passed, 3 if it has failed, 4 if there is not enough
    evidence, and 1 after an error.
    """
    if live and require_gain:
        raise click.UsageError("With --live, the release rule says whether a gain is required.")

    number = _release_for(client, candidate, live=live)["number"]
    release = _wait(client, number, _UNDECIDED if live else ("offline",), timeout)
    if live:
        verdict = None if release["overrides"] else _VERDICT_BY_STATUS.get(release["status"])
        reason = release["reason"]
    else:
        verdict = release["offline"].get("verdict")
        reason = release["offline"].get("reason")
    if verdict is None:
        raise UserError(f"Release {number} gave no verdict. {release['reason']}")
    if verdict == "passed" and require_gain:
        verdict = "inconclusive"

    words, exit_status = _WORDS_AND_EXIT_STATUS[verdict]
    fields = {"verdict": verdict, "reason": reason, "release": release}
    return Outcome(f"{candidate} {words} in release {number}. {reason}", fields, exit_status)


def _release_for(client: "Client", candidate: str, *, live: bool) -> "Json":
    """Open a release, or join the one that the candidate's run or an earlier command opened."""
    from webapp.cli.pipeline.client import NotFound

    if under_way := _under_way(client, candidate, live=live):
        return under_way
    try:
        return client.post("/releases", json={"challenger": candidate, "offline_only": not live})
    except NotFound as error:
        raise UserError(f"This project has no candidate named {candidate}.") from error
    except UserError:
        # The scheduler may have sent a finished run to the gate in the meantime.
        if under_way := _under_way(client, candidate, live=live):
            return under_way
        raise


def _under_way(client: "Client", candidate: str, *, live: bool) -> "Json | None":
    releases: list[Json] = client.get("/releases")["items"]
    for release in releases:
        goes_far_enough = not (live and release["offline_only"])
        if release["status"] in _OPEN and release["challenger"] == candidate and goes_far_enough:
            return release
    return None


def _wait(client: "Client", number: int, stages: tuple[str, ...], timeout: float | None) -> "Json":
    """Return the release once it has left these stages."""
    from webapp.cli.pipeline.progress import Progress

    with closing(Progress()) as progress:
        for release in client.poll(
            f"/releases/{number}", what=f"Release {number}", timeout=timeout
        ):
            if release["status"] not in stages:
                break
            progress.show(f"Release {number}: {_STAGE_TITLES[release['status']]}")
    return release
