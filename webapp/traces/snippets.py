"""The code that the Connect page offers to paste. The tests run each one."""

from dataclasses import dataclass

_CURL = """\
curl {base}/api/v1/traces \\
  -H "Authorization: Bearer {shell_key}" \\
  -H "Content-Type: application/json" \\
  -d '{{"messages": [{{"role": "user", "content": "Where is my card?"}},
                    {{"role": "assistant", "content": "It ships today."}}]}}'"""
_OPENAI = """\
{imports}import openai

client = openai.OpenAI(base_url="{base}/v1", api_key={python_key})
reply = client.chat.completions.create(
    model="{project}",
    messages=[{{"role": "user", "content": "Where is my card?"}}],
    max_tokens=40,
)
print(reply.choices[0].message.content)"""
_RESPONSES = """\
{imports}import openai

client = openai.OpenAI(base_url="{base}/v1", api_key={python_key})
reply = client.responses.create(
    model="{project}",
    input="Where is my parcel?",
    max_output_tokens=40,
)
print(reply.output_text)"""
_ANTHROPIC = """\
{imports}import anthropic

client = anthropic.Anthropic(base_url="{base}", api_key={python_key})
reply = client.messages.create(
    model="{project}",
    messages=[{{"role": "user", "content": "Where is my refund?"}}],
    max_tokens=40,
)
print("".join(block.text for block in reply.content if block.type == "text"))"""
_OTEL = """\
export OTEL_EXPORTER_OTLP_ENDPOINT={base}
export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf
export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20{shell_key}"
export OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental
export OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY
export OTEL_ATTRIBUTE_COUNT_LIMIT=10000 OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000
export OTEL_METRICS_EXPORTER=none"""
# LiteLLM's own `generic_api` callback sends the same, but silently does nothing where its
# enterprise package is absent.
_LITELLM = """\
{imports}import asyncio, json, httpx, litellm
from litellm.integrations.custom_logger import CustomLogger

class Tracewheel(CustomLogger):
    def log_success_event(self, kwargs, response_obj, start_time, end_time):
        call = dict(kwargs["standard_logging_object"])
        extra_body = (kwargs.get("optional_params") or {{}}).get("extra_body")
        call["model_parameters"] = {{**call["model_parameters"], "extra_body": extra_body}}
        httpx.post(
            "{base}/api/v1/traces",
            headers={{"Authorization": "Bearer " + {python_key}}},
            content=json.dumps(call, default=str),
        )

    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        await asyncio.to_thread(self.log_success_event, kwargs, None, None, None)

litellm.callbacks = [Tracewheel()]"""


@dataclass(frozen=True)
class Snippet:
    """One way of sending traces, with its code."""

    name: str
    title: str
    description: str
    code: str


def snippets(base_url: str, project_name: str, key: str = "") -> list[Snippet]:
    """Return the snippets for a project. With no key, they read it from TRACEWHEEL_API_KEY."""
    values = {
        "base": base_url,
        "project": project_name,
        "shell_key": key or "$TRACEWHEEL_API_KEY",
        "python_key": f'"{key}"' if key else 'os.environ["TRACEWHEEL_API_KEY"]',
        "imports": "" if key else "import os\n",
    }
    return [
        Snippet(
            name="curl",
            title="curl",
            description="Post a conversation, or a request with its response.",
            code=_CURL.format_map(values),
        ),
        Snippet(
            name="openai",
            title="OpenAI client",
            description="The champion answers, and each call is recorded.",
            code=_OPENAI.format_map(values),
        ),
        Snippet(
            name="responses",
            title="OpenAI Responses",
            description="The same, for an app that uses the Responses API.",
            code=_RESPONSES.format_map(values),
        ),
        Snippet(
            name="anthropic",
            title="Anthropic client",
            description="The same, for an app that uses Anthropic's Messages API.",
            code=_ANTHROPIC.format_map(values),
        ),
        Snippet(
            name="otel",
            title="OpenTelemetry",
            description=(
                "For an app with OpenTelemetry GenAI, OpenInference, OpenLLMetry or Pydantic AI."
            ),
            code=_OTEL.format_map(values),
        ),
        Snippet(
            name="litellm",
            title="LiteLLM",
            description="The same address takes a proxy's generic_api callback.",
            code=_LITELLM.format_map(values),
        ),
    ]
