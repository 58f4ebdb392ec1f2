"""Shows that a server applies an adapter. vLLM loads some with a 200, and serves the base."""

import asyncio
import json
from pathlib import Path
from statistics import fmean
from typing import Any

from learning.clients.inference import AdapterRefused, InferenceClient
from learning.errors import UserError
from learning.limits import FOUR_BIT_ROUNDING

FINGERPRINT = "tracewheel_probe.json"
# In nats. Rounding to bfloat16 moves a log-probability by a few hundredths.
_ROUNDING = 0.05
_OTHER_WEIGHTS = 0.5
_Served = list[tuple[int, float]]


class AdapterNotApplied(UserError):
    """The server is up, but cannot be trusted with this adapter."""


async def admit(client: InferenceClient, base: str, folder: Path, served_path: str) -> str:
    """Loads the adapter in `folder` under that folder's name, and says what the probe found."""
    name = folder.name
    models = await client.models()
    try:
        json.loads((folder / "adapter_config.json").read_text())
        file = folder / FINGERPRINT
        known = json.loads(file.read_text()) if file.exists() else None
    except (OSError, ValueError) as error:
        raise AdapterNotApplied(
            f"The files of {name} are missing from the data folder, or broken."
        ) from error
    if base not in (*models, *models.values()):
        raise AdapterNotApplied(
            f"It was trained on {base}, but the server has {next(iter(models), 'none')}."
        )
    try:
        await client.ensure_adapter(name, served_path)
    except AdapterRefused as error:
        if error.is_permanent:
            raise AdapterNotApplied(str(error)) from error
        raise
    prompts = known["prompts"] if known else [[*range(1, size)] for size in range(2, 10)]
    served, plain = [await _likeliest(client, model, prompts) for model in (name, base)]
    return _verdict(served, plain, known)


def _verdict(served: _Served, plain: _Served, known: dict[str, Any] | None) -> str:
    ignored = "The server loads it, but answers as the base model does"
    alike = all(
        a[0] == b[0] and abs(a[1] - b[1]) < 1e-4 for a, b in zip(served, plain, strict=True)
    )
    if known is None:
        if alike:
            raise AdapterNotApplied(f"{ignored}.")
        return "It answers otherwise than the base model."
    ours = _gap(served, known["adapter"])
    bases = _gap(served, known["base"])
    gaps = f"log-probabilities are {ours:.2f} from the adapter's, and {bases:.2f} from the base's"
    effect = _gap([row[0] for row in known["adapter"]], known["base"])
    four_bit = known.get("four_bit", False)
    # Four bits can move the trainer's figures by more than a weak adapter does.
    rounding = _gap(plain, known["base"]) if four_bit else 0
    if effect > _ROUNDING and (alike or bases + rounding < ours / 2):
        raise AdapterNotApplied(f"{ignored}: its {gaps}.")
    if ours > _OTHER_WEIGHTS + four_bit * FOUR_BIT_ROUNDING:
        raise AdapterNotApplied(
            f"The server has other weights: its {gaps}. Check the base model's revision."
        )
    return f"Served {gaps}."


def _gap(served: _Served, expected: list[_Served]) -> float:
    """A token that is not among the expected ones is at most as likely as the last of them."""
    return fmean(
        abs(logprob - dict(row).get(token, row[-1][1]))
        for (token, logprob), row in zip(served, expected, strict=True)
    )


async def _likeliest(client: InferenceClient, model: str, prompts: list[list[int]]) -> _Served:
    greedy = {"model": model, "max_tokens": 1, "temperature": 0, "repetition_penalty": 1}
    greedy |= {"logprobs": 0, "return_token_ids": True}
    replies = await asyncio.gather(
        *(client.complete(greedy | {"prompt": prompt}) for prompt in prompts)
    )
    try:
        choices = [json.loads(reply)["choices"][0] for reply in replies]
        return [
            (choice["token_ids"][0], float(choice["logprobs"]["token_logprobs"][0]))
            for choice in choices
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise AdapterNotApplied(
            "The server gives no log-probabilities to check it by: use vLLM."
        ) from error
