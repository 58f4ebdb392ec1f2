"""The subset of vLLM's requests that the built-in server takes."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from learning.errors import UserError
from learning.formats.native import Messages
from learning.sampling.schemas import fixed_choices
from learning.types import RequestSettings


class ChatRequest(BaseModel):
    """A chat completion request. Unknown fields are ignored, as vLLM ignores them."""

    model: str
    messages: Messages
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1.0, ge=0, le=100)
    top_p: float = Field(1.0, gt=0, le=1)
    top_k: int = Field(0, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, gt=0)
    n: int = Field(1, ge=1, le=128)
    seed: int | None = None
    stop: str | list[str] = []
    logprobs: bool | None = None
    stream: bool = False
    stream_options: dict[str, Any] = {}
    tools: list[Any] = []
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, Any] = {}
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    @cached_property
    def settings(self) -> RequestSettings:
        return RequestSettings.of(self.model_dump(exclude={"messages", "tools"}))

    @property
    def stops(self) -> list[str]:
        """Return the stop strings that are not empty."""
        return [stop for stop in self.settings.stop or () if stop]

    def forced_replies(self) -> list[str]:
        """Return the replies to a schema of fixed choices, and refuse any other schema."""
        if self.response_format.get("type", "text") == "text":
            return []
        replies = fixed_choices(self.settings.json_schema or {})
        if not replies:
            raise UserError("This route does not follow a response_format: leave it out.")
        return replies


class CompletionRequest(BaseModel):
    """For training's rollouts: token ids in, and token ids with their log-probabilities out."""

    model: str
    prompt: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)
    max_tokens: int = Field(16, ge=1)
    temperature: float = Field(1.0, ge=0, le=100)
    n: int = Field(1, ge=1, le=4096)
    seed: int | None = Field(None, ge=0)
    stop: str | list[str] = []
    priority: int = 0


class AdapterRequest(BaseModel):
    """A request to load or unload an adapter."""

    lora_name: str = Field(min_length=1)
    lora_path: str = ""
