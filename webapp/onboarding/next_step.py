"""Chooses the one step that would help a project most."""

from dataclasses import dataclass

from django.template.defaultfilters import pluralize
from django.urls import reverse

from webapp.core.jobs import State
from webapp.onboarding.progress import LABELS_FOR_A_RUN, Progress
from webapp.onboarding.stages import StageName
from webapp.problems.models import ProblemState
from webapp.projects.models import Role
from webapp.releases.status import Status


@dataclass(frozen=True)
class NextStep:
    """What to do and why, with the link that begins it."""

    stage: StageName
    title: str
    why: str
    link_text: str
    url: str
    needs: Role = Role.VIEWER
    """The least role that may follow the link."""


def next_step(progress: Progress) -> NextStep:
    """Return the first step that is due. Work that is under way comes before new work."""
    for suggest in (
        _decide_on_a_hack,
        _follow_the_release,
        _follow_the_run,
        _connect,
        _mend_a_failure,
        _send_to_the_gate,
        _label_enough,
        _check_the_rubric,
        _fix_a_problem,
        _train,
        _watch_production,
    ):
        if step := suggest(progress):
            return step
    return _label_more(progress)


def _url(progress: Progress, name: str, *arguments: int) -> str:
    return reverse(name, args=[progress.project, *arguments])


def _decide_on_a_hack(progress: Progress) -> NextStep | None:
    run = progress.last_run
    if run is None or not run.suspected:
        return None
    return NextStep(
        stage=StageName.RUN,
        title=f"Check whether run {run.number} is fooling the rubric",
        why="It is paused until someone has looked at its replies.",
        link_text="Look at the replies",
        url=_url(progress, "run-alarm", run.number),
    )


def _follow_the_release(progress: Progress) -> NextStep | None:
    release = progress.last_release
    if release is None or not release.is_open:
        return None

    title = f"Follow release {release.number}"
    why = f"{release.challenger} is being compared with the champion on held-out conversations."
    if release.status == Status.PASSED:
        title = f"Approve release {release.number}"
        why = f"{release.challenger} has met the rule, and waits for an admin to promote it."
    elif release.status == Status.SHADOW:
        why = "It needs your app's calls to come through the gateway. No user sees its replies yet."
    elif release.status == Status.LIVE:
        why = (
            "Its live test needs your app's calls to come through the gateway, and is decided by "
            f"{release.rule.metric}."
        )
    url = _url(progress, "release", release.number)
    return NextStep(StageName.RELEASE, title, why, "See the evidence", url)


def _follow_the_run(progress: Progress) -> NextStep | None:
    run = progress.last_run
    if run is None or not run.active:
        return None

    why = "When it ends, its page says what it learned."
    if run.paused:
        why = f"It is paused. {run.error}"
    elif run.for_gate:
        why = "When it ends, its model goes to the gate by itself."
    url = _url(progress, "run", run.number)
    return NextStep(StageName.RUN, f"Follow run {run.number}", why, "See its progress", url)


def _connect(progress: Progress) -> NextStep | None:
    if progress.traces:
        return None
    return NextStep(
        stage=StageName.TRAFFIC,
        title="Send your agent's conversations",
        why=(
            "Keep the instrumentation that you have: OpenTelemetry, LiteLLM, the OpenAI client or "
            "a plain webhook. An admin can also import a file."
        ),
        link_text="Get a snippet to paste",
        url=_url(progress, "connect"),
    )


def _mend_a_failure(progress: Progress) -> NextStep | None:
    """Point at the latest run or release if it failed. A lack of labels is the likelier cause."""
    run = progress.last_run
    release = progress.last_release
    if progress.lacks_labels:
        return None

    if release and (run is None or release.created_at > run.created_at):
        if release.status != Status.FAILED:
            return None
        title = f"Find out why release {release.number} failed"
        url = _url(progress, "release", release.number)
        return NextStep(StageName.RELEASE, title, release.reason, "Open it", url)

    if run is None or run.state != State.FAILED:
        return None
    title = f"Find out why run {run.number} failed"
    return NextStep(StageName.RUN, title, run.error, "Open it", _url(progress, "run", run.number))


