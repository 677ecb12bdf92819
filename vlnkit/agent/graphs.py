"""CUDA graphs for the stacks of layers. A small batch spends its time launching kernels, and a graph is one launch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from vlnkit.agent.packing import Packing, Rectangle

MOST_ROWS = 64  # with more, the arithmetic takes longer than the launches, and padding would only add to it
LEAST_ROWS, LEAST_LENGTH = 8, 64
HIDDEN = -1e4  # hides padding from attention. Minus infinity would give NaN in rows that are all padding.


class Graphs:
    """One stack's graphs, each for inputs padded up to powers of two.

    Attributes:
        anchors: What the graphs take for granted: where the weights lie, and each module's mode and dropout.
    """

    def __init__(self, anchors: list[Any]) -> None:
        self.anchors = anchors
        self._graphs: dict[Any, tuple[list[Tensor], Callable[[], Tensor]]] = {}
        self._pool: Any = None

    def run(self, layers: Callable[..., Tensor], tokens: Tensor, bias: Tensor, *memory: Tensor) -> Tensor:
        """Give ``layers(tokens, packing, bias, *memory)`` for ``[groups, length, width]``, valid until the next call.

        ``memory`` is nothing, or another sequence ``[groups, its length, ...]`` and the bias that hides its padding.
        """
        rows, length = _power_of_two(len(tokens), LEAST_ROWS), _power_of_two(tokens.shape[1], LEAST_LENGTH)
        shapes = [(rows, length, tokens.shape[2]), (rows, 1, length if bias.shape[2] > 1 else 1, length)]
        if memory:
            words = _power_of_two(memory[0].shape[1], LEAST_LENGTH)
            shapes += [(rows, words, *memory[0].shape[2:]), (rows, 1, 1, words)]
        given, kind = (tokens, bias, *memory), tokens.device.type
        key = (
            *shapes,
            *(each.dtype for each in given),
            torch.is_autocast_enabled(kind),
            torch.get_autocast_dtype(kind),
        )
        if key not in self._graphs:
            # Outside inference mode, so that later calls may come from either mode.
            with torch.inference_mode(False), torch.no_grad(), torch.cuda.device_of(tokens):
                inputs = [each.new_zeros(shape) for each, shape in zip(given, shapes, strict=True)]
                rectangle = Rectangle((rows, length), tokens.device)
                self._graphs[key] = (
                    inputs,
                    self._record(partial(layers, rectangle.pack(inputs[0]), rectangle, *inputs[1:])),
                )
        inputs, replay = self._graphs[key]
        for number, (padded, each) in enumerate(zip(inputs, given, strict=True)):
            padded.fill_(HIDDEN if number % 2 else 0).as_strided(each.shape, padded.stride()).copy_(each)
        return replay().view(shapes[0])[: len(tokens), : tokens.shape[1]]

    def _record(self, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        graph, stream = torch.cuda.CUDAGraph(), _recording_stream()
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        # Without autocast's cache the graph converts the weights itself, and so follows the optimiser's updates.
        uncached = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
        with uncached, torch.random.fork_rng([torch.cuda.current_device()]):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                run()  # libraries set themselves up at the first call, which a graph may not do
            with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                output = run()
        torch.cuda.current_stream().wait_stream(stream)

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay


_recorded: WeakKeyDictionary[nn.Module, dict[bool, Graphs]] = WeakKeyDictionary()
_checked: ContextVar[dict[nn.Module, Graphs | None] | None] = ContextVar("checked", default=None)
_streams: dict[int, torch.cuda.Stream] = {}


@contextmanager
def replaying(enabled: bool) -> Iterator[None]:
    """Let stacks replay graphs in this block, within which no module may be moved or replaced."""
    token = _checked.set({} if enabled else None)
    try:
        yield
    finally:
        _checked.reset(token)


def graphs_for(stack: nn.Module, packing: Packing) -> Graphs | None:
    """Give a stack's graphs, or None where it must run kernel by kernel."""
    checked = _checked.get()
    if checked is None or torch.is_grad_enabled() or packing.shape[0] > MOST_ROWS:
        return None
    if stack not in checked:
        modules = list(stack.modules())
        anchors: list[Any] = [(module.training, vars(module).get("p")) for module in modules]
        anchors += [
            weight.data_ptr() for module in modules for weight in module._parameters.values() if weight is not None
        ]
        by_mode = _recorded.setdefault(stack, {})
        if stack.training not in by_mode or by_mode[stack.training].anchors != anchors:
            by_mode[stack.training] = Graphs(anchors)
        checked[stack] = by_mode[stack.training] if all(map(is_stock, modules)) else None
    return checked[stack]


def is_stock(module: nn.Module) -> bool:
    """Say whether a module is vlnkit's or torch's own, with no hook, so that it does only what we expect."""
    hooked = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return type(module).__module__.startswith(("vlnkit.", "torch.nn.")) and not hooked


def _recording_stream() -> torch.cuda.Stream:
    """Give one stream for each device, since cuBLAS keeps a workspace for every stream that it meets."""
    return _streams.setdefault(torch.cuda.current_device(), torch.cuda.Stream())


def _power_of_two(size: int, least: int) -> int:
    return max(least, 1 << (size - 1).bit_length())
