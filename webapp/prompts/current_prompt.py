"""The system prompt that a candidate answers with."""

from collections import Counter

from webapp.deployments.models import Candidate
from webapp.traces.models import Split

_RECENT_TRACES = 50


def prompt_of(candidate: Candidate) -> str:
    """Return the candidate's own system prompt, or else the one that the app sends most."""
    if candidate.system_prompt:
        return candidate.system_prompt
    prompts = prompts_sent(candidate)
    return prompts[0] if prompts else ""


def prompts_sent(candidate: Candidate) -> list[str]:
    """Return the system prompts of recent training traces, the commonest first."""
    training_traces = candidate.project.traces.filter(split=Split.TRAIN)
    recent = training_traces.order_by("-pk")[:_RECENT_TRACES]
    counts = Counter("\n\n".join(trace.conversation.system_prompts) for trace in recent)
    return [prompt for prompt, _ in counts.most_common()]
