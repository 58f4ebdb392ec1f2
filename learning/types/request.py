"""The settings of a chat request that change what the model writes."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

UNFILTERED_SAMPLING: dict[str, Any] = {
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "repetition_penalty": 1.0,
}
"""The values that turn off every filter and penalty.

All are sent, because vLLM takes what a request leaves out from the model's generation_config.
"""


class RequestSettings(BaseModel):
    """How a request asks the model to decode, under the names of vLLM's chat API.

    None means that the request did not say.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    temperature: float | None = Field(None, ge=0, le=100)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, gt=0)
    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    stop: list[str] | None = None
    response_format: dict[str, Any] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> Self:
        """Read a chat request's settings. A value that a server would refuse is left out."""
        given = {name: request.get(name) for name in cls.model_fields}
        given["max_tokens"] = request.get("max_completion_tokens") or given["max_tokens"]
        if isinstance(given["stop"], str):
            given["stop"] = [given["stop"]]

        try:
            return cls.model_validate(given)
        except ValidationError as error:
            invalid = {str(cause["loc"][0]) for cause in error.errors()}
            return cls.model_validate(given | dict.fromkeys(invalid))

    def as_request(self) -> dict[str, Any]:
        """Return the fields that were set, as a chat request has them."""
        return self.model_dump(exclude_none=True)

    @property
    def thinking(self) -> bool | None:
        """Tell whether the request turns thinking on or off, as vLLM reads it."""
        template_kwargs = self.chat_template_kwargs or {}
        switch = template_kwargs.get("enable_thinking")
        if switch is not None:
            return bool(switch)
        if self.reasoning_effort is None:
            return None
        return self.reasoning_effort != "none"

    @property
    def forces_a_call(self) -> bool:
        """Tell whether the reply must be a tool call."""
        return self.tool_choice not in (None, "auto", "none")

    @property
    def json_schema(self) -> dict[str, Any] | None:
        """Return the schema that the reply's content must follow, if the request asks for JSON."""
        response_format = self.response_format or {}
        kind = response_format.get("type")
        if kind == "json_object":
            return {"type": "object"}

        wrapper = response_format.get("json_schema")
        if kind != "json_schema" or not isinstance(wrapper, dict):
            return None
        schema = wrapper.get("schema")
        return schema if isinstance(schema, dict) else None

    @property
    def is_constrained(self) -> bool:
        """Tell whether a server holds the reply to a grammar."""
        return self.forces_a_call or self.json_schema is not None

    def with_thinking(self, thinking: bool | None) -> Self:
        """Apply a candidate's thinking setting. The request's own value wins."""
        if thinking is None or self.thinking is not None:
            return self
        template_kwargs = dict(self.chat_template_kwargs or {})
        template_kwargs["enable_thinking"] = thinking
        return self.model_copy(update={"chat_template_kwargs": template_kwargs})

    def for_evaluation(self) -> Self:
        """Return how validation and the gate decode: as the request says, and else greedily."""
        greedy = {"temperature": 0.0} | UNFILTERED_SAMPLING
        return self.model_copy(update=greedy | self.as_request())

    def for_rollouts(self) -> Self:
        """Return how rollouts are sampled: from the policy itself, at temperature 1."""
        return self.model_copy(update={"temperature": 1.0} | UNFILTERED_SAMPLING)
