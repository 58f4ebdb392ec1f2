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
_EFFECT = 0.6
_LISTING_SECONDS = 10


@dataclass(frozen=True)
class Preflight:
    policy: Policy
    """With an adapter of the run's rank and layers."""
    backend: Backend | None
    """Without one, log-probabilities are not compared with the trainer's."""
    config: TrainingConfig
    prompts: Sequence[Prompt]
    """Real requests, with the candidate's setting for thinking, in the order in which to try them.
    There is at least one."""
    longest_prompt: int
    needs_tools: bool

    def run(self, pool: ServerPool) -> list[list[PreflightFinding]]:
        """Return each replica's findings. The adapter is in the pool's folder meanwhile."""
        found = [asyncio.run(self._find_model(replica)) for replica in pool.replicas]
        if not any(isinstance(served, ServedModel) for served in found):
            return [[absent] for absent in found if isinstance(absent, PreflightFinding)]

        chat = self.policy.chat
        neutral = TokenisedExample(self._ids(NEUTRAL_PROMPT), chat.encode(_NEUTRAL_REPLY))
        # The adapter must stand out from the rounding of a base in four bits.
        effect = _EFFECT * (2 if self.config.four_bit else 1)
        weights = throwaway_weights(self.policy.model, self.backend, neutral, effect)
        made = [folder for folder in (pool.folder, pool.folder.parent) if not folder.exists()]
        adapter = publish_weights(self.policy.model, weights, pool.folder)
        try:
            return [
                asyncio.run(self._check(replica, served, adapter, weights))
                if isinstance(served, ServedModel)
                else [served]
                for replica, served in zip(pool.replicas, found, strict=True)
            ]
        finally:
            shutil.rmtree(adapter, ignore_errors=True)
            # Another run may have begun to use the outer one.
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()

    async def _find_model(self, replica: ServerReplica) -> ServedModel | PreflightFinding:
        name = self.policy.name
        try:
            async with replica.client(_LISTING_SECONDS) as client:
                served = find_base_model(await client.served_models(), name)
        except InferenceError as error:
            return PreflightFinding(Level.ABSENT, str(error))
        return served or PreflightFinding(Level.ABSENT, f"It does not serve {name}.")

    async def _check(
        self, replica: ServerReplica, served: ServedModel, adapter: Path, weights: lora.Weights
    ) -> list[PreflightFinding]:
        findings = [self._check_context(served)]
        async with replica.client() as client:
            # Apart, so that a passing error in a chat does not leave the adapter unchecked.
            with _errors_added_to(findings):
                async for finding in self._check_chat(client, replica, served):
                    findings.append(finding)
            with _errors_added_to(findings):
                findings.append(
                    await self._check_adapter(client, replica, served, adapter, weights)
                )
                # Last, since vLLM tells its number of slots only after a request.
                if MAX_LORAS_FLAG in await missing_flags(client):
                    text = "It has too few adapter slots for a champion, a challenger and training."
                    findings.append(PreflightFinding(Level.WARNING, text, f"Add {MAX_LORAS_FLAG}."))
        return findings

    def _check_context(self, served: ServedModel) -> PreflightFinding:
        context = served.context_length or self.policy.context_length
        reply = self.config.max_new_tokens or 1
        wanted = min(self.longest_prompt + reply, self.policy.context_length)
        text = f"Its context holds {context:,} tokens"
        if wanted <= context:
            return PreflightFinding(Level.PASSED, f"{text}.")
        text += f", and the longest prompt has {self.longest_prompt:,}"
        remedy = f"Restart vLLM with --max-model-len {wanted} or more"
        if self.longest_prompt < context:
            return PreflightFinding(
                Level.WARNING, f"{text}, so a reply may be cut off.", f"{remedy}."
            )
        return PreflightFinding(
            Level.FAULT, f"{text}.", f"{remedy}, or set max_prompt_tokens below that."
        )

    async def _check_chat(
        self, client: InferenceClient, replica: ServerReplica, served: ServedModel
    ) -> AsyncIterator[PreflightFinding]:
        chat = self.policy.chat
        refuses_tools = False
        if served.on_vllm:
            parsers = parsers_for(self.policy.name)
            if chat.can_think or chat.always_reasons:
                level = Level.FAULT if chat.thinks(self.prompts[0].settings) else Level.WARNING
                yield await check_reasoning_parser(client, served.name, chat, parsers, level)
            if self.needs_tools:
                finding = await check_tool_parser(client, served.name, chat, parsers)
                refuses_tools = finding.level == Level.FAULT
                yield finding

        prompts = self._prompts_that_fit(served)
        if refuses_tools:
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
        prompts = [NEUTRAL_PROMPT, *self._prompts_that_fit(served)[:1]]
        ids = list(dict.fromkeys(map(self._ids, prompts)))
        try:
            base, adapted = await adapters.sample_both(
                client, replica, served, adapter, ids, greedy=self.backend is None
            )
        except AdapterRefused as error:
            if not error.is_permanent:
                raise
            return PreflightFinding(
                Level.FAULT, f"It refuses an adapter. {error.answer}", error.remedy
            )
        if self.backend is None:
            return adapters.compare_with_base(base, adapted)
        allowed = self.config.allowed_mismatch
        return adapters.compare_with_trainer(self.backend, weights, base, adapted, allowed)

    def _prompts_that_fit(self, served: ServedModel) -> list[Prompt]:
        context = served.context_length or self.policy.context_length
        limit = context - adapters.REPLY_TOKENS
        return [prompt for prompt in self.prompts if len(self._ids(prompt)) <= limit]

    def _ids(self, prompt: Prompt) -> tuple[int, ...]:
        return self.policy.chat.prompt(prompt.messages, prompt.tools, prompt.settings)


@contextmanager
def _errors_added_to(findings: list[PreflightFinding]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        is_transient = isinstance(error, InferenceError) and error.transient
        findings.append(PreflightFinding(Level.ABSENT if is_transient else Level.FAULT, str(error)))
