"""Replays a decoding step as one CUDA graph, since launching its thousand kernels is slower."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Step = Callable[..., None]
"""Takes tensors, and has its effect on tensors whose addresses stay the same."""


class GraphRecordingError(RuntimeError):
    """The model's code does something that a graph cannot hold, such as waiting for the GPU."""


class GraphRecorder:
    """Records all of a backend's graphs into one pool of memory."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._latest: torch.cuda.CUDAGraph | None = None
        """It keeps the pool alive from one tree to the next."""

    def record(self, step: Step, inputs: Sequence[Tensor]) -> torch.cuda.CUDAGraph:
        """Record one call of `step` as a graph, without running it."""
        # Not torch.cuda.graph, which collects garbage and empties the allocator's cache each time.
        graph = torch.cuda.CUDAGraph()
        pool = self._latest.pool() if self._latest else None
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                try:
                    step(*inputs)
                finally:
                    graph.capture_end()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise GraphRecordingError(str(error)) from error
        self._latest = graph
        return graph


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    """The tensors that the graph reads. Each step's inputs are copied into them."""


class StepGraphs:
    """One tree's graphs: one for each number of rows, while its cache stays where it is."""

    def __init__(self, recorder: GraphRecorder) -> None:
        self._recorder = recorder
        self._cache_layout: object = None
        self._recordings: dict[torch.Size, _Recording | None] = {}

    def run(self, step: Step, inputs: Sequence[Tensor], cache_layout: object) -> None:
        """Run a step: directly at its shape's first use, and from then on as a graph.

        `cache_layout` must change whenever a tensor that the step uses has moved.
        """
        if cache_layout != self._cache_layout:
            self._cache_layout = cache_layout
            self._recordings.clear()

        shape = inputs[0].shape
        if shape not in self._recordings:
            # A first run compiles kernels and allocates, which a recording must not do.
            self._recordings[shape] = None
            step(*inputs)
            return

        recording = self._recordings[shape]
        if recording is None:
            static_inputs = [torch.empty_like(tensor) for tensor in inputs]
            graph = self._recorder.record(step, static_inputs)
            recording = _Recording(graph, static_inputs)
            self._recordings[shape] = recording

        for recorded, tensor in zip(recording.inputs, inputs, strict=True):
            recorded.copy_(tensor)
        recording.graph.replay()
