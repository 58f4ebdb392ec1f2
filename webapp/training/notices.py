"""Plain warnings about a run or a forecast."""

from collections.abc import Iterator

from learning.datasets.coverage import Reason
from webapp.rubrics.models import suite_check_of
from webapp.training.models import Run, TrainingJob
from webapp.training.records import RunSummary
from webapp.training.thumbs import thumbs_train

_FEW_LABELS = 30
_LOW_SHARE_WITH_SPREAD = 0.25


def notices(job: TrainingJob) -> list[str]:
    """Return the warnings that the job's page shows. It has none until its data is gathered."""
    if not job.summary:
        return []

    summary = job.parsed_summary
    return [
        *_about_labels(job, summary),
        *_about_left_out(job, summary),
        *_about_reward(job, summary),
        *_about_episodes(job, summary),
        *_about_trainer(job, summary),
        *_about_settings(job, summary),
    ]


def api_notices(job: TrainingJob) -> list[str]:
    """Return the notices with the one about thumbs, which pages show beside its switch."""
    return [*notices(job), *_about_thumbs(job)]


def _subject(count: int, noun: str) -> str:
    """Return the beginning of a sentence, such as "1 task is" or "2 tasks are"."""
    return f"1 {noun} is" if count == 1 else f"{count:,} {noun}s are"


def _about_thumbs(job: TrainingJob) -> Iterator[str]:
    coverage = job.parsed_coverage
    if coverage is None:
        return
    count = sum(row.count for row in coverage.left_out if row.reason == Reason.USER_OFF)
    if not count:
        return

    if thumbs_train(job.project):
        remedy = "They have been turned on since, so the next run uses them."
    else:
        remedy = "Press “Train on thumbs” on the Training page, or add user to training_sources."
    yield f"End users' thumbs ({count:,}) do not train here. {remedy}"


def _about_labels(job: TrainingJob, summary: RunSummary) -> Iterator[str]:
    labels = summary.corrections + summary.flags
    if teacher := job.parsed_teacher:
        yield f"Check that the provider of {teacher.model} lets you train on its outputs."
    elif labels < _FEW_LABELS and not job.own_loop:
        sources = ", ".join(job.sources)
        yield f"Few labels train ({labels}). They must come from: {sources}."

    if job.filter.get("split") not in (None, "train"):
        yield "The filter's split is ignored: a run always trains on the training split."
    if summary.outdated_labels:
        labels_are = _subject(summary.outdated_labels, "label")
        yield f"{labels_are} from an older system prompt or tools: see the Training page."


def _about_left_out(job: TrainingJob, summary: RunSummary) -> Iterator[str]:
    if summary.not_text and not job.teacher:
        turns_are = _subject(summary.not_text, "turn")
        yield f"{turns_are} left out for holding images, or because tools are turned off."
    if summary.too_long_count:
        tasks_are = _subject(summary.too_long_count, "task")
        yield (
            f"{tasks_are} left out for being longer than max_prompt_tokens, or than the model's "
            "context allows."
        )
    if summary.refused:
        tasks_are = _subject(summary.refused, "task")
        yield f"{tasks_are} left out by the model's chat template. {summary.refusal}"
    if summary.unscored_teacher_replies:
        yield (
            f"The rubric gave no verdict on {summary.unscored_teacher_replies:,} of the teacher's "
            "replies. Those are left out."
        )
    if summary.reserved_turns:
        turns_are = _subject(summary.reserved_turns, "turn")
        yield f"{turns_are} left out because validation or held-out data has the same prompt."


def _about_reward(job: TrainingJob, summary: RunSummary) -> Iterator[str]:
    if summary.learned_term_unfit:
        yield (
            "The learned term scores nothing: it needs at least 8 corrections or good flags, and "
            "some contrast between replies."
        )

    check_of_term = summary.learned_term
    if check_of_term and check_of_term.left_out:
        yield (
            "The learned term ordered the policy's replies no better than chance, so this run "
            "left it out, with the tasks that only it could score. Add corrections, or a judge."
        )
    elif check_of_term and check_of_term.accuracy is None:
        yield (
            "The learned term was used unmeasured: too few validation tasks had a reference and "
            "replies that differed in quality."
        )

    if summary.rewarded_cheats:
        cheats = "; ".join(summary.rewarded_cheats)
        yield f"The rubric fails the probe, since it rewards these cheats: {cheats}."
    elif summary.lacks_probe:
        yield "This rubric has not been probed: press Probe for cheats, on the Rubric page."

    check = suite_check_of(job.rubric_version)
    if check and check.findings and not check.passed:
        yield "The rubric does not stop every confirmed hack: see the Rubric page."

    trial = summary.estimate
    if trial and trial.groups_with_spread < _LOW_SHARE_WITH_SPREAD * trial.groups:
        proviso = ", unless the warm start changes that" if summary.sft_examples else ""
        yield (
            f"Rewards differed within only {trial.groups_with_spread} of {trial.groups} "
            f"trial groups, so GRPO has little to learn from{proviso}."
        )


def _about_episodes(job: TrainingJob, summary: RunSummary) -> Iterator[str]:
    if not isinstance(job, Run):
        return
    if not job.own_loop and not summary.episodes:
        return
    if job.own_loop and job.active:
        yield f"It learns from your own loop, which samples at /api/v1/runs/{job.number}/v1."

    steps = [row.metrics for row in job.history.all()]
    reserved = sum(step.reserved_groups for step in steps)
    episodes = sum(step.episodes for step in steps)
    dropped = sum(step.dropped for step in steps)
    unrecorded = sum(step.unrecorded_writes for step in steps)

    if reserved:
        groups_are = _subject(reserved, "group")
        yield f"{groups_are} left out because validation or held-out data has the same prompt."
    if dropped:
        reasons = [step.drop_reason for step in steps if step.dropped]
        yield f"The environment dropped {dropped} of {episodes} episodes. {reasons[-1]}"
    if unrecorded:
        yield (
            f"{unrecorded} of {episodes} episodes ended on a write call with no recording, and "
            "were scored there. Mark the tools that only read, on the Environment page."
        )


def _about_trainer(job: TrainingJob, summary: RunSummary) -> Iterator[str]:
    if summary.began_again:
        yield "This run began again after an upgrade, since tasks are now made in another way."
    if summary.rollouts == "server" and summary.constrained:
        tasks_are = _subject(summary.constrained, "task")
        yield (
            f"{tasks_are} bound by a schema or a forced call, to which a server's rollouts are not "
            "held. Set rollouts to trainer if they should be."
        )
    if summary.preflight:
        yield from summary.preflight.warnings
    if summary.uses_plain_backend:
        yield "The prefix tree cannot serve this architecture, so it takes the slow plain backend."

    first_budget = summary.first_token_budget or job.config["token_budget"] or 0
    if summary.token_budget and summary.token_budget < first_budget:
        yield f"Memory ran out, so the token budget was lowered to {summary.token_budget}."


def _about_settings(job: TrainingJob, summary: RunSummary) -> Iterator[str]:
    config = job.training_config
    if not config.demote_cut_off:
        yield "A safeguard is off: replies that run into the token limit are not ranked lower."
    if config.warm_start_epochs == 0 and job.active and summary.corrections:
        yield "The warm start is off, so corrections only serve as references."
    if config.unwatched:
        symptoms = ", ".join(config.unwatched)
        yield f"The hack watch lets these pass: {symptoms}."
