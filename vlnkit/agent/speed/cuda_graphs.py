"""CUDA graphs. A small batch spends its time launching kernels, and a graph is one launch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from vlnkit.agent.speed.compiling import Method, compiled, is_compiled, on_host
from vlnkit.agent.speed.layouts import Buffers, Inputs, Layout, Ragged, buffer_kinds, fit_to_device, padded_shape, send
from vlnkit.agent.speed.packing import Packing
from vlnkit.training.dropout import Dropout
from vlnkit.utils.precision import reused_casts, steady_attention

MOST_TOKENS = 8192  # with more, the arithmetic takes longer than the launches, and padding would only add to it
Outputs = dict[str, Tensor]
ModuleClass = TypeVar("ModuleClass", bound=type[nn.Module])
_replayable: set[type[nn.Module]] = {Dropout, nn.Embedding, nn.Identity, nn.LayerNorm, nn.Linear, nn.ReLU}
_replayable |= {nn.ModuleList, nn.Sequential}


def replayable(cls: ModuleClass) -> ModuleClass:
    """Declare that a module's class launches the same kernels for all inputs of one shape, and does nothing else.

    A subclass does not inherit this. A stack that holds any other module runs kernel by kernel.
    """
    _replayable.add(cls)
    return cls


class Graphs:
    """The graphs of some modules, one for each kind of padded input.

    Attributes:
        anchors: What the graphs take for granted: where the weights lie, and each module's mode and dropout.
    """

    def __init__(self, anchors: list[Any]) -> None:
        self.anchors = anchors
        self._graphs: dict[Any, tuple[Buffers, Callable[[], Outputs]]] = {}
        self._pool: Any = None

    def run(self, network: Callable[..., Outputs], layouts: Sequence[Layout], device: torch.device) -> Outputs:
        """Give the network's outputs for the layouts, with the padding still on them."""
        key = buffer_kinds(layouts), autocast_dtype(device)
        if key not in self._graphs:
            # Outside inference mode, so that later calls may come from either mode.
            with torch.inference_mode(False), torch.no_grad():
                buffers = Buffers(layouts, device)
                self._graphs[key] = buffers, self._record(lambda: network(*buffers.inputs()), device)
        buffers, replay = self._graphs[key]
        buffers.fill(layouts)
        return {name: output.clone() for name, output in replay().items()}

    def _record(self, work: Callable[[], Outputs], device: torch.device) -> Callable[[], Outputs]:
        graph, stream = torch.cuda.CUDAGraph(), _recording_stream(device)
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        # Without autocast's cache the graph converts the weights itself, and so follows the optimiser's updates.
        uncached = _autocast(device, autocast_dtype(device))
        with torch.cuda.device(device), uncached, steady_attention(), torch.random.fork_rng([device]):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                work()  # libraries set themselves up at the first call, which a graph may not do
            with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                outputs = work()
            torch.cuda.current_stream().wait_stream(stream)

        def replay() -> Outputs:
            graph.replay()
            return outputs

        return replay


_recorded: WeakKeyDictionary[nn.Module, dict[bool, Graphs]] = WeakKeyDictionary()
_checked: ContextVar[dict[tuple[nn.Module, ...], Graphs | None] | None] = ContextVar("checked", default=None)


@contextmanager
def replaying(enabled: bool) -> Iterator[None]:
    """Let networks replay graphs in this block, within which no module may be moved or replaced."""
    token = _checked.set({} if enabled else None)
    try:
        yield
    finally:
        _checked.reset(token)


def accelerated(method: Method) -> Method:
    """Run an agent's method with the fastest kernels, and with graphs if its ``cuda_graphs`` allows them."""

    @wraps(method)
    def run(agent: Any, *args: Any, **kwargs: Any) -> Any:
        # Among gradients, a hook's own no_grad block would leave casts in the cache that pass none.
        casts = nullcontext() if torch.is_grad_enabled() else reused_casts()
        with steady_attention(), casts, replaying(agent.cuda_graphs and agent.on_gpu and not is_compiled()):
            return method(agent, *args, **kwargs)

    return cast(Method, on_host(run))


def run_network(
    modules: tuple[nn.Module, ...], network: Callable[..., Outputs], layouts: Sequence[Layout], device: torch.device
) -> Outputs:
    """Call a network, which uses only ``modules``, on layouts. Its outputs may come back with more padding."""
    if not torch.is_grad_enabled() and (graphs := _graphs_for(modules, layouts)):
        return graphs.run(network, layouts, device)
    return compiled(network, *(send(layout, device) for layout in layouts))


