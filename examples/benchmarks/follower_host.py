"""Count what a GPU would wait for in a paper-size DAgger step of 8 + 8 episodes. It needs no GPU.

    python examples/benchmarks/follower_host.py --ahead 1 16

The agent has the paper's layers but is narrow. It runs on the CPU along the GPU's way: with its packing, its fused
attention and dropout, and its graphs, each replay of which is one call. Calls are those of the forward and backward
passes, without views. The host's time is what the rollouts take outside the networks, to walk and to lay out inputs.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from timing import print_machine
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from workloads import scripted, write_inputs, write_root

from vlnkit import R2RDataModule, WPCLAgent
from vlnkit.agent import context
from vlnkit.agent.network.layers import Attention
from vlnkit.agent.speed import cuda_graphs, layouts, packing
from vlnkit.data import Batch
from vlnkit.training.dropout import Dropout

STEPS, WIDTH = 16, 10
counts: Counter[str] = Counter()


class CountCalls(TorchDispatchMode):
    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        counts["calls"] += not function.is_view
        return function(*args, **kwargs or {})


def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Count a function's processor time, without that of the networks which it calls."""

    def run(*args: Any) -> Any:
        start = time.process_time_ns() - counts["networks"]
        found = function(*args)
        spent = time.process_time_ns() - counts["networks"] - start
        counts[name] += spent
        return found

    return run


@contextmanager
def as_on_a_gpu() -> Iterator[None]:
    def record(graphs: Any, work: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
        def replay() -> Any:
            counts.update(replays=1, calls=1)
            with _disable_current_modes():
                return timed("networks", work)()

        return replay

    def attend(layer: Attention, query: Any, key: Any, value: Any, bias: Any) -> torch.Tensor:
        return functional.scaled_dot_product_attention(query, key, value, bias.detach()).transpose(1, 2).flatten(2)

    with ExitStack() as stack:
        stack.enter_context(patch.object(cuda_graphs.Graphs, "_record", record))
        stack.enter_context(patch.object(WPCLAgent, "on_gpu", True))
        stack.enter_context(patch.object(Attention, "attend", attend))
        stack.enter_context(patch.object(Dropout, "forward", lambda dropout, values: values * 1.0))
        stack.enter_context(patch.object(cuda_graphs, "compiled", timed("networks", cuda_graphs.compiled)))
        stack.enter_context(patch.object(WPCLAgent, "dagger_rollouts", timed("rollouts", WPCLAgent.dagger_rollouts)))
        for module in (context, cuda_graphs, layouts):
            stack.enter_context(patch.object(module, "fit_to_device", packing.RoundedPacking))
        yield


def train(agent: WPCLAgent, batches: list[Batch]) -> int:
    """Run the forward and backward passes, and give the rounds of the sampled walks."""
    counts.clear()
    with scripted() as rounds, patch.object(agent, "log"), patch.object(WPCLAgent, "global_step", STEPS):
        for batch in batches:
            agent.zero_grad()
            agent.training_step(batch, 0).backward()
    return len(rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ahead", type=int, nargs="+", default=[1, 4, 16], choices=[1, 2, 4, 8, 16])
    options = parser.parse_args()
    print_machine()
    print("\n| sample_ahead | Rounds, each with a wait | Graph replays | Operator calls | Host ms |")
    print("|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name, as_on_a_gpu():
        root = write_root(Path(name), paths=200)
        data = R2RDataModule(root, **write_inputs(root, Path(name), WIDTH), batch_size=16)
        batches = list(islice(data.train_dataloader(), STEPS))
        for ahead in options.ahead:
            agent = WPCLAgent(feature_size=WIDTH, hidden_size=WIDTH, num_heads=1, sample_ahead=ahead)
            with CountCalls():
                rounds = train(agent, batches)
            row = f"| {ahead} | {rounds / STEPS:.1f} | {counts['replays'] / STEPS:.1f} | {counts['calls'] / STEPS:,.0f}"
            train(agent, batches)  # again, since counting takes time
            print(f"{row} | {counts['rollouts'] / STEPS / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
