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

_MIN_CACHE_NODES = 3072
_MAX_CACHE_NODES = 8192
_PROMPTS_PER_CACHE = 8
_RESIDENT_ADAPTERS = 4
_IDLE_SECONDS = 20
# In place of the active adapter's name, after peft may have changed which one that is.
_UNKNOWN = ""

_Action = tuple[Callable[[], object], Future[None]]
"""Work for the model's thread, and the future that gets the error if it fails."""


@dataclass
class _Request:
    adapter: Path | None
    generation: Generation
    priority: int
    on_tokens: Callable[[tuple[int, ...]], object] | None
    future: Future[None] = field(default_factory=Future)


@dataclass
class _AdapterQueue:
    """One adapter's requests. Its tree outlives them, and so serves as a prefix cache."""

    sampler: TreeSampler
    peft_name: str | None
    """The adapter's name in the model, or None for the base model."""
    waiting: list[_Request] = field(default_factory=list)
    running: list[_Request] = field(default_factory=list)

    @property
    def requests(self) -> list[_Request]:
        return self.waiting + self.running

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    @property
    def capacity(self) -> int:
        """Return the tree's size beyond which no request joins it.

        Long prompts get a larger tree, so that several share their system prompt in it.
        """
        lengths = [len(request.generation.prompt) for request in self.requests]
        wanted = _PROMPTS_PER_CACHE * max(lengths, default=0)
        return min(max(wanted, _MIN_CACHE_NODES), _MAX_CACHE_NODES)

    @property
    def priority(self) -> float:
        return min((request.priority for request in self.requests), default=math.inf)

    def drop(self, generation: Generation) -> None:
        """Forget the generation's request, whether it is waiting or running."""
        self.waiting = [request for request in self.waiting if request.generation is not generation]
        self.running = [request for request in self.running if request.generation is not generation]
        self.sampler.unfinished = [
            (branch, node)
            for branch, node in self.sampler.unfinished
            if branch.generation is not generation
        ]

    def report_progress(self) -> None:
        """Send listeners their replies' tokens so far, and finish the requests that are done."""
        listeners = {request.generation: request.on_tokens for request in self.running}
        for branch, _ in self.sampler.unfinished:
            listener = listeners[branch.generation]
            if listener:
                listener(tuple(branch.tokens))

        finished = [request for request in self.running if request.generation.done]
        for request in finished:
            self.running.remove(request)
            request.future.set_result(None)


