"""Makes a run's preflight for the doctor, on the project's latest requests."""

import os
import uuid
from contextlib import nullcontext

import torch

from learning.datasets.labels import interpret
from learning.errors import UserError
from learning.hardware import best_dtype
from learning.models.chat import ChatRenderer, TemplateRefusal
from learning.models.policy import load_policy, load_weightless_policy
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
from learning.types import Prompt
from learning.types.prompt import NO_SETTINGS
from webapp.core.jobs import State
from webapp.core.storage.folders import local_folder
from webapp.datasets.reading import TraceReader
from webapp.deployments.launching import store_tool_template
from webapp.deployments.models import Candidate
from webapp.deployments.pools import pool_of
from webapp.deployments.targets import Target
from webapp.traces.models import Trace
from webapp.training.models import Run, schedule_of, training_adapters_folder

_LATEST_TRACES = 50
_MAX_SHARE_OF_MEMORY = 0.25
_NOT_COMPARED = PreflightFinding(
    Level.WARNING,
    "Its log-probabilities were not compared with the trainer's: the model's weights are not on "
    "this machine, or there is no room for them now. Each run compares them.",
)


def check_servers(
    candidate: Candidate, targets: list[Target], *, has_weights: bool
) -> list[list[PreflightFinding]]:
    """Return each target's findings, for a run that would start from `candidate`."""
    preflight = _preflight_for(candidate, has_weights=has_weights)
    store_tool_template(candidate.model, preflight.policy.chat.tool_template)

    folder = training_adapters_folder() / f"doctor-{uuid.uuid4().hex}"
    results = preflight.run(pool_of(targets, candidate.model, folder))
    if preflight.backend is None:
        for findings in results:
            findings.append(_NOT_COMPARED)
    return results


def _preflight_for(candidate: Candidate, *, has_weights: bool) -> Preflight:
    scheduled = schedule_of(candidate.project).timetable.config
    config = TrainingConfig(rank=scheduled.rank, max_mismatch=scheduled.max_mismatch)

    policy = load_weightless_policy(candidate.model)
    parameters = policy.model.num_parameters()
    loads_weights = has_weights and _fits_in_memory(candidate.model, parameters, config)
    if loads_weights:
        policy = load_policy(candidate.model)
    adapter = candidate.adapter
    with local_folder(adapter.stored_as) if adapter else nullcontext() as adapter_folder:
        policy = with_adapter(policy, adapter_folder, config)

    requests = _latest_requests(candidate, policy.chat, policy.context_length)
    prompts = [prompt for prompt, _ in requests]
    if not prompts:
        # Before the first trace, nothing says that tools will not be used.
        prompts = _sample_requests(candidate, policy.chat)
    prompts.sort(key=lambda prompt: not prompt.tools)

    return Preflight(
        policy=policy,
        backend=backend_for(policy, config) if loads_weights else None,
        config=config,
        prompts=choose_requests(prompts),
        longest_prompt=max((length for _, length in requests), default=1),
        needs_tools=bool(prompts[0].tools) or not requests,
    )


def _fits_in_memory(model: str, parameters: int, config: TrainingConfig) -> bool:
    """Tell whether the model can be loaded without taking memory that a trainer is about to use."""
    if Run.objects.filter(state=State.RUNNING).exists():
        return False

    if not torch.cuda.is_available():
        total_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        model_bytes = parameters * best_dtype().itemsize
        return model_bytes < total_bytes * _MAX_SHARE_OF_MEMORY

    try:
        check_memory(model, config)
    except UserError:
        return False
    return True


def _latest_requests(
    candidate: Candidate, chat: ChatRenderer, context_length: int
) -> list[tuple[Prompt, int]]:
    """Return the requests that a run could train on, newest first, each with its token count."""
    reader = TraceReader(candidate.project, candidate)
    traces = candidate.project.traces.filter(incomplete=False).order_by("-pk")

    requests = []
    for trace in traces[:_LATEST_TRACES]:
        prompt = _last_request(trace, reader, candidate)
        length = _token_count(chat, prompt)
        if length is not None and length < context_length:
            requests.append((prompt, length))
    return requests


def _last_request(trace: Trace, reader: TraceReader, candidate: Candidate) -> Prompt:
    """Return the request of a trace's last assistant turn, as `candidate` would be asked it."""
    source = reader.read(trace, interpret(trace.conversation, []))
    conversation = source.conversation
    turn = max(conversation.turns)

    messages = candidate.prompt.applied_to(conversation.messages[:turn])
    prompt = Prompt.of(messages, conversation.tools, source.settings.get(turn, NO_SETTINGS))
    return prompt.with_thinking(candidate.thinking)


def _sample_requests(candidate: Candidate, chat: ChatRenderer) -> list[Prompt]:
    """Return a made-up request with a tool, if the chat template takes it, and one without."""
    with_tool = NEUTRAL_PROMPT_WITH_A_TOOL.with_thinking(candidate.thinking)
    without_tool = NEUTRAL_PROMPT.with_thinking(candidate.thinking)
    if _token_count(chat, with_tool) is None:
        return [without_tool]
    return [with_tool, without_tool]


def _token_count(chat: ChatRenderer, prompt: Prompt) -> int | None:
    """Return a prompt's length in tokens, or None if the chat template refuses it."""
    try:
        return len(chat.prompt(prompt.messages, prompt.tools, prompt.settings))
    except TemplateRefusal:
        return None