def _send_to_the_gate(progress: Progress) -> NextStep | None:
    run = progress.last_run
    candidate = run.candidate if run and run.state == State.DONE else None
    if run is None or candidate is None or candidate.removed_at:
        return None
    if progress.held_out_answers_lacking:
        return None

    was_tried = progress.project.releases.filter(challenger=candidate).exists()
    is_outdated = (progress.new_labels or 0) >= LABELS_FOR_A_RUN
    if was_tried or is_outdated or candidate == progress.champion or candidate.tainted_by:
        return None
    return NextStep(
        stage=StageName.RELEASE,
        title=f"Send {candidate} to the gate",
        why=f"Run {run.number} is done, and its model has not been compared with the champion.",
        link_text="Open the run",
        url=_url(progress, "run", run.number),
    )


def _label_enough(progress: Progress) -> NextStep | None:
    if not progress.lacks_labels:
        return None

    needs = []
    if count := progress.training_labels_lacking:
        needs.append(f"A run needs {count} more label{pluralize(count)} to learn from.")
    if count := progress.held_out_answers_lacking:
        needs.append(
            f"The gate needs a good or corrected reply in {count} more held-out "
            f"conversation{pluralize(count)}, and the queue picks those for you."
        )
    return _review(progress, "Say which replies are right, and correct the rest", " ".join(needs))


def _check_the_rubric(progress: Progress) -> NextStep | None:
    """Raise a doubt about the rubric, unless an admin has already chosen to train with it."""
    run = progress.last_run
    is_in_use = run is not None and run.rubric_version_id == progress.rubric_version.pk
    near_chance = [term.name for term in progress.doubtful_terms if term.may_be_chance]
    if progress.lets_hacks_pass:
        title = "Close the gap in the rubric"
        why = "It still rewards a hack that a reviewer has confirmed."
    elif near_chance and not is_in_use:
        title = f"Reword or remove “{near_chance[0]}”"
        why = (
            "On reviewers' labels this term may be no better than chance, so it may teach nothing."
        )
    elif progress.doubtful_terms and not is_in_use and not progress.project.trials.exists():
        title = "Measure the judge"
        why = "A run learns whatever the judge rewards. Press Try on labels to see if it is right."
    else:
        return None
    url = _url(progress, "rubric")
    return NextStep(StageName.RUBRIC, title, why, "Open the editor", url, needs=Role.REVIEWER)


def _fix_a_problem(progress: Progress) -> NextStep | None:
    """Suggest one fix at a time. A first run has everything to learn, so it needs no emphasis."""
    problems = progress.open_problems
    is_one_being_fixed = any(problem.state == ProblemState.FIXING for problem in problems)
    if not problems or is_one_being_fixed or progress.new_labels is None:
        return None
    return NextStep(
        stage=StageName.LABELS,
        title=f"Fix “{problems[0]}”",
        why=(
            "It is the most common open problem. Its fix queues similar conversations for review, "
            "and has the next run draw them more often."
        ),
        link_text="See the problem",
        url=_url(progress, "problem", problems[0].pk),
        needs=Role.REVIEWER,
    )


def _train(progress: Progress) -> NextStep | None:
    new_labels = progress.new_labels
    if new_labels is None:
        title = "Train your first model"
        why = "There are enough labels to learn from, and to check the result on."
    elif new_labels >= LABELS_FOR_A_RUN:
        title = "Train on the new labels"
        why = f"{new_labels:,} labels have come since the last run."
    else:
        return None
    why += " Nothing ships until it has passed the gate."
    url = _url(progress, "run-new")
    return NextStep(StageName.RUN, title, why, "Set up a run", url, needs=Role.ADMIN)


def _watch_production(progress: Progress) -> NextStep | None:
    if not progress.promotions or progress.project.rules.exists():
        return None
    return NextStep(
        stage=StageName.TRAFFIC,
        title=f"Watch {progress.champion} in production",
        why="An online eval scores new traffic, and raises an alert if quality drops.",
        link_text="Set one up",
        url=_url(progress, "rule-new"),
        needs=Role.ADMIN,
    )


def _label_more(progress: Progress) -> NextStep:
    lacking = LABELS_FOR_A_RUN - (progress.new_labels or 0)
    why = f"With {lacking} more label{pluralize(lacking)}, another run is worth its while."
    release = progress.last_release
    if release and release.status in (Status.INCONCLUSIVE, Status.REJECTED):
        why = f"Release {release.number} did not ship. {release.reason} {why}"
    return _review(progress, "Review more conversations", why)


def _review(progress: Progress, title: str, why: str) -> NextStep:
    url = _url(progress, "review")
    return NextStep(StageName.LABELS, title, why, "Start reviewing", url, needs=Role.REVIEWER)