def run_encoder(encoder: nn.Module, tokens: Tensor, packing: Packing) -> Tensor:
    """Run an encoder on ``[groups, length, width]``. Its backward pass is a graph too."""
    weights = [weight for weight in encoder.parameters() if weight.requires_grad]
    if weights and (graphs := _graphs_for((encoder,), [{"packing": packing}])):
        return _ReplayedEncoder.apply(graphs, encoder, packing, tokens, *weights)
    return compiled(_encode, encoder, tokens, fit_to_device(packing))


def _encode(encoder: nn.Module, tokens: Tensor, packing: Packing) -> Tensor:
    return packing.pad(encoder(packing.pack(tokens), packing))


class _ReplayedEncoder(torch.autograd.Function):
    """The backward graph runs the forward pass again with the same dropout, so that no graph holds activations."""

    @staticmethod
    def forward(ctx: Any, graphs: Graphs, encoder: nn.Module, packing: Packing, tokens: Tensor, *_: Tensor) -> Tensor:
        def encode(given: Inputs) -> Outputs:
            return {"states": _encode(encoder, given["tokens"], given["packing"])}

        device, layout = tokens.device, Layout(tokens=Ragged(tokens.detach()), packing=packing)
        ctx.kept = graphs, encoder, layout, _generator(device).get_state(), autocast_dtype(device)
        return graphs.run(encode, [layout], device)["states"][: len(tokens), : tokens.shape[1]].contiguous()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        graphs, encoder, layout, random_state, dtype = ctx.kept
        trained = {name: weight for name, weight in encoder.named_parameters() if weight.requires_grad}

        @torch.enable_grad()
        def differentiate(given: Inputs) -> Outputs:
            # Aliases, since autograd ties the weights themselves to the stream on which they were first used.
            weights = {name: weight.detach().requires_grad_() for name, weight in trained.items()}
            tokens, packing = given["tokens"].detach().requires_grad_(), given["packing"]
            states = packing.pad(torch.func.functional_call(encoder, weights, (packing.pack(tokens), packing)))
            with _autocast(pull.device, None):
                of_tokens, *of_weights = torch.autograd.grad(states, [tokens, *weights.values()], given["pull"])
            return {"tokens": of_tokens, "weights": torch.cat([each.flatten() for each in of_weights])}

        generator = _generator(pull.device)
        later = generator.get_state()
        generator.set_state(random_state)
        with _autocast(pull.device, dtype):
            found = graphs.run(differentiate, [layout | {"pull": Ragged(pull)}], pull.device)
        generator.set_state(later)
        flat = found["weights"].split([weight.numel() for weight in trained.values()])
        of_weights = (each.view_as(weight) for each, weight in zip(flat, trained.values(), strict=True))
        return None, None, None, found["tokens"][: len(pull), : pull.shape[1]], *of_weights


def is_plain(module: nn.Module) -> bool:
    """Say whether a module and its parts do only what vlnkit's own classes do, so that a shortcut may pass them by."""
    return all(map(_can_replay, module.modules()))


def _can_replay(module: nn.Module) -> bool:
    """A replay runs no Python, so it would skip a hook or a patched ``forward``."""
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or "forward" in vars(module)
    return type(module) in _replayable and not hooked


def _graphs_for(modules: tuple[nn.Module, ...], layouts: Sequence[Layout]) -> Graphs | None:
    """Give the modules' graphs, or None where they must run kernel by kernel."""
    if (checked := _checked.get()) is None:
        return None
    for packing in (entry for layout in layouts for entry in layout.values() if isinstance(entry, Packing)):
        rows, length = padded_shape(packing)
        if rows * length > MOST_TOKENS or packing.regrouped:
            return None
    if modules not in checked:
        parts = [part for module in modules for part in module.modules()]
        weights = [weight for part in parts for weight in part._parameters.values() if weight is not None]
        anchors: list[Any] = [(part.training, vars(part).get("p")) for part in parts]
        anchors += [(weight.data_ptr(), weight.dtype, weight.requires_grad) for weight in weights]
        by_mode, mode = _recorded.setdefault(modules[0], {}), modules[0].training
        if mode not in by_mode or by_mode[mode].anchors != anchors:
            by_mode[mode] = Graphs(anchors)
        checked[modules] = by_mode[mode] if all(map(_can_replay, parts)) else None
    return checked[modules]


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Give the type in which autocast computes on a device, or None where it is off."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def _autocast(device: torch.device, dtype: torch.dtype | None) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=False)


def _generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """Give one stream for each device, since cuBLAS keeps a workspace for every stream that it meets."""
    return torch.cuda.Stream(device)
