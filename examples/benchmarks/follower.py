"""Time the paper-size follower through Lightning's Trainer, with its arithmetic, memory and launches.

    python examples/benchmarks/follower.py                                  # generated houses
    python examples/benchmarks/follower.py --root DIR --replay speed.json   # R2R, with DUET's recorded walks

The weights and features are random. On a CPU, name one job with --jobs to get its own peak memory.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import torch
from devices import device_name, matrix_rate, peak_memory, quiet_trainer, settled_clock
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from timing import print_machine
from torch.utils.flop_counter import FlopCounterMode
from workloads import scripted, write_inputs, write_root

from vlnkit import R2RDataModule, WPCLAgent, WPCLPretrainer
from vlnkit.data import Batch
from vlnkit.recipes import load_recipe
from vlnkit.utils.precision import PRECISIONS, default_device, fastest_dtype

RECIPE = load_recipe("r2r-wpcl")
DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"
GPU_WARM_UP, GPU_STEPS, CPU_STEPS = 10, 40, 3
Moves = dict[str, list[str]] | None


class Benchmark:
    """The jobs, each of which prints one row."""

    def __init__(
        self, data: R2RDataModule, dtype: torch.dtype, recorded: dict[str, Any] | None, counting: bool
    ) -> None:
        self.data, self.dtype, self.recorded, self.counting = data, dtype, recorded, counting
        self.rate = matrix_rate(DEVICE, dtype)

    @cached_property
    def agent(self) -> WPCLAgent:
        return WPCLAgent()

    def dagger(self) -> None:
        batches, moves = self.training_batches()
        with scripted(moves) as live:
            seconds = self.fit(self.agent, batches)
        job = f"DAgger step, 8 + 8 episodes, {sum(live) / len(batches):.0f} sampled decisions"
        self.report(job, seconds, lambda: self.count(self.agent, batches[:CPU_STEPS], moves, True))

    def contrast(self) -> None:
        batches, moves = self.training_batches()
        agent, times = self.agent.to(DEVICE).train(), []
        with scripted(moves), self.autocast():
            for batch in batches:
                rollouts = agent.dagger_rollouts(batch[:8], batch[8:])
                start = settled_clock()
                sum(map(agent.contrastive_loss, rollouts)).backward()
                times.append(settled_clock() - start)
                del rollouts
        self.report("Its contrastive loss alone, forward and backward", statistics.median(times))

    def pretraining(self) -> None:
        agent, size = WPCLPretrainer(), 32 if ON_GPU else 8
        batches = self.drawn(size) if ON_GPU else [batch[:size] for batch in self.training_batches()[0]]
        decisions = statistics.mean(sum(len(item.path) for item in batch.items) for batch in batches)
        job = f"Pretraining step, {size} paths, {decisions:.0f} decisions"
        self.report(job, self.fit(agent, batches), lambda: self.count(agent, batches[:CPU_STEPS], None, True))

    def greedy(self) -> None:
        batches, moves = self.replayed("infer_greedy", 1) if self.recorded else (self.drawn(8)[:4], None)
        whole = replace(batches[0], episodes=[episode for batch in batches for episode in batch.episodes])
        for name, parts in (("batches of 8", batches), ("one batch", [whole])):
            with scripted(moves) as live:
                seconds = self.validate(self.agent, dataloaders=iter(parts))
            job = f"Greedy, 32 episodes in {name}, {sum(live)} decisions"
            self.report(job, seconds, lambda parts=parts: len(parts) * self.count(self.agent, parts, moves, False))

    def unseen(self) -> None:
        for run in ("first run", "second run"):
            with scripted() as live:
                seconds = self.validate(self.agent, datamodule=self.data)
            self.report(
                f"All {len(self.data.batch('val_unseen')):,} of val unseen, {sum(live):,} decisions, {run}", seconds
            )

    def training_batches(self) -> tuple[list[Batch], Moves]:
        if not self.recorded:
            return self.drawn(16), None
        batches, moves = self.replayed("train_dagger", 2)
        return batches * (-(-(GPU_WARM_UP + GPU_STEPS) // len(batches)) if ON_GPU else 1), moves

    def drawn(self, size: int) -> list[Batch]:
        loader = replace(self.data.train_dataloader(), batch_size=size)
        return list(islice(loader, GPU_WARM_UP + GPU_STEPS if ON_GPU else max(CPU_STEPS, 32 // size)))

    def replayed(self, job: str, passes_a_batch: int) -> tuple[list[Batch], Moves]:
        assert self.recorded
        whole, passes = (
            self.data.batch("train" if job == "train_dagger" else "val_unseen"),
            self.recorded[job]["passes"],
        )
        by_id = {episode.instr_id: episode for episode in whole.episodes}
        whole = replace(whole, episodes=[by_id[name] for each in passes for name in each["instr_ids"]])
        moves = {name: way for each in passes for name, way in zip(each["instr_ids"], each["moves"], strict=True)}
        return [whole[first : first + 8 * passes_a_batch] for first in range(0, len(whole), 8 * passes_a_batch)], moves

    def fit(self, agent: WPCLAgent, batches: list[Batch]) -> float:
        """Give the mean seconds of a step, without the first, or on a GPU the first few, which record the graphs."""
        starts: list[float] = []

        def note(*_: object) -> None:
            starts.append(settled_clock() if len(starts) in (GPU_WARM_UP, len(batches)) else time.perf_counter())

        clock = LambdaCallback(on_train_batch_start=note, on_train_epoch_end=note)
        clipping = RECIPE["trainer"]["gradient_clip_val"]
        self.trainer(callbacks=[clock], max_steps=len(batches), gradient_clip_val=clipping).fit(agent, iter(batches))
        return statistics.mean(end - start for start, end in pairwise(starts[GPU_WARM_UP if ON_GPU else 1 :]))

    def validate(self, agent: WPCLAgent, **data: Any) -> float:
        times: list[float] = []

        def note(*_: object) -> None:
            times.append(settled_clock())

        clock = LambdaCallback(on_validation_start=note, on_validation_end=note)
        self.trainer(callbacks=[clock]).validate(agent, verbose=False, **data)
        return times[1] - times[0]

    def trainer(self, **settings: Any) -> Trainer:
        return quiet_trainer(accelerator=DEVICE.type, precision=PRECISIONS[self.dtype], **settings)

    def count(self, agent: WPCLAgent, batches: Sequence[Batch], moves: Moves, training: bool) -> float:
        """Give a batch's mean FLOPs as torch counts them, the backward pass included."""
        agent.to(DEVICE).train(training).cuda_graphs = False  # the counter cannot see into a graph
        with scripted(moves), torch.set_grad_enabled(training), FlopCounterMode(display=False) as counter:
            for batch in batches:
                with self.autocast():
                    result = sum(agent.losses(batch).values()) if training else agent.rollout(batch)
                if training:
                    result.backward()
        agent.zero_grad()
        agent.cuda_graphs = True
        return counter.get_total_flops() / len(batches)

    def autocast(self) -> torch.autocast:
        return torch.autocast(DEVICE.type, self.dtype, enabled=self.dtype != torch.float32)

    def report(self, job: str, seconds: float, count: Callable[[], float] | None = None) -> None:
        memory = peak_memory(DEVICE)
        flops = count() if count and self.counting else None
        work = f"{flops / 1e9:,.0f} | {flops / seconds / self.rate:.0%}" if flops else " | "
        print(f"| {job} | {seconds:.4g} | {work} | {memory / 2**30:.1f} |", flush=True)
        if ON_GPU:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()


