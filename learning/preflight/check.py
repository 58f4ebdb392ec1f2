"""Runs every check against each replica."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from learning.backends.protocol import Backend, TokenisedExample
from learning.clients.inference import (
    AdapterRefused,
    InferenceClient,
    InferenceError,
    ServedModel,
    find_base_model,
)
from learning.clients.vllm.flags import MAX_LORAS_FLAG, missing_flags
from learning.clients.vllm.parsers import parsers_for
from learning.errors import UserError
from learning.models import lora
from learning.models.policy import Policy
from learning.preflight import adapters
from learning.preflight.findings import Level, PreflightFinding
from learning.preflight.parsing import check_reasoning_parser, check_tool_parser
from learning.preflight.prompts import check_prompts
from learning.preflight.sample_requests import NEUTRAL_PROMPT
from learning.preflight.throwaway_adapter import throwaway_weights
from learning.sampling.vllm import ServerPool, ServerReplica, publish_weights
from learning.training.config import TrainingConfig
from learning.types import Prompt

_NEUTRAL_REPLY = "It rained all morning, so I read a book about ships, and then I made some soup."
# How far the throwaway adapter moves log-probabilities, in nats.
_ADAPTER_EFFECT = 0.6
_LISTING_SECONDS = 10
_TOO_FEW_SLOTS = PreflightFinding(
    Level.WARNING,
    "It has too few adapter slots for a champion, a challenger and training.",
    f"Add {MAX_LORAS_FLAG}.",
)


@dataclass(frozen=True)
class Preflight:
    """What a run would ask of a server, and the trainer's model to compare the server with."""

    policy: Policy
    """It has an adapter of the run's rank and layers."""
    backend: Backend | None
    """Without one, log-probabilities are not compared with the trainer's."""
    config: TrainingConfig
    prompts: Sequence[Prompt]
    """One or more requests, with the candidate's setting for thinking, in the order to try them."""
    longest_prompt: int
    """The length, in tokens, of the longest prompt that the run would send."""
    needs_tools: bool

    def run(self, pool: ServerPool) -> list[list[PreflightFinding]]:
        """Return each replica's findings. A throwaway adapter is in the pool's folder meanwhile."""
        lookups = [asyncio.run(self._find_model(replica)) for replica in pool.replicas]
        absences = [lookup for lookup in lookups if isinstance(lookup, PreflightFinding)]
        if len(absences) == len(lookups):
            return [[absence] for absence in absences]

        weights = self._throwaway_weights()
        results = []
        with _published(self.policy, weights, pool.folder) as adapter, pool.delivering(adapter):
            for replica, lookup in zip(pool.replicas, lookups, strict=True):
                if isinstance(lookup, PreflightFinding):
                    results.append([lookup])
                else:
                    results.append(asyncio.run(self._check(replica, lookup, adapter, weights)))
        return results

    async def _find_model(self, replica: ServerReplica) -> ServedModel | PreflightFinding:
        """Return the replica's entry for the base model, or a finding that says why it has none."""
        try:
            async with replica.client(_LISTING_SECONDS) as client:
                models = await client.served_models()
        except InferenceError as error:
            return PreflightFinding(Level.ABSENT, str(error))

        served = find_base_model(models, self.policy.name)
        if served is None:
            return PreflightFinding(Level.ABSENT, f"It does not serve {self.policy.name}.")
        return served

    def _throwaway_weights(self) -> lora.Weights:
        reply_ids = self.policy.chat.encode(_NEUTRAL_REPLY)
        example = TokenisedExample(self._token_ids(NEUTRAL_PROMPT), reply_ids)
        effect = _ADAPTER_EFFECT
        if self.config.four_bit:
            # The adapter must stand out from the rounding of a base in four bits.
            effect *= 2
        return throwaway_weights(self.policy.model, self.backend, example, effect)

    async def _check(
        self, replica: ServerReplica, served: ServedModel, adapter: Path, weights: lora.Weights
    ) -> list[PreflightFinding]:
        findings = [self._check_context(served)]
        async with replica.client() as client:
            # The two blocks are apart, so that an error in a chat leaves no adapter unchecked.
            with _errors_added_to(findings):
                async for finding in self._check_chat(client, replica, served):
                    findings.append(finding)

            with _errors_added_to(findings):
                finding = await self._check_adapter(client, replica, served, adapter, weights)
                findings.append(finding)
                # This comes last, since vLLM tells its number of slots only after a request.
                if MAX_LORAS_FLAG in await missing_flags(client):
                    findings.append(_TOO_FEW_SLOTS)
        return findings

    def _check_context(self, served: ServedModel) -> PreflightFinding:
        """Check that the server's context holds the longest prompt and its reply."""
        context = self._context_length(served)
        reply_length = self.config.max_new_tokens or 1
        needed = min(self.longest_prompt + reply_length, self.policy.context_length)
        text = f"Its context holds {context:,} tokens"
        if needed <= context:
            return PreflightFinding(Level.PASSED, f"{text}.")

        text += f", and the longest prompt has {self.longest_prompt:,}"
        remedy = f"Restart vLLM with --max-model-len {needed} or more"
        if self.longest_prompt < context:
            text += ", so a reply may be cut off."
            return PreflightFinding(Level.WARNING, text, f"{remedy}.")
        remedy += ", or set max_prompt_tokens below that."
        return PreflightFinding(Level.FAULT, f"{text}.", remedy)

    async def _check_chat(
        self, client: InferenceClient, replica: ServerReplica, served: ServedModel
    ) -> AsyncIterator[PreflightFinding]:
        """Check vLLM's parsers, and then the prompt that the server makes of a request."""
        chat = self.policy.chat
        prompts = self._prompts_that_fit(served)

        if served.on_vllm:
            parsers = parsers_for(self.policy.name)
            if chat.can_think or chat.always_reasons:
                is_needed = chat.thinks(self.prompts[0].settings)
                level = Level.FAULT if is_needed else Level.WARNING
                yield await check_reasoning_parser(client, served.name, chat, parsers, level)
            if self.needs_tools:
                finding = await check_tool_parser(client, served.name, chat, parsers)
                yield finding
                if finding.level == Level.FAULT:
                    # A request with tools would only report the same fault again.
                    prompts = [prompt for prompt in prompts if not prompt.tools]

        for finding in await check_prompts(client, served, chat, prompts, replica.tool_template):
            yield finding

    async def _check_adapter(
        self,
        client: InferenceClient,
        replica: ServerReplica,
        served: ServedModel,
        adapter: Path,
        weights: lora.Weights,
    ) -> PreflightFinding:
        """Check that the server loads the throwaway adapter, and applies it."""
        prompts = [NEUTRAL_PROMPT, *self._prompts_that_fit(served)[:1]]
        distinct_ids = list(dict.fromkeys(self._token_ids(prompt) for prompt in prompts))
        try:
            base, adapted = await adapters.sample_both(
                client, replica, served, adapter, distinct_ids, greedy=self.backend is None
            )
        except AdapterRefused as error:
            if not error.is_permanent:
                raise
            text = f"It refuses an adapter. {error.answer}"
            return PreflightFinding(Level.FAULT, text, error.remedy)

        if self.backend is None:
            return adapters.compare_with_base(base, adapted)
        return adapters.compare_with_trainer(
            backend=self.backend,
            weights=weights,
            base=base,
            adapted=adapted,
            allowed_gap=self.config.allowed_mismatch,
        )

    def _prompts_that_fit(self, served: ServedModel) -> list[Prompt]:
        limit = self._context_length(served) - adapters.REPLY_TOKENS
        return [prompt for prompt in self.prompts if len(self._token_ids(prompt)) <= limit]

    def _context_length(self, served: ServedModel) -> int:
        return served.context_length or self.policy.context_length

    def _token_ids(self, prompt: Prompt) -> tuple[int, ...]:
        return self.policy.chat.prompt(prompt.messages, prompt.tools, prompt.settings)


@contextmanager
def _published(policy: Policy, weights: lora.Weights, folder: Path) -> Iterator[Path]:
    """Publish an adapter, and afterwards remove it and the folders that were made for it."""
    new_folders = [path for path in (folder, folder.parent) if not path.exists()]
    adapter = publish_weights(policy.model, weights, folder)
    try:
        yield adapter
    finally:
        shutil.rmtree(adapter, ignore_errors=True)
        # Another run may have begun to use the outer folder.
        with suppress(OSError):
            for path in new_folders:
                path.rmdir()


@contextmanager
def _errors_added_to(findings: list[PreflightFinding]) -> Iterator[None]:
    """Turn an error into a finding. A transient error proves no fault in the server's setup."""
    try:
        yield
    except UserError as error:
        is_transient = isinstance(error, InferenceError) and error.transient
        level = Level.ABSENT if is_transient else Level.FAULT
        findings.append(PreflightFinding(level, str(error)))
