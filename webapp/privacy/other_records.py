"""Erases the records that belong to no trace, such as refused ones and judges' replies."""

from collections import defaultdict
from collections.abc import Set
from datetime import datetime
from itertools import islice

from learning.types.json_values import as_text, parse_if_json
from webapp.core.jobs import State
from webapp.evals.models import Round
from webapp.privacy.inventory import Inventory
from webapp.privacy.mentions import Mentions, names_session, text_of_record
from webapp.privacy.short_writes import (
    LARGE_ROWS_PER_WRITE,
    SMALL_ROWS_PER_WRITE,
    delete_keys,
    delete_rows,
    short_write,
)
from webapp.projects.models import Project
from webapp.releases.models import OfflineJob, Outcome
from webapp.review.models import Vote
from webapp.traces.models import Label, Original, RefusedRecord, Source, SpanContext, Split

_RECENT_TRACES = 200
# A fragment's key begins with OpenTelemetry's trace id, in hex.
_THREAD_LENGTH = 32


def remove_older_records(project: Project, before: datetime) -> None:
    """Delete the old records that belong to no trace, and so did not go with one."""
    for small_rows in (
        Label.history.filter(project=project, trace=None),
        project.contexts,
        project.outcomes,
        project.judge_replies,
    ):
        delete_rows(project, small_rows.filter(created_at__lt=before), SMALL_ROWS_PER_WRITE)
    for large_rows in (
        project.originals.filter(trace=None),
        project.refused,
        project.comparisons.filter(first_trace=None, second_trace=None),
    ):
        delete_rows(project, large_rows.filter(created_at__lt=before), LARGE_ROWS_PER_WRITE)


def remove_records_of_user(
    project: Project, mentions: Mentions, sessions: Set[str], inventory: Inventory
) -> int:
    """Delete the user's records that belong to no trace, and return how many there were."""
    context_pks = []
    threads = set(inventory.threads)
    contexts = project.contexts.values_list("pk", "thread", "user_id", "session_id")
    for pk, thread, user_id, session_id in contexts.iterator(SMALL_ROWS_PER_WRITE):
        if user_id in mentions.ids or session_id in sessions:
            context_pks.append(pk)
            threads.add(thread)

    # An app may use its user's id for the session too.
    groupings = {*sessions, *threads, *mentions.ids}
    count = _remove_refused_records(project, mentions, groupings, inventory.trace_ids)
    count += _remove_waiting_fragments(project, mentions, groupings)
    count += _remove_feedback(project, mentions, inventory.trace_ids)
    count += _remove_posted_comparisons(project, mentions)

    outcomes = project.outcomes.values_list("pk", "session_id").iterator(SMALL_ROWS_PER_WRITE)
    outcome_pks = [pk for pk, session_id in outcomes if session_id in groupings]
    count += delete_keys(project, Outcome, outcome_pks, SMALL_ROWS_PER_WRITE)
    # These go last, since a second attempt would need them to find the threads.
    delete_keys(project, SpanContext, context_pks, SMALL_ROWS_PER_WRITE)
    return count


def _remove_refused_records(
    project: Project, mentions: Mentions, groupings: Set[str], trace_ids: Set[str]
) -> int:
    pks = []
    for refused in project.refused.iterator(LARGE_ROWS_PER_WRITE):
        text = text_of_record(refused.raw) if refused.format else ""
        fields = parse_if_json(text)
        # A record that contradicts a stored trace need not name its user again.
        repeats_trace = isinstance(fields, dict) and as_text(fields.get("id", "")) in trace_ids
        names_user = mentions.in_record(text) or mentions.in_record(refused.error)
        if repeats_trace or names_user or names_session(text, groupings):
            pks.append(refused.pk)
    return delete_keys(project, RefusedRecord, pks, LARGE_ROWS_PER_WRITE)


