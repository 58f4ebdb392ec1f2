"""The subset of vLLM's requests that the built-in server takes."""

import itertools
import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from learning.errors import UserError
from learning.formats.native import Messages

# Enough to rank a group of eight on three levels.
_MOST_FORCED_REPLIES = 3**8


class ChatRequest(BaseModel):
    """Unknown fields are ignored, as vLLM ignores them."""

    model: str
    messages: Messages
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1.0, ge=0, le=100)
    top_p: float = Field(1.0, gt=0, le=1)
    top_k: int = Field(0, ge=-1)
    n: int = Field(1, ge=1, le=128)
    seed: int | None = None
    stop: str | list[str] = []
    stream: bool = False
    stream_options: dict[str, Any] = {}
    tools: list[Any] = []
    tool_choice: Literal["auto", "none"] | None = None
    response_format: dict[str, Any] = {}

    @property
    def stops(self) -> list[str]:
        return [it for it in ([self.stop] if isinstance(self.stop, str) else self.stop) if it]

    @property
    def may_call(self) -> bool:
        return bool(self.tools) and self.tool_choice != "none"

    def forced_replies(self) -> list[str]:
        """Every reply that `response_format` allows. Only schemas of fixed choices are served."""
        if self.response_format.get("type", "text") == "text":
            return []
        try:
            schema = self.response_format["json_schema"]["schema"]
            choices = {name: schema["properties"][name]["enum"] for name in schema["required"]}
            replies = itertools.islice(
                itertools.product(*choices.values()), _MOST_FORCED_REPLIES + 1
            )
            forced = [json.dumps(dict(zip(choices, reply, strict=True))) for reply in replies]
        except (LookupError, TypeError):
            forced = []
        if not 0 < len(forced) <= _MOST_FORCED_REPLIES:
            raise UserError(
                "The built-in server follows only JSON schemas whose required properties are "
                "short enums: use vLLM for others."
            )
        return forced


class CompletionRequest(BaseModel):
    """For training's rollouts: token ids in, and token ids with their log-probabilities out."""

    model: str
    prompt: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)
    max_tokens: int = Field(16, ge=1)
    temperature: float = Field(1.0, ge=0, le=100)
    n: int = Field(1, ge=1, le=4096)
    seed: int | None = Field(None, ge=0)
    priority: int = 0


class AdapterRequest(BaseModel):
    lora_name: str = Field(min_length=1)
    lora_path: str = ""
