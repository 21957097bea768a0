"""A step as a CUDA graph. Without one, kernel launches bound the step time of a small model."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trainers.data.batch import Batch
from trainers.data.jagged import JaggedSequences
from trainers.data.static_shapes import StaticShapes
from trainers.ops.transfer import DeviceBuffers

_MAX_PADDED_EVENTS = 1 << 17  # a larger step keeps a GPU busy without a graph
_MAX_WINDOW_LENGTH = 512

CaptureFunction = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]


def capture_graph[Result](function: Callable[[], Result]) -> Callable[[], Result]:
    """Return a function that replays the kernels of `function` on the same memory."""
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()  # compiles kernels and creates library handles, which is not allowed during capture
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = function()

    def replay() -> Result:
        graph.replay()
        return result

    return replay


class _CapturedGraph(NamedTuple):
    signature: object  # the batch's structure, tensor shapes and other leaves
    inputs: DeviceBuffers
    replay: Callable[[], Tensor]


class CudaGraphRunner:
    """Captures `step` on one batch and replays it on others. A batch of another shape causes a recapture.

    `step` may run more than once on a batch, so it must not change the weights.
    """

    def __init__(
        self, step: Callable[[Batch], Tensor], device: torch.device, capture: CaptureFunction
    ) -> None:
        self.shapes = StaticShapes()
        self._step = step
        self._device = device
        self._capture = capture
        self._graph: _CapturedGraph | None = None

    @staticmethod
    def can_capture(windows: JaggedSequences) -> bool:
        max_length = int(windows.lengths.max())
        return max_length <= _MAX_WINDOW_LENGTH and len(windows) * max_length <= _MAX_PADDED_EVENTS

    def run(self, batch: Batch) -> Tensor:
        """Run `step` on a host batch that was collated with `self.shapes`."""
        leaves, spec = pytree.tree_flatten(batch)
        signature = (spec, [leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves])
        if self._graph is not None and self._graph.signature == signature:
            self._graph.inputs.copy_from([leaf for leaf in leaves if isinstance(leaf, Tensor)])
        else:
            self._graph = None  # frees the previous graph's memory
            device_batch, inputs = batch.allocate_copy(self._device)
            self._graph = _CapturedGraph(signature, inputs, self._capture(lambda: self._step(device_batch)))
        return self._graph.replay().clone()