def _remove_waiting_fragments(project: Project, mentions: Mentions, groupings: Set[str]) -> int:
    """Delete all the fragments of each call of which any one is the user's."""
    pks_by_call = defaultdict[str, list[int]](list)
    their_calls = set()
    for fragment in project.originals.filter(trace=None).iterator(LARGE_ROWS_PER_WRITE):
        pks_by_call[fragment.key].append(fragment.pk)
        text = text_of_record(fragment.raw)
        in_their_thread = fragment.key[:_THREAD_LENGTH] in groupings
        if in_their_thread or mentions.in_record(text) or names_session(text, groupings):
            their_calls.add(fragment.key)
    pks = [pk for call in their_calls for pk in pks_by_call[call]]
    return delete_keys(project, Original, pks, LARGE_ROWS_PER_WRITE)


def _remove_feedback(project: Project, mentions: Mentions, trace_ids: Set[str]) -> int:
    """Delete the labels and votes that the user gave, and their labels that wait for a trace."""
    labels = Label.history.filter(project=project)
    pks = set(
        labels.filter(source=Source.USER, author__in=mentions.ids).values_list("pk", flat=True)
    )
    for label in labels.filter(trace=None).iterator(LARGE_ROWS_PER_WRITE):
        texts = [label.target, label.note, label.correction, label.corrected_call]
        if label.target in trace_ids or mentions.blank(texts) != texts:
            pks.add(label.pk)
    count = delete_keys(project, Label, sorted(pks), LARGE_ROWS_PER_WRITE)

    votes = Vote.objects.filter(
        comparison__project=project, source=Source.USER, voter__in=mentions.ids
    )
    return count + delete_rows(project, votes, SMALL_ROWS_PER_WRITE)


def _remove_posted_comparisons(project: Project, mentions: Mentions) -> int:
    posted = project.comparisons.filter(first_trace=None, second_trace=None)
    rows = posted.values_list("pk", "external_id", "messages", "first", "second")
    pks = [
        pk for pk, *texts in rows.iterator(LARGE_ROWS_PER_WRITE) if mentions.blank(texts) != texts
    ]
    return delete_keys(project, posted.model, pks, LARGE_ROWS_PER_WRITE)


def replace_decided_prompts(project: Project, inventory: Inventory) -> None:
    """Replace a system prompt that was filled in for the user, where a decision has kept it.

    Another trace's prompt of the same family takes its place. With none, the decision goes.
    """
    erased_pks = inventory.pks
    recent = project.traces.filter(split=Split.TRAIN).order_by("-pk").values_list("pk", flat=True)
    for decision in project.policy_decisions.filter(pk__in=inventory.decision_pks):
        others = (pk for pk in recent.all().iterator() if pk not in erased_pks)
        traces = project.traces.filter(pk__in=list(islice(others, _RECENT_TRACES)))
        prompts = [
            trace.conversation.system_prompts
            for trace in traces.order_by("pk").iterator(LARGE_ROWS_PER_WRITE)
            if trace.conversation.prompt_family == decision.new
        ]
        if not decision.rules or decision.rules in prompts:
            continue
        with short_write(project):
            if prompts:
                decision.rules = prompts[-1]
                decision.save(update_fields=["rules"])
            else:
                decision.delete()


def restart_readers(project: Project) -> None:
    """Have the jobs that have read the traces already begin again without them."""
    for jobs in (
        OfflineJob.objects.filter(release__project=project),
        Round.objects.filter(rule__project=project),
        project.probes,
        project.suitechecks,
        project.prompttrials,
        project.optimisations,
        project.generationjobs,
        project.learning_curves,
        project.fix_jobs,
    ):
        for job in jobs.filter(state=State.RUNNING):
            job.retry()


def remove_judge_replies(project: Project) -> None:
    """Delete the judge's cached replies and the rubric's trials. Judges quote what they read."""
    delete_rows(project, project.judge_replies.all(), SMALL_ROWS_PER_WRITE)
    delete_rows(project, project.trials.all(), LARGE_ROWS_PER_WRITE)
