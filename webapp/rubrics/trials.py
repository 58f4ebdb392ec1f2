"""Tries a draft on reviewers' labels and on recent rollouts, beside the rubric in use."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

from learning.errors import UserError
from learning.formats.json_values import storable
from learning.rewards.calibration import calibrate
from learning.rewards.rank import compare_pairs
from learning.rewards.rubric import PASS_MARK, Grade, Grader
from learning.rewards.score import Answer, Score
from learning.rewards.terms import JudgeTerm, LearnedTerm, RankTerm, Rubric
from learning.types import Conversation, Task, digest
from webapp.projects.jobs import State
from webapp.projects.models import Project
from webapp.rubrics.assessing import answers_in, grade_turns, verdict_on
from webapp.rubrics.grading import grader_for, new_embedder
from webapp.rubrics.judges import judge_for
from webapp.rubrics.models import Trial, current_rubric
from webapp.rubrics.teaching import people_of
from webapp.rubrics.trust import remember
from webapp.traces.labelled_tasks import tasks_of
from webapp.traces.models import Split, Trace

_MOST_LABELS, _MOST_TURNS, _FOLDS, _SHOWN = 200, 600, 4, 30


@dataclass
class _Case:
    trace: Trace
    good: bool
    answers: dict[int, Answer]
    fold: int


def run_trial(job: Trial) -> None:
    project, draft, saved = job.project, Rubric(terms=job.terms), current_rubric(job.project).rubric
    tasks = tasks_of(project, Split.TRAIN, project.preferences.training_sources).tasks
    cases, groups = _cases(project, [draft, saved]), list(project.rollout_groups.all()[:20])
    if not (cases or groups):
        raise UserError("There is nothing to try it on: review some conversations first.")
    plain = [
        it.model_copy(update={"examples": None}) if isinstance(it, JudgeTerm) else it
        for it in draft.terms
    ]
    rubrics = {"draft": draft, "saved": saved, "plain": Rubric(terms=plain)}
    learned = any(isinstance(term, LearnedTerm) for term in [*draft.terms, *saved.terms])
    embed, grades = new_embedder() if learned else None, dict[str, list[dict[int, Grade]]]()
    for name, rubric in rubrics.items():
        if same := next((other for other in grades if rubrics[other] == rubric), None):
            grades[name] = grades[same]
            continue
        graded: dict[int, dict[int, Grade]] = {}
        # Each label is scored by a reward model that was fitted without it.
        for fold in sorted({case.fold for case in cases}):
            if not job.update_if_held():
                return
            own = {n: case.answers for n, case in enumerate(cases) if case.fold == fold}
            seen = {task.id for answers in own.values() for task, _ in answers.values()}
            rest = [task for task in tasks if task.id not in seen]
            grader = grader_for(project, rubric, rubric.terms, rest, embed)
            graded |= dict(zip(own, grade_turns(grader, list(own.values())), strict=True))
        grades[name] = [graded[n] for n in range(len(cases))]

    rows = []
    for term in [None, *draft.terms]:
        row = _calibration(cases, _scores(grades["draft"], term.name if term else None))
        if isinstance(term, RankTerm):
            row = _rank_calibration(project, term)
        if isinstance(term, JudgeTerm) and term.examples:
            row["without_examples"] = _calibration(cases, _scores(grades["plain"], term.name))
        if term and row["auc"] is not None:
            remember(project=project, term=term, figures=row)
        rows.append(row | {"term": term and term.name})
    now, before = (_scores(grades[name], None) for name in ("draft", "saved"))
    changed = [
        _shown(case, new) | {"was": _word(old)}
        for case, new, old in zip(cases, now, before, strict=True)
        if _word(new) != _word(old)
    ]
    findings = {
        "labels": len(cases),
        "terms": rows,
        "changes": len(changed),
        "changed": changed[:_SHOWN],
    }
    findings["sources"] = people_of(project)
    if groups:
        graders = [grader_for(project, it, it.terms, tasks, embed) for it in (saved, draft)]
        flips = [flip for group in groups if (flip := _reversal(graders, group))]
        findings |= {"groups": len(groups), "reversals": flips}
    job.end(State.DONE, findings=storable(findings, set()))


def _cases(project: Project, rubrics: list[Rubric]) -> list[_Case]:
    """No held-out label, since a rubric is tuned on these, and none that shaped a judge."""
    judged = [term for rubric in rubrics for term in rubric.terms if isinstance(term, JudgeTerm)]
    examples = {example.trace_id for term in judged for example in term.examples or []}
    examples |= {trace_id for term in judged for trace_id in term.drafted_from or []}
    shown = {it.conversation for term in judged for it in term.examples or [] if it.conversation}
    labels = project.labels.filter(
        source__in=people_of(project),
        trace__split__in=[Split.TRAIN, Split.VALIDATION],
        trace__split_fixed=True,
        trace__incomplete=False,
    ).exclude(trace__external_id__in=examples)
    cases, seen, turns = [], set(), 0
    for label in labels.select_related("trace").order_by("-pk")[:_MOST_LABELS].iterator(50):
        if label.trace and (label.trace_id, label.turn) not in seen and turns < _MOST_TURNS:
            trace = label.trace
            seen.add((trace.pk, label.turn))
            answers = {t: it for t, it in answers_in(trace).items() if label.turn in (None, t)}
            if any(task.query.endswith(it) for task, _ in answers.values() for it in shown):
                continue
            fold = int(digest(trace.group or trace.conversation.opening), 16) % _FOLDS
            cases.append(_Case(trace, label.verdict == "good", answers, fold))
            turns += len(answers)
    return cases


def _rank_calibration(project: Project, term: RankTerm) -> dict[str, Any]:
    """Each pair counts once. Its good and its bad reply take turns to be the one in question."""
    tasks = [
        task
        for split in (Split.TRAIN, Split.VALIDATION)
        for task in tasks_of(project, split, people_of(project)).tasks
        if task.reference is not None and task.bad_outputs
    ][-_MOST_LABELS:]
    traces = project.traces.filter(external_id__in=[task.trace_id for task in tasks])
    by_id, cases, pairs = {trace.external_id: trace for trace in traces}, [], []
    for position, task in enumerate(it for it in tasks if it.trace_id in by_id):
        good, replies = position % 2 == 0, (task.reference or "", task.bad_outputs[-1])
        cases.append(_Case(by_id[task.trace_id], good, {}, 0))
        pairs.append((Task(task.id, task.prompt), replies[not good], replies[good]))
    return _calibration(cases, compare_pairs(judge_for(project), term, pairs))


def _scores(graded: list[dict[int, Grade]], term: str | None) -> list[Score]:
    return [
        verdict_on(
            (turn, it.scores[term] if term else it.overall) for turn, it in turns.items()
        ).score
        for turns in graded
    ]


def _word(score: Score) -> str:
    if score.value is None:
        return "error" if score.error else "no verdict"
    return "good" if score.value >= PASS_MARK else "bad"


def _shown(case: _Case, score: Score) -> dict[str, Any]:
    return {
        "trace_id": case.trace.external_id,
        "question": case.trace.first_question,
        "label": "good" if case.good else "bad",
        "said": _word(score),
        "reason": (score.error or score.reason)[:300],
    }


def _calibration(cases: list[_Case], scores: list[Score]) -> dict[str, Any]:
    pairs = [
        (case, it) for case, it in zip(cases, scores, strict=True) if _word(it) != "no verdict"
    ]
    found = calibrate([case.good for case, _ in pairs], [it.value for _, it in pairs])
    wrong = [row for pair in pairs if (row := _shown(*pair))["label"] != row["said"]]
    counts = defaultdict[str, int](int)
    for case, score in pairs:
        counts[f"{'good' if case.good else 'bad'}_as_{_word(score)}"] += 1
    extra = {"may_be_chance": found.may_be_chance, "counts": dict(counts)}
    return asdict(found) | extra | {"disagreements": wrong[:_SHOWN]}


def _reversal(graders: list[Grader], group: Any) -> dict[str, str] | None:
    """Two replies that the draft orders otherwise than the rubric in use."""
    task = Task(str(group.pk), Conversation(group.messages), reference=group.reference)
    answers = [(task, reply) for reply in group.replies]
    graded = [grader.grade(answers) for grader in graders]

    for one, other in combinations(range(len(answers)), 2):
        before, now = (grades[one].lead_over(grades[other]) for grades in graded)
        if before is not None and now is not None and before != now:
            up, down = (one, other) if now > before else (other, one)
            replies = {"up": group.replies[up][:300], "down": group.replies[down][:300]}
            return replies | {"question": task.query[-200:], "trace_id": group.trace_id}
    return None
