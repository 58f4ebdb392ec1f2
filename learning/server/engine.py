"""The built-in server's model thread. It batches whatever is waiting into one prefix tree."""

import logging
import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue

from peft import PeftModel

from learning.backends.selection import local_backend
from learning.hardware import is_out_of_memory, return_freed_memory
from learning.models import lora
from learning.models.policy import Policy
from learning.sampling.generation import Generation
from learning.sampling.tree_sampler import TreeSampler

logger = logging.getLogger(__name__)

_SMALLEST_CACHE = 3072
_LARGEST_CACHE = 8192
_PROMPTS_IN_A_CACHE = 8
_RESIDENT_ADAPTERS = 4
_IDLE_SECONDS = 20


@dataclass
class _Request:
    adapter: Path | None
    generation: Generation
    priority: int
    on_tokens: Callable[[tuple[int, ...]], object] | None
    future: Future[None] = field(default_factory=Future)


@dataclass
class _Lane:
    """One adapter's requests. Its tree outlives them, and so serves as a prefix cache."""

    sampler: TreeSampler
    slot: str | None
    waiting: list[_Request] = field(default_factory=list)
    running: list[_Request] = field(default_factory=list)

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    @property
    def capacity(self) -> int:
        """Long prompts get a larger tree, so that several share their system prompt in it."""
        longest = max((len(it.generation.prompt) for it in self.waiting + self.running), default=0)
        return min(max(_PROMPTS_IN_A_CACHE * longest, _SMALLEST_CACHE), _LARGEST_CACHE)

    @property
    def priority(self) -> float:
        return min((it.priority for it in self.waiting + self.running), default=math.inf)


class Engine:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.computed_tokens = 0
        self._model = policy.model
        # peft edits the base model in place, so this one backend serves every adapter.
        self._backend = local_backend(policy.model)
        self._lanes: OrderedDict[Path | None, _Lane] = OrderedDict()
        self._loaded = 0
        self._active: str | None = None
        self._inbox: SimpleQueue[tuple[Callable[[], object], Future[None]]] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def generate(
        self,
        adapter: Path | None,
        generation: Generation,
        priority: int = 0,
        on_tokens: Callable[[tuple[int, ...]], object] | None = None,
    ) -> Future[None]:
        """As in vLLM, a request waits for those with a lower `priority`.

        `on_tokens` gets an unfinished reply's tokens after each step, on the model's thread.
        """
        request = _Request(adapter, generation, priority, on_tokens)
        request.future.set_running_or_notify_cancel()
        self._inbox.put((lambda: self._lane(adapter).waiting.append(request), request.future))
        return request.future

    def abandon(self, generation: Generation) -> None:
        def drop() -> None:
            for lane in self._lanes.values():
                for requests in (lane.waiting, lane.running):
                    requests[:] = [
                        request for request in requests if request.generation is not generation
                    ]
                going = lane.sampler.unfinished
                going[:] = [it for it in going if it[0].generation is not generation]

        self._inbox.put((drop, Future()))

    def load(self, adapter: Path) -> Future[None]:
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()

        def load() -> None:
            self._lane(adapter)
            future.set_result(None)

        self._inbox.put((load, future))
        return future

    def _serve(self) -> None:
        while True:
            self._take_work()
            first = min(lane.priority for lane in self._lanes.values())
            for adapter in list(self._lanes):
                lane = self._lanes.get(adapter)
                if lane and lane.priority == first:
                    try:
                        self._step(lane)
                    except Exception as error:  # The thread must outlive a failed batch.
                        logger.exception("A batch failed")
                        self._recover_from(error)
                        for request in lane.running + lane.waiting:
                            request.future.set_exception(error)
                        lane.sampler = self._sampler()
                        lane.running = []
                        lane.waiting = []

    def _recover_from(self, error: Exception) -> None:
        """Keep the next batch from the same fault. A lack of memory passes with its batch."""
        if not is_out_of_memory(error):
            with suppress(Exception):
                self._backend.recover_from(error)

    def _take_work(self) -> None:
        while not self._inbox.empty() or not any(lane.busy for lane in self._lanes.values()):
            action, future = self._next_action()
            try:
                action()
            except Exception as error:  # Whatever peft raises belongs to the caller.
                future.set_exception(error)

    def _next_action(self) -> tuple[Callable[[], object], Future[None]]:
        with suppress(Empty):
            return self._inbox.get(timeout=_IDLE_SECONDS)
        # An idle server gives its caches back, since a trainer may share the machine.
        for lane in self._lanes.values():
            lane.sampler = self._sampler()
        return_freed_memory()
        return self._inbox.get()

    def _step(self, lane: _Lane) -> None:
        capacity = lane.capacity
        if lane.sampler.size >= capacity and not lane.running:
            lane.sampler = self._sampler()
        most_running = self._backend.budget.branches
        while lane.waiting and lane.sampler.size < capacity and len(lane.running) < most_running:
            lane.running.append(lane.waiting.pop(0))
            lane.sampler.start(lane.running[-1].generation)
        self._activate(lane.slot)
        self.computed_tokens += lane.sampler.size - lane.sampler.forward.computed
        lane.sampler.step()
        listeners = {it.generation: it.on_tokens for it in lane.running}
        for branch, _ in lane.sampler.unfinished:
            if listener := listeners[branch.generation]:
                listener(tuple(branch.tokens))
        for request in [request for request in lane.running if request.generation.done]:
            lane.running.remove(request)
            request.future.set_result(None)

    def _sampler(self) -> TreeSampler:
        return TreeSampler(self._backend, self.policy.chat.stop_tokens)

    def _lane(self, adapter: Path | None) -> _Lane:
        if adapter not in self._lanes:
            slot = None
            if adapter:
                self._loaded += 1
                slot = f"slot{self._loaded}"
                self._active = ""
                self._model = lora.load_adapter(self._model, adapter, slot)
                self._activate(slot)
            self._evict()
            self._lanes[adapter] = _Lane(self._sampler(), slot)
        self._lanes.move_to_end(adapter)
        return self._lanes[adapter]

    def _evict(self) -> None:
        """As in vLLM, an evicted adapter is read from disk again when it is next asked for."""
        for adapter, lane in list(self._lanes.items()):
            if len(self._lanes) >= _RESIDENT_ADAPTERS and lane.slot and not lane.busy:
                self._model.delete_adapter(self._lanes.pop(adapter).slot)
                self._active = ""

    def _activate(self, slot: str | None) -> None:
        if isinstance(self._model, PeftModel) and slot != self._active:
            if slot:
                self._model.base_model.enable_adapter_layers()
                self._model.set_adapter(slot, inference_mode=True)
            else:
                self._model.base_model.disable_adapter_layers()
            self._active = slot
