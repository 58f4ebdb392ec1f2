"""Tries a draft on reviewers' labels and on recent rollouts, beside the rubric in use."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

from learning.datasets.labels import interpret
from learning.datasets.task_ids import opening_of
from learning.errors import UserError
from learning.rewards.calibration import calibrate
from learning.rewards.grader import PASS_MARK, Grade, Grader
from learning.rewards.rank import compare_pairs
from learning.rewards.score import Score
from learning.rewards.terms import JudgeTerm, LearnedTerm, RankTerm, Rubric
from learning.types import Answer, Prompt, Reference, Reply, Task, digest
from learning.types.json_values import storable
from webapp.core.jobs import State
from webapp.datasets.gathering import GatherOptions, gather
from webapp.projects.models import Project
from webapp.rubrics.assessing import answers_in, grade_turns, verdict_on
from webapp.rubrics.calibration_warnings import remember
from webapp.rubrics.from_labels import people_of
from webapp.rubrics.grading import build_grader, new_embedder, training_tasks
from webapp.rubrics.judges import judge_for
from webapp.rubrics.models import Trial, current_rubric
from webapp.traces.export import loaded
from webapp.traces.models import Split, Trace
from webapp.traces.verdicts import as_label

_MOST_LABELS = 200
_MOST_TURNS = 600
_FOLDS = 4
_SHOWN = 30


@dataclass
class _Case:
    trace: Trace
    good: bool
    answers: dict[int, Answer]
    fold: int


def run_trial(job: Trial) -> None:
    project = job.project
    draft = Rubric(terms=job.terms)
    saved = current_rubric(job.project).rubric
    tasks = training_tasks(project)
    cases = _cases(project, [draft, saved])
    groups = list(project.rollout_groups.all()[:20])
    if not (cases or groups):
        raise UserError("There is nothing to try it on: review some conversations first.")
    plain = [
        term.model_copy(update={"examples": None}) if isinstance(term, JudgeTerm) else term
        for term in draft.terms
    ]
    rubrics = {"draft": draft, "saved": saved, "plain": Rubric(terms=plain)}
    learned = any(isinstance(term, LearnedTerm) for term in [*draft.terms, *saved.terms])
    embed = new_embedder() if learned else None
    grades = dict[str, list[dict[int, Grade]]]()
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
            seen = {opening_of(it.task.id) for answers in own.values() for it in answers.values()}
            traces = {cases[position].trace.external_id for position in own}
            rest = [
                task
                for task in tasks
                if opening_of(task.id) not in seen and task.trace_id not in traces
            ]
            grader = build_grader(project, rubric, fitted_on=rest, embed=embed)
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
        graders = [build_grader(project, it, fitted_on=tasks, embed=embed) for it in (saved, draft)]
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
    latest = labels.order_by("-pk").values_list("trace", flat=True)[:_MOST_LABELS]
    cases: list[_Case] = []
    for trace in loaded(project, dict.fromkeys(filter(None, latest))):
        for case in _cases_in(trace, people_of(project)):
            queries = (answer.task.prompt.query for answer in case.answers.values())
            if not any(query.endswith(tuple(shown)) for query in queries):
                cases.append(case)
        if sum(len(case.answers) for case in cases) >= _MOST_TURNS:
            break
    return cases


def _cases_in(trace: Trace, sources: list[str]) -> Iterator[_Case]:
    """Yield one case for each flagged turn, and one for a verdict on the whole conversation."""
    verdicts = interpret(
        trace.conversation, [as_label(row) for row in trace.labels.all() if row.source in sources]
    )
    answers = answers_in(trace)
    fold = int(digest(trace.group or trace.conversation.opening), 16) % _FOLDS
    for turn, label in {label.turn: label for label in verdicts.standing}.items():
        good = label.good if turn is None else verdicts[turn].good
        covered = {
            position: answer
            for position, answer in answers.items()
            if label.covers(position) and (verdicts[position].good or not good)
        }
        if covered:
            yield _Case(trace, good, covered, fold)


def _rank_calibration(project: Project, term: RankTerm) -> dict[str, Any]:
    """Each pair counts once. Its good and its bad reply take turns to be the one in question."""
    tasks = [
        task
        for split in (Split.TRAIN, Split.VALIDATION)
        for task in gather(project, split, GatherOptions(sources=people_of(project))).tasks
        if task.reference.reply and task.reference.bad_replies and not task.episode
    ][-_MOST_LABELS:]
    traces = project.traces.filter(external_id__in=[task.trace_id for task in tasks])
    by_id = {trace.external_id: trace for trace in traces}
    cases = []
    pairs = []
    for position, task in enumerate(task for task in tasks if task.trace_id in by_id):
        good = position % 2 == 0
        replies = (task.reference.reply or Reply(), task.reference.bad_replies[-1])
        cases.append(_Case(by_id[task.trace_id], good, {}, 0))
        pairs.append((task.without_labels(), replies[not good], replies[good]))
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
    right = None if group.reference is None else Reply.from_text(group.reference)
    task = Task(str(group.pk), Prompt.of(group.messages), Reference(right))
    answers = [Answer(task, Reply.from_text(reply)) for reply in group.replies]
    graded = [grader.grade(answers) for grader in graders]

    for one, other in combinations(range(len(answers)), 2):
        before, now = (grades[one].lead_over(grades[other]) for grades in graded)
        if before is not None and now is not None and before != now:
            up, down = (one, other) if now > before else (other, one)
            replies = {"up": group.replies[up][:300], "down": group.replies[down][:300]}
            return replies | {"question": task.prompt.query[-200:], "trace_id": group.trace_id}
    return None