def main() -> None:
    jobs = ["dagger", "contrast", "pretraining", "greedy", "unseen"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", help="a data root with R2R. By default houses are generated")
    parser.add_argument("--replay", type=Path, help="DUET's recorded passes, each with instr_ids and moves")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs if ON_GPU else jobs[:-1])
    parser.add_argument("--precision", choices=PRECISIONS.values(), default=PRECISIONS[fastest_dtype(DEVICE)])
    parser.add_argument("--no-flops", action="store_true", help="do not run each job again to count them")
    options = parser.parse_args()
    dtype = next(dtype for dtype, name in PRECISIONS.items() if name == options.precision)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        root, size = options.root or write_root(Path(name)), RECIPE["data"]["init_args"]["eval_batch_size"]
        data = R2RDataModule(root, **write_inputs(root, Path(name)), eval_batch_size=size, val_splits=["val_unseen"])
        recorded = options.replay and json.loads(options.replay.read_text())
        benchmark = Benchmark(data, dtype, recorded, not options.no_flops)
        print_machine()
        print(f"{device_name(DEVICE)}, {options.precision}: matrix products at {benchmark.rate / 1e9:,.0f} GFLOP/s\n")
        print("| Job | Seconds | GFLOP | Share of that rate | Peak GiB |\n|---|--:|--:|--:|--:|")
        for job in options.jobs:
            getattr(benchmark, job)()


if __name__ == "__main__":
    main()
