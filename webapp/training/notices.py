"""Plain warnings about a run or a forecast."""

from collections.abc import Iterator

from learning.datasets.coverage import Reason
from webapp.rubrics.models import suite_check_of
from webapp.training.coverage import coverage_of
from webapp.training.models import Run, TrainingJob
from webapp.training.thumbs import thumbs_train

_FEW_LABELS = 30
_LITTLE_SPREAD = 0.25


def notices(plan: TrainingJob) -> list[str]:
    kinds = (_about_data, _about_reward, _about_episodes, _about_settings) if plan.summary else ()
    return [text for about in kinds for text in about(plan)]


def api_notices(plan: TrainingJob) -> list[str]:
    """Return the notices with the one about thumbs, which pages show beside its switch."""
    return [*notices(plan), *_about_thumbs(plan)]


def _about_thumbs(plan: TrainingJob) -> Iterator[str]:
    coverage = coverage_of(plan)
    left_out = coverage.left_out if coverage else []
    if count := sum(row.count for row in left_out if row.reason == Reason.USER_OFF):
        remedy = (
            "They have been turned on since, so the next run uses them."
            if thumbs_train(plan.project)
            else "Press “Train on thumbs” on the Training page, or add user to training_sources."
        )
        yield f"End users' thumbs ({count:,}) do not train here. {remedy}"


def _about_episodes(plan: TrainingJob) -> Iterator[str]:
    if not isinstance(plan, Run) or not (plan.own_loop or plan.summary.get("episodes")):
        return
    if plan.own_loop and plan.active:
        yield f"It learns from your own loop, which samples at /api/v1/runs/{plan.number}/v1."
    steps = list(plan.history.values_list("figures", flat=True))
    if count := sum(step.get("guarded", 0) for step in steps):
        yield f"{count} groups were left out because validation or held-out data has their prompt."
    steps = [step for step in steps if "episodes" in step]
    played, dropped, cut = (
        sum(step[name] for step in steps) for name in ("episodes", "dropped", "unrecorded_writes")
    )
    if dropped:
        reason = [step["drop_reason"] for step in steps if step["dropped"]][-1]
        yield f"The environment dropped {dropped} of {played} episodes. {reason}"
    if cut:
        yield (
            f"{cut} of {played} episodes ended on a write call with no recording, and were scored "
            "there. Mark the tools that only read, on the Environment page."
        )


def _about_data(plan: TrainingJob) -> Iterator[str]:
    facts = plan.summary
    if plan.teacher:
        yield f"Check that the provider of {plan.teacher['model']} lets you train on its outputs."
    elif (labels := facts["corrections"] + facts["flags"]) < _FEW_LABELS and not plan.own_loop:
        yield (f"Few labels train ({labels}). They must come from: {', '.join(plan.sources)}.")
    if plan.filter.get("split") not in (None, "train"):
        yield "The filter's split is ignored: a run always trains on the training split."
    if count := facts.get("outdated_labels"):
        yield f"{count} labels are from an older system prompt or tools: see the Training page."
    if (count := facts.get("not_text")) and not plan.teacher:
        yield f"{count} turns are left out because they hold images, or tools are turned off."
    if count := facts.get("too_long", facts.get("unusable")):
        yield (
            f"{count} tasks are left out because they are longer than max_prompt_tokens, or than "
            "the model's context allows."
        )
    if count := facts.get("refused"):
        yield f"{count} tasks are left out by the model's chat template. {facts['refusal']}"
    if count := facts.get("unscored_teacher"):
        yield f"{count} of the teacher's replies are left out because the rubric gave no verdict."
    if count := facts.get("guarded"):
        yield f"{count} turns are left out because validation or held-out data has the same prompt."


def _about_reward(plan: TrainingJob) -> Iterator[str]:
    facts = plan.summary
    if facts.get("learned_term_unfit"):
        yield (
            "The learned term scores nothing: it needs at least 8 corrections or good flags, and "
            "some contrast between replies."
        )
    if holes := facts.get("holes"):
        yield f"The rubric fails the probe, since it rewards these cheats: {'; '.join(holes)}."
    elif holes is None and "holes" in facts:
        yield "This rubric has not been probed: press Probe for cheats, on the Rubric page."
    check = suite_check_of(plan.rubric_version)
    if check and check.findings and not check.passed:
        yield "The rubric does not stop every confirmed hack: see the Rubric page."
    tried = facts.get("estimate", {})
    if tried and tried["groups_with_spread"] < _LITTLE_SPREAD * tried["groups"]:
        yield (
            f"Rewards differed within only {tried['groups_with_spread']} of {tried['groups']} "
            "trial groups, so GRPO has little to learn from"
            + (", unless the warm start changes that." if facts["supervised"] else ".")
        )


def _about_settings(plan: TrainingJob) -> Iterator[str]:
    config = plan.config
    if plan.summary.get("began_again"):
        yield "This run began again after an upgrade, since tasks are now made in another way."
    if plan.summary.get("rollouts") == "server" and (count := plan.summary.get("constrained")):
        yield (
            f"{count} tasks have a schema or a forced call, to which a server's rollouts are not "
            "held. Set rollouts to trainer if they should be."
        )
    yield from plan.summary.get("preflight", {}).get("warnings", ())
    if plan.summary.get("padded") or plan.summary.get("backend", "").startswith("plain"):
        yield "The prefix tree cannot serve this architecture, so it takes the slow plain backend."
    first_budget = plan.summary.get("first_token_budget") or config["token_budget"] or 0
    if (budget := plan.summary.get("token_budget", 0)) and budget < first_budget:
        yield f"Memory ran out, so the token budget was lowered to {budget}."
    if config.get("demote_cut_off") is False:
        yield "A safeguard is off: replies that run into the token limit are not ranked lower."
    if config["warm_start_epochs"] == 0 and plan.active and plan.summary["corrections"]:
        yield "The warm start is off, so corrections only serve as references."
    if unwatched := plan.training_config.unwatched:
        yield f"The hack watch lets these pass: {', '.join(unwatched)}."
