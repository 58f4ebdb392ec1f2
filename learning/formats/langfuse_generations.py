"""Chooses the model calls among a Langfuse trace's observations, and reads their messages."""

from collections import defaultdict
from typing import Any

from learning.formats.api_call import ApiCall
from learning.formats.free_form import read_traced_call
from learning.formats.messages.requests import system_messages
from learning.formats.messages.tool_parts import tool_result
from learning.formats.messages.turns import read_messages
from learning.formats.otlp import vercel
from learning.formats.parts import EMPTY_VALUES, Json, first_present
from learning.formats.request_settings import parsed_parameters
from learning.formats.tools import tool_definitions
from learning.types.conversation import SYSTEM_ROLES
from learning.types.json_values import parse_if_json

# These two fields are added to a generation, from the observations around it.
_AGENT_INSTRUCTIONS = "agent_instructions"
_LACKS_RESULTS = "lacks_tool_results"

_LOST_RESULTS = "The export lacks the results of some tool calls."
_FAILED = "Langfuse says that the call failed."
# This is how OpenLIT writes a reply that only calls tools.
_NO_OUTPUT = (*EMPTY_VALUES, "None")


def is_generation(observation: Any) -> bool:
    """Tell whether an observation says that it is a model call."""
    return isinstance(observation, dict) and str(observation.get("type")).upper() == "GENERATION"


def model_calls_in(observations: list[Any]) -> list[Json]:
    """Return the generations that are model calls and have an output, in order of time.

    SDKs wrap generations in generations, and the innermost are the calls. Where the last of them
    was logged without its output, it takes that of its wrapper.
    """
    generations = [_with_logged_reply(item) for item in observations if is_generation(item)]
    instructions = _instructions_by_agent(observations)
    for position, generation in enumerate(generations):
        if inherited := instructions.get(generation.get("parentObservationId")):
            generations[position] = generation | {_AGENT_INSTRUCTIONS: inherited}
    generations.sort(key=_start_of)
    children = defaultdict(list)
    for generation in generations:
        children[generation.get("parentObservationId")].append(generation)

    calls = []
    for generation in generations:
        inner = children.get(generation["id"])
        if inner and _has_output(generation):
            calls += _last_call_under(generation, inner, observations)
        elif not inner and generation.get("output"):
            calls.append(generation)

    # A generation that was given its wrapper's output stands in the place of the logged one.
    by_id = {call["id"]: call for call in calls if not _has_output(call)}
    by_id |= {call["id"]: call for call in calls if _has_output(call)}
    # A rebuilt call may have no time of its own, and then follows the call whose time it took.
    return sorted(by_id.values(), key=lambda call: (_start_of(call), _LACKS_RESULTS in call))


def read_messages_of(generation: Json) -> ApiCall:
    """Read a generation's input and output, with what its span's attributes add to them."""
    metadata = metadata_of(generation)
    parameters = [
        parsed_parameters(generation.get("modelParameters")),
        # Langfuse's wrapper of OpenAI's client keeps this one setting in the metadata.
        parsed_parameters({"response_format": metadata.get("response_format")}),
    ]
    attributes = _attributes_of(generation)
    instructions = parse_if_json(attributes.get("gen_ai.system_instructions"))
    inherited = parse_if_json(generation.get(_AGENT_INSTRUCTIONS))
    parameters.append({"system": instructions or inherited})
    call = read_traced_call(generation.get("input"), generation["output"], parameters)

    if call.messages[0]["role"] not in SYSTEM_ROLES:
        instructions = instructions or inherited
    call.messages[:0] = system_messages({"instructions": instructions}, call.messages)
    tools = parse_if_json(first_present(attributes, "ai.prompt.tools", "gen_ai.tool.definitions"))
    if isinstance(tools, list):
        call.tools = tool_definitions(tools)

    if generation.get("level") == "ERROR":
        call.mark_incomplete(_FAILED)
    if generation.get(_LACKS_RESULTS):
        call.mark_incomplete(_LOST_RESULTS)
    return call


def metadata_of(trace_or_observation: Json) -> Json:
    """Return the metadata as an object, whatever it was sent as."""
    metadata = parse_if_json(trace_or_observation.get("metadata")) or {}
    if isinstance(metadata, dict):
        return metadata
    return {"metadata": metadata}


def _attributes_of(observation: Json) -> Json:
    attributes = parse_if_json(metadata_of(observation).get("attributes"))
    return attributes if isinstance(attributes, dict) else {}


def _instructions_by_agent(observations: list[Any]) -> dict[Any, Any]:
    """Return the system prompts that some SDKs log on an agent's span, and not on its calls."""
    return {
        observation.get("id"): _attributes_of(observation).get("gen_ai.system_instructions")
        for observation in observations
        if isinstance(observation, dict) and observation.get("type") == "AGENT"
    }


def _start_of(generation: Json) -> Any:
    return generation.get("startTime") or ""


def _has_output(generation: Json) -> bool:
    return generation.get("output") not in _NO_OUTPUT


def _with_logged_reply(generation: Json) -> Json:
    """Add the tool calls of Vercel's AI SDK, which Langfuse leaves out of an output with text."""
    reply = vercel.reply_in(_attributes_of(generation))
    output = generation.get("output")
    if reply is None or not isinstance(parse_if_json(output), str | None):
        return generation
    return generation | {"output": reply | {"content": output or reply.get("content")}}


def _last_call_under(wrapper: Json, inner: list[Json], observations: list[Any]) -> list[Json]:
    """Rebuild a wrapper's last call, if no generation under it has logged the wrapper's output."""
    last = inner[-1]
    if not _has_output(last) and last.get("input") and last.get("level") != "ERROR":
        return [last | {"output": wrapper["output"]}]
    answered = [generation for generation in inner if _has_output(generation)]
    if not answered:
        return [wrapper]

    history = read_messages_of(answered[-1]).messages
    answer = read_traced_call(None, wrapper["output"]).messages[-1]
    calls = history[-1].get("tool_calls")
    is_new_answer = not answer.get("tool_calls") and answer["content"] != history[-1]["content"]
    if not (calls and is_new_answer):
        return []

    results = _tool_results(calls, observations)
    start = wrapper.get("endTime") if last is answered[-1] else last.get("startTime")
    rebuilt = {
        "id": wrapper["id"],
        "model": answered[-1].get("model"),
        "startTime": start or answered[-1].get("startTime"),
        "input": read_messages(history + results),
        "output": wrapper["output"],
        _LACKS_RESULTS: len(results) < len(calls),
    }
    return [rebuilt]


def _tool_results(calls: list[Json], observations: list[Any]) -> list[Json]:
    """Return the results that the trace's tool spans have for these calls."""
    results = {}
    for observation in observations:
        attributes = _attributes_of(observation) if isinstance(observation, dict) else {}
        if call_id := first_present(attributes, "ai.toolCall.id", "gen_ai.tool.call.id"):
            results[call_id] = first_present(
                observation | attributes, "output", "ai.toolCall.result"
            )
    return [
        tool_result(call["id"], results[call["id"]])
        for call in calls
        if results.get(call["id"]) is not None
    ]
