"""The doctor's preflight: a run's checks of a server, on the project's latest requests."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

import torch
from django.conf import settings

from learning.datasets.labels import interpret
from learning.errors import UserError
from learning.hardware import best_dtype
from learning.models.chat import ChatRenderer, TemplateRefusal
from learning.models.policy import load_policy, load_policy_outline
from learning.preflight.check import Preflight
from learning.preflight.findings import Level, PreflightFinding
from learning.preflight.sample_requests import (
    NEUTRAL_PROMPT,
    NEUTRAL_PROMPT_WITH_A_TOOL,
    choose_requests,
)
from learning.training.backend_setup import backend_for, with_adapter
from learning.training.config import TrainingConfig
from learning.training.memory_estimate import check_memory
from learning.types import Prompt, under_rules
from learning.types.prompt import NO_SETTINGS
from webapp.core.jobs import State
from webapp.datasets.reading import TraceReader
from webapp.deployments.launching import store_tool_template
from webapp.deployments.models import Candidate
from webapp.deployments.pools import pool_of
from webapp.deployments.targets import Target
from webapp.training.models import Run, schedule_of

_LATEST_TRACES = 50
_NOT_COMPARED = PreflightFinding(
    Level.WARNING,
    "Its log-probabilities were not compared with the trainer's: the model's weights are not on "
    "this machine, or there is no room for them now. Each run compares them.",
)


def check_servers(
    candidate: Candidate, targets: list[Target], *, has_weights: bool
) -> list[list[PreflightFinding]]:
    """Return each target's findings, for a run that would start from `candidate`."""
    preflight = _preflight(candidate, has_weights)
    store_tool_template(candidate.model, preflight.policy.chat.tool_template)
    folder = Path(settings.HOME, "adapters", ".training", f"doctor-{uuid.uuid4().hex}")
    found = preflight.run(pool_of(targets, candidate.model, folder))
    return found if preflight.backend else [[*findings, _NOT_COMPARED] for findings in found]


def _preflight(candidate: Candidate, has_weights: bool) -> Preflight:
    scheduled = schedule_of(candidate.project).timetable.config
    config = TrainingConfig(rank=scheduled.rank, max_mismatch=scheduled.max_mismatch)
    policy = load_policy_outline(candidate.model)
    compares = has_weights and _has_room(candidate.model, policy.model.num_parameters(), config)
    if compares:
        policy = load_policy(candidate.model)
    policy = with_adapter(policy, candidate.adapter.path if candidate.adapter else None, config)

    requests = _latest_requests(candidate, policy.chat, policy.context_length)
    prompts = [prompt for prompt, _ in requests]
    if not prompts:
        # Before the first trace, nothing says that tools will not be used.
        prompts = _sample_requests(candidate, policy.chat)
    prompts.sort(key=lambda prompt: not prompt.tools)

    return Preflight(
        policy=policy,
        backend=backend_for(policy, config) if compares else None,
        config=config,
        prompts=choose_requests(prompts),
        longest_prompt=max((length for _, length in requests), default=1),
        needs_tools=bool(prompts[0].tools or not requests),
    )


def _sample_requests(candidate: Candidate, chat: ChatRenderer) -> list[Prompt]:
    """Return a made-up request with a tool, if the chat template takes it, and one without."""
    with_tool = NEUTRAL_PROMPT_WITH_A_TOOL.with_thinking(candidate.thinking)
    without_tool = NEUTRAL_PROMPT.with_thinking(candidate.thinking)
    try:
        chat.prompt(with_tool.messages, with_tool.tools, with_tool.settings)
    except TemplateRefusal:
        return [without_tool]
    return [with_tool, without_tool]


def _has_room(model: str, parameters: int, config: TrainingConfig) -> bool:
    """The doctor must not take memory that a trainer is about to use."""
    if Run.objects.filter(state=State.RUNNING).exists():
        return False
    if not torch.cuda.is_available():
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return parameters * best_dtype().itemsize < memory / 4
    try:
        check_memory(model, config)
    except UserError:
        return False
    return True


def _latest_requests(
    candidate: Candidate, chat: ChatRenderer, context_length: int
) -> list[tuple[Prompt, int]]:
    """Return those that a run could train on, newest first, each with its length in tokens."""
    reader = TraceReader(candidate.project, candidate)
    requests = []
    for trace in candidate.project.traces.filter(incomplete=False).order_by("-pk")[:_LATEST_TRACES]:
        read = reader.read(trace, interpret(trace.conversation, []))
        turn = max(read.conversation.turns)
        messages = read.conversation.messages[:turn]
        if candidate.system_prompt:
            messages = under_rules([candidate.system_prompt], messages)
        prompt = Prompt.of(messages, read.conversation.tools, read.settings.get(turn, NO_SETTINGS))
        prompt = prompt.with_thinking(candidate.thinking)
        with suppress(TemplateRefusal):
            length = len(chat.prompt(prompt.messages, prompt.tools, prompt.settings))
            if length < context_length:
                requests.append((prompt, length))
    return requests
