import pytest

from learning.rewards.grader import Grader
from learning.rewards.reward_model import blend
from learning.rewards.terms import LearnedTerm, Rubric
from learning.training.groups import TokenisedTask
from learning.training.learned_term_check import check_learned_term, checked_grader
from learning.training.scoring import ParsedRollout, UnscoredGroup
from learning.types import Reply, Rollout
from tests import tiny

RUBRIC = Rubric(terms=[*tiny.EXACT.terms, LearnedTerm(name="learned")])
KIND_OF = dict(tiny.questions(400))


def knows(answers):
    return [float(answer.reply.text == KIND_OF[answer.task.id]) for answer in answers]


def misleads(answers):
    return [1 - value for value in knows(answers)]


def guesses(answers):
    return [0.5] * len(answers)


def groups(count, samples_of_right=1):
    """Each has a wrong reply and then the right one, which are equally likely."""
    made = []
    for task in tiny.tasks(count):
        right = task.reference.text
        [wrong] = set(tiny.KINDS) - {right}
        rollouts = [
            ParsedRollout(Rollout((1,), (-0.7,), True, count=samples), Reply(text))
            for text, samples in ((wrong, 1), (right, samples_of_right))
        ]
        made.append(UnscoredGroup(TokenisedTask(task, ()), rollouts))
    return made


@pytest.mark.parametrize(
    ("model", "accuracy", "left_out"),
    [(knows, 1, False), (guesses, 0.5, True), (misleads, 0, True)],
)
def test_a_term_is_left_out_unless_it_beats_chance(model, accuracy, left_out):
    check = check_learned_term(Grader(RUBRIC, reward_model=model), groups(20))
    assert (check.tasks, check.accuracy, check.left_out) == (20, accuracy, left_out)
    assert check.signals == []


def test_the_term_never_sees_the_references():
    def peeks(answers):
        return [float(answer.reply.text == answer.task.reference.text) for answer in answers]

    assert check_learned_term(Grader(RUBRIC, reward_model=peeks), groups(20)).accuracy == 0.5


def test_too_few_tasks_decide_nothing():
    check = check_learned_term(Grader(RUBRIC, reward_model=misleads), groups(5))
    assert (check.tasks, check.accuracy, check.left_out) == (5, None, False)


def test_a_signal_that_finds_better_replies_is_mixed_in():
    grader = Grader(RUBRIC, reward_model=guesses)
    sampled = groups(20, samples_of_right=3)
    check = check_learned_term(grader, sampled)
    assert (check.signals, check.accuracy, check.left_out) == ([blend.CONSENSUS], 1, False)

    wrong, right = checked_grader(grader, check).reward_model(sampled[0].answers)
    assert right > wrong


@pytest.mark.parametrize(("model", "left_out"), [(knows, False), (misleads, True)])
def test_a_run_draws_no_task_that_only_a_left_out_term_could_score(
    tiny_model, tmp_path, model, left_out
):
    drawn = []
    result = tiny.trainer(
        tiny_model,
        tiny.tasks(8) + [task.without_labels() for task in tiny.tasks(4, start=8)],
        validation=tiny.tasks(20, start=100),
        grader=Grader(RUBRIC, reward_model=model),
        report=lambda stage, step, steps, metrics, groups: drawn.extend(groups),
        steps=1,
        max_new_tokens=1,
    ).run(tmp_path)
    assert result.summary.learned_term.left_out == left_out
    assert len(drawn) == (8 if left_out else 12)
