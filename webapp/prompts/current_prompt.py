"""The system prompt that a candidate answers with."""

from collections import Counter

from webapp.deployments.models import Candidate
from webapp.traces.models import Split

_RECENT = 50


def prompt_of(candidate: Candidate) -> str:
    """Its own, or else the one that the app sends most."""
    return candidate.system_prompt or next(iter(prompts_sent(candidate)), "")


def prompts_sent(candidate: Candidate) -> list[str]:
    recent = candidate.project.traces.filter(split=Split.TRAIN).order_by("-pk")[:_RECENT]
    counts = Counter("\n\n".join(it.conversation.rules) for it in recent)
    return [prompt for prompt, _ in counts.most_common()]
