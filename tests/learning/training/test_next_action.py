"""GRPO on the next action at recorded turns, with no environment."""

from functools import partial

import pytest
from django.conf import settings

from learning.datasets.conversations import LabelledConversation
from learning.datasets.dataset import DatasetBuilder, TaskRules
from learning.datasets.labels import Label, interpret
from learning.models import lora
from learning.rewards.grader import Grader
from learning.rewards.reward_model.embedder import Embedder
from learning.rewards.reward_model.model import RewardModel
from learning.rewards.terms import default_rubric
from learning.training import grpo
from learning.training.plan import TrainingData
from learning.training.supervised import reply_likelihoods
from learning.training.task_order import failure_weights, uncertainty_weights
from learning.types import Answer, Conversation, Reply
from tests import tiny, tiny_agent
from tests.tiny_agent import DROP, LOOK, TOOLS, calling


def tasks_of(*conversations):
    """Each conversation comes with its verdict, or with None."""
    builder = DatasetBuilder(TaskRules())
    for number, (messages, good) in enumerate(conversations):
        whole = Conversation(messages, TOOLS)
        verdicts = interpret(whole, [] if good is None else [Label(number, good)])
        builder.add(LabelledConversation(str(number), whole, verdicts, is_agent=True), number)
    return builder.finish().tasks


PASSED = [(tiny_agent.conversation(number), True) for number in range(64)]


def dropping(number, verdict):
    asked = tiny_agent.conversation(number)[:2]
    return [*asked, *calling(DROP, "dog"), {"role": "assistant", "content": "fruit"}], verdict


def test_grpo_teaches_the_next_action_from_good_conversations(
    agent_model, guessing_agent, tmp_path
):
    tasks = tasks_of(*PASSED)
    settings = {"steps": 30, "tasks_per_step": 8, "group_size": 16, "rate": 1e-3}
    trainer = tiny.trainer(agent_model, tasks, validation=tasks, parent=guessing_agent, **settings)
    summary = trainer.run(tmp_path).summary
    assert summary.start_score < 0.95
    assert summary.best_score == 1


def test_rollouts_go_to_the_turns_where_the_policy_is_unsure(agent_model, guessing_agent):
    tasks = tasks_of(*PASSED[:8])
    trainer = tiny.trainer(agent_model, tasks, parent=guessing_agent)
    likelihoods = partial(reply_likelihoods, trainer.backend, trainer.plan.tokeniser)
    weights = uncertainty_weights(tasks, 100, likelihoods)
    # It always looks first, and then guesses at its answer.
    assert weights[1::2].mean() > 2 * weights[::2].mean()


@pytest.mark.parametrize(("labelled", "validated"), [(10, 40), (25, 50)])
def test_unlabelled_turns_validate_only_while_references_are_few(agent_model, labelled, validated):
    unlabelled = [(tiny_agent.conversation(100 + number), None) for number in range(10)]
    validation = tasks_of(*unlabelled, *PASSED[:labelled])
    data = TrainingData(tasks_of(*PASSED), validation_tasks=validation)
    assert len(tiny.plan(agent_model, data, default_rubric()).validation_tasks) == validated


@pytest.fixture(scope="module")
def embed():
    return Embedder(settings.EMBEDDER)


def test_a_failed_conversation_changes_the_reward_and_the_gradient(
    agent_model, guessing_agent, embed
):
    rewards = {}
    gradients = {}
    for verdict in (None, False):
        tasks = tasks_of(*PASSED[:12], *(dropping(100 + number, verdict) for number in range(6)))
        grader = Grader(default_rubric(), reward_model=RewardModel(embed, tasks))
        asked = tasks[-2]
        rewards[verdict] = [
            grade.reward
            for grade in grader.grade(
                [Answer(asked, Reply(calls=(call,))) for call in (LOOK, DROP)]
            )
        ]
        trainer = tiny.trainer(agent_model, tasks, parent=guessing_agent, grader=grader)
        batch = tiny.first_batch(trainer, tasks[-12:])
        assert grpo.compute_gradients(trainer.backend, batch.groups, trainer.config, anchor={})
        gradients[verdict] = [
            weight.grad for weight in lora.trainable_weights(trainer.model).values()
        ]
        assert failure_weights(tasks, grader)[-1] == (1 if verdict is None else 2)
    assert rewards[False][0] > rewards[None][0]
    assert rewards[False][1] < rewards[None][1]
    change = sum((a - b).norm() for a, b in zip(*gradients.values(), strict=True))
    assert change > 0.001 * sum(gradient.norm() for gradient in gradients[None])
