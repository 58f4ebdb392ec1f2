"""The settings and token limits of the evaluator's requests, and when one is sent again."""

import re
from collections.abc import Sequence
from typing import Any

from learning.clients.inference import InferenceError
from learning.environments.served_agent import Settings, served_reply
from learning.types import Prompt, Reply, Task
from learning.types.request import UNFILTERED_SAMPLING
from webapp.deployments.models import Candidate
from webapp.deployments.serving import ServedCandidate

ChatRequest = dict[str, Any]
ChatResult = dict[str, Any] | InferenceError

_DEFAULT_LIMIT = "default_max_tokens"
"""Stands in a request until it is sent, for the limit that applies if production set none."""

_MAX_LIMIT = 4096
_SPARE_TOKENS = 8
# An episode with no recorded replies may still need to call a tool.
_UNRECORDED_EPISODE_LIMIT = 256
_MARKUP_TOKENS_PER_TOOL_CALL = 16
_BYTES_PER_TOKEN = 4
_DIGIT_OR_SIGN = re.compile(r"[\d_]|[^\w\s]")

_SAMPLING_FIELDS = ("temperature", *UNFILTERED_SAMPLING)
_VLLM_ONLY_FIELDS = ("top_k", "min_p", "repetition_penalty", "chat_template_kwargs")


def request_settings(candidate: Candidate, tasks: Sequence[Task], sampled: bool) -> Settings:
    """Return the function that gives the settings of each prompt's request.

    Our own servers get every sampling setting, so that no generation_config fills one in. Providers
    differ in what they refuse, so they get only what production sent.
    """
    default_limit = _default_limit(tasks)

    def for_provider(prompt: Prompt) -> dict[str, Any]:
        fields = prompt.settings.as_request()
        return _without(fields, _SAMPLING_FIELDS if sampled else ())

    def for_own_server(prompt: Prompt) -> dict[str, Any]:
        settings = prompt.settings.for_rollouts() if sampled else prompt.settings.for_evaluation()
        return {_DEFAULT_LIMIT: default_limit} | settings.as_request()

    return for_provider if candidate.endpoint.external else for_own_server


def _default_limit(tasks: Sequence[Task]) -> int:
    """Return the limit for requests that set none, which is twice the longest reply seen."""
    replies = []
    for task in tasks:
        replies.append(task.reference.reply or Reply())
        recorded = task.prompt.continuation if task.episode else task.prompt.continuation[:1]
        replies += [Reply.of(message) for message in recorded if message["role"] == "assistant"]
    longest = max(_estimated_tokens(reply) for reply in replies)
    limit = min(2 * longest + _SPARE_TOKENS, _MAX_LIMIT)

    if any(task.episode and not task.prompt.continuation for task in tasks):
        return max(limit, _UNRECORDED_EPISODE_LIMIT)
    return limit


def _estimated_tokens(reply: Reply) -> int:
    """Estimate a reply's tokens from its bytes. A digit or a sign can be a token by itself."""
    signs = len(_DIGIT_OR_SIGN.findall(reply.text))
    other_bytes = len(reply.text.encode()) - signs
    markup = _MARKUP_TOKENS_PER_TOOL_CALL * len(reply.calls)
    return other_bytes // _BYTES_PER_TOKEN + signs + markup


def send_requests(served: ServedCandidate, requests: list[ChatRequest]) -> list[ChatResult]:
    """Send the requests, and once more each one that another form of it may mend."""
    first_tries = [_with_limit(request, "max_tokens") for request in requests]
    results = list(served.chat_all(first_tries))

    retries = {}
    for position, (request, result) in enumerate(zip(requests, results, strict=True)):
        if isinstance(result, InferenceError):
            retry = _retry_after_refusal(request, result)
        else:
            retry = _retry_after_cut_off(request, result)
        if retry:
            retries[position] = retry

    if retries:
        second_results = served.chat_all(list(retries.values()))
        for position, result in zip(retries, second_results, strict=True):
            results[position] = result
    return results


def _retry_after_refusal(request: ChatRequest, error: InferenceError) -> ChatRequest | None:
    """Return the request in a provider's own terms, or None if that would change nothing.

    Some providers take the limit only under its newer name, and refuse vLLM's own fields.
    """
    is_for_own_server = _DEFAULT_LIMIT in request
    if is_for_own_server or not error.blames_the_request:
        return None
    standard_request = _without(request, _VLLM_ONLY_FIELDS)
    if "max_completion_tokens" in str(error):
        return _with_limit(standard_request, "max_completion_tokens")
    if standard_request != request:
        return _with_limit(standard_request, "max_tokens")
    return None


def _retry_after_cut_off(request: ChatRequest, response: dict[str, Any]) -> ChatRequest | None:
    """Return the request with no limit, if ours cut a model off while it was thinking.

    Production set no limit, so ours must not count against a model that thinks first.
    """
    was_cut_off = response["choices"][0].get("finish_reason") == "length"
    limit_was_ours = _DEFAULT_LIMIT in request and "max_tokens" not in request
    if was_cut_off and limit_was_ours and served_reply(response).reasoning:
        return _without_limit(request)
    return None


def _with_limit(request: ChatRequest, field_name: str) -> ChatRequest:
    """Return the request with its own limit, or else the default one, under this name."""
    sendable = _without_limit(request)
    if limit := request.get("max_tokens") or request.get(_DEFAULT_LIMIT):
        sendable[field_name] = limit
    return sendable


def _without_limit(request: ChatRequest) -> ChatRequest:
    return _without(request, ("max_tokens", _DEFAULT_LIMIT))


def _without(request: ChatRequest, field_names: Sequence[str]) -> ChatRequest:
    return {name: value for name, value in request.items() if name not in field_names}
