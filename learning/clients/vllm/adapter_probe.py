"""Shows that a server applies an adapter. vLLM loads some with a 200, and serves the base."""

import asyncio
import json
from pathlib import Path
from statistics import fmean

from learning.clients.inference import AdapterRefused, InferenceClient
from learning.clients.vllm.arrival import ArrivalDeadline, load_on_arrival
from learning.errors import UserError
from learning.limits import FOUR_BIT_ROUNDING
from learning.types.records import Record

FINGERPRINT_FILE = "tracewheel_probe.json"
"""The name of the file, in an adapter's folder, that holds its `Fingerprint`."""
PROBED_FILES = ("adapter_config.json", FINGERPRINT_FILE)
"""The only files of an adapter that the probe itself reads."""

# These gaps are in nats. Rounding to bfloat16 moves a log-probability by a few hundredths.
_ROUNDING_GAP = 0.05
_OTHER_WEIGHTS_GAP = 0.5
_IDENTICAL_GAP = 1e-4

# An adapter with no fingerprint is probed with arbitrary token ids.
_ARBITRARY_PROMPTS = [list(range(1, end)) for end in range(2, 10)]
_GREEDY_TOKEN = {
    "max_tokens": 1,
    "temperature": 0,
    "repetition_penalty": 1,
    "logprobs": 0,
    "return_token_ids": True,
}
_IGNORED = "The server loads it, but answers as the base model does"

Prediction = tuple[int, float]
"""A token's id, and its log-probability."""


class Fingerprint(Record):
    """The trainer's likeliest next tokens for a few prompts, with and without the adapter."""

    prompts: list[list[int]]
    adapter: list[list[Prediction]]
    """For each prompt, the top tokens, with the likeliest first."""
    base: list[list[Prediction]]
    four_bit: bool = False


class AdapterNotApplied(UserError):
    """The server is up, but cannot be trusted with this adapter."""


async def load_and_probe(
    client: InferenceClient, base: str, folder: Path, served_path: str, arrival_seconds: float = 0
) -> str:
    """Load the adapter in `folder` under that folder's name, and say what the probe found.

    `base` is the model that it was trained on, and `served_path` is where the server sees it. A
    copy that is on its way there gets `arrival_seconds`.
    """
    name = folder.name
    models = await client.models()
    fingerprint = _read_fingerprint(folder)
    if base not in models and base not in models.values():
        other_model = next(iter(models), "none")
        raise AdapterNotApplied(f"It was trained on {base}, but the server has {other_model}.")

    try:
        await load_on_arrival(client, name, served_path, ArrivalDeadline(arrival_seconds))
    except AdapterRefused as error:
        if error.is_permanent:
            raise AdapterNotApplied(str(error)) from error
        raise

    prompts = fingerprint.prompts if fingerprint else _ARBITRARY_PROMPTS
    with_adapter = await _predict(client, name, prompts)
    without_adapter = await _predict(client, base, prompts)
    if fingerprint:
        return _compare_with_fingerprint(with_adapter, without_adapter, fingerprint)
    if _are_identical(with_adapter, without_adapter):
        raise AdapterNotApplied(f"{_IGNORED}.")
    return "It answers otherwise than the base model."


def _read_fingerprint(folder: Path) -> Fingerprint | None:
    """Return the adapter's fingerprint, if it has one, after checking that its config reads."""
    file = folder / FINGERPRINT_FILE
    try:
        json.loads((folder / "adapter_config.json").read_text())
        if not file.exists():
            return None
        return Fingerprint.model_validate(json.loads(file.read_text()))
    except (OSError, ValueError) as error:
        raise AdapterNotApplied(
            f"The files of {folder.name} are missing from the data folder, or broken."
        ) from error


def _compare_with_fingerprint(
    with_adapter: list[Prediction], without_adapter: list[Prediction], fingerprint: Fingerprint
) -> str:
    """Describe how near the server is to the trainer, or raise if it is not near enough."""
    gap_to_adapter = _mean_gap(with_adapter, fingerprint.adapter)
    gap_to_base = _mean_gap(with_adapter, fingerprint.base)
    gaps = (
        f"log-probabilities are {gap_to_adapter:.2f} from the adapter's, "
        f"and {gap_to_base:.2f} from the base's"
    )

    quantisation_gap = 0.0
    allowed_gap = _OTHER_WEIGHTS_GAP
    if fingerprint.four_bit:
        # Four bits can move the trainer's log-probabilities by more than a weak adapter does.
        quantisation_gap = _mean_gap(without_adapter, fingerprint.base)
        allowed_gap += FOUR_BIT_ROUNDING

    # An adapter that changes no more than rounding does cannot be told from the base model.
    trainer_predictions = [top_tokens[0] for top_tokens in fingerprint.adapter]
    has_effect = _mean_gap(trainer_predictions, fingerprint.base) > _ROUNDING_GAP
    is_nearer_to_base = gap_to_base + quantisation_gap < gap_to_adapter / 2
    if has_effect and (is_nearer_to_base or _are_identical(with_adapter, without_adapter)):
        raise AdapterNotApplied(f"{_IGNORED}: its {gaps}.")

    if gap_to_adapter > allowed_gap:
        raise AdapterNotApplied(
            f"The server has other weights: its {gaps}. Check the base model's revision."
        )
    return f"Served {gaps}."


def _are_identical(first: list[Prediction], second: list[Prediction]) -> bool:
    return all(
        token == other_token and abs(logprob - other_logprob) < _IDENTICAL_GAP
        for (token, logprob), (other_token, other_logprob) in zip(first, second, strict=True)
    )


def _mean_gap(predictions: list[Prediction], expected: list[list[Prediction]]) -> float:
    """Return the mean distance of each prediction's log-probability from the expected one."""
    gaps = []
    for (token, logprob), top_tokens in zip(predictions, expected, strict=True):
        # A token that is not among the top ones is at most as likely as the last of them.
        _, lowest_logprob = top_tokens[-1]
        expected_logprob = dict(top_tokens).get(token, lowest_logprob)
        gaps.append(abs(logprob - expected_logprob))
    return fmean(gaps)


async def _predict(
    client: InferenceClient, model: str, prompts: list[list[int]]
) -> list[Prediction]:
    """Return the server's likeliest next token for each prompt."""
    requests = [{"model": model, "prompt": prompt, **_GREEDY_TOKEN} for prompt in prompts]
    replies = await asyncio.gather(*(client.complete(request) for request in requests))
    return [_parse_prediction(reply) for reply in replies]


def _parse_prediction(reply: str) -> Prediction:
    try:
        choice = json.loads(reply)["choices"][0]
        token = choice["token_ids"][0]
        logprob = choice["logprobs"]["token_logprobs"][0]
        return token, float(logprob)
    except (ValueError, LookupError, TypeError) as error:
        raise AdapterNotApplied(
            "The server gives no log-probabilities to check it by: use vLLM."
        ) from error