class Engine:
    """Serves a base model and its adapters. Any thread may call its public methods."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.computed_tokens = 0
        self._model = policy.model
        # peft edits the base model in place, so this one backend serves every adapter.
        self._backend = local_backend(policy.model)
        self._queues: OrderedDict[Path | None, _AdapterQueue] = OrderedDict()
        self._load_count = 0
        self._active_name: str | None = None
        self._inbox: SimpleQueue[_Action] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def generate(
        self,
        adapter: Path | None,
        generation: Generation,
        priority: int = 0,
        on_tokens: Callable[[tuple[int, ...]], object] | None = None,
    ) -> Future[None]:
        """Queue a generation, and return a future that is done when it has its rollouts.

        As in vLLM, a request waits for those with a lower `priority`.
        `on_tokens` gets an unfinished reply's tokens after each step, on the model's thread.
        """
        request = _Request(adapter, generation, priority, on_tokens)
        request.future.set_running_or_notify_cancel()

        def enqueue() -> None:
            self._queue_for(adapter).waiting.append(request)

        self._inbox.put((enqueue, request.future))
        return request.future

    def abandon(self, generation: Generation) -> None:
        """Stop sampling a generation whose caller has left."""

        def drop() -> None:
            for queue in self._queues.values():
                queue.drop(generation)

        self._inbox.put((drop, Future()))

    def load(self, adapter: Path) -> Future[None]:
        """Load an adapter now, so that its caller learns whether it fits the model."""
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()

        def load() -> None:
            self._queue_for(adapter)
            future.set_result(None)

        self._inbox.put((load, future))
        return future

    def _serve(self) -> None:
        while True:
            self._take_work()
            most_urgent = min(queue.priority for queue in self._queues.values())
            for queue in list(self._queues.values()):
                if queue.priority != most_urgent:
                    continue
                try:
                    self._step(queue)
                except Exception as error:  # The thread must outlive a failed batch.
                    logger.exception("A batch failed")
                    self._recover_from(error)
                    self._fail_requests(queue, error)

    def _fail_requests(self, queue: _AdapterQueue, error: Exception) -> None:
        for request in queue.running + queue.waiting:
            request.future.set_exception(error)
        queue.sampler = self._new_sampler()
        queue.running = []
        queue.waiting = []

    def _recover_from(self, error: Exception) -> None:
        """Keep the next batch from the same fault. A lack of memory passes with its batch."""
        if not is_out_of_memory(error):
            with suppress(Exception):
                self._backend.recover_from(error)

    def _take_work(self) -> None:
        """Empty the inbox, and wait on it for as long as there is nothing to sample."""
        while not self._inbox.empty() or not any(queue.busy for queue in self._queues.values()):
            action, future = self._next_action()
            try:
                action()
            except Exception as error:  # Whatever peft raises belongs to the caller.
                future.set_exception(error)

    def _next_action(self) -> _Action:
        with suppress(Empty):
            return self._inbox.get(timeout=_IDLE_SECONDS)
        # An idle server gives its caches back, since a trainer may share the machine.
        for queue in self._queues.values():
            queue.sampler = self._new_sampler()
        return_freed_memory()
        return self._inbox.get()

    def _step(self, queue: _AdapterQueue) -> None:
        """Admit the waiting requests that fit, and give each running one another token."""
        capacity = queue.capacity
        if queue.sampler.size >= capacity and not queue.running:
            queue.sampler = self._new_sampler()

        max_running = self._backend.budget.branches
        while queue.waiting and queue.sampler.size < capacity and len(queue.running) < max_running:
            request = queue.waiting.pop(0)
            queue.running.append(request)
            queue.sampler.start(request.generation)

        self._activate(queue.peft_name)
        self.computed_tokens += queue.sampler.size - queue.sampler.cached_pass.computed
        queue.sampler.step()
        queue.report_progress()

    def _new_sampler(self) -> TreeSampler:
        return TreeSampler(self._backend, self.policy.chat.stop_tokens)

    def _queue_for(self, adapter: Path | None) -> _AdapterQueue:
        """Return the adapter's queue. The adapter is loaded if it is not in memory."""
        if adapter not in self._queues:
            peft_name = self._load_adapter(adapter) if adapter else None
            self._evict()
            self._queues[adapter] = _AdapterQueue(self._new_sampler(), peft_name)
        self._queues.move_to_end(adapter)
        return self._queues[adapter]

    def _load_adapter(self, adapter: Path) -> str:
        """Add an adapter to the model under a new name, and return that name."""
        self._load_count += 1
        peft_name = f"slot{self._load_count}"
        self._active_name = _UNKNOWN
        self._model = lora.load_adapter(self._model, adapter, peft_name)
        self._activate(peft_name)
        return peft_name

    def _evict(self) -> None:
        """Unload the least recently used idle adapters, to make space for one more.

        As in vLLM, an evicted adapter is read from disk again when it is next asked for.
        """
        for adapter, queue in list(self._queues.items()):
            if len(self._queues) >= _RESIDENT_ADAPTERS and queue.peft_name and not queue.busy:
                del self._queues[adapter]
                self._model.delete_adapter(queue.peft_name)
                self._active_name = _UNKNOWN

    def _activate(self, peft_name: str | None) -> None:
        """Make the model use this adapter, or with None, no adapter."""
        if not isinstance(self._model, PeftModel) or peft_name == self._active_name:
            return
        if peft_name:
            self._model.base_model.enable_adapter_layers()
            self._model.set_adapter(peft_name, inference_mode=True)
        else:
            self._model.base_model.disable_adapter_layers()
        self._active_name = peft_name
