"""The markers that set a model's reasoning apart from its answer."""

import re
from dataclasses import dataclass

# Enough for two markers and the whitespace around them.
_PREFILL_CHARACTERS = 80


@dataclass(frozen=True)
class ThinkMarkers:
    """The two texts that enclose a think block, such as <think> and </think>."""

    start: str
    end: str
    start_is_implied: bool = False
    """Whether, with thinking on, vLLM reads a reply as reasoning from its very first token."""

    def prefill(self, prompt: str) -> str:
        """Return the open or empty think block that a prompt ends in, if it ends in one."""
        start = re.escape(self.start)
        end = re.escape(self.end)
        block = rf"{start}\s*({end}\s*)?\Z"
        match = re.search(block, prompt[-_PREFILL_CHARACTERS:])
        return match[0] if match else ""

    def is_open_after(self, prompt: str) -> bool:
        """Tell whether a prompt ends by opening a think block."""
        return prompt[-_PREFILL_CHARACTERS:].rstrip().endswith(self.start)

    def opens(self, text: str) -> bool:
        """Tell whether a text begins by opening a think block."""
        return text.lstrip().startswith(self.start)

    def split(self, text: str) -> tuple[str, str]:
        """Split text that begins as reasoning into that reasoning and all that follows it."""
        reasoning, _, answer = text.partition(self.end)
        reasoning = reasoning.lstrip().removeprefix(self.start)
        return reasoning.strip(), answer


_KNOWN_MARKERS = (
    ThinkMarkers("<think>", "</think>", start_is_implied=True),
    ThinkMarkers("<seed:think>", "</seed:think>", start_is_implied=True),
    ThinkMarkers("<|channel>thought", "<channel|>"),
    ThinkMarkers("[THINK]", "[/THINK]"),
)


def think_markers_in(template: str) -> ThinkMarkers | None:
    """Return the known markers that a chat template's source uses, if it uses any."""
    for markers in _KNOWN_MARKERS:
        if markers.start in template or markers.end in template:
            return markers
    return None
